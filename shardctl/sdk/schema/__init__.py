"""An author's pydantic models: their CRD, and their values in the cluster. Only a typed resource imports it."""
