"""`shardctl gateway`: a local API server that shows an unchanged operator only the objects of one shard.

The *share* is the set of primary objects that this gateway has claimed and should serve. The *view* is the set that the
running operator process is shown. When the two differ, the process is restarted. docs/gateway.md has the rules.
"""
