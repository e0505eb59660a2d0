"""An archive object: runs of entries from some of a database's partitions, in one immutable file.

    _backups/{database}/{database id}/archive/{id}.{offset of the header}.log

    block, block, ..., index, keys     for each run
    header                             `ESPA`, a format byte, and the list of runs

Each piece is a checksummed Zstandard frame of MessagePack that is read by itself. The header says
which run has an SCN or a time, the run's index says which block, and its keys say which blocks
change a row. So a reader fetches little more than it needs, however large the object is.
"""

import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, chain
from typing import Any, TypeVar

from msgspec import DecodeError, Struct, msgpack

from espresso.backup import backup_files
from espresso.backup.location import Location
from espresso.model import limits
from espresso.model.compression import compress, zstd
from espresso.model.entries import CONFLICTS, DROPS, SERIALS, Audience, Entry
from espresso.model.errors import BackupDamaged
from espresso.model.formats import require_format
from espresso.model.times import moment
from espresso.transactions.parts import NO_SERIAL, Serial, span_of

T = TypeVar("T")

FORMAT = 2
NEVER = 2**63 - 1
"""The earliest time of a stretch that has only markers, which have no time."""
BLOCK_BYTES = 256 * limits.KIB
"""By `Entry.size`. Decoding a block takes about half a millisecond."""

_MAGIC = b"ESPA"
_SUFFIX = "log"
_HASH = struct.Struct("<I")
_SEEN_BY_USERS = (DROPS, CONFLICTS, SERIALS)

Extent = tuple[int, int]
"""Where a piece starts and ends in its object."""


class Summary(Struct, array_like=True, frozen=True, gc=False):
    """What a reader must know of consecutive entries to decide whether it needs them."""

    after: int
    through: int
    """They lead from the SCN `after` to this one."""
    earliest: int = NEVER
    latest: int = 0
    """The least and the greatest `Entry.stamp` of those with changes."""
    last_write: tuple[int, int] = (0, 0)
    """The SCN and the stamp of the last that is neither an expiry nor mere bookkeeping."""
    serial: Serial = NO_SERIAL
    partners: frozenset[int] = frozenset()
    """The last transaction across partitions with a part here, and the partitions of all such."""
    last_drop: int = 0
    """The SCN of the last that drops a table."""


class Block(Struct, array_like=True, frozen=True, gc=False):
    """A line of a run's index."""

    summary: Summary
    extent: Extent
    keys: int
    """How many of the run's key hashes are this block's."""
    weight: int
    """The sum of its entries' sizes."""


class Run(Struct, array_like=True, frozen=True, gc=False):
    """Consecutive entries of one partition. One with none says that the partition stood still."""

    partition: int
    history: int
    began: int
    """When this history took the place of another; 0 for a partition's first."""
    until: int
    """The partition had no later entry at this time."""
    summary: Summary
    size: int = 0
    """What its blocks take in the object."""
    index: Extent = (0, 0)
    keys: Extent = (0, 0)


class Header(Struct, array_like=True, frozen=True):
    revision: int
    """The newest archived definition when the object was written, so that its loss shows."""
    runs: list[Run]


def folder_of(database: str, id: str) -> str:
    return f"{backup_files.ROOT}/{database}/{id}/archive"


def is_object(name: str) -> bool:
    id, _, rest = name.partition(".")
    offset, _, suffix = rest.partition(".")
    # A seek beyond any possible file would look like a fault of the whole location.
    is_offset = offset.isdecimal() and len(offset) <= 12
    return suffix == _SUFFIX and is_offset and bool(backup_files.time_of(id))


def size_of(name: str) -> int:
    """Of all but the header."""
    return int(name.split(".")[-2])


def time_of(name: str) -> datetime:
    return backup_files.time_of(name) or moment(0)


def key_hash(table: int, key: bytes) -> bytes:
    return _HASH.pack(zlib.crc32(key, table & 0xFFFFFFFF))


def summarise(entries: Sequence[Entry]) -> Summary:
    stamps = [entry.wall_time or entry.time for entry in entries if entry.changes]
    spans = [span for entry in entries if (span := span_of(entry))]
    drops = (e.scn for e in reversed(entries) if e.changes and e.changes[0].row.table == DROPS)
    written = next(filter(_is_a_write, reversed(entries)), None)
    return Summary(
        entries[0].previous,
        entries[-1].scn,
        min(stamps, default=NEVER),
        max(stamps, default=0),
        (written.scn, written.stamp) if written else (0, 0),
        spans[-1].serial if spans else NO_SERIAL,
        frozenset(chain.from_iterable(span.partitions for span in spans)),
        next(drops, 0),
    )


def joined(summaries: Sequence[Summary]) -> Summary:
    return Summary(
        summaries[0].after,
        summaries[-1].through,
        min(each.earliest for each in summaries),
        max(each.latest for each in summaries),
        max(each.last_write for each in summaries),
        max(each.serial for each in summaries),
        frozenset(chain.from_iterable(each.partners for each in summaries)),
        max(each.last_drop for each in summaries),
    )


