"""The objects that hooks make on behalf of a primary object."""
