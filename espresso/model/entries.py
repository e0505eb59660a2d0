"""Rows and log entries. These are stored as they stand: add fields only at the end, with defaults.

An entry holds results, not requests, so applying it decides nothing and reads no clock.
"""

from msgspec import Struct

# System tables have negative ids, and replicate as any other table does.
ANSWERS = -1
"""What a write with an idempotency key was answered."""
DROPS = -2
"""One row for each dropped table, which gives the drop its place in the stream."""

_OVERHEAD_BYTES = 300


class Row(Struct, array_like=True, frozen=True, gc=False):
    table: int
    key: bytes
    schema: int
    body: bytes | None
    """Avro bytes, or None in a tombstone."""
    version: bytes
    expires: int | None = None

    def is_live(self, now: int) -> bool:
        """Whether this is a document that may be shown."""
        return self.body is not None and (self.expires is None or now < self.expires)

    @property
    def size(self) -> int:
        """About what the row takes in memory."""
        return _OVERHEAD_BYTES + len(self.key) + len(self.body or b"")


class Change(Struct, array_like=True, frozen=True, gc=False):
    row: Row
    before: Row | None = None

    @property
    def size(self) -> int:
        return self.row.size + (self.before.size if self.before else 0)


class Entry(Struct, array_like=True, frozen=True, gc=False):
    """One transaction; or, with no changes, the marker that opens a generation."""

    scn: int
    previous: int
    time: int
    origin: int = 0
    """The history in which the changes were first made."""
    datacenter: str = ""
    changes: tuple[Change, ...] = ()

    @property
    def size(self) -> int:
        size = _OVERHEAD_BYTES
        for change in self.changes:
            size += change.size
        return size


def drop_key(table: int) -> bytes:
    return table.to_bytes(8)


def dropped_table(row: Row) -> int:
    return int.from_bytes(row.key)
