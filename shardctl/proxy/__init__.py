"""The parts of a local API server that both `ctx.proxy()` and the gateway use to stand in front of a program."""
