"""An API server on loopback: what `ctx.proxy()` and the gateway share."""
