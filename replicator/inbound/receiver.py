"""/{database}/_link: receives a link's hellos and rows.

The rows are checked, sorted into this side's partitions, and merged through the one write path.
"""

import asyncio
import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from aiohttp import web
from msgspec import msgpack, structs

from espresso.cluster.catalog.definitions import DatabaseSettings, Definitions
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import DatabaseRecord
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.concurrency import Pacer, gather
from espresso.model import errors, limits
from espresso.model.entries import Row
from espresso.model.keys import Key, partition_of
from espresso.model.versions import is_version
from espresso.router.http import requests
from espresso.router.http.auth import needs
from espresso.router.http.responses import answer
from espresso.schema import Schema
from espresso.schema.catalog import Table
from espresso.writes.claims import values_by_claim
from espresso.writes.operations import Origin, RowOperation, WriteBatch
from replicator import protocol
from replicator.inbound import schema_sync
from replicator.protocol import Definition, Hello, OutOfStep, Shipment, Transaction, Welcome

_SLICE_ROWS = 250
_SLICE_BYTES = 512 * limits.KIB

_log = logging.getLogger(__name__)


class Receiver:
    def __init__(
        self, view: View, gateway: Gateway, pacer: Pacer, definitions: Definitions
    ) -> None:
        self._gateway = gateway
        self._view = view
        self._definitions = definitions
        self._pacer = pacer

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/{database}/_link", self.recognise),
            web.post("/{database}/_link", self.hello),
            web.post("/{database}/_link/rows", self.rows),
        ]

    @needs("nothing")
    async def recognise(self, request: web.Request) -> web.Response:
        """Tells a link of format 1 this cluster's id, if its checkpoints were reached against it.

        It takes no token, since the link must not show its own to a cluster that it does not know.
        """
        target = requests.parameters(request, ("target",)).get("target")
        name = requests.segments(request)[0]
        for database in self._view.databases.values():
            with suppress(errors.Unavailable):
                if database.name == name and self._welcome(database).target == target:
                    return answer({"cluster": self._view.cluster})
        raise errors.NotFound("No link has shipped to such a database here.")

    @needs("link")
    async def hello(self, request: web.Request) -> web.Response:
        name, hello = await _message(request, Hello)
        if hello.target_cluster != self._view.cluster:
            raise OutOfStep("This is another cluster than the link's target.")
        if hello.is_farewell:
            await self._definitions.revise(name, lambda db: _without(db.record, hello.link))
            return _answer(True)
        for table in hello.tables.items():
            schema_sync.require_possible(*table)
        if hello.definition:
            database = await self._adopt(name, hello, hello.definition)
        else:
            database = await self._known(name)
            self._require_open_to(hello, database.record)
        database = await self._follow_settings(database, hello)
        found = list(schema_sync.differences(database, hello.tables))
        return _answer(protocol.HelloAnswer(self._welcome(database), found))

    @needs("link")
    async def rows(self, request: web.Request) -> web.Response:
        name, shipment = await _message(request, Shipment)
        database = await self._known(name)
        if self._welcome(database).target != shipment.target:
            raise OutOfStep("The database has been replaced, or has lost writes.")
        shares: dict[int, list[Transaction]] = {}
        checked = 0
        for transaction in shipment.transactions:
            shared = _by_partition(database, shipment.tables, transaction.rows)
            for partition, rows in shared.items():
                shares.setdefault(partition, []).append(structs.replace(transaction, rows=rows))
            checked += len(transaction.rows)
            if checked >= _SLICE_ROWS:
                checked = 0
                await self._pacer.turn()
        await gather(self._merge(database, p, shipment, ts) for p, ts in shares.items())
        return _answer(True)

    async def _merge(
        self,
        database: Database,
        partition: int,
        shipment: Shipment,
        transactions: list[Transaction],
    ) -> None:
        claims = [await self._count_claims(database, each.rows) for each in transactions]
        for joined in _slices(transactions, claims):
            source = Origin(shipment.origin, joined[0].datacenter)
            operations = [
                RowOperation("merge", row, is_bulk=each.is_bulk)
                for each in joined
                for row in each.rows
            ]
            while operations:
                batch = WriteBatch(operations, False, origin=source)
                try:
                    async with asyncio.timeout(shipment.patience):
                        results = await self._gateway.write(database, partition, batch)
                except (TimeoutError, errors.PartitionUnavailable, errors.OutcomeUnknown):
                    raise protocol.PartitionStalled(
                        f"Partition {partition} takes no writes at the target. "
                        "`espresso status` there shows which nodes are down."
                    ) from None
                if refused := next((result.problem for result in results if result.problem), None):
                    raise errors.EspressoError.from_problem(refused)
                operations = operations[len(results) :]

    async def _count_claims(self, database: Database, rows: list[Row]) -> int:
        """Each is one more row for the write to read, lock and change."""
        count = 0
        for row in rows:
            if (table := database.catalog.by_id[row.table]).unique:
                await self._pacer.turn()
                count += len(values_by_claim(table, row, database.partitions))
        return count

    async def _adopt(self, name: str, hello: Hello, definition: Definition) -> Database:
        parsed = await asyncio.to_thread(list, map(Schema.parse, definition.schemas))
        schemas = {schema.id: schema for schema in parsed}
        if not 1 <= definition.partitions <= limits.PARTITIONS or not all(
            table.schemas and schemas.keys() >= set(table.schemas)
            for table in hello.tables.values()
        ):
            raise errors.BadRequest("The link's definition of the database is incomplete.")
        try:
            await self._view.fresh(name)
        except errors.DatabaseNotFound:
            with suppress(errors.Conflict):
                await self._definitions.put_database(name, DatabaseSettings(definition.partitions))

        def adopted(database: Database) -> DatabaseRecord:
            self._require_open_to(hello, database.record)
            both = {**schemas, **database.schemas}
            record = schema_sync.adopt_tables(database.record, hello.tables, both)
            names = {*record.datacenters, *definition.datacenters, self._view.datacenter}
            inbound = tuple(sorted({*record.inbound, hello.link}))
            return structs.replace(record, datacenters=tuple(sorted(names)), inbound=inbound)

        return await self._definitions.revise(name, adopted, schemas)

    def _require_open_to(self, hello: Hello, record: DatabaseRecord) -> None:
        """A restored copy must not be merged with a source's database just for having its name."""
        if record.is_copy and not (
            hello.names_database
            or hello.link in record.inbound
            or any(link.carries(record) for link in list(self._view.links.values()))
        ):
            raise errors.Conflict(
                f"'{record.name}' is a restored copy at the target, and no link names it. Delete "
                "it there, or name it in this link's databases to merge the two."
            )

    async def _follow_settings(self, database: Database, hello: Hello) -> Database:
        """A failure does not stop the link: it shows as a difference until a later hello works."""
        for name, theirs in hello.tables.items():
            change = partial(schema_sync.adopt_settings, name=name, theirs=theirs)
            if change(database) != database.record:
                try:
                    await self._definitions.revise(database.name, change)
                except errors.EspressoError as error:
                    _log.debug("The settings of '%s' are left for later: %s", name, error)
        return self._view.current(database.id)

    async def _known(self, name: str) -> Database:
        try:
            return await self._view.named(name)
        except errors.DatabaseNotFound:
            raise OutOfStep(f"There is no database '{name:.80}' here any more.") from None

    def _welcome(self, database: Database) -> Welcome:
        found = [self._view.partitions.get((database.id, p)) for p in range(database.partitions)]
        histories = [record.history for record in found if record]
        if len(histories) < len(found):
            raise errors.Unavailable(
                "This node has not yet heard of all the database's partitions."
            )
        # A table that was dropped here needs its rows again, just as a partition that lost them.
        identity = msgpack.encode((database.id, histories, sorted(database.record.dropped)))
        return Welcome(hashlib.sha256(identity).hexdigest()[:16], frozenset(histories))


