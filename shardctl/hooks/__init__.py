"""The engine that runs an operator's hooks: what to run when, and the timers and daemons beside them."""
