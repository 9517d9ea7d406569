"""A Promela model of the ownership protocol, and the runner that checks it with spin."""
