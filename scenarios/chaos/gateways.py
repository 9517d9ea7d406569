"""The soak with gateways. Their operator knows nothing of shards, so an admission webhook records who writes what."""

import contextlib
import sys

from scenarios.chaos.soak import Soak
from scenarios.chaos.unchanged import CHILDREN
from shardctl.model.errors import ApiError
from tests.kit import CLAIM, SITE, holder

_FLAGS = "--operator", "sites", "--kind", "sites", "--drain-timeout", "0.5"


class GatewaySoak(Soak):
    names_partition = False

    def arguments(self, shard, flags):
        return "gateway", *_FLAGS, *flags, "--", sys.executable, "-m", "scenarios.chaos.unchanged", shard

    def review(self, new, old):
        status, claim = new["status"], old["metadata"]["labels"].get(CLAIM)
        with contextlib.suppress(ApiError):  # the API server is being restarted
            held_by = claim and holder(self.cluster, f"sites.{claim}")
            details = {"shard": status["partition"], "writer": status["pid"], "claim": claim, "holder": held_by}
            self.journal.record("write", name=old["metadata"]["name"], **details)
        super().review(new, old)

    def record_status(self, name, status):
        """Record nothing: a write may wait in the gateway for its object's claim, so statuses can come out of order."""

    def unsettled(self):
        """Also check that the children with no ownerReference exist for as long as their parent does."""
        created = {(entry["name"], entry["kind"]) for entry in self.journal.read() if entry["what"] == "child"}
        sites = self.cluster.list(*SITE)
        living = {site["metadata"]["name"] for site in sites if "deletionTimestamp" not in site["metadata"]}
        existing = {
            (child["metadata"]["labels"]["site"], kind)
            for kind, (api_version, _) in CHILDREN.items()
            for child in self.cluster.list(api_version, kind, labels="site")
        }
        return super().unsettled() + [
            f"lost: the {kind} of {name}" for name, kind in created - existing if name in living
        ]
