"""The lines of a change stream: their shapes, and how log entries and snapshots become them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import UNSET, Raw, Struct, UnsetType

from databus.bootstrap import Block
from databus.relay.cursors import StreamPosition
from databus.relay.key_filter import KeyFilter
from databus.relay.versions import PinnedVersions
from espresso.model.entries import DROPS, Change, Entry, Row, dropped_table
from espresso.model.json_text import compact_json, json_lines
from espresso.model.times import moment
from espresso.model.versions import etag_of
from espresso.router.http import shapes
from espresso.schema.catalog import Catalog, Table
from espresso.transactions.parts import span_of

_Op = Literal["put", "delete"]
_BeforeVersion = Annotated[shapes.Positive, shapes.doc("Only if it is not `schema_version`.")]


class _Write(Struct, gc=False):
    op: _Op
    table: shapes.Name
    key: shapes.Key
    etag: shapes.ETag


class _Change(_Write):
    schema_version: shapes.Positive
    document: shapes.Document | None
    before: shapes.Document | UnsetType | None = UNSET
    before_schema_version: _BeforeVersion | UnsetType = UNSET


class _StoredRow(_Write):
    schema_version: shapes.Positive | None
    version: bytes
    expires: Annotated[shapes.Count | None, shapes.doc("Microseconds since 1970.")]
    avro: bytes | None


_Changes = Annotated[
    Any, shapes.doc(type="array", items=shapes.any_of(_Change, _StoredRow).extra_json_schema)
]


class _AtPosition(Struct, gc=False):
    partition: shapes.Partition
    history: str
    scn: shapes.Scn


class _Spans(Struct, gc=False):
    id: Annotated[str, shapes.doc("The same in each part of the transaction.")]
    partitions: Annotated[tuple[shapes.Partition, ...], shapes.doc("All in which it wrote.")]


class _TransactionLine(_AtPosition, tag="transaction"):
    time: shapes.Time
    origin: str
    changes: _Changes
    spans: _Spans | UnsetType = UNSET


class _TableDroppedLine(_AtPosition, tag="table_dropped"):
    table: shapes.Name


class _SnapshotBeginLine(_AtPosition, tag="snapshot_begin"):
    id: str


class _SnapshotLine(_AtPosition, tag="snapshot"):
    id: str
    changes: _Changes


class _SnapshotEndLine(_AtPosition, tag="snapshot_end"):
    id: str


class _CheckpointLine(Struct, tag="checkpoint"):
    cursor: Annotated[str, shapes.doc("Covers every line before.")]
    caught_up: bool
    consistent: Annotated[bool, shapes.doc("No snapshot or transaction is covered only in part.")]


class _AssignmentLine(Struct, tag="assignment"):
    partitions: list[shapes.Partition]
    epochs: list[shapes.Count]


class _ErrorLine(shapes.Extensible, tag="error"):
    code: str
    detail: str


_SnapshotLines = _SnapshotBeginLine | _SnapshotLine | _SnapshotEndLine
_ControlLines = _CheckpointLine | _AssignmentLine | _ErrorLine
Line = _TransactionLine | _TableDroppedLine | _SnapshotLines | _ControlLines


@dataclass(frozen=True, slots=True)
class LineStyle:
    """All that decides how an entry looks. Consumers that agree on this share its bytes."""

    catalog: Catalog
    tables: tuple[str, ...] | None
    before: bool
    as_rows: bool
    versions: PinnedVersions
    key: KeyFilter | None = None

    def shows(self, table: str) -> bool:
        return self.tables is None or table in self.tables

    def shows_row(self, table: Table, row: Row) -> bool:
        return self.shows(table.name) and (self.key is None or self.key.matches(table, row.key))


def entry_lines(partition: int, history: int, entry: Entry, style: LineStyle) -> bytes:
    """Empty for a marker, and for a transaction that the filter leaves nothing of."""
    catalog = style.catalog
    where = _where(partition, history, entry.scn)
    lines: list[Line] = []
    changes = []
    for change in entry.changes:
        if table := catalog.by_id.get(change.row.table):
            is_news = change.is_for_consumers or (style.as_rows and change.is_for_links)
            if is_news and style.shows_row(table, change.row):
                changes.append(_change(table, change, style))
        elif change.row.table == DROPS:
            name = catalog.dropped[dropped_table(change.row)]
            if style.shows(name):
                lines.append(_TableDroppedLine(*where, name))
    if changes:
        time = moment(entry.stamp)
        lines.append(_TransactionLine(*where, time, entry.datacenter, changes, _spans(entry)))
    return json_lines(lines)


def snapshot_begin(partition: int, at: StreamPosition, id: str) -> bytes:
    return _line(_SnapshotBeginLine(*_where(partition, at.history, at.scn), id))


def snapshot_end(partition: int, at: StreamPosition, id: str) -> bytes:
    return _line(_SnapshotEndLine(*_where(partition, at.history, at.scn), id))


def snapshot(partition: int, at: StreamPosition, block: Block, style: LineStyle) -> bytes:
    table = style.catalog.by_id.get(block.table)
    if table is None or not style.shows(table.name):
        return b""
    is_in_version = _versions_with(table, block.schema) == [style.versions.version(table)]
    if is_in_version and not (style.as_rows or style.key):
        return _snapshot_line(partition, at, at.backup, block.changes)
    return snapshot_of(partition, at, at.backup, block.rows(), style)


def snapshot_of(
    partition: int, at: StreamPosition, id: str, rows: list[Row], style: LineStyle
) -> bytes:
    """The rows are of one table."""
    if not rows or (table := style.catalog.by_id.get(rows[0].table)) is None:
        return b""
    rows = [row for row in rows if style.shows_row(table, row)]
    if style.as_rows:
        changes = compact_json([_stored(table, row) for row in rows])
    else:
        changes = documents_as_changes(table, rows, style.versions.version(table))
    return _snapshot_line(partition, at, id, changes)


def _snapshot_line(partition: int, at: StreamPosition, id: str, changes: bytes) -> bytes:
    if changes == b"[]":
        return b""
    return _line(_SnapshotLine(*_where(partition, at.history, at.scn), id, Raw(changes)))


def documents_as_changes(table: Table, rows: Iterable[Row], version: int | None = None) -> bytes:
    return compact_json([_document(table, row, version) for row in rows if row.body is not None])


def assignment(epochs: dict[int, int]) -> bytes:
    partitions = sorted(epochs)
    return _line(_AssignmentLine(partitions, [epochs[p] for p in partitions]))


def checkpoint(cursor: str, caught_up: bool, consistent: bool) -> bytes:
    return _line(_CheckpointLine(cursor, caught_up, consistent))


def _line(line: Line) -> bytes:
    return json_lines([line])


def _where(partition: int, history: int, scn: int) -> tuple[int, str, int]:
    return partition, f"{history:016x}", scn


def _spans(entry: Entry) -> _Spans | UnsetType:
    """Partitions that were only read, or hold only a claim, are nothing to a consumer."""
    span = span_of(entry)
    if span is None or len(span.writers) < 2:
        return UNSET
    return _Spans("-".join(map(str, span.serial)), span.writers)


def _versions_with(table: Table, schema_id: int) -> list[int]:
    """A table that went back to a schema has it twice, and a block does not say which it names."""
    return [v for v, schema in enumerate(table.schemas.schemas, 1) if schema.id == schema_id]


def _change(table: Table, change: Change, style: LineStyle) -> _Write:
    if style.as_rows:
        return _stored(table, change.row)
    wanted = style.versions.version(table)
    described = _document(table, change.row, wanted)
    if style.before and table.before_images:
        described.before, version = _read(table, change.before, wanted)
        if described.before is not None and version != described.schema_version:
            described.before_schema_version = version
    return described


def _document(table: Table, row: Row, wanted: int | None) -> _Change:
    document, version = _read(table, row, wanted)
    key, etag = table.schemas.key.decode(row.key), etag_of(row.version)
    op: _Op = "delete" if row.body is None else "put"
    return _Change(op, table.name, key, etag, version, document)


def _stored(table: Table, row: Row) -> _StoredRow:
    key, etag = table.schemas.key.decode(row.key), etag_of(row.version)
    if row.body is None:
        return _StoredRow("delete", table.name, key, etag, None, row.version, row.expires, None)
    version = table.schemas.version_of(row.schema)
    return _StoredRow("put", table.name, key, etag, version, row.version, row.expires, row.body)


def _read(table: Table, row: Row | None, wanted: int | None) -> tuple[Any, int]:
    if row is None or row.body is None:
        return None, wanted or table.schemas.latest_version
    return table.schemas.read(row.schema, row.body, wanted)
