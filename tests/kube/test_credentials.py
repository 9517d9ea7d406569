import asyncio
import base64
import contextlib
import json
import os
import socket
import ssl

import pytest
import trustme
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shardctl.kube import credentials
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import ApiError, ShardctlError
from shardctl.model.objects import Kind
from shardctl.testing import ControlPlane

REVIEW = Kind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)
EXEC = "client.authentication.k8s.io/v1"


async def user_info(client):
    return (await client.create(REVIEW, {"metadata": {}})).to_dict()["status"]["userInfo"]


async def whoami(client):
    return (await user_info(client))["username"]


async def identity(kubeconfig=None, context=None):
    async with connect(Source(kubeconfig and str(kubeconfig), context)) as client:
        return await whoami(client), client.namespace


def edit(kubeconfig, change):
    config = json.loads(kubeconfig.read_text())
    change(config)
    kubeconfig.write_text(json.dumps(config))
    return kubeconfig


def encoded(data):
    return base64.b64encode(data).decode()


class Plugin:
    """An exec plugin that prints the status that it was last given, and counts its runs."""

    def __init__(self, plane, folder):
        self._response, self._runs, script = folder / "answer", folder / "runs", folder / "plugin"
        script.write_text('#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> "$1"\ncat "$ANSWER"\n')
        script.chmod(0o700)
        command = {"apiVersion": EXEC, "command": "./plugin", "args": [str(self._runs)]}
        user = {"exec": command | {"env": [{"name": "ANSWER", "value": str(self._response)}]}}
        self.kubeconfig = folder / "config"
        self.kubeconfig.write_text(plane.write_kubeconfig(user).read_text())

    def respond(self, **status):
        self._response.write_text(json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status}))

    def fail(self):
        self._response.unlink(missing_ok=True)

    @property
    def runs(self):
        return len(self._runs.read_text().splitlines())

    @property
    def told(self):
        return json.loads(self._runs.read_text().splitlines()[-1])["spec"]


@pytest.fixture
def plugin(control_plane, tmp_path):
    return Plugin(control_plane, tmp_path)


@pytest.fixture
def always_reread(monkeypatch):
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)


@pytest.fixture
def empty_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)


async def test_a_token_and_the_contexts_namespace(cluster, ns):
    user = cluster.user(namespace=ns)
    assert await identity(user.kubeconfig) == (user.name, ns)


async def test_a_wrong_token_says_to_log_in_and_is_not_shown(control_plane):
    with pytest.raises(ApiError, match="Log in again") as raised:
        await identity(control_plane.write_kubeconfig({"token": "hunter2"}))
    assert "hunter2" not in str(raised.value)


async def test_a_token_file_is_read_again_in_time(cluster, tmp_path, always_reread):
    user, file = cluster.user(), tmp_path / "token"
    file.write_text(cluster.control_plane.token + "\n")
    async with connect(Source(str(cluster.control_plane.write_kubeconfig({"tokenFile": str(file)})))) as client:
        assert await whoami(client) == "admin"
        file.write_text(user.token)
        assert await whoami(client) == user.name


async def test_a_token_file_is_read_again_on_a_401(control_plane, tmp_path):
    file = tmp_path / "token"
    file.write_text("expired")
    async with connect(Source(str(control_plane.write_kubeconfig({"tokenFile": str(file)})))) as client:
        file.write_text(control_plane.token)
        assert await whoami(client) == "admin"


async def test_loaded_credentials_still_work_after_their_file_is_deleted(cluster, always_reread):
    user = cluster.user()
    async with connect(Source(str(user.kubeconfig))) as client:
        user.kubeconfig.unlink()
        assert await whoami(client) == user.name


async def test_a_running_process_stays_with_its_context(cluster, always_reread):
    def use_another_context(config):
        config["users"].append({"name": "admin", "user": {"token": cluster.control_plane.token}})
        config["contexts"].append({"name": "admin", "context": {"cluster": "local", "user": "admin"}})
        config["current-context"] = "admin"

    user = cluster.user()
    async with connect(Source(str(user.kubeconfig))) as client:
        edit(user.kubeconfig, use_another_context)
        assert await whoami(client) == user.name


async def test_an_exec_plugin_runs_again_only_when_its_token_expires(cluster, plugin):
    user = cluster.user()
    plugin.respond(token=cluster.control_plane.token, expirationTimestamp="2001-01-01T00:00:00Z")
    async with connect(Source(str(plugin.kubeconfig))) as client:
        plugin.respond(token=user.token, expirationTimestamp="2999-01-01T00:00:00Z")
        assert [await whoami(client), await whoami(client)] == [user.name] * 2
    assert plugin.runs == 2


