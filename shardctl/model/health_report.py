"""What a holder says on its Lease of how its work goes. Every team may read it, so it quotes no error."""

import hashlib

import msgspec

MAX_TOKENS = 10_000  # in one `ObjectSet`, where they take 67 kB
_TOKEN_BYTES = 5


def token_of(uid: str) -> bytes:
    """Stands for an object in a few bytes. Part of the stored format."""
    return hashlib.sha256(uid.encode()).digest()[:_TOKEN_BYTES]


class ObjectSet(msgspec.Struct, frozen=True, omit_defaults=True):
    """The objects that have one thing in common."""

    count: int = 0
    first: str = ""  # the kind and path of the one that has had it longest
    tokens: bytes = b""  # end to end

    def members(self) -> frozenset[bytes]:
        return frozenset(self.tokens[at : at + _TOKEN_BYTES] for at in range(0, len(self.tokens), _TOKEN_BYTES))

    @property
    def complete(self) -> bool:
        return len(self.tokens) >= self.count * _TOKEN_BYTES


class LongRun(msgspec.Struct, frozen=True):
    """A hook that has been running for long."""

    object: str
    since: str
    stuck: bool  # for so much of its timeout that it is a problem


class Backlog(msgspec.Struct, frozen=True):
    objects: int  # that wait for a worker
    seconds: int  # the longest wait
    limit: str  # the setting that bounds how many are worked on at once


class HealthReport(msgspec.Struct, frozen=True, omit_defaults=True):
    failing: ObjectSet = ObjectSet()
    refused: ObjectSet = ObjectSet()  # by `validate`, `required_name` or `singleton`
    running: tuple[LongRun, ...] = ()
    backlog: Backlog | None = None
    blind: tuple[str, ...] = ()  # watches that get no response, each as a sentence

    @classmethod
    def parse(cls, note: str | None) -> "HealthReport":
        try:
            return msgspec.json.decode(note or "{}", type=cls)
        except msgspec.DecodeError:
            return cls()

    @property
    def annotation(self) -> str | None:
        return msgspec.json.encode(self).decode() if self != HealthReport() else None
