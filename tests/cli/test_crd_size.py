"""`shardctl crd` warns of exactly the CRDs that a client-side `kubectl apply` cannot install."""

import json

import pytest

from shardctl.cli.crd import last_applied_bytes

SOURCE = """
from pydantic import BaseModel, Field
from shardctl import Operator

class Spec(BaseModel):
    size: int = Field(description="<é> & " + "x" * {padding})

operator = Operator("tomes")
operator.resource("example.com/v1", "Tome", spec=Spec)
"""


def test_the_warning_starts_at_the_size_that_the_api_server_refuses(cluster, tmp_path):
    def printed(padding):
        target = tmp_path / f"tomes{padding}.py"
        target.write_text(SOURCE.format(padding=padding), encoding="utf-8")
        return cluster.shardctl("crd", target, "-o", "json")

    def apply(done, *flags):
        return cluster.kubectl("apply", "--dry-run=server", "-f", "-", *flags, input=done.stdout)

    room = 256 * 1024 - last_applied_bytes(json.loads(printed(1).stdout)["items"][0]) + 1
    largest, too_large = printed(room), printed(room + 1)
    assert not largest.stderr and "created" in apply(largest)
    assert too_large.returncode == 0 and "Use `kubectl apply --server-side`" in too_large.stderr
    with pytest.raises(RuntimeError, match="Too long"):
        apply(too_large)
    assert "applied" in apply(too_large, "--server-side")
