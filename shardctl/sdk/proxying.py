"""The API server on loopback behind `ctx.proxy()` and `ctx.api_client()`.

It forwards requests only while the Lease is held, and only within the shard's scope.
"""

import contextlib
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

import msgspec
from aiohttp import web

from shardctl.children.children import Children
from shardctl.children.forwarding import ChildForwarder, is_about_one_object
from shardctl.kube.exchange import ApiResponse
from shardctl.kube.transport import Request, refusal
from shardctl.model.errors import ApiError, BadInput, OutOfScope
from shardctl.model.fields import FieldSelector
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Kind
from shardctl.proxy.bodies import Body
from shardctl.proxy.hiding import hide_keys_within, preserve_hidden_keys
from shardctl.proxy.lazy_json import fields
from shardctl.proxy.redaction import Redactor
from shardctl.proxy.request_info import ImpersonationRefused, RequestInfo, Route, parse_request
from shardctl.proxy.server import Handler, kubeconfig, serve_api
from shardctl.proxy.streaming import only_json, response_of, stream
from shardctl.proxy.tunnels import tunnel
from shardctl.sdk.redaction import SecretRedactor

ReadRecorder = Callable[[Kind, str | None, str | FieldSelector], None]


class NamespaceResolver(Protocol):
    def __call__(self, kind: Kind, namespace: str | None, *, reading: bool) -> str: ...


class Proxy:
    """What a program needs to call the API server. It stops working when the `ctx.proxy()` block ends.

    Attributes:
        kubeconfig: The path to give the program as KUBECONFIG. The file is deleted when the block ends.
        stamps: The tracking labels that the object's children get.
    """

    def __init__(self, kubeconfig: Path, stamps: dict[str, str], redactor: Redactor) -> None:
        self.kubeconfig = kubeconfig
        self.stamps = stamps
        self._redactor = redactor

    def redact(self, text: str) -> str:
        """Return the text with secret values hidden. Use it on the program's output before you log that.

        It hides the proxy's token, the `secrets` given to `ctx.proxy()`, and the values of every Secret that the
        program has read or written.
        """
        return self._redactor.redact(text)


@contextlib.asynccontextmanager
async def serve_proxy(
    children: Children,
    resolve_namespace: NamespaceResolver,
    hook_redactor: SecretRedactor,
    secret_values: Iterable[str],
    *,
    adopt: bool,
) -> AsyncIterator[Proxy]:
    token = secrets.token_hex(32)
    redactor = Redactor([token, *secret_values])
    forwarder = _Forwarder(children, resolve_namespace, redactor, hook_redactor, adopt=adopt)
    namespace = children.served.owned.key.namespace or children.client.namespace
    with (
        hook_redactor.including(redactor),
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.TemporaryDirectory(prefix="shardctl-run-", ignore_cleanup_errors=True) as folder,
    ):
        path = Path(folder, "kubeconfig")
        path.touch(0o600)
        path.write_text(
            kubeconfig({"server": f"http://run:{token}@127.0.0.1:{listener.getsockname()[1]}"}, token, namespace)
        )
        async with serve_api(listener, token, forwarder.forward):
            yield Proxy(path, children.served.as_parent.tracking_labels, redactor)


@contextlib.contextmanager
def forwarding_for_client(
    children: Children, resolve_namespace: NamespaceResolver, record_read: ReadRecorder, hook_redactor: SecretRedactor
) -> Iterator[Handler]:
    """The handler of the requests that `ctx.api_client()` sends."""
    redactor = Redactor([])
    with hook_redactor.including(redactor):
        yield _ClientForwarder(children, resolve_namespace, record_read, redactor, hook_redactor).forward


