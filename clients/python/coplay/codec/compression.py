"""Converts a serialised TimeStep to and from its compressed form."""

import threading

import zstandard

from coplay.codec import wire
from coplay.errors import ServerError
from coplay.v1.service_pb2 import TimeStep

MAX_EXPANDED_BYTES = 256 << 20
"""A larger step travels plainly, so no small message can take more memory than this."""
_LEVEL = 1
"""Higher levels save only a few percent more bytes, and lower ones save little time."""


class _Contexts(threading.local):
    """Each thread's Zstandard contexts, which are slow to make and cannot be shared."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(_LEVEL)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(pieces: list[wire.Piece]) -> list[wire.Piece]:
    """Returns the pieces of a TimeStep in the smaller of its two forms."""
    if sum(map(len, pieces)) > MAX_EXPANDED_BYTES:
        return pieces
    plain = b"".join(pieces)
    packed = wire.nest(TimeStep.COMPRESSED_FIELD_NUMBER, [_contexts.compressor.compress(plain)])
    return packed if sum(map(len, packed)) < len(plain) else [plain]


def expand(data: bytes, start: int, end: int) -> tuple[bytes, int, int]:
    """Returns bytes that hold the TimeStep of data[start:end] plainly, and its place in them."""
    number, _, first, last = next(wire.fields(data, start, end))
    if number != TimeStep.COMPRESSED_FIELD_NUMBER:
        return data, start, end
    frame = memoryview(data)[first:last]
    try:
        size = zstandard.frame_content_size(frame)
        if not 0 < size <= MAX_EXPANDED_BYTES:
            stated = f"{size:,} bytes" if size >= 0 else "an unknown size"
            raise ServerError(
                f"the server sent a step that expands to {stated}, but the contract allows "
                f"1 to {MAX_EXPANDED_BYTES:,} bytes"
            )
        return _contexts.decompressor.decompress(frame, allow_extra_data=False), 0, size
    except zstandard.ZstdError as error:
        raise ServerError(f"the server sent a compressed step that is damaged: {error}") from None
