"""The Ansible driver, which reconciles an object by running a playbook or a role."""
