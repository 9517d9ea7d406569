"""One process's Leases, claims, gate and handovers. What is done for an object is its workload's business."""
