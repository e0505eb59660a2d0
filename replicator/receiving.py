"""/{database}/_link: the target's end of a link. Rows go through the one write path."""

import asyncio
import hashlib
from contextlib import suppress

from aiohttp import web
from msgspec import msgpack, structs

from espresso.cluster.database import Database
from espresso.cluster.definitions import DatabaseSettings, Definitions
from espresso.cluster.gateway import Gateway
from espresso.cluster.records import DatabaseRecord
from espresso.concurrency import Pacer, gather
from espresso.model import limits
from espresso.model.errors import (
    BadRequest,
    Conflict,
    DatabaseNotFound,
    EspressoError,
    OutcomeUnknown,
    PartitionUnavailable,
    Unavailable,
)
from espresso.router import bodies, parsing
from espresso.router.access import needs
from espresso.schema import Schema
from espresso.writes import RowOperation, Source, WriteBatch
from replicator import protocol, sorting
from replicator.adopting import adopt_tables
from replicator.protocol import Definition, Hello, OutOfStep, Shipment, Transaction, Welcome


class Receiver:
    def __init__(self, gateway: Gateway, definitions: Definitions) -> None:
        self._gateway = gateway
        self._view = gateway.view
        self._definitions = definitions
        self._pacer = Pacer()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/{database}/_link", self.hello),
            web.post("/{database}/_link/rows", self.rows),
        ]

    @needs("link")
    async def hello(self, request: web.Request) -> web.Response:
        name, hello = await _message(request, Hello)
        if hello.cluster == self._view.cluster:
            raise Conflict("The link leads back to its own cluster. Give it another's URLs.")
        if hello.is_farewell:
            await self._definitions.revise(name, lambda db: _without(db.record, hello.link))
            return _answer(True)
        if hello.definition:
            return _answer(self._welcome(await self._adopt(name, hello.link, hello.definition)))
        return _answer(self._welcome(await self._known(name)))

    @needs("link")
    async def rows(self, request: web.Request) -> web.Response:
        name, shipment = await _message(request, Shipment)
        database = await self._known(name)
        if self._welcome(database).target != shipment.target:
            raise OutOfStep("The database has been replaced, or has lost writes.")
        shares: dict[int, list[Transaction]] = {}
        checked = 0
        for transaction in shipment.transactions:
            shared = sorting.by_partition(database, shipment.tables, transaction.rows)
            for partition, rows in shared.items():
                shares.setdefault(partition, []).append(Transaction(transaction.datacenter, rows))
            checked += len(transaction.rows)
            if checked >= sorting.SLICE_ROWS:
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
        for joined in sorting.slices(transactions):
            operations = [RowOperation("merge", row) for row in joined.rows]
            while operations:
                source = Source(shipment.origin, joined.datacenter)
                batch = WriteBatch(operations, False, source=source)
                try:
                    async with asyncio.timeout(shipment.patience):
                        results = await self._gateway.write(database, partition, batch)
                except (TimeoutError, PartitionUnavailable, OutcomeUnknown):
                    raise protocol.PartitionStalled(
                        f"Partition {partition} takes no writes at the target. "
                        "`espresso status` there shows which nodes are down."
                    ) from None
                if refused := next((result.problem for result in results if result.problem), None):
                    raise EspressoError.from_problem(refused)
                operations = operations[len(results) :]

    async def _adopt(self, name: str, link: str, definition: Definition) -> Database:
        schemas = {schema.id: schema for schema in map(Schema.parse, definition.schemas)}
        if not 1 <= definition.partitions <= limits.PARTITIONS or not all(
            table.schemas and schemas.keys() >= set(table.schemas)
            for table in definition.tables.values()
        ):
            raise BadRequest("The link's definition of the database is incomplete.")
        try:
            await self._view.fresh(name)
        except DatabaseNotFound:
            with suppress(Conflict):
                await self._definitions.put_database(name, DatabaseSettings(definition.partitions))

        def adopted(database: Database) -> DatabaseRecord:
            record = adopt_tables(
                database.record, definition.tables, {**schemas, **database.schemas}
            )
            names = {*record.datacenters, *definition.datacenters, self._view.datacenter}
            inbound = tuple(sorted({*record.inbound, link}))
            return structs.replace(record, datacenters=tuple(sorted(names)), inbound=inbound)

        return await self._definitions.revise(name, adopted, schemas)

    async def _known(self, name: str) -> Database:
        try:
            return await self._view.named(name)
        except DatabaseNotFound:
            raise OutOfStep(f"There is no database '{name:.80}' here any more.") from None

    def _welcome(self, database: Database) -> Welcome:
        found = [self._view.partitions.get((database.id, p)) for p in range(database.partitions)]
        histories = [record.history for record in found if record]
        if len(histories) < len(found):
            raise Unavailable("This node has not yet heard of all the database's partitions.")
        # A table that was dropped here needs its rows again, just as a partition that lost them.
        identity = msgpack.encode((database.id, histories, sorted(database.record.dropped)))
        return Welcome(hashlib.sha256(identity).hexdigest()[:16], frozenset(histories))


async def _message(
    request: web.Request, kind: type[protocol.Message]
) -> tuple[str, protocol.Message]:
    parsing.parameters(request)
    body = await bodies.read(request, protocol.MOST_BYTES, "A link's message")
    return parsing.segments(request)[0], protocol.unpack(body, kind)


def _answer(value: object) -> web.Response:
    return web.Response(body=protocol.pack(value), content_type="application/octet-stream")


def _without(record: DatabaseRecord, link: str) -> DatabaseRecord:
    return structs.replace(record, inbound=tuple(name for name in record.inbound if name != link))
