"""Requests are sent over HTTP, so that the parser sees what aiohttp makes of a real request line."""

import asyncio
import json
import socket

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from shardctl.model.errors import BadInput
from shardctl.model.objects import Kind
from shardctl.proxy.request_info import RequestInfo, Route, parse_request, parse_route
from shardctl.proxy.server import serve_api

SITE = Kind("x.io/v2", "Site", "sites")
KINDS = {
    "pods": Kind("v1", "Pod", "pods"),
    "nodes": Kind("v1", "Node", "nodes", namespaced=False),
    "sites": Kind("x.io/v1", "Site", "sites"),
    "tokenreviews": Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False),
}
PODS = "/api/v1/namespaces/a/pods"
TRAITS = ("read", "watch", "delete", "dry_run", "tunnel", "proxied", "review")


def parsed(line, body=None, headers=None):
    """The verb, the resource and the traits of a request, or the status code with which it is refused."""

    async def find_kind(route):
        return KINDS.get(route.plural)

    async def describe(incoming):
        info = await parse_request(incoming, find_kind, [SITE])
        if not isinstance(info, RequestInfo):
            return web.Response(text=f"{info.verb} {info.path}")
        words = [info.request.verb, info.request.resource, *(name for name in TRAITS if getattr(info, f"is_{name}"))]
        return web.Response(
            text=" ".join(filter(None, [*words, info.upgrade, info.primary and info.primary.api_version]))
        )

    async def send():
        method, path = line.split()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = URL(f"http://127.0.0.1:{listener.getsockname()[1]}{path}", encoded=True)
            sent = {"Authorization": "Bearer token", "Content-Type": "application/json", **(headers or {})}
            async with (
                serve_api(listener, "token", describe),
                aiohttp.request(method, url, data=None if body is None else json.dumps(body), headers=sent) as response,
            ):
                return await response.text() if response.ok else response.status

    return asyncio.run(send())


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("GET /version?timeout=5s", "get /version?timeout=5s"),
        ("POST /version", 405),
        (f"OPTIONS {PODS}", 405),
        ("GET /api/v1/unknown", 404),
        ("GET /api/v1/namespaces/a/nodes/n", 404),
        ("GET /apis/x.io/v1/sites", "list sites.x.io read x.io/v2"),
        ("POST /apis/authentication.k8s.io/v1/tokenreviews", "create tokenreviews.authentication.k8s.io review"),
        (f"PUT {PODS}/p/status", "update pods/status"),
        (f"DELETE {PODS}/p", "delete pods delete"),
        (f"DELETE {PODS}", "deletecollection pods delete"),
        (f"POST {PODS}/p/eviction", "create pods/eviction delete"),
        (f"GET {PODS}/p/exec", "get pods/exec tunnel"),
        (f"GET {PODS}/p/log?follow=true", "get pods/log read"),
        # Only a collection can be watched. The first value counts, and all but two values mean true.
        (f"GET {PODS}?watch=1", "watch pods read watch"),
        (f"GET {PODS}?watch=", "watch pods read watch"),
        (f"GET {PODS}?watch=0", "list pods read"),
        (f"GET {PODS}?watch=False&watch=true", "list pods read"),
        (f"GET {PODS}/p?watch=true", "get pods read"),
        # A dry run is a write that the API server handles itself, with no other value than All.
        (f"POST {PODS}?dryRun=All", "create pods dry_run"),
        (f"PATCH {PODS}/p?dryRun=All&dryRun=All", "patch pods dry_run"),
        (f"DELETE {PODS}/p?dryRun=All", "delete pods delete dry_run"),
        (f"POST {PODS}?dryRun=", "create pods"),
        (f"POST {PODS}?dryRun=All&dryRun=no", "create pods"),
        (f"GET {PODS}/p?dryRun=All", "get pods read"),
        (f"POST {PODS}/p/exec?dryRun=All", "create pods/exec tunnel"),
        (f"POST {PODS}/p/proxy/reset?dryRun=All", "create pods/proxy/reset proxied"),
    ],
)
def test_a_request_is_read_as_the_api_server_reads_it(line, expected):
    assert parsed(line) == expected


@pytest.mark.parametrize(
    ("query", "options", "expected"),
    [
        ("", {"dryRun": ["All"]}, "delete pods delete dry_run"),
        ("?dryRun=All", {}, "delete pods delete"),
        ("?dryRun=All", {"dryRun": "All"}, 400),
    ],
)
def test_a_delete_with_a_body_takes_dry_run_from_the_body_alone(query, options, expected):
    assert parsed(f"DELETE {PODS}/p{query}", options) == expected


@pytest.mark.parametrize("path", [PODS, "/version"])
@pytest.mark.parametrize("header", ["Impersonate-User", "impersonate-group", "Impersonate-Extra-Scopes"])
def test_impersonation_is_refused(path, header):
    assert parsed(f"GET {path}", headers={header: "admin"}) == 403


def test_an_upgrade_is_named_in_lower_case():
    assert parsed(f"GET {PODS}?watch=true", headers={"Upgrade": "WebSocket"}) == "watch pods read watch websocket"


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/version/", None),
        ("/apis/apps/v1", None),
        ("/openapi/v3/apis/apps/v1", None),
        ("/api/v1/pods", Route("v1", "pods")),
        ("/api/v1/namespaces/a", Route("v1", "namespaces", name="a")),
        ("/api/v1/namespaces/a/finalize", Route("v1", "namespaces", "", "a", "finalize")),
        ("/apis/apps/v1/namespaces/a/deployments/b/scale", Route("apps/v1", "deployments", "a", "b", "scale")),
        ("/apis/x.io/v1/roles/a%3Ab", Route("x.io/v1", "roles", name="a:b")),
    ],
)
def test_a_path_names_its_resource(path, route):
    assert parse_route(path) == route


@pytest.mark.parametrize("path", ["/api/v1/namespaces/a/../b/pods", "//api/v1/pods", "/api/v1/namespaces/a%2Fb/pods"])
def test_a_path_that_could_be_read_in_two_ways_is_refused(path):
    with pytest.raises(BadInput):
        parse_route(path)
