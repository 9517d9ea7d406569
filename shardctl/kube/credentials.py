"""Find a cluster and its credentials as kubectl does."""

import base64
import contextlib
import ipaddress
import math
import os
import ssl
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from yarl import URL

from shardctl.kube.kubeconfig import BadCredentials, Choice, ClusterEntry, UserEntry, choose
from shardctl.kube.plugins import Issued, ask_provider, run_plugin
from shardctl.model.errors import ShardctlError

SOCKS = ("socks5", "socks5h")
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# Token files and client certificates are rotated on disk. client-go reads them again this often.
_REREAD_SECONDS = 60


@dataclass(frozen=True)
class Access:
    """Everything that is needed to send a request. It is valid until `expires`, a wall-clock time."""

    server: str
    context: str | None  # None in a pod
    namespace: str
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    http2_tls: ssl.SSLContext | None  # the same, but it offers HTTP/2. None if only HTTP/1.1 is to be used
    tls_identity: object  # equal for two TLS contexts that can share connections
    server_name: str | None
    proxy: URL | None
    expires: float

    def __repr__(self) -> str:
        return f"<Access to {self.server}>"


@dataclass(frozen=True)
class Source:
    """Where credentials come from: --kubeconfig, KUBECONFIG, ~/.kube/config, or else the pod's ServiceAccount."""

    kubeconfig: str | None = None
    context: str | None = None

    async def load(self) -> Access:
        wanted = self.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        named = [wanted] if self.kubeconfig else wanted.split(os.pathsep)  # only KUBECONFIG is a list
        paths = [path for path in map(os.path.expanduser, named) if _has_content(path)]
        try:
            if paths:
                return await _access(choose(paths, self.context))
            if not self.kubeconfig and not self.context and os.environ.get("KUBERNETES_SERVICE_HOST"):
                return await _access(_service_account())
        except (BadCredentials, OSError, ValueError) as error:
            cause = str(error).rstrip(". ")
            raise ShardctlError(
                f"Cannot use the credentials in {wanted if paths else 'the ServiceAccount'}: {cause}. "
                "Check them with `kubectl config get-contexts`, or choose others with --kubeconfig and --context."
            ) from None
        raise ShardctlError(f"There is no kubeconfig at {wanted}. Give --kubeconfig, or set KUBECONFIG.")


def _has_content(path: str) -> bool:
    return os.path.exists(path) and (not os.path.isfile(path) or os.path.getsize(path) > 0)


