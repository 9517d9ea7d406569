"""HTTP to the API server. It limits and retries requests, and raises `ApiError` for failures."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Self

import msgspec
import tenacity
from prometheus_client import Counter

from shardctl.kube.credentials import Access, Source
from shardctl.kube.exchange import ApiResponse, Guard, Headers, OpenResponse, read_body
from shardctl.kube.rate_limit import RateLimit
from shardctl.kube.senders import Senders
from shardctl.kube.sockets import Streams, shortage
from shardctl.kube.writes import InFlightWrites
from shardctl.model.errors import ApiError, StatusCause
from shardctl.telemetry import metrics

_Pause = Callable[[tenacity.RetryCallState], float]

TOO_MANY_FILES = "TooManyOpenFiles"  # an `ApiError.reason`
CUT_SHORT = "CutShort"  # an `ApiError.reason`: the response to a read broke off part of the way
_UNCOMPRESSED = "Accept-Encoding", "identity"
_ATTEMPTS = 4
_BACKOFF = tenacity.wait_random_exponential(0.2, max=2)


@dataclass(slots=True)
class Request:
    method: str
    path: str  # encoded, with its query
    verb: str  # an error message describes the request by its verb, resource and namespace
    resource: str
    namespace: str | None = None
    body: bytes | None = None
    content_type: str = "application/json"
    accept: str = "application/json"
    guard: Guard | None = None
    agent: str = "shardctl"
    divisible: bool = False  # if the response is cut short, the caller asks for a smaller page instead of a retry
    max_bytes: int | None = None  # a longer response to a read is cut short

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in namespace {self.namespace}" if self.namespace else "")

    __repr__ = __str__  # never the body, which may be a Secret


class Transport:
    """The connections to one server, for use on one event loop.

    A write times out after `timeout` seconds in total, which limits how late it can be persisted. A read times out only
    after that many seconds of silence.
    """

    def __init__(
        self, source: Source, access: Access, timeout: float, *, retries: bool = True, limit: RateLimit | None = None
    ) -> None:
        """`limit` applies only to the requests that are sent through `limited`."""
        self.source = source
        self._retries = retries
        self._timeout = timeout
        self._senders = Senders(source, access)
        self._streams = Streams()
        self.rate_limit = limit
        self._is_limited = False

    @cached_property
    def limited(self) -> Self:
        """The transport for the team's work. It shares this one's connections."""
        if self._is_limited or self.rate_limit is None:
            return self
        limited = copy.copy(self)
        limited._is_limited = True
        return limited

    @property
    def multiplexed(self) -> bool:
        return self._senders.multiplexed

    @property
    def access(self) -> Access:
        return self._senders.access

    async def aclose(self) -> None:
        await self._senders.aclose()

    async def take_token(self) -> None:
        """Wait until the rate limit allows one more request. Each method that sends a request does this first."""
        if self._is_limited and self.rate_limit:
            await self.rate_limit.take()

    async def send(self, request: Request) -> bytes:
        try:
            return await self._send(request)
        except ApiError as error:
            if not self._retries or not _worth_retrying(request, error):
                raise
            pause = error.retry_after
        # Most requests succeed at once, and are spared the cost of setting up retries.
        await asyncio.sleep(pause or 0)
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: _worth_retrying(request, error)),
            wait=as_the_server_asks(otherwise=_BACKOFF),
            stop=tenacity.stop_after_attempt(_ATTEMPTS - 1) | tenacity.stop_after_delay(10),
            reraise=True,
        )
        return await retrying(self._send, request)

    async def exchange(self, request: Request) -> ApiResponse:
        """Send the request once, and return the response whatever its status."""
        await self.take_token()  # before the write counts as in flight, so that no handover waits for a token
        if isinstance(request.guard, InFlightWrites):
            return await request.guard.follow(partial(self._exchange, request))
        return await self._exchange(request, request.guard)

    @contextlib.asynccontextmanager
    async def stream(
        self, request: Request, seconds: float | None, *, any_status: bool = False
    ) -> AsyncIterator[OpenResponse]:
        """Open a long response, and give up on it after `seconds`, even if its socket stays open."""
        await self.take_token()
        try:
            async with asyncio.timeout(None) as limit, contextlib.AsyncExitStack() as stack:
                if not self.multiplexed:
                    stack.enter_context(self._streams.one_more())
                response = await self._open(request, request.guard, limit, seconds)
                stack.callback(response.close)
                if response.status >= 300 and not any_status:
                    body = await read_body(response)
                    raise refusal(request, response.status, body, response.headers.get("Retry-After"))
                yield response
        except OSError as error:
            raise self._no_response(request, error) from None

    @contextlib.asynccontextmanager
    async def upgraded(self, request: Request, headers: Headers, reader: asyncio.Protocol) -> AsyncIterator[None]:
        """Request a protocol upgrade. `reader` owns the connection while the block runs."""
        await self.take_token()
        access = await self._senders.current_access()
        headers = [*headers, ("User-Agent", request.agent), _UNCOMPRESSED]
        try:
            session = self._senders.session("tunnel")
            async with session.upgraded(access, request.method, request.path, headers, request.guard, reader):
                yield
        except OSError as error:
            raise self._no_response(request, error) from None

    async def _send(self, request: Request) -> bytes:
        response = await self.exchange(request)
        if response.status >= 300:
            raise refusal(request, response.status, response.body, response.headers.get("Retry-After"))
        return response.body

    async def _exchange(self, request: Request, guard: Guard | None) -> ApiResponse:
        try:
            async with asyncio.timeout(None) as limit:
                response = await self._open(request, guard, limit, self._timeout)
                body = await (self._read(request, response, limit) if request.method == "GET" else read_body(response))
                return ApiResponse(response.status, response.headers, body)
        except OSError as error:
            raise self._no_response(request, error) from None

    async def _read(self, request: Request, response: OpenResponse, limit: asyncio.Timeout) -> bytes:
        """Read the body, and restart the timeout `limit` whenever more of it arrives."""
        chunks, size, loop = [], 0, asyncio.get_running_loop()
        limit.reschedule(loop.time() + self._timeout)
        try:
            with contextlib.closing(response):
                async for chunk in response.chunks():
                    limit.reschedule(loop.time() + self._timeout)
                    chunks.append(chunk)
                    if request.max_bytes and (size := size + len(chunk)) > request.max_bytes:
                        raise ApiError(0, CUT_SHORT, f"The response to {request} is too large to hold at once.")
        except OSError as error:
            raise self._no_response(request, error, CUT_SHORT) from None
        return b"".join(chunks)

    async def _open(
        self, request: Request, guard: Guard | None, limit: asyncio.Timeout, seconds: float | None, again: bool = True
    ) -> OpenResponse:
        """The timeout `limit` starts only once the credentials are loaded, because an exec plugin can be slow."""
        access = await self._senders.current_access()
        limit.reschedule(seconds and asyncio.get_running_loop().time() + seconds)
        headers = [("Accept", request.accept), ("Content-Type", request.content_type), ("User-Agent", request.agent)]
        response = await self._senders.exchange(
            request.verb, request.method, request.path, [*headers, _UNCOMPRESSED], request.body, guard
        )
        _counter(response.status, request.method, access.server).inc()
        if response.status != 401 or not again:
            return response
        await read_body(response)
        limit.reschedule(None)
        await self._senders.refresh(access)
        return await self._open(request, guard, limit, seconds, again=False)

    def _no_response(self, request: Request, error: OSError, reason: str = "NoAnswer") -> ApiError:
        _counter("<error>", request.method, self.access.server).inc()
        if lacking := shortage(error):
            return ApiError(0, TOO_MANY_FILES, f"Cannot {request}: {lacking}")
        cause = "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        route, remedy = (
            self.access.server,
            "Check that the cluster is up, and that the kubeconfig's context is the right one",
        )
        if proxy := self.access.proxy:
            route, remedy = (
                f"{route}, through the proxy {proxy.origin()},",
                "Check the proxy, or add the server to NO_PROXY",
            )
        return ApiError(0, reason, f"No response from the API server at {route} to {request}: {cause}. {remedy}.")


class _Cause(msgspec.Struct):
    reason: str = ""
    field: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    reason: str = ""
    message: str = ""
    code: int = 500
    details: _Details | None = None


def refusal(request: Request, code: int | None, body: bytes, retry_after: str | None = None) -> ApiError:
    """Convert a Status to an error. For an ERROR event in a watch, `code` is None and the Status gives the code."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        status = _Status(message=body[:200].decode(errors="replace").strip())
    code = code or status.code
    message = status.message.rstrip(".")
    causes = tuple(StatusCause(each.reason, each.field) for each in status.details.causes) if status.details else ()
    if request.resource == "secrets" and request.body and code not in (401, 403, 404, 409):
        # The server quotes the values that it refuses.
        fields = ", ".join(cause.field for cause in causes)
        message = f"{status.reason or 'refused'} {fields} (the details are withheld, as they may quote the Secret)"
    remedy = ""
    if code == 401:
        remedy = " Log in again, or check the kubeconfig's user."
    elif code == 403 and not causes:
        # Only the message tells a write that RBAC refused from one that a quota or an admission plugin refused.
        unless = "" if request.method == "GET" else ", unless a quota or a policy refused it"
        remedy = f" Grant that permission with RBAC{unless}."
    pause = min(float(retry_after), 60) if retry_after and retry_after.isdecimal() else None
    public = f"Cannot {request}: the API server {'forbids it' if code == 403 else f'responds with {code}'}.{remedy}"
    return ApiError(code, status.reason, f"Cannot {request}: {message}.{remedy}", pause, causes, public)


def undecodable_response(request: Request, error: msgspec.DecodeError) -> ApiError:
    """The error for a successful response whose body cannot be decoded. A write may have been persisted."""
    return ApiError(
        502,
        "BadAnswer",
        f"Cannot {request}: the response is not a Kubernetes object ({error}). "
        "Check the kubeconfig's server, and any proxy or aggregated API server on the way.",
    )


def _worth_retrying(request: Request, error: BaseException) -> bool:
    if not isinstance(error, ApiError) or (error.reason == CUT_SHORT and request.divisible):
        return False
    # A write that got no response may have been persisted, so its caller must read the object before it retries.
    return error.status == 429 or (error.in_doubt and request.method == "GET")


def as_the_server_asks(otherwise: _Pause) -> _Pause:
    """A pause for tenacity that honours Retry-After."""

    def pause(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return (isinstance(error, ApiError) and error.retry_after) or otherwise(state)

    return pause


@cache
def _counter(code: int | str, method: str, server: str) -> Counter:
    return metrics.requests.labels(code, method, server.partition("://")[2])
