"""A playbook or a role as the hooks of a kind."""
