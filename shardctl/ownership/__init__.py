"""What instances and the coordinator both do: follow Shards, hold Leases and write claims."""
