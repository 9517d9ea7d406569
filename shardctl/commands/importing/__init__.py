"""`shardctl import`: turn a vendor's manifests into values for the charts, and the commands that install them."""
