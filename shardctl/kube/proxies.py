"""Which proxy leads to a server, by the rules that kubectl has from Go."""

import contextlib
import ipaddress
from collections.abc import Mapping

from yarl import URL

from shardctl.kube.kubeconfig import BadCredentials

SOCKS = ("socks5", "socks5h")


def proxy_for(server: URL, named: str, environment: Mapping[str, str]) -> URL | None:
    """`named` is the kubeconfig's proxy-url, which nothing overrides."""

    def variable(name: str) -> str:
        return environment.get(name.upper(), "").strip() or environment.get(name, "").strip()

    if named.strip():
        return _parsed(named.strip(), "proxy-url")
    name = f"{server.scheme}_proxy"
    exempt = ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not variable(name) or any(_exempts(entry.strip(), server) for entry in exempt):
        return None
    return _parsed(variable(name), name.upper())


def _parsed(text: str, source: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.host and url.scheme in ("http", "https", *SOCKS):
            return url
    raise BadCredentials(f"{source} is not the address of an http, https or socks5 proxy")  # it may hold a password


def _exempts(entry: str, server: URL) -> bool:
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
