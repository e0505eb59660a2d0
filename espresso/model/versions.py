"""A document's version: for each origin, the hybrid-clock time of the last write seen from it.

It is stored as 16-byte pairs of time and origin, greatest first. The first pair is the write that
the document shows, and so gives the ETag and Last-Modified. Times are microseconds since 1970.
"""

_TIME, _PAIR = 8, 16


def next_version(stored: bytes, time: int, origin: int) -> bytes:
    """The version after a local write at `time`, which must be above every time in `stored`."""
    name = origin.to_bytes(_PAIR - _TIME)
    version = time.to_bytes(_TIME) + name
    for start in range(0, len(stored), _PAIR):
        if stored[start + _TIME : start + _PAIR] != name:
            version += stored[start : start + _PAIR]
    return version


def time_of(version: bytes) -> int:
    return int.from_bytes(version[:_TIME])


def etag_of(version: bytes) -> str:
    return f'"{version[:_PAIR].hex()}"'
