"""What instances, the coordinator and commands share: watching Shards, holding Leases and writing claims."""
