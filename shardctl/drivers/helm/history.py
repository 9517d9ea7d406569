"""A release's revisions, as Helm keeps them in Secrets, and what they call for."""

import base64
import enum
import gzip
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from shardctl.drivers.helm.manifest import without_stand_ins
from shardctl.model.errors import ShardctlError
from shardctl.model.objects import Json

SECRET = ("v1", "Secret")
UNINSTALLED = ("uninstalling", "uninstalled")
# A digest of the chart and values that made a revision. It is a label, as Helm drops annotations when it rewrites the
# Secret, and starts with the revision's number, as the next revision inherits labels.
_INPUTS = "shardctl.io/helm-inputs"
MADE_HERE = "shardctl.io/helm-run"  # a label on the revisions that this driver has installed or upgraded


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
    def made_here(self) -> bool:
        return MADE_HERE in self.secret["metadata"]["labels"]

    @property
    def is_install(self) -> bool:
        """An install that follows failed ones has a number above 1."""
        info = self.release["info"]
        return self.number == 1 or info.get("first_deployed") == info.get("last_deployed")

    @property
    def manifest(self) -> str:
        """As the chart rendered it."""
        return without_stand_ins(self.release.get("manifest", ""))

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

    def made_from(self, inputs: str) -> Json:
        """The patch to a revision's Secret that records its inputs."""
        return {"metadata": {"labels": {_INPUTS: f"{self.number}.{inputs}"}}}

    def as_failed(self) -> Json:
        """The patch to a revision's Secret that lets Helm move on from an operation that was cut short."""
        info = self.release["info"] | {"status": "failed", "description": "Cut short"}
        return {"metadata": {"labels": {"status": "failed"}}, **self.with_parts({"info": info})}

    def with_parts(self, parts: Json) -> Json:
        """The patch to a revision's Secret that replaces parts of its record, such as the manifest."""
        packed = base64.b64encode(gzip.compress(msgspec.json.encode(self.release | parts)))
        return {"data": {"release": base64.b64encode(packed).decode()}}


class Move(enum.Enum):
    INSTALL = enum.auto()  # no revision has succeeded, or the release was uninstalled
    UPGRADE = enum.auto()
    ROLL_BACK = enum.auto()
    COMPARE = enum.auto()  # someone else deployed it, so only a dry run can tell
    STAY = enum.auto()


def last_good(history: Sequence[Revision]) -> Revision | None:
    """`history` has the oldest first."""
    # A rollback that fails marks the failed revision before it as superseded, so one that is deployed goes first.
    good = [each for status in ("superseded", "deployed") for each in history if each.status == status]
    return good[-1] if good else None


def abandoned(history: Sequence[Revision]) -> list[Revision]:
    """The attempts that the newest revision has replaced: those since the last success, and this driver's older ones.

    A release that is only taken over has none, so that it stays as it is.
    """
    if history[-1].status == "deployed" and not history[-1].made_here:
        return []
    earlier = history[:-1]
    good = last_good(earlier)
    return [
        each
        for each in earlier
        if good is None or each.number > good.number or (each.made_here and each.status == "failed")
    ]


def next_move(history: Sequence[Revision], inputs: str) -> Move:
    good = last_good(history)
    if good is None or history[-1].status in UNINSTALLED:
        return Move.INSTALL
    if history[-1].status != "deployed":
        # Unlike an upgrade, a rollback also takes back what the failed attempt added.
        return Move.ROLL_BACK if good.inputs == inputs else Move.UPGRADE
    if good.inputs is None:
        return Move.COMPARE
    return Move.STAY if good.inputs == inputs else Move.UPGRADE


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
