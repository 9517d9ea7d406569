"""The same storm, over gateways. Their operator keeps no promise, so each write is judged inside the API server."""

import contextlib
import sys

from scenarios.chaos.storm import Storm
from shardctl.model.errors import ApiError
from tests.kit import CLAIM, holder

_FLAGS = "--operator", "sites", "--kind", "sites", "--drain-timeout", "0.5"


class GatewayStorm(Storm):
    stamped = False

    def arguments(self, shard, flags):
        return "gateway", *_FLAGS, *flags, "--", sys.executable, "-m", "scenarios.chaos.unchanged", shard

    def review(self, new, old):
        status, claim = new["status"], old["metadata"]["labels"].get(CLAIM)
        with contextlib.suppress(ApiError):  # the API server is being restarted
            held_by = claim and holder(self.cluster, f"sites.{claim}")
            details = {"shard": status["partition"], "writer": status["pid"], "claim": claim, "holder": held_by}
            self.journal.note("write", name=old["metadata"]["name"], **details)
        super().review(new, old)

    def note_status(self, name, status):
        """A write may wait in the gateway for its object's claim, so the order of runs says nothing."""
