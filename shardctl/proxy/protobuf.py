"""As much of protobuf as it takes to read and edit what Go clients send: numbered fields, with no schema."""

from collections.abc import Iterable
from typing import NamedTuple

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_VARINT, _BYTES = 0, 2
_FIXED = {1: 8, 5: 4}  # the length in bytes of each fixed-size wire type
_OBJECT = 2  # the field of Kubernetes' envelope (runtime.Unknown) that holds the object
METADATA = 1  # the field of every object that holds its ObjectMeta


class Malformed(ValueError):
    pass


class ProtobufField(NamedTuple):
    number: int
    data: bytes  # a varint stays encoded
    wire_type: int = _BYTES


class Message:
    """Where a field is repeated, the last scalar counts and messages merge, as they do in Go."""

    def __init__(self, fields: Iterable[ProtobufField] = ()) -> None:
        self.fields = list(fields)

    @classmethod
    def read(cls, data: bytes) -> "Message":
        fields, position = [], 0
        while position < len(data):
            tag, start = _varint(data, position)
            number, wire_type = tag >> 3, tag & 7
            if wire_type == _BYTES:
                length, start = _varint(data, start)
                position = start + length
            elif wire_type == _VARINT:
                position = _varint(data, start)[1]
            elif wire_type in _FIXED:
                position = start + _FIXED[wire_type]
            else:
                raise Malformed(f"it has a field of wire type {wire_type}")
            if position > len(data) or not 0 < number < 2**29:
                raise Malformed("a field is cut short, or has no valid number")
            fields.append(ProtobufField(number, data[start:position], wire_type))
        return cls(fields)

    def __bytes__(self) -> bytes:
        return b"".join(
            _encode_varint(number << 3 | wire_type) + (_encode_varint(len(data)) if wire_type == _BYTES else b"") + data
            for number, data, wire_type in self.fields
        )

    def texts(self, number: int) -> list[str]:
        return [data.decode(errors="replace") for data in self._values(number, _BYTES)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def integer(self, number: int) -> int:
        values = self._values(number, _VARINT)
        return _varint(values[-1], 0)[0] if values else 0

    def messages(self, number: int) -> list["Message"]:
        return [Message.read(data) for data in self._values(number, _BYTES)]

    def message(self, number: int) -> "Message":
        return Message(field for part in self.messages(number) for field in part.fields)

    def replacing(self, number: int, *values: "Message | str") -> "Message":
        new = (ProtobufField(number, value.encode() if isinstance(value, str) else bytes(value)) for value in values)
        return Message([*(field for field in self.fields if field.number != number), *new])

    def _values(self, number: int, wire_type: int) -> list[bytes]:
        found = [field for field in self.fields if field.number == number]
        if any(field.wire_type != wire_type for field in found):
            raise Malformed(f"field {number} has the wrong wire type")
        return [field.data for field in found]


def unwrap(body: bytes) -> Message:
    """The object in a request's body."""
    parts = _envelope(body).messages(_OBJECT)
    return parts[-1] if parts else Message()


def rewrap(body: bytes, obj: Message) -> bytes:
    """The same body, with another object."""
    return _MAGIC + bytes(_envelope(body).replacing(_OBJECT, obj))


def _envelope(body: bytes) -> Message:
    if not body.startswith(_MAGIC):
        raise Malformed("it does not start as Kubernetes' protobuf does")
    return Message.read(body.removeprefix(_MAGIC))


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at this position, and the position after it."""
    value = 0
    for count, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value % 2**64, position + count + 1
    raise Malformed("a number is cut short, or too long")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