class _Forwarder:
    """Checks each request against the Lease and the scope, hides the claim, and records Secrets for redaction."""

    def __init__(
        self,
        children: Children,
        resolve_namespace: NamespaceResolver,
        redactor: Redactor,
        hook_redactor: SecretRedactor,
        *,
        adopt: bool,
    ) -> None:
        self._instance = children.instance
        self._client = children.client
        self._guard = children.guard
        self._served = children.served
        self._log = children.log.bind(object=str(children.served.owned.key))
        self._resolve_namespace = resolve_namespace
        self._redactor = redactor
        self._hook_redactor = hook_redactor
        self._child_forwarder = ChildForwarder(children, self._send, adopt=adopt)

    async def forward(self, incoming: web.Request) -> web.StreamResponse:
        try:
            self._guard()
            info = await parse_request(incoming, self._find_kind, self._instance.kinds)
            if isinstance(info, Request):
                return await stream(self._client.transport, info, incoming)
            response = await self._forward(info)
        except ApiError as error:
            if error.status == 403 and not isinstance(error, ImpersonationRefused):
                self._hook_redactor.forbidden = error
            raise
        # A watch or a tunnel, whose response was streamed to the program without being parsed.
        if response.status == 403:
            self._hook_redactor.forbidden = refusal(info.request, 403, b"forbidden")
        return response

    async def _find_kind(self, route: Route) -> Kind | None:
        return await self._client.discovery.by_plural(route.api_version, route.plural)

    async def _forward(self, info: RequestInfo) -> web.StreamResponse:
        request, kind, primary = info.request, info.kind, bool(info.primary)
        request.guard = None if request.method == "GET" else self._guard
        if info.upgrade and not info.is_tunnel:  # what is sent over an upgraded connection cannot be filtered
            raise BadInput("Only exec, attach and port-forward can be upgraded here. Ask for the rest in plain HTTP.")
        try:
            self._authorize(info)
        except OutOfScope as error:
            if info.is_tunnel:  # clients do not show why a handshake was refused
                self._log.warning("tunnel refused", error=str(error))
            raise
        if info.is_tunnel:
            return await tunnel(self._client.transport, request, info.incoming, self._guard)
        if "protobuf" in request.accept or "cbor" in request.accept:
            request.accept = only_json(request.accept)
        prefix = self._instance.keys.prefix
        if info.is_watch or (info.is_read and info.subresource and (info.flag("follow") or info.flag("watch"))):
            sensitive = info.is_watch and (primary or kind.resource == "secrets")
            rewrite = partial(self._rewrite_event, kind, primary=primary) if sensitive else None
            return await stream(self._client.transport, request, info.incoming, rewrite)
        if primary and is_about_one_object(info) and request.method in ("POST", "PUT", "PATCH"):
            await self._keep_claim(request, kind, info)
        response = await (self._child_forwarder.forward(info) if self._may_be_child(info) else self._send(request))
        return response_of(response, prefix if primary and info.subresource in ("", "status") else None)

    def _authorize(self, info: RequestInfo) -> None:
        if not self._is_read_only_namespace(info.namespace):
            self._check_scope(info.kind, info, reading=info.is_read)
        elif not info.is_read or info.primary or info.subresource:
            raise self._read_only_error(info.kind, info)

    def _may_be_child(self, info: RequestInfo) -> bool:
        """Even a read can relabel a child, so nothing in a read-only namespace counts as one."""
        return not self._is_read_only_namespace(info.namespace)

    async def _keep_claim(self, request: Request, kind: Kind, route: Route) -> None:
        """Keep the claim label in a write. The program is not shown that label, so its update would remove it."""
        current = await self._client.get(kind, (route.namespace, route.name)) if route.name else None
        body = Body.of(request.body, request.content_type)
        request.body = preserve_hidden_keys(body, self._instance.keys.prefix, current.meta if current else None)

    def _rewrite_event(self, kind: Kind, line: bytes, *, primary: bool) -> bytes:
        """Record the Secret in a watch event for redaction, and hide the claim of a primary object."""
        if kind.resource == "secrets":
            with contextlib.suppress(msgspec.DecodeError):
                self._redactor.learn(bytes(fields(line).get("object", line)))
        prefix = self._instance.keys.prefix
        return hide_keys_within(line, prefix) if primary and prefix.encode() in line else line

    def _is_read_only_namespace(self, namespace: str) -> bool:
        """Whether this is outside the scope, and is the operator's namespace or a `--read-namespace`."""
        readable = namespace == self._client.namespace or namespace in self._instance.settings.read_namespaces
        return (
            readable and namespace != self._served.obj.meta.namespace and namespace not in self._instance.namespaces()
        )

    def _read_only_error(self, kind: Kind, route: Route) -> OutOfScope:
        instance = self._instance
        return OutOfScope(
            f"Cannot access {kind.name} in namespace {route.namespace}: the shard {instance.shard_name} covers "
            f"{instance.namespaces()}. In that namespace objects can only be read, and none of a primary kind. "
            "Add the namespace to the Shard."
        )

    def _check_scope(self, kind: Kind, route: Route, *, reading: bool) -> None:
        instance = self._instance
        scope = instance.namespaces()
        if kind.namespaced and route.namespace:
            self._resolve_namespace(kind, route.namespace, reading=reading)
        elif kind.namespaced and scope != EVERYWHERE:
            raise OutOfScope(
                f"Cannot access {kind.name} in all namespaces: the shard {instance.shard_name} covers {scope}. "
                "Name a namespace."
            )
        elif kind.resource == "namespaces" and route.name and route.name not in scope and not reading:
            raise OutOfScope(
                f"Cannot write the namespace {route.name}: the shard {instance.shard_name} covers {scope}. "
                "Add the namespace to the Shard."
            )

    async def _send(self, request: Request) -> ApiResponse:
        if request.resource == "secrets" and request.body:
            self._redactor.learn(request.body)
        response = await self._client.transport.exchange(request)
        if response.status >= 300:  # `refusal` leaves out any Secret data that the server's message quotes
            raise refusal(request, response.status, response.body, response.headers.get("Retry-After"))
        if request.resource == "secrets":
            self._redactor.learn(response.body)
        return response


class _ClientForwarder(_Forwarder):
    """A hook's own client has the scope of `ctx`, its reads trigger a reconcile too, and it adopts nothing."""

    def __init__(
        self,
        children: Children,
        resolve_namespace: NamespaceResolver,
        record_read: ReadRecorder,
        redactor: Redactor,
        hook_redactor: SecretRedactor,
    ) -> None:
        super().__init__(children, resolve_namespace, redactor, hook_redactor, adopt=False)
        self._record_read = record_read

    def _authorize(self, info: RequestInfo) -> None:
        if info.namespace:  # unlike a program, `ctx` reads only the kinds under `reads` in the operator's namespace
            self._resolve_namespace(info.kind, info.namespace, reading=info.is_read)
        super()._authorize(info)
        if info.is_read and info.name:
            self._record_read(info.kind, info.namespace, info.name)
        elif info.is_read:
            self._record_read(info.kind, info.namespace or None, FieldSelector())

    def _may_be_child(self, info: RequestInfo) -> bool:
        return info.kind in self._served.child_caches and super()._may_be_child(info)
