"""The health report that a holder writes on its Lease. Every team can read it, so it quotes no hook's error."""

import hashlib

import msgspec

MAX_TOKENS = 10_000  # for one `ObjectSet`. In base64 that many take 67 kB
_TOKEN_BYTES = 5


def token_of(uid: str) -> bytes:
    """A short hash that identifies an object in a health report. It is stored in clusters, so it must not change."""
    return hashlib.sha256(uid.encode()).digest()[:_TOKEN_BYTES]


class ObjectSet(msgspec.Struct, frozen=True, omit_defaults=True):
    """The objects that have the same kind of problem."""

    count: int = 0
    first: str = ""  # the kind and path of the object that has had the problem longest
    tokens: bytes = b""  # the `token_of` each object, concatenated

    def members(self) -> frozenset[bytes]:
        return frozenset(self.tokens[at : at + _TOKEN_BYTES] for at in range(0, len(self.tokens), _TOKEN_BYTES))

    @property
    def complete(self) -> bool:
        return len(self.tokens) >= self.count * _TOKEN_BYTES


class LongRun(msgspec.Struct, frozen=True):
    """A hook that has been running for a long time."""

    object: str
    since: str
    stuck: bool  # it has used so much of its timeout that it is reported as a problem


class HotLoop(msgspec.Struct, frozen=True):
    """An object whose own writes keep triggering it."""

    object: str
    trigger: str  # an object, and what happened to it


class Backlog(msgspec.Struct, frozen=True):
    objects: int  # how many are waiting for a worker
    seconds: int  # the longest wait
    limit: str  # the setting that limits concurrency, such as --workers


class HealthReport(msgspec.Struct, frozen=True, omit_defaults=True):
    failing: ObjectSet = ObjectSet()
    refused: ObjectSet = ObjectSet()  # not accepted by `validate`, `required_name`, `singleton` or the spec model
    running: tuple[LongRun, ...] = ()
    backlog: Backlog | None = None
    blind: tuple[str, ...] = ()  # a sentence for each watch that keeps failing
    stalled: ObjectSet = ObjectSet()  # behind a gateway: their status has stayed behind their spec
    hot: tuple[HotLoop, ...] = ()

    @classmethod
    def parse(cls, text: str | None) -> "HealthReport":
        try:
            return msgspec.json.decode(text or "{}", type=cls)
        except (msgspec.DecodeError, RecursionError):  # an empty report would say that all is well
            return cls(
                blind=("The annotation shardctl.io/bulletin on its Lease cannot be read. Restart the instance.",)
            )

    @property
    def annotation(self) -> str | None:
        return msgspec.json.encode(self).decode() if self != HealthReport() else None
