"""Encode the bodies of write requests."""

import re

import msgspec

from shardctl.model.errors import BadInput

# JSON leaves these as they are. YAML refuses them, or takes them for line breaks: DEL, U+0080 to U+009F, U+2028,
# U+2029, U+FEFF, U+FFFE and U+FFFF.
_NOT_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]")
_STRING = re.compile(rb'("[^"\\]*+(?:\\.[^"\\]*+)*+")(:?)')
_LONGEST_PLAIN_KEY = 1000  # YAML looks no further than 1,024 characters for a key's colon


def as_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        raise BadInput(
            "Cannot send text that holds a lone surrogate, which UTF-8 cannot encode. "
            "Fix the code that decoded the text, or send the bytes as base64."
        ) from None
    except RecursionError:
        raise BadInput("Cannot send a value that contains itself, or nests too deep for Python. Flatten it.") from None


def as_yaml(value: object) -> bytes:
    """JSON that means the same when it is parsed as YAML, which is how the server parses an apply."""
    body = as_json(value)
    if not body.isascii() or b"\x7f" in body:
        body = _NOT_YAML.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), body)
    return _STRING.sub(_explicit_if_long_key, body) if _may_have_long_key(body) else body


def _may_have_long_key(body: bytes) -> bool:
    """A quick test, which spares most bodies a pass over each of their strings."""
    return len(body) > _LONGEST_PLAIN_KEY and (
        b'\\"' in body or max(map(len, body.split(b'"'))) + len(b'""') > _LONGEST_PLAIN_KEY
    )


def _explicit_if_long_key(found: re.Match[bytes]) -> bytes:
    return b"? " + found[0] if found[2] and len(found[1]) > _LONGEST_PLAIN_KEY else found[0]
