"""A chart as the hooks of a kind."""
