"""The same storm, over gateways. Their operator keeps no promise, so each write is judged inside the API server."""

import contextlib
import sys

from scenarios.chaos.storm import Storm
from scenarios.chaos.unchanged import CHILDREN
from shardctl.model.errors import ApiError
from tests.kit import CLAIM, SITE, holder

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

    def unsettled(self):
        """A child that has no ownerReference must be there for as long as its parent is."""
        made = {(entry["name"], entry["kind"]) for entry in self.journal.read() if entry["what"] == "child"}
        sites = self.cluster.list(*SITE)
        living = {site["metadata"]["name"] for site in sites if "deletionTimestamp" not in site["metadata"]}
        there = {
            (child["metadata"]["labels"]["site"], kind)
            for kind, (api_version, _) in CHILDREN.items()
            for child in self.cluster.list(api_version, kind, labels="site")
        }
        return super().unsettled() + [f"lost: the {kind} of {name}" for name, kind in made - there if name in living]
