"""`ctx.proxy()`: an API server on loopback for a program that a hook runs."""