def _is_a_write(entry: Entry) -> bool:
    return any(
        change.audience != Audience.CONSUMERS
        and (change.row.table > 0 or change.row.table in _SEEN_BY_USERS)
        for change in entry.changes
    )


class Writer:
    """Builds one object in memory, run by run. Its caller ends it before it grows large."""

    def __init__(self) -> None:
        self.runs: list[Run] = []
        self._data = bytearray()
        self._blocks: list[Block] = []
        self._keys = bytearray()
        self._entries: list[Entry] = []
        self._weight = 0

    @property
    def size(self) -> int:
        return len(self._data) + len(self._keys)

    def add(self, entries: Iterable[Entry]) -> None:
        """They go on from what the present run has."""
        for entry in entries:
            self._entries.append(entry)
            self._weight += entry.size
            if self._weight >= BLOCK_BYTES:
                self._end_block()

    def add_block(self, block: Block, frame: bytes, keys: bytes) -> None:
        """Takes a block of another object as it is."""
        self._end_block()
        self._blocks.append(Block(block.summary, self._append(frame), block.keys, block.weight))
        self._keys += keys

    def end_run(self, partition: int, history: int, began: int, until: int, through: int) -> None:
        """`through` is where the partition stands if nothing was added."""
        self._end_block()
        blocks, run = self._blocks, Run(partition, history, began, until, Summary(through, through))
        if blocks:
            size = blocks[-1].extent[1] - blocks[0].extent[0]
            index, keys = self._append(_frame(blocks)), self._append(_frame(self._keys))
            summary = joined([block.summary for block in blocks])
            run = Run(partition, history, began, until, summary, size, index, keys)
        self.runs.append(run)
        self._blocks, self._keys = [], bytearray()

    def store(self, location: Location, folder: str, id: str, revision: int) -> str:
        """Returns the object's name."""
        name = f"{id}.{len(self._data)}.{_SUFFIX}"
        header = seal(msgpack.encode(Header(revision, self.runs)))
        location.write(f"{folder}/{name}", b"".join([self._data, header]))
        return name

    def _end_block(self) -> None:
        if entries := self._entries:
            crc32 = zlib.crc32
            rows = [change.row for entry in entries for change in entry.changes]
            hashes = {crc32(row.key, row.table & 0xFFFFFFFF) for row in rows}
            self._keys += struct.pack(f"<{len(hashes)}I", *hashes)
            extent = self._append(_frame(entries))
            self._blocks.append(Block(summarise(entries), extent, len(hashes), self._weight))
            self._entries, self._weight = [], 0

    def _append(self, frame: bytes) -> Extent:
        self._data += frame
        return len(self._data) - len(frame), len(self._data)


def seal(data: bytes) -> bytes:
    return _MAGIC + bytes([FORMAT]) + compress(data)


def unseal(sealed: bytes, path: str) -> bytes:
    if len(sealed) > len(_MAGIC) and sealed.startswith(_MAGIC):
        require_format(f"The archive's file {path}", sealed[len(_MAGIC)], FORMAT)
        with suppress(zstd.ZstdError):
            return zstd.decompress(sealed[len(_MAGIC) + 1 :])
    raise damaged(path)


def read_header(location: Location, path: str) -> Header:
    return header_in(location.read(path, size_of(path)), path)


def header_in(sealed: bytes, path: str) -> Header:
    return msgpack.decode(unseal(sealed, path), type=Header)


def read_index(location: Location, path: str, run: Run) -> list[Block]:
    return decode(location.read(path, *run.index), list[Block], path) if run.size else []


def read_keys(location: Location, path: str, run: Run) -> bytes:
    return decode(location.read(path, *run.keys), bytes, path) if run.size else b""


def read_block(location: Location, path: str, block: Block) -> list[Entry]:
    return decode(location.read(path, *block.extent), list[Entry], path)


def with_keys(blocks: Iterable[Block], keys: bytes) -> Iterator[tuple[Block, bytes]]:
    """Each block of a run, with its own share of the run's key hashes."""
    end = 0
    for block in blocks:
        start, end = end, end + block.keys * _HASH.size
        yield block, keys[start:end]


def places_of(wanted: bytes, keys: bytes) -> list[int]:
    """Where a hash is among a run's. One that only straddles two others does not count."""
    places, offset = [], -1
    while (offset := keys.find(wanted, offset + 1)) >= 0:
        if offset % _HASH.size == 0:
            places.append(offset // _HASH.size)
    return places


def blocks_at(places: Iterable[int], blocks: Sequence[Block]) -> list[Block]:
    """The blocks of a run whose key hashes are at these places."""
    ends = list(accumulate(block.keys for block in blocks))
    return [blocks[bisect_right(ends, place)] for place in places]


def decode(frame: bytes, kind: type[T], path: str) -> T:
    try:
        return msgpack.decode(zstd.decompress(frame), type=kind)
    except (zstd.ZstdError, DecodeError):
        raise damaged(path) from None


def damaged(path: str) -> BackupDamaged:
    return BackupDamaged(f"The archive's file {path} is damaged: it fails its checksum.")


def _frame(value: Any) -> bytes:
    return compress(msgpack.encode(value))