async def test_many_401s_at_once_run_the_plugin_once(control_plane, plugin):
    plugin.respond(token="revoked")
    async with connect(Source(str(plugin.kubeconfig))) as client:
        plugin.respond(token=control_plane.token)
        assert await asyncio.gather(*(whoami(client) for _ in range(5))) == ["admin"] * 5
    assert plugin.runs == 2


async def test_a_plugin_speaks_to_the_user_and_its_failure_is_an_error(plugin, capfd):
    with pytest.raises(ShardctlError, match="plugin ended with status 1"):
        await identity(plugin.kubeconfig)
    assert "No such file" in capfd.readouterr().err


@pytest.mark.parametrize("wanted", [True, False])
async def test_a_plugin_is_told_of_the_cluster_if_it_asks(control_plane, plugin, wanted):
    def ask(config):
        config["users"][0]["user"]["exec"] |= {"provideClusterInfo": wanted, "installHint": None}
        extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "ours"}}
        config["clusters"][0]["cluster"]["extensions"] = [extension]

    plugin.respond(token=control_plane.token)
    assert await identity(edit(plugin.kubeconfig, ask)) == ("admin", "default")
    assert plugin.told["interactive"] is False and ("cluster" in plugin.told) == wanted
    if wanted:
        cluster = plugin.told["cluster"]
        assert (cluster["server"], cluster["config"]) == (
            f"https://127.0.0.1:{control_plane.port}",
            {"audience": "ours"},
        )
        assert b"BEGIN CERTIFICATE" in base64.b64decode(cluster["certificate-authority-data"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning:kubernetes")
async def test_an_oidc_provider_refreshes_its_token_and_keeps_it_in_the_file(cluster):
    user = cluster.user()

    async def issuer(request):
        tokens = {"id_token": user.token, "refresh_token": "next"}
        return web.json_response(tokens | {"token_endpoint": str(request.url.with_path("/token"))})

    async with RawTestServer(issuer, host="127.0.0.1") as server:
        config = {"client-id": "id", "client-secret": "s", "refresh-token": "first", "extra-scopes": "1e3"}
        config["idp-issuer-url"] = str(server.make_url("")).rstrip("/")
        kubeconfig = cluster.control_plane.write_kubeconfig({"auth-provider": {"name": "oidc", "config": config}})
        assert await identity(kubeconfig) == (user.name, "default")
    assert "refresh-token: next" in kubeconfig.read_text()
    assert 'extra-scopes: "1e3"' in kubeconfig.read_text()  # without the quotes, kubectl reads a number
    assert await identity(kubeconfig) == (user.name, "default")


async def test_a_plugin_that_gives_no_credentials_is_an_error(plugin):
    plugin.respond()
    with pytest.raises(ShardctlError, match="neither a token nor a certificate"):
        await identity(plugin.kubeconfig)


async def test_a_plugin_that_fails_later_fails_requests_until_it_recovers(control_plane, plugin):
    plugin.respond(token="revoked")
    async with connect(Source(str(plugin.kubeconfig))) as client:
        plugin.fail()
        with pytest.raises(ApiError, match="ended with status 1"):
            await whoami(client)
        plugin.respond(token=control_plane.token)
        assert await whoami(client) == "admin"


async def test_client_certificates_from_files_data_and_a_plugin(tmp_path, always_reread):
    authority, cert, key = trustme.CA(), tmp_path / "cert", tmp_path / "key"
    authority.cert_pem.write_to_path(tmp_path / "ca")

    def issue(name):
        leaf = authority.issue_cert(f"{name}.example.com", common_name=name)
        cert.write_bytes(leaf.cert_chain_pems[0].bytes())
        key.write_bytes(leaf.private_key_pem.bytes())

    with ControlPlane(flags=[f"--client-ca-file={tmp_path / 'ca'}"]) as plane:
        issue("ada")
        files = plane.write_kubeconfig({"client-certificate": str(cert), "client-key": str(key)})
        async with connect(Source(str(files))) as client:
            assert await whoami(client) == "ada"
            issue("grace")
            assert await whoami(client) == "grace"
        data = {"client-certificate-data": encoded(cert.read_bytes()), "client-key-data": encoded(key.read_bytes())}
        assert await identity(plane.write_kubeconfig(data)) == ("grace", "default")
        plugin = Plugin(plane, tmp_path)
        plugin.respond(clientCertificateData=cert.read_text(), clientKeyData=key.read_text())
        assert await identity(plugin.kubeconfig) == ("grace", "default")


@pytest.mark.parametrize(
    ("keys", "winner"),
    [
        ("tokenFile token exec", "tokenFile"),
        ("tokenFile exec", "tokenFile"),
        ("token exec", "token"),
        ("lostFile token", "token"),
        ("emptyFile token", "token"),
    ],
)
async def test_of_several_credentials_it_takes_the_one_that_kubectl_takes(cluster, plugin, tmp_path, keys, winner):
    users = {key: cluster.user() for key in ("tokenFile", "token", "exec")}
    (tmp_path / "token").write_text(users["tokenFile"].token)
    (tmp_path / "empty").touch()
    plugin.respond(token=users["exec"].token)

    def offer(config):
        [entry] = config["users"]
        offers = {"tokenFile": {"tokenFile": "token"}, "lostFile": {"tokenFile": "lost"}}
        offers |= {"emptyFile": {"tokenFile": "empty"}, "token": {"token": users["token"].token}}
        offers["exec"] = {"exec": entry["user"]["exec"] | {"interactiveMode": "Never"}}
        entry["user"] = {name: value for key in keys.split() for name, value in offers[key].items()}

    kubeconfig = edit(plugin.kubeconfig, offer)
    assert (await identity(kubeconfig))[0] == users[winner].name
    assert not (tmp_path / "runs").exists()
    if "lostFile" not in keys:  # kubectl's own check of the file comes first
        assert users[winner].name in cluster.kubectl(f"--kubeconfig={kubeconfig}", "auth", "whoami")


async def test_the_authority_may_be_an_intermediate(tmp_path):
    root = trustme.CA()
    intermediate, sibling = root.create_child_ca(), root.create_child_ca()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    intermediate.issue_cert("127.0.0.1").configure_cert(tls)

    async def respond(request):
        return web.json_response({"status": {"userInfo": {"username": "ada"}}})

    def trusting(authority):
        cluster = (
            f'"https://127.0.0.1:{server.port}", certificate-authority-data: {encoded(authority.cert_pem.bytes())}'
        )
        (tmp_path / "config").write_text(GOOD.replace('"https://cluster.invalid"', cluster))
        return tmp_path / "config"

    server = RawTestServer(respond, host="127.0.0.1")
    await server.start_server(ssl=tls)
    async with server:
        assert await identity(trusting(intermediate)) == ("ada", "default")
        with pytest.raises(ApiError, match="certificate verify failed"):
            await identity(trusting(sibling))


async def test_the_flag_names_one_file_even_with_a_colon(cluster, tmp_path):
    (path := tmp_path / "arn:aws:eks:prod").write_text(cluster.kubeconfig.read_text())
    assert await identity(path) == ("admin", "default")


async def test_impersonation(control_plane):
    extra = {"example.com/reason": ["audit", "test"]}
    user = {"token": control_plane.token, "as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    async with connect(Source(str(control_plane.write_kubeconfig(user)))) as client:
        groups = ["a", "b", "system:authenticated"]
        assert await user_info(client) == {"username": "ada", "uid": "7", "groups": groups, "extra": extra}


async def test_the_servers_certificate_is_checked_unless_the_kubeconfig_says_not_to(cluster):
    user = cluster.user()

    def trusting(settings):
        server = {"server": f"https://127.0.0.1:{cluster.control_plane.port}"}
        return edit(user.kubeconfig, lambda config: config["clusters"][0].update(cluster=server | settings))

    real = {"certificate-authority-data": encoded((cluster.control_plane.folder / "certs/apiserver.crt").read_bytes())}
    for good in (real, real | {"tls-server-name": "kubernetes.default"}, {"insecure-skip-tls-verify": True}):
        assert await identity(trusting(good)) == (user.name, "default")
    stranger = {"certificate-authority-data": encoded(trustme.CA().cert_pem.bytes())}
    for bad in (stranger, real | {"tls-server-name": "example.com"}):
        with pytest.raises(ApiError, match="certificate verify failed"):
            await identity(trusting(bad))


async def connect_request(reader, writer):
    asked = (await reader.readuntil(b"\r\n\r\n")).decode().split()[1]
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return asked


async def socks_request(reader, writer):
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\5\0")
    request = await reader.readexactly(10)
    writer.write(b"\5\0\0\1" + bytes(6))
    return f"{socket.inet_ntoa(request[4:8])}:{int.from_bytes(request[8:])}"


@pytest.mark.parametrize(("scheme", "handshake"), [("", connect_request), ("socks5://", socks_request)])
async def test_a_proxy_in_the_kubeconfig_is_used_and_named_when_it_fails(cluster, scheme, handshake):
    user, port, asked = cluster.user(), cluster.control_plane.port, []

    async def pump(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def tunnel(reader, writer):
        upstream_reader, upstream = await asyncio.open_connection("127.0.0.1", port)
        asked.append(await handshake(reader, writer))
        await asyncio.gather(pump(reader, upstream), pump(upstream_reader, writer))

    def through(**settings):
        return edit(user.kubeconfig, lambda config: config["clusters"][0]["cluster"].update(settings))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        assert await identity(through(**{"proxy-url": scheme + address})) == (user.name, "default")
        assert asked == [f"127.0.0.1:{port}"]
        with pytest.raises(ApiError, match="certificate verify failed"):
            await identity(through(**{"tls-server-name": "example.com"}))
        assert await identity(through(**{"tls-server-name": "kubernetes.default"})) == (user.name, "default")
        with pytest.raises(ApiError, match="certificate verify failed"):
            await identity(through(**{"certificate-authority-data": encoded(trustme.CA().cert_pem.bytes())}))
    with pytest.raises(ApiError, match=f"through the proxy {scheme or 'http://'}{address},") as raised:
        await identity(through(**{"proxy-url": f"{scheme}me:hunter2@{address}"}))
    assert "hunter2" not in str(raised.value)


async def test_with_several_files_the_first_current_context_wins(cluster, ns, tmp_path, monkeypatch):
    def rename(config):
        config["users"][0]["name"] = config["contexts"][0]["context"]["user"] = "second"
        config["contexts"][0]["name"] = config["current-context"] = "second"
        del config["clusters"]  # it uses the first file's

    first, second = cluster.user(), cluster.user(namespace=ns)
    (tmp_path / "empty").touch()
    (tmp_path / "comment").write_text("# nothing yet\n")
    files = [tmp_path / "missing", tmp_path / "empty", tmp_path / "comment", first.kubeconfig, ""]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [*files, edit(second.kubeconfig, rename)])))
    assert await identity() == (first.name, "default")
    assert await identity(context="second") == (second.name, ns)
    assert await identity(cluster.kubeconfig) == ("admin", "default")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
async def test_the_default_kubeconfig_as_windows_saves_it(cluster, empty_home, tmp_path, encoding):
    text = yaml.safe_dump(json.loads(cluster.kubeconfig.read_text()))
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(text, encoding, newline="\r\n")
    assert await identity() == ("admin", "default")


async def test_in_a_pod_the_service_account_is_used_and_its_token_rotates(
    cluster, ns, empty_home, tmp_path, monkeypatch, always_reread
):
    user, plane = cluster.user(namespace=ns), cluster.control_plane
    (tmp_path / "token").write_text(user.token)
    (tmp_path / "namespace").write_text(ns)
    (tmp_path / "ca.crt").write_bytes((plane.folder / "certs/apiserver.crt").read_bytes())
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    async with connect(Source()) as client:
        assert (await whoami(client), client.namespace) == (user.name, ns)
        (tmp_path / "token").write_text(plane.token)
        assert await whoami(client) == "admin"
    with pytest.raises(ShardctlError, match="There is no kubeconfig at"):
        await Source(str(tmp_path / "misspelt")).load()


async def test_no_kubeconfig_says_how_to_give_one(empty_home):
    with pytest.raises(ShardctlError, match="Give --kubeconfig, or set KUBECONFIG"):
        await Source().load()


GOOD = """
current-context: one
clusters: [{name: one, cluster: {server: "https://cluster.invalid"}}]
contexts: [{name: one, context: {cluster: one, user: one}}]
users: [{name: one, user: {token: hunter2}}]
"""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GOOD.replace("hunter2}}]", "hunter2"), "not valid YAML near line"),
        ("hunter2", "is not a kubeconfig"),
        ("- hunter2", "is not a kubeconfig"),
        (GOOD.replace("current-context: one", ""), "no current-context"),
        (GOOD.replace("current-context: one", "current-context: two"), "name two"),
        (GOOD.replace("cluster: one", "cluster: two"), "name two"),
        (GOOD.replace("user: {token: hunter2}", "token: hunter2"), "lacks the key `user`"),
        (GOOD.replace('server: "https://cluster.invalid"', "tls-server-name: x"), "has no server"),
        (GOOD.replace("https://", ""), "has no server"),
        (GOOD.replace("token: hunter2", 'token: "hunter2\\nHost: x"'), "has a line break"),
        (GOOD.replace("token: hunter2", "token: [hunter2]"), r"Expected `str`, got `array` - at `\$.token`"),
        (GOOD.replace("server:", "proxy-url: 'ftp://me:hunter2@proxy.invalid', server:"), "proxy-url is not"),
        (GOOD.replace("token: hunter2", "auth-provider: {name: oidc, config: {refresh-token: hunter2}}"), "client-id"),
        (GOOD.replace("token: hunter2", "tokenFile: lost"), "No such file"),
        (GOOD.replace("token:", "client-certificate: lost, token:"), "No such file"),
        (GOOD.replace("token: hunter2", f"exec: {{apiVersion: {EXEC}, command: ./lost}}"), "No such file"),
    ],
    ids=lambda each: "" if "\n" in each else each,
)
async def test_a_broken_kubeconfig_gets_one_message_with_no_secret(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(ShardctlError, match=cause) as raised:
        await Source(str(tmp_path / "config")).load()
    assert str(tmp_path / "config") in str(raised.value)
    assert "hunter2" not in str(raised.value)
