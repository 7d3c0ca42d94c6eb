"""A Bloom filter of a fixed size. It tells that an id is new without a read of the store."""

import mmap
import struct
from collections.abc import Iterable, Iterator
from hashlib import blake2b

SIZE_BYTES = 16 * 2**20
"""It takes 1 new id in 200 for an old one at 10 million ids, and 1 in 25 at 20 million."""

PIECE_BYTES = 2**20

_HASHES = struct.Struct("<4I")


class BloomFilter:
    def __init__(self) -> None:
        # The allocator would keep a freed bytearray's memory.
        self._bits = mmap.mmap(-1, SIZE_BYTES, flags=mmap.MAP_PRIVATE)

    def add(self, name: str) -> None:
        for value in _hashes(name):
            self._bits[(value >> 3) % SIZE_BYTES] |= 1 << (value & 7)

    def may_hold(self, name: str) -> bool:
        return all(self._bits[(value >> 3) % SIZE_BYTES] >> (value & 7) & 1 for value in _hashes(name))

    def pieces(self) -> Iterator[bytes]:
        return (self._bits[start : start + PIECE_BYTES] for start in range(0, SIZE_BYTES, PIECE_BYTES))

    def include(self, pieces: Iterable[bytes]) -> None:
        """Add all that another filter holds."""
        start = 0
        for piece in pieces:
            end = start + len(piece)
            both = int.from_bytes(self._bits[start:end]) | int.from_bytes(piece)
            self._bits[start:end], start = both.to_bytes(len(piece)), end


def _hashes(name: str) -> tuple[int, ...]:
    return _HASHES.unpack(blake2b(name.encode(errors="replace"), digest_size=_HASHES.size).digest())
