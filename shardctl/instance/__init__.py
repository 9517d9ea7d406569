"""One process's Leases, claims and handovers. The work on each object is done by a `Workload`."""