async def _message(
    request: web.Request, kind: type[protocol.Message]
) -> tuple[str, protocol.Message]:
    requests.parameters(request)
    body = await requests.read(request, protocol.MOST_BYTES, "A link's message")
    return requests.segments(request)[0], protocol.unpack(body, kind)


def _answer(value: object) -> web.Response:
    return web.Response(body=protocol.pack(value), content_type="application/octet-stream")


def _without(record: DatabaseRecord, link: str) -> DatabaseRecord:
    return structs.replace(record, inbound=tuple(name for name in record.inbound if name != link))


def _by_partition(
    database: Database, names: Mapping[int, str], rows: list[Row]
) -> dict[int, list[Row]]:
    """Sorts the rows by this side's partitions, and gives them this side's table ids."""
    shares: dict[int, list[Row]] = {}
    for row in rows:
        if row.table not in names:
            continue  # The source dropped this table before it was linked.
        table = database.catalog.by_name.get(names[row.table])
        if table is None or (row.body is not None and row.schema not in table.schemas):
            raise OutOfStep(f"The table {names[row.table]!r:.80} or its schema is unknown here.")
        partition = partition_of(_checked_key(table, row)[0], database.partitions)
        shares.setdefault(partition, []).append(structs.replace(row, table=table.id))
    return shares


def _checked_key(table: Table, row: Row) -> Key:
    """What cannot be read must not be stored: it would stop every stream that came to it."""
    schemas = table.schemas
    key: Key = ()
    try:
        key = schemas.key.from_json(schemas.key.decode(row.key))
        if schemas.key.encode(key) != row.key or not is_version(row.version):
            raise errors.InvalidKey("Its key or version is malformed.")
        if row.body is not None:
            schemas.schema(schemas.version_of(row.schema)).decode_untrusted(row.body)
    except (errors.EspressoError, ValueError) as error:
        raise errors.InvalidDocument(
            f"The document {list(key)!r:.200} of '{table.name}' is refused. {error}"
        ) from None
    return key


def _slices(transactions: list[Transaction], claims: list[int]) -> Iterator[list[Transaction]]:
    """Joins small transactions into few entries. It splits none, and repeats no key in an entry."""
    joined: list[Transaction] = []
    size = count = 0
    keys: set[tuple[int, bytes]] = set()
    for transaction, its_claims in zip(transactions, claims, strict=True):
        added_keys = [(row.table, row.key) for row in transaction.rows]
        added_bytes, added_rows = transaction.size, len(added_keys) + its_claims
        is_full = count + added_rows > _SLICE_ROWS or size + added_bytes > _SLICE_BYTES
        is_foreign = joined and transaction.datacenter != joined[0].datacenter
        if joined and (is_full or is_foreign or not keys.isdisjoint(added_keys)):
            yield joined
            joined, size, count, keys = [], 0, 0, set()
        joined.append(transaction)
        keys.update(added_keys)
        size, count = size + added_bytes, count + added_rows
    yield joined
