"""Convert an author's pydantic models to CRD schemas, and their values to and from the cluster's JSON."""
