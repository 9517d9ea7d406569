"""What shardctl costs, measured on real control planes. It reads /proc, so it needs Linux."""
