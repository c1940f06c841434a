"""Write gzip quickly when most of the data is zeros, as masks are."""

import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

_HEADER = b"\x1f\x8b\x08" + bytes(6) + b"\xff"  # deflate, no name and no time, so equal data gives equal files


def write_gzip(path: Path, blocks: Iterable[bytes | int]) -> None:
    """Write `blocks` as one ordinary gzip stream. An integer stands for that many zeros.

    A full flush makes each compressed block independent of the others, so a block of zeros is compressed only once.
    """
    deflate = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    zeros: dict[int, tuple[bytes, bytes]] = {}
    checksum = size = 0

    def compress(data: bytes) -> tuple[bytes, bytes]:
        return data, deflate.compress(data) + deflate.flush(zlib.Z_FULL_FLUSH)

    with path.open("wb") as file:
        file.write(_HEADER)
        for block in blocks:
            if isinstance(block, int) and block not in zeros:
                zeros[block] = compress(bytes(block))
            data, compressed = zeros[block] if isinstance(block, int) else compress(block)
            file.write(compressed)
            checksum, size = zlib.crc32(data, checksum), size + len(data)
        file.write(deflate.flush() + struct.pack("<II", checksum, size % 2**32))
