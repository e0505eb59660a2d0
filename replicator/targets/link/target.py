"""A link as a target: rows cross as they are stored, with their versions, and are merged there."""

from collections.abc import AsyncIterator, Container
from contextlib import asynccontextmanager

from databus.bootstrap import Block
from databus.relay.buffer import Buffered
from databus.relay.cursors import StreamPosition
from databus.relay.tiers import Item
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.view import View
from espresso.concurrency import background
from espresso.model.entries import Entry, Row
from replicator.engine.target import PartitionTarget
from replicator.protocol import Difference, OutOfStep, Shipment, Transaction, Welcome
from replicator.targets.link.connection import LinkConnection
from replicator.targets.link.handshake import Handshake


class LinkTarget(PartitionTarget[Transaction]):
    """One database at the other end, as the latest `Welcome` that the engine took describes it."""

    starts_over = True
    ignores_old_changes = True

    def __init__(self, view: View, connection: LinkConnection, database: str) -> None:
        self._view, self._connection, self._database = view, connection, database
        self._handshake = Handshake(view, connection, database)
        self._welcome = Welcome("", frozenset())

    @property
    def error(self) -> str | None:
        return self._handshake.failures.first

    @property
    def differences(self) -> list[Difference]:
        return self._handshake.differences

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        try:
            async with background() as tasks:
                tasks.start(self._handshake.run())
                yield
        finally:
            self._handshake = Handshake(self._view, self._connection, self._database)

    async def identity(self) -> str:
        self._welcome = await self._handshake.welcome_other_than(None)
        return self._welcome.target

    async def until_replaced(self) -> None:
        await self._handshake.welcome_other_than(self._welcome)

    def is_ready_for(self, database: Database) -> bool:
        return self._handshake.has_sent(database)

    async def until_ready(self) -> None:
        await self._handshake.until_definition_sent()

    def parts(
        self, database: Database, partition: int, item: Item, position: StreamPosition
    ) -> list[Transaction]:
        """A snapshot's edges carry nothing: a link merges, and never removes what one lacks."""
        if isinstance(item, Block):
            return [Transaction(self._view.datacenter, [row], is_bulk=True) for row in item.rows()]
        if isinstance(item, Buffered) and (rows := rows_to_ship(item.entry, self._welcome.origins)):
            written = [change for change in item.entry.changes if change.row.table > 0]
            is_bulk = len(written) == 1 or all(change.is_bulk for change in written)
            return [Transaction(item.entry.datacenter, rows, is_bulk)]
        return []

    async def send(self, database: Database, history: int, parts: list[Transaction]) -> None:
        tables = {id: table.name for id, table in database.catalog.by_id.items()}
        patience = self._connection.link.breaker.timeout_seconds / 2
        shipment = Shipment(self._welcome.target, history, tables, parts, patience)
        try:
            await self._connection.post(f"/{database.name}/_link/rows", shipment, bool)
        except OutOfStep:
            self._handshake.restart()
            raise


def rows_to_ship(entry: Entry, target_origins: Container[int]) -> list[Row]:
    """Leaves out the rows that came from the target and were stored here unchanged."""
    is_from_target = entry.origin in target_origins
    return [
        change.row
        for change in entry.changes
        if change.row.table > 0 and change.is_for_links and not (is_from_target and change.is_copy)
    ]