def _service_account() -> Choice:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "")
    if not port:
        raise BadCredentials("KUBERNETES_SERVICE_HOST is set, and KUBERNETES_SERVICE_PORT is not")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Choice(
        None,
        (SERVICE_ACCOUNT / "namespace").read_text().strip(),
        ClusterEntry(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        UserEntry(token_file=str(SERVICE_ACCOUNT / "token")),
    )


async def _access(choice: Choice) -> Access:
    cluster, user = choice.cluster, choice.user
    proxy = proxy_for(URL(cluster.server), cluster.proxy_url, os.environ)
    issued, expires = Issued(), time.time() + _REREAD_SECONDS
    if user.plugin and not user.has_own_credentials:
        issued = await run_plugin(user.plugin, cluster)
        expires = issued.expiration_timestamp.timestamp() if issued.expiration_timestamp else math.inf
    headers = [*_impersonation(user), ("Authorization", await _authorization(choice, issued))]
    if not all(value.isprintable() for _, value in headers):
        raise BadCredentials("the token, or a name to impersonate, has a line break in it")
    authority = pair = b""
    if cluster.server.startswith("https"):
        authority = _pem(cluster.certificate_authority_data, cluster.certificate_authority)
        if issued.client_certificate_data:
            pair = f"{issued.client_certificate_data}\n{issued.client_key_data}".encode()
        elif certificate := _pem(user.client_certificate_data, user.client_certificate):
            pair = certificate + b"\n" + _pem(user.client_key_data, user.client_key)
    return Access(
        server=cluster.server.rstrip("/"),
        context=choice.context,
        namespace=choice.namespace,
        headers=[(name, value) for name, value in headers if value],
        tls=_tls(authority, pair, cluster, proxy),
        http2_tls=_tls(authority, pair, cluster, proxy, "h2", "http/1.1") if _may_use_http2(cluster, proxy) else None,
        tls_identity=hash((authority, pair, cluster.tls_server_name)),
        server_name=cluster.tls_server_name or None,
        proxy=proxy,
        expires=expires,
    )


def _may_use_http2(cluster: ClusterEntry, proxy: URL | None) -> bool:
    """Proxies, and a password in the server's URL, are left to aiohttp. client-go reads DISABLE_HTTP2 too."""
    server = URL(cluster.server)
    return server.scheme == "https" and not (proxy or server.user or server.password or os.environ.get("DISABLE_HTTP2"))


async def _authorization(choice: Choice, issued: Issued) -> str:
    """In kubectl's order: `tokenFile`, `token`, a password, and last an exec plugin or an auth-provider."""
    user = choice.user
    if token := _token_in_file(user) or user.token or issued.token:
        return f"Bearer {token.strip()}"
    if user.username:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    return await ask_provider(choice.stored_user) if user.auth_provider and choice.stored_user else ""


def _token_in_file(user: UserEntry) -> str:
    """A file that cannot be read is an error only if there is no `token` to use in its place."""
    try:
        return user.token_file and Path(user.token_file).read_text("utf-8-sig").strip()
    except OSError:
        if not user.token:
            raise
        return ""


def _impersonation(user: UserEntry) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


def _pem(data: str, path: str) -> bytes:
    return base64.b64decode(data) if data or not path else Path(path).read_bytes()


class _NamedContext(ssl.SSLContext):
    """Carries `tls-server-name` through the SOCKS connector, which ignores the name that a request gives."""

    server_name = ""

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*arguments, **options)


def _tls(authority: bytes, pair: bytes, cluster: ClusterEntry, proxy: URL | None, *protocols: str) -> ssl.SSLContext:
    """`pair` is a client certificate and its key."""
    tls = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    if proxy and proxy.scheme in SOCKS:
        tls.server_name = cluster.tls_server_name
    if protocols:
        tls.set_alpn_protocols(protocols)
    if authority:
        tls.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    else:
        tls.load_default_certs()
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # kubectl trusts the CA that it is given, root or intermediate
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if pair:
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # `ssl` takes a key only from a file
            file.write(pair)
            tls.load_cert_chain(file.name)
    return tls


def proxy_for(server: URL, named: str, environment: Mapping[str, str]) -> URL | None:
    """The proxy for a server, by kubectl's rules. `named` is the kubeconfig's proxy-url, which always wins."""

    def variable(name: str) -> str:
        return environment.get(name.upper(), "").strip() or environment.get(name, "").strip()

    if named.strip():
        return _proxy_url(named.strip(), "proxy-url")
    name = f"{server.scheme}_proxy"
    exempt = ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not variable(name) or any(_matches_no_proxy(entry.strip(), server) for entry in exempt):
        return None
    return _proxy_url(variable(name), name.upper())


def _proxy_url(text: str, source: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.host and url.scheme in ("http", "https", *SOCKS):
            return url
    # The address is not quoted, because it may contain a password.
    raise BadCredentials(f"{source} is not the address of an http, https or socks5 proxy")


def _matches_no_proxy(entry: str, server: URL) -> bool:
    host = server.raw_host or ""
    if entry == "*":
        return True
    name, colon, port = entry.rpartition(":")
    if not colon or (":" in name and not name.endswith("]")):  # an IPv6 address needs brackets to take a port
        name, port = entry, ""
    if not name or port not in ("", str(server.port)):
        return False
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(name.strip("[]"), strict=False)
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")
