"""Zstandard, for all that Espresso compresses. Every frame carries a checksum."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["OPTIONS", "compress", "zstd"]

OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


def compress(data: bytes) -> bytes:
    return zstd.compress(data, options=OPTIONS)
