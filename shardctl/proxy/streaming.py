"""Pass the API server's response on to a program, whole or as a stream."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping

import msgspec
from aiohttp import web

from shardctl.kube.exchange import ApiResponse, OpenResponse
from shardctl.kube.transport import Request, Transport
from shardctl.proxy.hiding import hide_keys

JSON = "application/json"
_SUCCESS = b'{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Success"}'
_PASSED_BACK = ("content-type", "retry-after", "warning", "location", "etag", "cache-control")


def only_json(accept: str) -> str:
    """Rewrite an Accept header to JSON, which every client reads. Its parameters, such as as=Table, are kept."""
    offers = [offer.strip().partition(";") for offer in accept.split(",")]
    known = (JSON, "application/vnd.kubernetes.protobuf", "application/cbor", "*/*")
    return (
        ",".join(dict.fromkeys(JSON + separator + rest for media, separator, rest in offers if media in known)) or JSON
    )


def unsent_delete(method: str) -> ApiResponse:
    """The API server's response to a delete that succeeds. An eviction is a POST."""
    return ApiResponse(201 if method == "POST" else 200, {"Content-Type": JSON}, _SUCCESS)


def response_of(response: ApiResponse, hidden_prefix: str | None = None) -> web.Response:
    """Convert the API server's response for the program, without the labels and annotations under `hidden_prefix`."""
    body = response.body
    with contextlib.suppress(msgspec.DecodeError):  # a body that is not JSON, such as a log, has no labels to hide
        body = hide_keys(body, hidden_prefix) if hidden_prefix else body
    return web.Response(status=response.status, body=body, headers=_passed_back(response.headers))


async def stream(
    transport: Transport, request: Request, incoming: web.Request, rewrite: Callable[[bytes], bytes] | None = None
) -> web.StreamResponse:
    """Pass the response on as it comes, and no faster than the program reads. `rewrite` is given each watch event."""
    async with transport.stream(request, None, any_status=True) as response:
        passed = web.StreamResponse(status=response.status, headers=_passed_back(response.headers))
        try:
            await passed.prepare(incoming)
            if rewrite and response.status < 300:
                async for line in event_lines(response):
                    await passed.write(rewrite(line) + b"\n")
            else:
                async for chunk in response.chunks():
                    await passed.write(chunk)
        except OSError:  # close the connection, so that a cut stream does not look complete
            if incoming.transport:
                incoming.transport.close()
    return passed


async def event_lines(response: OpenResponse) -> AsyncIterator[bytes]:
    """The lines of a watch, each of which is one event. A last line that was cut short is dropped."""
    unfinished = bytearray()
    async for chunk in response.chunks():
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            for line in filter(None, lines):
                yield bytes(line)


def _passed_back(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() in _PASSED_BACK]
