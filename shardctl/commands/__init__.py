"""What each command works out, reads from a cluster and writes to it."""
