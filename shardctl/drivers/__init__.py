"""Run the Helm charts and Ansible roles that an Operator SDK watches.yaml lists."""
