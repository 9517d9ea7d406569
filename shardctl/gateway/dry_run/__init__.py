"""`shardctl gateway --dry-run`: run the operator on the share that it would have, and report what it would change.

The gateway's own handlers serve every request. Only two things differ: the share is worked out and not claimed, and
the transport persists nothing. docs/dry-run.md has the rules.
"""
