"""What the commands read from a cluster and write to it. Importing any of it imports the client."""
