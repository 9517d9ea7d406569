"""The leader-elected process that repairs and reports, for every operator in the cluster."""
