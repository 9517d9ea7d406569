"""A pod that records when each operator works on an object, and serves the Go operator's binary to other pods."""

import json

from aiohttp import web

entries = []


async def record(request):
    entries.append(dict(request.query))
    return web.Response()


async def take(_):
    text = json.dumps(entries)
    entries.clear()
    return web.Response(text=text)


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/record", record), web.get("/take", take), web.static("/files", "/tmp")])
    web.run_app(app, port=8000, access_log=None, shutdown_timeout=0)
