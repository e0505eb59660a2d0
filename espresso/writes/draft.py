"""One log entry in the making. Each operation sees the ones before it, and fails without trace."""

from collections.abc import Callable
from dataclasses import dataclass

from espresso.model import limits
from espresso.model.entries import Change, Row
from espresso.model.errors import DocumentNotFound, NotReady
from espresso.model.keys import Key, encode_key
from espresso.model.versions import next_version, time_of
from espresso.schema import Encoded, parse_json
from espresso.schema.catalog import Catalog, Table
from espresso.writes.operations import Operation, Result


@dataclass(frozen=True, slots=True)
class Context:
    catalog: Catalog
    origin: int
    clock: int
    """The wall clock, in microseconds."""
    last_scn: int
    last_time: int
    """Of the partition's newest entry, committed or not."""


class Draft:
    def __init__(self, context: Context, stored: Callable[[int, bytes], Row | None]) -> None:
        self._context = context
        self._stored = stored
        self.time = max(context.clock, context.last_time + 1)
        self.changes: dict[tuple[int, bytes], Change] = {}
        self.written_bytes = 0
        """As stored or as streamed, whichever is more: a few bytes of Avro can be much JSON."""
        self.before_bytes = 0
        self._sizes: dict[tuple[int, bytes], int] = {}

    def touches(self, operation: Operation) -> bool:
        return (operation.table, encode_key(operation.key)) in self.changes

    def perform(self, operation: Operation) -> Result:
        table = self._context.catalog.numbered(operation.table)
        key = encode_key(operation.key)
        earlier = self.changes.get((table.id, key))
        row = earlier.row if earlier else self._stored(table.id, key)
        if row and self._context.catalog.predates(row):
            raise NotReady("waits for its master to hear of the newest schema")
        current = Encoded(row.schema, row.body) if row and row.body is not None else None
        version = row.version if row else b""

        conditions = operation.conditions
        may_be_absent = operation.kind == "put" or (operation.kind == "check" and conditions)
        if current is None and not may_be_absent:
            raise no_such_document(table, operation.key)
        if conditions:
            conditions.require_for_write(version if current else None)
        if operation.kind == "check":
            scn = self._context.last_scn
            return Result(200, scn, operation.key, version if current else b"")

        written = None if operation.kind == "delete" else _document(table, operation, current)
        self.time = max(self.time, time_of(version) + 1)
        version = next_version(version, self.time, self._context.origin)
        if written:
            changed = Row(table.id, key, written.schema_id, written.body, version)
        else:
            expires = self.time + limits.TOMBSTONE_SECONDS * 1_000_000
            changed = Row(table.id, key, 0, None, version, expires)
        before = row if current and table.before_images else None
        self._keep(Change(changed, earlier.before if earlier else before), written)

        scn = self._context.last_scn + 1
        if written is None:
            return Result(204, scn, operation.key)
        schema_version = operation.schema_version or len(table.schemas.schemas)
        return Result(200 if current else 201, scn, operation.key, version, schema_version)

    def _keep(self, change: Change, written: Encoded | None) -> None:
        place = change.row.table, change.row.key
        if change.before and place not in self.changes:
            self.before_bytes += len(change.before.body or b"")
        size = max(len(written.body), written.json_size) if written else 0
        self.written_bytes += size - self._sizes.get(place, 0)
        self.changes[place], self._sizes[place] = change, size


def _document(table: Table, operation: Operation, current: Encoded | None) -> Encoded:
    schemas, key, version = table.schemas, operation.key, operation.schema_version
    if operation.is_avro:
        given = schemas.schema(version).decode_untrusted(operation.document)
    else:
        given = parse_json(operation.document)
    if operation.kind == "put" or current is None:
        return schemas.put(key, given, current, version)
    if operation.kind == "patch":
        return schemas.patch(key, given, current, version)
    return schemas.increment(key, given, current, version)


def no_such_document(table: Table, key: Key) -> DocumentNotFound:
    return DocumentNotFound(f"The table '{table.name}' has no document {list(key)!r:.200}.")
