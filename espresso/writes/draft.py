"""One log entry in the making. Each operation sees the ones before it, and fails without trace."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct, structs

from espresso.model import limits
from espresso.model.entries import Audience, Change, Row, RowId, owning_table
from espresso.model.errors import DocumentNotFound, NotFound, NotReady, TooLarge
from espresso.model.keys import Key
from espresso.model.versions import last_write, next_version
from espresso.schema import Encoded
from espresso.schema.catalog import Catalog, Table
from espresso.writes.claims import Claims
from espresso.writes.conflicts import Merge, conflict_row, merge
from espresso.writes.conversion import Conversions, convert
from espresso.writes.expressions import expression_work
from espresso.writes.operations import Operation, Result, RowOperation

_SECOND = 1_000_000
_CLAIM_BYTES = 256
"""What it counts as, in work, to look at a claim."""


class Context(Struct, frozen=True, gc=False):
    """All that a decision needs besides the rows."""

    catalog: Catalog
    origin: int
    clock: int
    """The wall clock, in microseconds."""
    last_scn: int
    last_time: int
    """Of the partition's newest entry, committed or not."""
    conversions: Conversions | None = None
    forgotten: int = 0
    """The partition's idempotency answers count if they expire after this."""
    latest_clock: int = 0
    """Where nodes disagree on the time, a lifetime counts from the later."""
    partition: int = 0
    origins: Mapping[RowId, int] | None = None
    """At the sequencer, in place of `partition` and `origin`: each row that it has locked, with
    the history of that row's partition."""


def row_id_of(catalog: Catalog, operation: Operation | RowOperation) -> RowId:
    if isinstance(operation, RowOperation):
        return operation.row.table, operation.row.key
    # An operation on a table that is gone touches nothing, and is refused in its turn.
    table = catalog.by_id.get(operation.table)
    return operation.table, table.schemas.key.encode(operation.key) if table else b""


