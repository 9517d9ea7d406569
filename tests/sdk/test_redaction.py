"""What a long run remembers of the Secrets that it has seen."""

import base64
import hashlib
import sys

import msgspec
import pytest

from shardctl.model.objects import Kind, StoredObject
from shardctl.proxy.redaction import HashedValues, Redactor, withhold
from shardctl.sdk.redaction import SecretRedactor
from shardctl.testing import wait_for
from tests import kit
from tests.probe import Probe, nothing

SECRET = Kind("v1", "Secret", "secrets")
VERSIONS = 10_000


def password(number):
    return hashlib.md5(str(number).encode()).hexdigest()


def secret(number, name="login"):
    metadata = {"name": name, "namespace": "shop", "resourceVersion": str(number), "annotations": {"a": "." * 1000}}
    return {"metadata": metadata, "data": {"password": base64.b64encode(password(number).encode()).decode()}}


def size_of(value, counted=None):
    counted = set() if counted is None else counted
    if id(value) in counted:
        return 0
    counted.add(id(value))
    inner = vars(value) if hasattr(value, "__dict__") else value
    parts = [*inner, *inner.values()] if isinstance(inner, dict) else inner if isinstance(inner, list | set) else ()
    return sys.getsizeof(inner) + sum(size_of(part, counted) for part in parts)


def run_a_program(redactor, number):
    with redactor.including(program := Redactor([])):
        program.learn(msgspec.json.encode(secret(number)))


ROTATIONS = {
    "read": lambda redactor, number: redactor.read(StoredObject.of(SECRET, secret(number))),
    "renamed": lambda redactor, number: redactor.read(StoredObject.of(SECRET, secret(number, f"login-{number}"))),
    "written": lambda redactor, number: redactor.wrote(SECRET, ("shop", "login"), secret(number)),
    "programs": run_a_program,
}


@pytest.mark.parametrize("how", ROTATIONS)
def test_every_version_of_a_rotating_secret_is_withheld_though_few_are_kept(how):
    redactor = SecretRedactor(SecretRedactor())
    redactor.limit_memory()
    for number in range(VERSIONS):
        ROTATIONS[how](redactor, number)
    assert size_of(redactor) < (2_000_000 if how == "renamed" else 1_000_000)
    said = [password(number) for number in (0, VERSIONS // 2, VERSIONS - 1, VERSIONS)]
    assert redactor.redact(", ".join(said)) == f"<withheld>, <withheld>, <withheld>, {said[-1]}"


def test_a_program_that_runs_for_long_has_few_versions_kept_too():
    redactor = Redactor(["the token"])
    for number in range(VERSIONS):
        redactor.learn(msgspec.json.encode(secret(number)))
    assert size_of(redactor) < 1_000_000
    assert redactor.redact(f"the token, {password(0)}") == "<withheld>, <withheld>"


def test_the_hashes_stop_growing():
    hashed = HashedValues()
    hashed.add(f"value{number:07}" for number in range(80_000))
    hashed.add(["the last"])
    assert size_of(hashed) < 1_200_000
    assert list(hashed.spans("is the last")) == [(3, 11)]


@pytest.mark.parametrize(
    ("spans", "text"),
    [([], "abcdef"), ([(2, 3), (1, 5)], "a<withheld>f"), ([(0, 3), (2, 4), (5, 6)], "<withheld>e<withheld>")],
)
def test_values_that_overlap_are_withheld_whole(spans, text):
    assert withhold("abcdef", spans) == text


def test_a_daemons_error_quotes_no_earlier_version_of_a_secret(cluster, ns):
    async def daemon(obj, ctx):
        for number in range(3):
            await ctx.apply(kit.manifest(kit.SECRET, "login", stringData={"password": password(number)}))
        raise ConnectionError(f"{password(0)} has expired")

    [web] = cluster.apply(kit.site("web", ns))
    cluster.serve(Probe(nothing, daemon=daemon, owns=[kit.SECRET]).operator, "a", namespaces=[ns])
    [message] = wait_for(lambda: kit.events(cluster, web, "HookFailing"))
    assert message.endswith("ConnectionError: <withheld> has expired")


def test_a_requested_token_stays_out_of_the_event(cluster, ns):
    tokens = []

    async def leak(obj, ctx):
        request = kit.manifest(("authentication.k8s.io/v1", "TokenRequest"), "robot", ns, spec={})
        tokens.append((await ctx.create(request, subresource="token"))["status"]["token"])
        raise ValueError(f"rejected {tokens[-1]}")

    cluster.user("robot", ns)
    [web] = cluster.apply(kit.site("web", ns))
    cluster.serve(Probe(leak).operator, "a", namespaces=[ns])
    [message] = wait_for(lambda: kit.events(cluster, web, "HookFailing"))
    assert "rejected" in message and tokens[0][:30] not in message
