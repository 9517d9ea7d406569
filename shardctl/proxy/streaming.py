"""Carry a program's request to the API server, and the answer back."""

from collections.abc import AsyncIterator, Callable, Mapping

import aiohttp
from aiohttp import web

from shardctl.kube.transport import Request, Transport
from shardctl.kube.wire import ApiResponse
from shardctl.model.errors import ApiError

JSON = "application/json"
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PASSED_BACK = ("content-type", "retry-after", "warning", "location", "etag", "cache-control")


async def outgoing(incoming: web.Request) -> Request:
    """Of the headers only the two about formats go on, so none can impersonate."""
    if incoming.method not in _VERBS:
        raise ApiError(405, "MethodNotAllowed", f"The API server has no use for {incoming.method}.")
    request = Request(incoming.method, incoming.rel_url.raw_path_qs, _VERBS[incoming.method], incoming.path)
    request.body = await incoming.read() or None
    request.content_type = incoming.headers.get("Content-Type", JSON)
    request.accept = incoming.headers.get("Accept", JSON)
    return request


def only_json(accept: str) -> str:
    """Every client reads JSON, and so can we. What it asks for within JSON stays, such as a Table."""
    offers = [offer.strip().partition(";") for offer in accept.split(",")]
    known = (JSON, "application/vnd.kubernetes.protobuf", "application/cbor", "*/*")
    return ",".join(dict.fromkeys(JSON + mark + rest for media, mark, rest in offers if media in known)) or JSON


def response_of(answer: ApiResponse) -> web.Response:
    return web.Response(status=answer.status, body=answer.body, headers=_passed_back(answer.headers))


async def stream(
    transport: Transport, request: Request, incoming: web.Request, rewrite: Callable[[bytes], bytes] | None = None
) -> web.StreamResponse:
    """Pass the answer on as it comes, and no faster than the program reads. `rewrite` is given each line."""
    async with transport.stream(request, None, any_status=True) as response:
        passed = web.StreamResponse(status=response.status, headers=_passed_back(response.headers))
        try:
            await passed.prepare(incoming)
            chunks = response.content.iter_any()
            async for chunk in _by_line(chunks, rewrite) if rewrite and response.status < 300 else chunks:
                await passed.write(chunk)
        except (aiohttp.ClientError, OSError):  # either end may hang up, and the other must not take that for the end
            if incoming.transport:
                incoming.transport.close()
    return passed


async def _by_line(chunks: AsyncIterator[bytes], rewrite: Callable[[bytes], bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if lines:
            yield b"".join(rewrite(line) + b"\n" for line in lines)
    if rest:
        yield rewrite(rest)


def _passed_back(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() in _PASSED_BACK]
