"""Rows and log entries. These are stored as they stand: add fields only at the end, with defaults.

An entry holds results, not requests, so applying it decides nothing and reads no clock.
"""

from enum import IntEnum
from typing import Annotated

from msgspec import Meta, Struct

# System tables have negative ids, and replicate as any other table does.
ANSWERS = -1
"""What a write with an idempotency key was answered."""
DROPS = -2
"""One row for each dropped table, which gives the drop its position in the stream."""
CONFLICTS = -3
"""Writes that lost to a concurrent one. A key starts with the `table_key` of the loser's table."""
LOCKS = -4
"""One row, while a batch of transactions across partitions has keys locked in this partition."""
SERIALS = -5
"""One row, which names the last such transaction that has a part here."""
SHARES = -6
"""In partition 0: each partition's parts of a decided batch, until they are committed there."""
CLAIMS = -7
"""Which document has each value of a unique field. A key starts with the table's `table_key`."""
DUPLICATES = -8
"""One empty row for each claim that several documents have, under the same key."""
UNIQUE_BUILDS = -9
"""One row: how far the partition's older documents have been given their claims."""
PARTNERS = -10
"""By partition, the last transaction with a part both there and here, before that of `SERIALS`."""

OF_A_TABLE = (CONFLICTS, CLAIMS, DUPLICATES)
"""Their rows go when the table that their key names is dropped."""
NOT_RESTORED = (ANSWERS, LOCKS, SERIALS, SHARES, UNIQUE_BUILDS, PARTNERS)
"""Their rows mean nothing in a database that is restored from a backup."""

_OVERHEAD_BYTES = 300

Storable = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
"""msgpack carries larger numbers than SQLite takes, and a node stops if it cannot store a row."""
RowId = tuple[int, bytes]
"""A table and a key."""


class Row(Struct, array_like=True, frozen=True, gc=False):
    """A document or a tombstone under its key, or a row of a system table."""

    table: Storable
    key: bytes
    schema: Storable
    body: bytes | None
    """Avro bytes, or None in a tombstone."""
    version: bytes
    expires: Storable | None = None

    def is_due(self, now: int) -> bool:
        """Only its table knows whether the expiry has been called off."""
        return self.expires is not None and self.expires <= now

    @property
    def size(self) -> int:
        """About what the row takes in memory."""
        return _OVERHEAD_BYTES + len(self.key) + len(self.body or b"")


class Audience(IntEnum):
    """Who is told of a change."""

    ALL = 0
    LINKS = 1
    """The version or the expiry has changed, and the document has not."""
    CONSUMERS = 2
    """An expiry, which each datacenter carries out by itself."""
    NOBODY = 3
    """A migration: the same document, stored in another version of its schema."""


class Change(Struct, array_like=True, frozen=True, gc=False):
    """A row as a transaction left it."""

    row: Row
    before: Row | None = None
    audience: Audience = Audience.ALL
    is_copy: bool = False
    """The row is exactly as it came from the entry's origin."""
    is_bulk: bool = False
    """It was written by itself, and shares its entry with the others only for speed."""

    @property
    def is_for_consumers(self) -> bool:
        return self.audience in (Audience.ALL, Audience.CONSUMERS)

    @property
    def is_for_links(self) -> bool:
        return self.audience in (Audience.ALL, Audience.LINKS)


class Entry(Struct, array_like=True, frozen=True, gc=False):
    """One transaction; or, with no changes, the marker that opens a generation."""

    scn: int
    previous: int
    time: int
    """By the hybrid clock, so it rises in each log, and stays ahead after a clock has jumped."""
    origin: int = 0
    """This partition's history, or that of the one that sent the changes over a link."""
    datacenter: str = ""
    """Where the changes were first made."""
    changes: tuple[Change, ...] = ()
    wall_time: int = 0
    """The master's wall clock as it logged the entry. Markers and format 1's entries have none."""

    @property
    def stamp(self) -> int:
        """The time that history goes by. Like the wall clock, it may fall from entry to entry."""
        return self.wall_time or self.time

    @property
    def size(self) -> int:
        size = _OVERHEAD_BYTES
        for change in self.changes:
            # Spelled out, as every replica asks this of every entry, several times.
            row = change.row
            size += _OVERHEAD_BYTES + len(row.key) + len(row.body or b"")
            if change.before:
                size += change.before.size
        return size


def table_key(table: int) -> bytes:
    return table.to_bytes(8)


def dropped_table(row: Row) -> int:
    return int.from_bytes(row.key)


def owning_table(row: Row) -> int:
    """The table with which the row is dropped. It is negative if there is none."""
    return int.from_bytes(row.key[:8]) if row.table in OF_A_TABLE else row.table
