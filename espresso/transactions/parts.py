"""What a transaction across partitions leaves in their logs, and the system rows that hold it.

These are stored as they stand: add fields only at the end, with defaults.
"""

from collections.abc import Container, Iterable

from msgspec import Struct, msgpack, structs

from espresso.model.entries import (
    ANSWERS,
    LOCKS,
    PARTNERS,
    SERIALS,
    SHARES,
    Change,
    Entry,
    Row,
    RowId,
    owning_table,
)
from espresso.writes.idempotency import erased
from espresso.writes.operations import Origin

BatchName = tuple[int, int]
"""The generation of partition 0's master, and that master's count of batches."""
Serial = tuple[int, int, int]
"""A batch's name and a position in it. Serials put all of a database's transactions in order."""
Partners = dict[int, tuple[Serial, int]]
"""By partition, the serial and time of the last transaction with a part both there and here."""

NO_SERIAL: Serial = (0, 0, 0)


class Span(Struct, array_like=True, frozen=True, gc=False):
    """Which transaction a part belongs to, and where its other parts are."""

    serial: Serial
    partitions: tuple[int, ...]
    """All that have a part, also those that were only read."""
    writers: tuple[int, ...]
    """Those in which documents change."""
    time: int = 0
    """When it was decided, by the wall clock: a part's own time stays ahead after a jump."""


class Part(Struct, array_like=True, frozen=True, gc=False):
    """One transaction's changes in one partition. It becomes one entry of that partition's log."""

    span: Span
    time: int
    changes: tuple[Change, ...]
    origin: Origin | None = None
    """Given if the changes came over a link."""


class Share(Struct, array_like=True, frozen=True, gc=False):
    """One partition's parts of a decided batch, in order."""

    batch: BatchName
    parts: list[Part]


class Lock(Struct, array_like=True, frozen=True, gc=False):
    """A batch's hold on some keys of one partition."""

    batch: BatchName
    keys: frozenset[RowId]


_NO_SPAN = Span(NO_SERIAL, (), ())
_encode = msgpack.Encoder().encode
_decode_span = msgpack.Decoder(Span).decode
_decode_partner = msgpack.Decoder(tuple[Serial, int]).decode


def lock_row(lock: Lock) -> Row:
    return Row(LOCKS, b"", 0, _encode((lock.batch, sorted(lock.keys))), b"")


def lock_in(row: Row | None) -> Lock | None:
    return msgpack.decode(row.body, type=Lock) if row and row.body else None


def serial_row(span: Span) -> Row:
    return Row(SERIALS, b"", 0, _encode(span), b"")


def span_in(row: Row | None) -> Span:
    return _decode_span(row.body) if row and row.body else _NO_SPAN


def partner_rows(last: Span, following: Span) -> list[Row]:
    """What a partition would otherwise forget when `following` takes the place of `last`."""
    left = sorted({*last.partitions} - {*following.partitions})
    return [Row(PARTNERS, p.to_bytes(2), 0, _encode((last.serial, last.time)), b"") for p in left]


def partners_in(rows: Iterable[Row], last: Span) -> Partners:
    left = {int.from_bytes(row.key): _decode_partner(row.body) for row in rows if row.body}
    return left | dict.fromkeys(last.partitions, (last.serial, last.time))


def span_of(entry: Entry) -> Span | None:
    """None unless the entry is a part, whose last change is always its serial."""
    if entry.changes and (row := entry.changes[-1].row).table == SERIALS and row.body:
        return _decode_span(row.body)
    return None


def share_key(partition: int) -> bytes:
    return partition.to_bytes(2)


def share_row(partition: int, share: Share) -> Row:
    """Kept in partition 0. A partition needs only one, as it is locked by one batch at a time."""
    return Row(SHARES, share_key(partition), 0, _encode(share), b"")


def share_in(row: Row | None) -> Share | None:
    return msgpack.decode(row.body, type=Share) if row and row.body else None


def without_tables(changes: tuple[Change, ...], dropped: Container[int]) -> tuple[Change, ...]:
    """An entry's changes with nothing left of dropped tables, not even inside a system row."""
    return tuple(
        structs.replace(change, row=row_without_tables(change.row, dropped))
        for change in changes
        if owning_table(change.row) not in dropped
    )


def row_without_tables(row: Row, dropped: Container[int]) -> Row:
    """An answer, a lock and a share may hold keys or documents of any table."""
    if not dropped:
        return row
    if row.table == ANSWERS:
        return erased(row, dropped)
    if row.table == LOCKS and (lock := lock_in(row)):
        keys = (id for id in lock.keys if owning_table(Row(*id, 0, None, b"")) not in dropped)
        return lock_row(Lock(lock.batch, frozenset(keys)))
    if row.table == SHARES and (share := share_in(row)):
        parts = [
            structs.replace(part, changes=without_tables(part.changes, dropped))
            for part in share.parts
        ]
        return structs.replace(row, body=_encode(Share(share.batch, parts)))
    return row