class Draft:
    """The changes that a batch's operations have made so far."""

    def __init__(
        self, context: Context, stored: Callable[[int, bytes], Row | None], is_bulk: bool = False
    ) -> None:
        self._context = context
        self._stored = stored
        self._is_bulk = is_bulk
        self._convert = context.conversions.document if context.conversions else convert
        self.time = max(context.clock, context.last_time + 1)
        self.changes: dict[tuple[int, bytes], Change] = {}
        self.written_bytes = 0
        """As stored or as streamed, whichever is more: a few bytes of Avro can be much JSON."""
        self.before_bytes = 0
        self.handled_bytes = 0
        """A document counts each time that it is converted, even in vain."""
        self.needs: dict[tuple[int, RowId], None] = {}
        """Rows out of reach that a claim has led to. They were taken for absent."""
        self._other_work = self._read_claims = 0
        self._sizes: dict[tuple[int, bytes], int] = {}

    @property
    def work(self) -> int:
        """The time spent, as the bytes of documents that could have been converted in it."""
        return self.handled_bytes + self._other_work + self._read_claims * _CLAIM_BYTES

    def perform(self, operation: Operation | RowOperation, row_id: RowId) -> Result:
        table, key = row_id
        row = self._row(table, key)
        if isinstance(operation, Operation):
            return self._write(operation, key, row)
        if operation.kind == "remember":
            return Result(200, body=operation.note)
        if operation.kind == "migrate":
            return self._migrate(operation, row)
        if operation.kind == "merge":
            self._merge(operation.row, row, is_bulk=operation.is_bulk)
        elif operation.kind == "expire":
            self._expire(row)
        elif operation.kind == "claim":
            self._claim_stored(row)
        elif operation.kind == "prune":
            self._prune(operation)
        else:
            self._dismiss(row)
        return Result(204, self._context.last_scn + bool(self.changes))

    def _row(self, table: int, key: bytes) -> Row | None:
        earlier = self.changes.get((table, key))
        row = earlier.row if earlier else self._stored(table, key)
        if row and self._context.catalog.predates(row):
            raise NotReady("waits for its master to hear of the newest schema")
        return row

    def _row_at(self, partition: int, table: int, key: bytes) -> Row | None:
        origins = self._context.origins
        if (table, key) in origins if origins else partition == self._context.partition:
            return self._row(table, key)
        self.needs[partition, (table, key)] = None
        earlier = self.changes.get((table, key))
        return earlier.row if earlier else None

    def _write(self, operation: Operation, key: bytes, row: Row | None) -> Result:
        context = self._context
        table = context.catalog.numbered(operation.table)
        version = row.version if row else b""
        is_live = row and table.is_live(row, context.clock)
        current = Encoded(row.schema, row.body or b"") if row and is_live else None

        if operation.kind == "read":
            return self._read(operation, current, version)
        if operation.kind != "put" or operation.conditions or operation.where:
            self._require_conditions(table, operation, current, version)
        if operation.kind == "check":
            return Result(200, context.last_scn, operation.key, version if current else b"")

        # A reprieve that was ended by a faster clock must not take this write for an earlier one.
        time = max(self.time, table.reprieves[-1].until or 0) if table.reprieves else self.time
        origin = context.origins[table.id, key] if context.origins else context.origin
        scn, version = context.last_scn + 1, next_version(version, time, origin)
        if operation.kind == "delete":
            self._keep(table, self._tombstone(table.id, key, version), row)
            return Result(204, scn, operation.key)
        read_bytes = len(current.body) if current and operation.kind != "put" else 0
        self.handled_bytes += read_bytes
        written = self._convert(table, operation, current)
        assert written is not None
        self.handled_bytes += max(0, written.json_size - read_bytes)
        expires = written.expires or None
        if table.ttl_seconds and not expires:
            expires = max(context.clock, context.latest_clock) + table.ttl_seconds * _SECOND
        changed = Row(table.id, key, written.schema_id, written.body, version, expires)
        if table.unique:
            self._claim(table, changed, row, may_refuse=True)
        self._keep(table, changed, row, json_size=written.json_size)
        schema_version = operation.schema_version or table.schemas.latest_version
        result = Result(200 if current else 201, scn, operation.key, version, schema_version)
        if operation.returns_document:
            return structs.replace(result, body=written.body, schema_id=written.schema_id)
        return result

    def _read(self, operation: Operation, current: Encoded | None, version: bytes) -> Result:
        result = Result(404, self._context.last_scn, operation.key)
        if current is None:
            return result
        self.handled_bytes += len(current.body)
        return structs.replace(
            result, status=200, version=version, body=current.body, schema_id=current.schema_id
        )

    def _require_conditions(
        self, table: Table, operation: Operation, current: Encoded | None, version: bytes
    ) -> None:
        """Where a document is written, `where` is left to its conversion."""
        conditions = operation.conditions
        work = expression_work(operation, current)
        self._other_work += work
        is_missed = current is None and not operation.may_create
        if is_missed and work:
            self._convert(table, operation, None)  # A faulty expression is refused all the same.
        if is_missed and not (operation.kind == "check" and (conditions or operation.where)):
            raise no_such_document(table, operation.key)
        if conditions:
            conditions.require_for_write(version if current else None)
        if operation.where and operation.kind in ("check", "delete"):
            self._convert(table, operation, current)

    def _merge(self, incoming: Row, stored: Row | None, *, is_bulk: bool) -> None:
        table = self._context.catalog.numbered(incoming.table)
        filled = stored and _filled_in(table, stored, incoming)
        outcome = merge(filled or stored, incoming) or (Merge(filled) if filled else None)
        if outcome is None:
            return
        row = outcome.row
        keeps_etag = stored and last_write(stored.version) == last_write(row.version)
        stays_absent = row.body is None and (stored is None or stored.body is None)
        comes_back = stored and stored.body is None and row.body is not None
        is_news = filled or comes_back or not (keeps_etag or stays_absent)
        audience = Audience.ALL if is_news else Audience.LINKS
        if table.unique:
            self._claim(table, row, stored, may_refuse=False)
        self._keep(table, row, stored, audience=audience, is_copy=row == incoming, is_bulk=is_bulk)
        if outcome.loser:
            self._keep(None, conflict_row(outcome.loser, row, self.time), None)

    def _expire(self, row: Row | None) -> None:
        """The version stays, so that a concurrent write in another datacenter still applies."""
        if row is None or row.body is None or not row.is_due(self._context.clock):
            return
        table = self._context.catalog.numbered(row.table)
        if table.has_reprieved(row):
            # Links carry this, to datacenters that heard of the reprieve too late or not at all.
            self._keep(None, structs.replace(row, expires=None), row, audience=Audience.LINKS)
        else:
            tombstone = self._tombstone(row.table, row.key, row.version)
            self._keep(table, tombstone, row, audience=Audience.CONSUMERS)

    def _migrate(self, operation: RowOperation, row: Row | None) -> Result:
        """The version and the expiry stay: this is no write, and so wins no conflict."""
        context = self._context
        table = context.catalog.numbered(operation.row.table)
        if not (row and table.is_live(row, context.clock)) or row.schema == table.schemas.latest.id:
            return Result(204, context.last_scn)
        current = Encoded(row.schema, row.body or b"")
        self.handled_bytes += len(current.body)
        written = self._convert(table, operation, current)
        assert written is not None
        self.handled_bytes += max(0, written.json_size - len(current.body))
        migrated = structs.replace(row, schema=written.schema_id, body=written.body)
        if written.is_filled_in:
            # Consumers and other datacenters would differ from us under a pin, or after a revert.
            self._keep(table, migrated, row, json_size=written.json_size)
        else:
            self._keep(None, migrated, row, audience=Audience.NOBODY)
        return Result(200, context.last_scn + 1)

    def _claim(self, table: Table, row: Row, replaced: Row | None, *, may_refuse: bool) -> None:
        is_live = replaced and table.is_live(replaced, self._context.clock)
        with self._claims(table) as claims:
            claims.take(row, replaced if is_live else None, may_refuse=may_refuse)
            if may_refuse and self._read_claims + claims.read_claims > limits.TRANSACTION_CLAIMS:
                raise TooLarge(
                    f"A transaction may bring {limits.TRANSACTION_CLAIMS:,} new values to unique "
                    "fields. Split it up."
                )

    def _claim_stored(self, row: Row | None) -> None:
        if row:
            self._claim(self._context.catalog.numbered(row.table), row, None, may_refuse=False)

    def _prune(self, operation: RowOperation) -> None:
        """Its note is the number of the last build that all partitions have finished."""
        with self._claims(self._context.catalog.numbered(owning_table(operation.row))) as claims:
            claims.prune(operation.row.key, int.from_bytes(operation.note))

    @contextmanager
    def _claims(self, table: Table) -> Iterator[Claims]:
        """Keeps what has been judged, unless that ends in a refusal."""
        context = self._context
        claims = Claims(table, context.catalog.partitions, self._row_at, context.clock, self.time)
        try:
            yield claims
        finally:
            self._other_work += claims.read_bytes
            self._read_claims += claims.read_claims
        for row in claims.expired:
            self._expire(row)
        for row in claims.rows:
            self._keep(None, row, None)

    def _dismiss(self, conflict: Row | None) -> None:
        if conflict is None or conflict.body is None:
            raise NotFound("There is no such conflict. It may have been deleted already.")
        self._keep(None, Row(conflict.table, conflict.key, 0, None, b"", self.time), None)

    def _tombstone(self, table: int, key: bytes, version: bytes) -> Row:
        return Row(table, key, 0, None, version, self.time + limits.TOMBSTONE_SECONDS * _SECOND)

    def _keep(
        self,
        table: Table | None,
        row: Row,
        replaced: Row | None,
        *,
        json_size: int = 0,
        audience: Audience = Audience.ALL,
        is_copy: bool = False,
        is_bulk: bool = False,
    ) -> None:
        row_id, before = (row.table, row.key), None
        if earlier := self.changes.get(row_id):
            before = earlier.before
        elif table and table.before_images and replaced and replaced.body is not None:
            before = replaced
            self.before_bytes += len(replaced.body)
        size = max(len(row.body or b""), json_size)
        self.written_bytes += size - self._sizes.get(row_id, 0)
        self.changes[row_id] = Change(row, before, audience, is_copy, is_bulk or self._is_bulk)
        self._sizes[row_id] = size


def _filled_in(table: Table, stored: Row, incoming: Row) -> Row | None:
    """The stored row with the body that another datacenter's migration has given the same write."""
    if stored.schema == incoming.schema or stored.body is None or incoming.body is None:
        return None
    if last_write(stored.version) == last_write(incoming.version) and table.schemas.is_filled_in(
        Encoded(stored.schema, stored.body), Encoded(incoming.schema, incoming.body)
    ):
        return structs.replace(stored, schema=incoming.schema, body=incoming.body)
    return None


def no_such_document(table: Table, key: Key) -> DocumentNotFound:
    return DocumentNotFound(f"The table '{table.name}' has no document {list(key)!r:.200}.")
