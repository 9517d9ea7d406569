"""`shardctl webhook`: conversion and admission for the whole cluster."""
