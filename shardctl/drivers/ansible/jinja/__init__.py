"""Code that runs inside ansible-playbook, which has this folder on its PYTHONPATH. It must not import shardctl."""
