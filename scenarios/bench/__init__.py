"""Benchmarks of shardctl's time, CPU and memory on real control planes. They read /proc, so they need Linux."""
