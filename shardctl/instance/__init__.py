"""One process's Leases, claims and handovers. What is done for an object is its workload's business."""
