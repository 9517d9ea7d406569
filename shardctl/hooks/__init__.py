"""Runs an operator's hooks, timers and daemons, and decides when each runs next."""
