"""Read a release's revisions from Helm's Secrets, and decide whether to install, upgrade or roll back."""

import base64
import enum
import gzip
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from shardctl.drivers.helm.manifest import with_originals
from shardctl.model.errors import ShardctlError
from shardctl.model.objects import Json

SECRET = ("v1", "Secret")
UNINSTALLED = ("uninstalling", "uninstalled")
# A digest of the chart and values that made a revision. It is a label because Helm drops annotations when it rewrites
# the Secret. It starts with the revision's number because the next revision inherits the label.
_INPUTS = "shardctl.io/helm-inputs"
BY_DRIVER = "shardctl.io/helm-run"  # a label on the revisions that this driver has installed or upgraded


@dataclass(frozen=True)
class Revision:
    secret: Json

    @property
    def name(self) -> str:
        return str(self.secret["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.secret["metadata"]["namespace"])

    @property
    def by_driver(self) -> bool:
        return BY_DRIVER in self.secret["metadata"]["labels"]

    @property
    def is_install(self) -> bool:
        """An install that follows failed ones has a number above 1."""
        info = self.release["info"]
        return self.number == 1 or info.get("first_deployed") == info.get("last_deployed")

    @property
    def manifest(self) -> str:
        """The manifest as the chart rendered it, even if retired API versions have been replaced in the stored one."""
        return with_originals(self.release.get("manifest", ""))

    @property
    def hooks(self) -> list[Json]:
        return list(self.release.get("hooks") or ())

    @property
    def inputs(self) -> str | None:
        number, _, inputs = str(self.secret["metadata"]["labels"].get(_INPUTS)).partition(".")
        return inputs if number == str(self.number) else None

    @property
    def number(self) -> int:
        return int(self.release["version"])

    @property
    def status(self) -> str:
        return str(self.release["info"]["status"])

    @cached_property
    def release(self) -> Json:
        try:
            packed = base64.b64decode(base64.b64decode(self.secret["data"]["release"]))
            return msgspec.json.decode(gzip.decompress(packed), type=Json)
        except (KeyError, ValueError, OSError, EOFError, zlib.error):
            raise ShardctlError(f"The Secret {self.name} holds no Helm release. Restore it from a backup.") from None

    def inputs_patch(self, inputs: str) -> Json:
        """The patch to a revision's Secret that records its inputs."""
        return {"metadata": {"labels": {_INPUTS: f"{self.number}.{inputs}"}}}

    def failure_patch(self) -> Json:
        """The patch to a revision's Secret that marks an interrupted operation as failed, so Helm can run again."""
        info = self.release["info"] | {"status": "failed", "description": "Interrupted"}
        return {"metadata": {"labels": {"status": "failed"}}, **self.record_patch({"info": info})}

    def record_patch(self, parts: Json) -> Json:
        """The patch to a revision's Secret that replaces parts of its record, such as the manifest."""
        packed = base64.b64encode(gzip.compress(msgspec.json.encode(self.release | parts)))
        return {"data": {"release": base64.b64encode(packed).decode()}}


class Action(enum.Enum):
    INSTALL = enum.auto()  # no revision has succeeded, or the release was uninstalled
    UPGRADE = enum.auto()
    ROLL_BACK = enum.auto()
    COMPARE = enum.auto()  # someone else deployed the revision, so only a dry run shows whether an upgrade is needed
    NOTHING = enum.auto()


def last_successful(history: Sequence[Revision]) -> Revision | None:
    """`history` has the oldest first."""
    # A failed rollback marks the failed revision before it as superseded, so a deployed revision takes precedence.
    good = [each for status in ("superseded", "deployed") for each in history if each.status == status]
    return good[-1] if good else None


def abandoned_attempts(history: Sequence[Revision]) -> list[Revision]:
    """The earlier revisions that may have leftovers: all since the last success, and this driver's older failed ones.

    If someone else deployed the newest revision there are none, so that taking a release over changes nothing.
    """
    if history[-1].status == "deployed" and not history[-1].by_driver:
        return []
    earlier = history[:-1]
    good = last_successful(earlier)
    return [
        each
        for each in earlier
        if good is None or each.number > good.number or (each.by_driver and each.status == "failed")
    ]


def next_action(history: Sequence[Revision], inputs: str) -> Action:
    good = last_successful(history)
    if good is None or history[-1].status in UNINSTALLED:
        return Action.INSTALL
    if history[-1].status != "deployed":
        # Unlike an upgrade, a rollback also removes what the failed attempt added.
        return Action.ROLL_BACK if good.inputs == inputs else Action.UPGRADE
    if good.inputs is None:
        return Action.COMPARE
    return Action.NOTHING if good.inputs == inputs else Action.UPGRADE


def same_release(deployed: Json, candidate: Json) -> bool:
    """A chart may render differently each time, so equal sources count as well as equal manifests."""
    return deployed.get("manifest") == candidate.get("manifest") or _sources(deployed) == _sources(candidate)


def _sources(release: Json) -> list[object]:
    chart = release["chart"]
    about = chart["metadata"]
    files = {each["name"]: each["data"] for part in ("templates", "files") for each in chart.get(part) or ()}
    below = [(each["name"], each.get("version")) for each in about.get("dependencies") or ()]
    versions = about.get("version"), about.get("appVersion")
    return [release.get("config") or {}, chart.get("values") or {}, files, below, versions]
