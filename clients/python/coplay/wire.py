"""Protobuf framing for steps, the one message that is worth writing and reading by hand.

The protobuf library copies a `bytes` field four times on the way out and twice on the way in,
which for a large batch costs more than the simulation. Here each array is copied once.
"""

import functools
from collections.abc import Iterator

from google.protobuf.message import DecodeError

Piece = bytes | memoryview

_VARINT, _LENGTH = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@functools.lru_cache(maxsize=4096)
def prefix(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a message, string or bytes field."""
    out = bytearray()
    for value in (number << 3 | _LENGTH, size):
        while value > 0x7F:
            out.append(value & 0x7F | 0x80)
            value >>= 7
        out.append(value)
    return bytes(out)


def nest(number: int, pieces: list[Piece]) -> list[Piece]:
    """The pieces of a message, as a field of another."""
    return [prefix(number, sum(map(len, pieces))), *pieces]


def fields(data: bytes, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each field in data[start:end]: its number, its start, its content's start, its end."""
    while start < end:
        tag, content = _read_varint(data, start)
        if tag & 7 == _LENGTH:
            size, content = _read_varint(data, content)
            stop = content + size
        elif tag & 7 == _VARINT:
            stop = _read_varint(data, content)[1]
        else:
            stop = content + _FIXED_SIZES.get(tag & 7, end)
        if stop > end:
            raise DecodeError("a field runs past the end of its message")
        yield tag >> 3, start, content, stop
        start = stop


def extract(data: bytes, start: int, end: int, number: int) -> tuple[int, int, bytes]:
    """Where one field's content is, and the rest of the message for the library to parse."""
    first = last = end
    rest = b""
    for found, begin, content, stop in fields(data, start, end):
        if found == number:
            first, last = content, stop
        else:
            rest += data[begin:stop]
    return first, last, rest


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 0x7F:
        value |= (byte & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return value | byte << shift, at + 1
