"""The annotations that gateways write on their Leases. Every team can read them, so they quote no error text."""

import contextlib
import shlex
from typing import NamedTuple, TypeVar

import msgspec

from shardctl.model.objects import Kind

T = TypeVar("T")

_MAX_DEPARTURES, _MAX_WITHHELD = 200, 20
_FREE_MOVES = 2  # an object may leave this often in quick succession before it is backed off
_HOUR, _DAY = 3600, 86_400


def parse_annotation(text: str | None, into: type[T]) -> T | None:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text, type=into) if text else None
    return None


class Reservation(msgspec.Struct, frozen=True):
    """Keeps a free Lease for the pod that replaces its last holder, as any other replica would have to restart."""

    holder: str
    first: str  # the name of that holder's first Lease. Whoever takes that one gets the others too
    seconds: float


class GatewayProblems(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    # Each of these is a sentence or two, with its remedy.
    down: str = ""
    stuck: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    denied: tuple[str, ...] = ()  # the operator's access reviews
    # These are objects, each as its kind and path. Whether they are a problem depends on the other shards.
    held_back: tuple[str, ...] = ()  # their update was sent as a dry run, for want of the cluster duties
    contested: tuple[str, ...] = ()  # the operator keeps writing them, and so does someone else


class Denial(NamedTuple):
    """A kind that the operator lists, in a namespace where the API server forbids that."""

    api_version: str
    kind: str
    plural: str
    namespace: str

    def as_kind(self) -> Kind:
        return Kind(self.api_version, self.kind, self.plural)

    @property
    def resource(self) -> str:
        return self.as_kind().resource

    def __str__(self) -> str:
        return (
            f"Cannot list {self.resource} in namespace {self.namespace}: the API server forbids it. The objects there "
            "are hidden from the operator until you let it list and watch that kind, with RBAC."
        )


class Withheld(msgspec.Struct, frozen=True, rename="camel"):
    """The target of a delete that the gateway did not send. It is reported, as no other shard may ever delete it."""

    api_version: str
    kind: str
    plural: str
    namespace: str
    name: str
    message: str = msgspec.field(name="why")
    at: float  # when the operator last tried, in seconds since the epoch

    def as_kind(self) -> Kind:
        return Kind(self.api_version, self.kind, self.plural, bool(self.namespace))

    def __str__(self) -> str:
        within = ["-n", self.namespace] if self.namespace else []
        words = [*within, "--", self.name] if self.name.startswith("-") else [self.name, *within]
        path = "/".join(filter(None, (self.namespace, self.name)))
        return (
            f"The operator's delete of {self.kind} {path} was not sent. {self.message} If you are sure that no team "
            f"needs it: {shlex.join(['kubectl', 'delete', self.as_kind().resource, *words])}"
        )


class Repeats(NamedTuple):
    """How often something has happened in quick succession, and when it last did, in seconds since the epoch."""

    times: int = 0
    at: float = 0.0


class Record(msgspec.Struct):
    """What a gateway must not forget when its pod is replaced. It stays on a Lease from holder to holder."""

    forbidden: set[Denial] = set()
    withheld: dict[str, Withheld] = {}  # by uid
    departures: dict[str, Repeats] = {}  # how often each object has left the shard, by kind, namespace and name
    yields: Repeats = Repeats()  # Leases that were given up because their operator was down
    duties: bool = False  # the last holder had --cluster-duties

    def merge(self, other: "Record") -> None:
        self.forbidden |= other.forbidden
        self.withheld = other.withheld | self.withheld
        self.departures = other.departures | self.departures
        self.yields = max(self.yields, other.yields)

    def prune(self, now: float, lease_duration: float) -> None:
        # A delete that the operator has not tried again for a day is no longer reported.
        withheld = [each for each in self.withheld.items() if now < each[1].at + _DAY]
        self.withheld = dict(withheld[-_MAX_WITHHELD:])
        cutoff = now - lease_duration * 10 / 3
        departures = [each for each in self.departures.items() if cutoff < self.returns_at(each[0], lease_duration)]
        self.departures = dict(sorted(departures, key=lambda each: each[1])[-_MAX_DEPARTURES:])
        self.yields = self.yields if now < self.yields.at + _HOUR else Repeats()

    def add_departure(self, name: str, now: float) -> None:
        self.departures[name] = Repeats(self.departures.get(name, Repeats()).times + 1, now)

    def keeps_moving(self, name: str) -> bool:
        return self.departures.get(name, Repeats()).times > _FREE_MOVES

    def returns_at(self, name: str, lease_duration: float) -> float:
        """When an object that has left may be claimed again. By default the wait doubles from 5 s to 5 minutes."""
        times, at = self.departures.get(name, Repeats())
        doublings = min(times - _FREE_MOVES - 1, 6)
        return at if doublings < 0 else at + lease_duration / 3 * min(1 << doublings, 60)
