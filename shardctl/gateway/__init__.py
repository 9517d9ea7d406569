"""The workload that is a program which cannot be changed. It finds a cluster that holds only its share."""
