"""A pod that records when each operator works on an object, and hands the Go operator to the pods that run it."""

import json

from aiohttp import web

entries = []


async def note(request):
    entries.append(dict(request.query))
    return web.Response()


async def take(_):
    text = json.dumps(entries)
    entries.clear()
    return web.Response(text=text)


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/note", note), web.get("/take", take), web.static("/files", "/tmp")])
    web.run_app(app, port=8000, access_log=None, shutdown_timeout=0)
