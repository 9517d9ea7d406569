"""The workload of Python hooks: what an operator's author declares and calls."""
