"""`shardctl demo`: a small operator, and a guided tour that runs it."""
