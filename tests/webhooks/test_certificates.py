import asyncio
import base64
import contextlib
import http.client
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme

from shardctl import Operator
from shardctl.commands.rbac import webhook_values
from shardctl.kube.client import connect
from shardctl.kube.credentials import Source
from shardctl.model.errors import BadInput
from shardctl.model.names import keys_of
from shardctl.sdk.primary import PrimaryKind
from shardctl.telemetry.endpoints import Address
from shardctl.testing import wait_for
from shardctl.testing.control_plane import free_ports
from shardctl.webhooks import certificates
from shardctl.webhooks.certificates import Credentials, from_folder, from_secret, renewed
from shardctl.webhooks.names import CRD, Service, Url, field_manager
from shardctl.webhooks.registration import Registration
from shardctl.webhooks.serving import WebhookSettings, serve_webhook
from tests.kit import NOTE, SECRET, manifest, unique
from tests.webhooks.caches import kubectl
from tests.webhooks.test_admission import never_shrink

NOW, HOST = datetime.now(UTC), "127.0.0.1"


def test_a_certificate_is_served_only_once_it_is_trusted_and_stays_trusted_until_it_expires():
    first = renewed(Credentials(), HOST, NOW, b"")
    assert renewed(first, HOST, NOW + timedelta(days=200), first.trusted) == first
    later = NOW + timedelta(days=300)
    staged = renewed(first, HOST, later, first.trusted)
    assert staged.certificate == first.certificate and staged.next_certificate in staged.trusted != first.trusted
    assert renewed(staged, HOST, later, first.trusted) == staged
    second = renewed(staged, HOST, later, staged.trusted)
    assert second.certificate == staged.next_certificate and first.certificate in second.trusted
    assert renewed(second, HOST, NOW + timedelta(days=366), b"").trusted == second.certificate
    assert renewed(first, HOST, NOW + timedelta(days=366), b"").certificate != first.certificate
    both = renewed(first, "caches.default.svc", NOW, b"")
    assert both != first and renewed(both, HOST, NOW, b"") == both


@pytest.mark.parametrize(
    "text", ["", "http://a", "https://", "https://a/b", "https://a:0", "https://u@a", "https://a:x"]
)
def test_a_url_is_an_https_origin(text):
    with pytest.raises(BadInput, match="https://HOST:PORT"):
        Url.parse(text)


async def test_replicas_that_start_at_once_agree(cluster):
    name = unique("tls")
    async with connect(Source(str(cluster.kubeconfig))) as client:
        assert len(set(await asyncio.gather(*(from_secret(client, name, HOST, b"") for _ in range(4))))) == 1


def mount(folder, host=HOST):
    authority = trustme.CA()
    issued = authority.issue_cert(host)
    authority.cert_pem.write_to_path(folder / "ca.crt")
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    issued.private_key_pem.write_to_path(folder / "tls.key")


def test_a_mounted_certificate_must_be_whole_and_for_this_host(tmp_path):
    with pytest.raises(BadInput, match=r"Cannot read .*tls\.crt"):
        from_folder(tmp_path, HOST)
    mount(tmp_path, "other.default.svc")
    with pytest.raises(BadInput, match="dnsNames"):
        from_folder(tmp_path, HOST)


@pytest.mark.parametrize("mounted", [False, True])
async def test_no_request_fails_while_the_ca_is_replaced(cluster, ns, tmp_path, monkeypatch, mounted):
    operator, ports, calls = Operator(unique("notes")), free_ports(2), []

    @operator.resource(*NOTE).admit
    async def count(new, old, ctx):
        calls.append(new)

    def write_and_get_certificates():
        cluster.apply(manifest(NOTE, "note", ns, spec={"n": len(calls)}))
        served = [ssl.get_server_certificate((HOST, port)) for port in ports]
        kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
        config = cluster.get(*kind, f"{operator.name}.shardctl.io")["webhooks"][0]["clientConfig"]
        tls = ssl.create_default_context(cadata=base64.b64decode(config["caBundle"]).decode())
        for port in ports:  # a new connection, which the API server may not have needed
            with contextlib.closing(http.client.HTTPSConnection(HOST, port, context=tls)) as connection:
                connection.connect()
        return set(served)

    mount(tmp_path)
    cluster.webhook(operator).stop()  # the fixture unregisters it at the end
    async with (
        connect(Source(str(cluster.kubeconfig)), field_manager(operator.name)) as client,
        contextlib.AsyncExitStack() as stack,
    ):
        for port in ports:
            url = Url.parse(f"https://{HOST}:{ports[0]}")
            settings = WebhookSettings(Address(HOST, port), url, tmp_path if mounted else None, period=0.5)
            await stack.enter_async_context(serve_webhook(client, operator, settings))
        await asyncio.to_thread(cluster.wait_for_webhooks)
        [first] = await asyncio.to_thread(write_and_get_certificates)
        mount(tmp_path)
        monkeypatch.setattr(certificates, "LIFETIME", timedelta(days=1000))
        monkeypatch.setattr(certificates, "_RENEW_BEFORE", timedelta(days=400))
        await asyncio.to_thread(wait_for, lambda: first not in write_and_get_certificates())
        calls.clear()
        assert len(await asyncio.to_thread(write_and_get_certificates)) == 1 and calls


async def test_the_printed_permissions_are_enough_and_a_crd_with_a_service_can_be_applied(cluster, ns, new_caches):
    caches = new_caches(reads=[SECRET])
    name = caches.operator.name
    caches.resource.admit(never_shrink)
    cluster.apply(caches.crd)
    async with connect(Source(str(cluster.kubeconfig)), field_manager(name)) as client:
        primary = await PrimaryKind.resolve(client, caches.resource, keys_of(name))
        rbac, user = webhook_values(name, [primary])["rbac"], cluster.user(namespace=ns)
        cluster.grant(user, rbac["clusterRules"])
        cluster.grant(user, rbac["homeRules"], ns)
        cluster.webhook(caches.operator, kubeconfig=user.kubeconfig)
        cluster.apply(caches.at_old(ns))
        assert not cluster.allows(user, "patch", caches.group, "caches", ns)

        # No Service has this name, and the API server refuses a CRD that has both a service and a url.
        service = Registration(name, {}, Service(ns, "webhook"), b"").conversion
        await client.patch(
            CRD, ("", primary.kind.resource), [{"op": "add", "path": "/spec/conversion", "value": service}]
        )
        kubectl(cluster, "apply", caches.crd)
        assert "service" not in cluster.fresh(caches.crd)["spec"]["conversion"]["webhook"]["clientConfig"]
