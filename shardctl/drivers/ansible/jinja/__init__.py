"""What runs inside ansible-playbook, which finds this folder on its PYTHONPATH. It imports nothing of shardctl."""
