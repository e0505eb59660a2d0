"""Creating, changing and deleting databases and tables.

Each change is one compare-and-set of the database's record, tried again if another came first,
and is announced to every node before it is answered.
"""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct, structs

from espresso.cluster.catalog import drops
from espresso.cluster.catalog.tables import (
    TableSettings,
    asked_schema,
    changed_table,
    must_resume_expiry,
    new_table,
    with_expiry_resumed,
    with_reprieves,
)
from espresso.cluster.controller.placement import place
from espresso.cluster.health import ClusterHealth
from espresso.cluster.metadata import records
from espresso.cluster.metadata.compare_and_set import SEND_AGAIN, commit_for_user
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.coordination.interface import Create, Delete, StepFailed
from espresso.model import limits
from espresso.model.errors import BadRequest, Conflict, DatabaseNotFound
from espresso.model.names import require_name
from espresso.model.partitions import PartitionRecord, new_history
from espresso.schema import Schema

DEFAULT_PARTITIONS = 12
_SETTLE_SECONDS = 5.0
_AFTER_A_DROP = "look at GET /_schemas before you send it again, as the name may be in use anew"

Positive = Annotated[int, Meta(ge=1)]


class DatabaseSettings(Struct, forbid_unknown_fields=True):
    """What is left out keeps its value."""

    partitions: Annotated[int, Meta(ge=1, le=limits.PARTITIONS)] | None = None
    replicas: Positive | None = None
    min_in_sync: Positive | None = None


class TableOutcome(Struct, frozen=True):
    is_new: bool
    version: int
    is_open: bool
    table: records.TableRecord


class Definitions:
    """Carries out changes of databases and tables, for the API, restores and links."""

    def __init__(
        self, view: View, gateway: Gateway, health: ClusterHealth, *, is_embedded: bool
    ) -> None:
        self._gateway = gateway
        self._view = view
        self._health = health
        self._is_embedded = is_embedded

    async def put_database(self, name: str, settings: DatabaseSettings) -> tuple[Database, bool]:
        """The database, and whether it is new."""
        require_name(name, "database")
        while True:
            with suppress(StepFailed):
                try:
                    database = await self._view.fresh(name)
                except DatabaseNotFound:
                    return await self._create_database(name, settings), True
                return await self._change_database(database, settings), False

    async def put_table(
        self,
        database_name: str,
        name: str,
        settings: TableSettings,
        *,
        force: bool,
        dry_run: bool,
        revert: bool = False,
    ) -> TableOutcome:
        require_name(name, "table")
        given = None if settings.schema is None else Schema.parse(settings.schema)
        outcomes = []
        added: dict[int, Schema] = {}

        def changed(database: Database) -> records.DatabaseRecord:
            record = database.record
            old = record.tables.get(name)
            latest = database.schemas[old.schemas[-1]] if old else None
            schema = asked_schema(settings, given, latest)
            if schema:
                added[schema.id] = schema
            if old:
                table = changed_table(name, old, database.schemas, settings, schema, force, revert)
            else:
                table = new_table(record.next_table_id(), settings, schema)
            version = len(table.schemas) - (table.schemas[::-1].index(schema.id) if schema else 0)
            is_open = (schema or database.schemas[table.schemas[-1]]).is_open
            outcomes.append(TableOutcome(old is None, version, is_open, table))
            return record if dry_run else record.with_table(name, table)

        try:
            await self._view.fresh(database_name)
        except DatabaseNotFound:
            if settings.key is None:
                raise
            # A table that is refused must leave no database behind.
            schema = asked_schema(settings, given, None)
            table = new_table(1, settings, schema)
            require_name(database_name, "database")
            if dry_run:
                return TableOutcome(True, 1, bool(schema and schema.is_open), table)
            await self.put_database(database_name, DatabaseSettings())
        await self.revise(database_name, changed, added)
        return outcomes[-1]

    async def revise(
        self,
        name: str,
        change: Callable[[Database], records.DatabaseRecord],
        schemas: Mapping[int, Schema] | None = None,
    ) -> Database:
        """`schemas` has any that the changed record adds.

        `change` runs on a thread, since it may compare a schema with hundreds of others.
        """
        while True:
            database = await self._view.fresh(name)
            record = await self._with_reprieves(database, await asyncio.to_thread(change, database))
            if record == database.record:
                return database
            for id in record.schema_ids() - database.schemas.keys():
                await store_schema(self._view, database.id, (schemas or {})[id])
            with suppress(StepFailed):
                await self._change(database, record)
                return self._view.current(database.id)

    async def create(
        self, id: str, unplaced: records.DatabaseRecord, histories: Sequence[int] = ()
    ) -> None:
        """One commit gives a new or restored database its name, partitions and placement.

        A restored one brings its `histories`. Raises `StepFailed` if the name is taken.
        """
        view = self._view
        require_nodes(view, unplaced.replicas)
        zones = {node: record.zone for node, record in view.storage_nodes().items()}
        others = [database.record.placement for database in view.databases.values()]
        placement = place(unplaced.placement, unplaced.replicas, zones, others)
        _require_files(self._health, {node for holders in placement for node in holders}, others)
        now = self._health.clock.now()
        record = structs.replace(
            unplaced,
            created_at=now,
            revised_at=now,
            placement=placement,
            nodes=tuple(sorted(zones)),
            first_replicas=unplaced.replicas,
        )
        histories = histories or [new_history(view.datacenter) for _ in placement]
        made = {
            records.name_path(record.name): id,
            **{
                records.partition_path(id, partition): PartitionRecord(history)
                for partition, history in enumerate(histories)
            },
            records.round_path(id): records.BackupRound("", now / 1e6),
            records.database_path(id): record,
        }
        steps = [Create(path, records.pack(value)) for path, value in made.items()]
        await commit_for_user(view.coordinator, steps)
        await self._gateway.announce(id, 0)

    async def mark_linked(self, name: str) -> Database:
        def marked(database: Database) -> records.DatabaseRecord:
            names = tuple(sorted({*database.record.datacenters, self._view.datacenter}))
            return structs.replace(database.record, datacenters=names)

        return await self.revise(name, marked)

    async def delete_table(self, database_name: str, name: str, *, force: bool) -> None:
        while True:
            database = await self._view.fresh(database_name)
            dropped = {**database.record.dropped, database.catalog.named(name).id: name}
            await self._require_unlinked(database, force)
            tables = {key: table for key, table in database.record.tables.items() if key != name}
            record = structs.replace(database.record, tables=tables, dropped=dropped)
            with suppress(StepFailed):
                await self._change(database, record, advice=_AFTER_A_DROP)
                break
        await drops.await_table_drop(self._view, self._gateway, database, name)

    async def delete_database(self, name: str, *, force: bool) -> None:
        while True:
            database = await self._view.fresh(name)
            await self._require_unlinked(database, force)
            emptied = structs.replace(database.record, placement=(), tables={}, dropped={})
            now = self._health.clock.latest() / 1e6
            record = structs.replace(emptied, is_deleted=True, deleted_at=now)
            partitions = [
                records.partition_path(database.id, p) for p in range(database.partitions)
            ]
            in_sync = drops.in_sync_sets(self._view, database)
            with suppress(StepFailed):
                removed = [records.name_path(name), *partitions]
                await self._change(database, record, removed, _AFTER_A_DROP)
                break
        await drops.await_database_drop(self._gateway, database, in_sync)

    async def _with_reprieves(
        self, database: Database, after: records.DatabaseRecord
    ) -> records.DatabaseRecord:
        before, now = database.record, self._health.clock.now()
        tables = dict(after.tables)
        for name in tables.keys() & before.tables.keys():
            tables[name] = with_reprieves(before.tables[name], tables[name], now)
            if must_resume_expiry(tables[name]):
                # A partition's time stays ahead once a clock has been, and so do its rows' times.
                heads = await self._gateway.heads(database, range(database.partitions))
                resumed = max(now, *(head.time + 1 for head in heads.values()))
                tables[name] = with_expiry_resumed(tables[name], resumed)
        return structs.replace(after, tables=tables)

    async def _create_database(self, name: str, settings: DatabaseSettings) -> Database:
        await self._view.catch_up_on_nodes()
        nodes = len(self._view.storage_nodes())
        default = (
            min(nodes, records.DEFAULT_REPLICAS) if self._is_embedded else records.DEFAULT_REPLICAS
        )
        replicas = settings.replicas or default or 1
        _require_reachable_minimum(settings.min_in_sync, replicas)
        partitions = settings.partitions or DEFAULT_PARTITIONS
        id = new_id()
        record = records.DatabaseRecord(
            name,
            replicas,
            settings.min_in_sync,
            placement=((),) * partitions,
            nodes=(),
            replicas_follow_nodes=settings.replicas is None,
        )
        await self.create(id, record)
        await settle(self._view, id, record)
        return self._view.current(id)

    async def _change_database(self, database: Database, settings: DatabaseSettings) -> Database:
        before = database.record
        if settings.partitions not in (None, database.partitions):
            raise Conflict(
                f"'{database.name}' has {database.partitions} partitions, and that cannot change. "
                "Create another database and import an export of this one."
            )
        replicas = settings.replicas or before.replicas
        min_in_sync = settings.min_in_sync or before.min_in_sync
        if replicas > before.replicas:
            await self._view.catch_up_on_nodes()
            require_nodes(self._view, replicas)
        _require_reachable_minimum(min_in_sync, replicas)
        record = structs.replace(before, replicas=replicas, min_in_sync=min_in_sync)
        if settings.replicas:
            record = structs.replace(record, replicas_follow_nodes=False)
        if record != before:
            await self._change(database, record)
        return self._view.current(database.id)

    async def _require_unlinked(self, database: Database, force: bool) -> None:
        stored = await self._view.coordinator.list(records.LINKS)
        links = [
            f"the link '{name}'"
            for name, link in sorted(stored.items())
            if records.unpack(link.data, records.LinkRecord).carries(database.record)
        ] + [f"the inbound link '{name}'" for name in database.record.inbound]
        if links and not force:
            raise Conflict(
                f"'{database.name}' is part of {' and '.join(links)}, and a drop does not cross "
                "links. Delete those first. force=true drops it here all the same, and an inbound "
                "link then fills it again."
            )

    async def _change(
        self,
        database: Database,
        record: records.DatabaseRecord,
        removed: Sequence[str] = (),
        advice: str = SEND_AGAIN,
    ) -> None:
        """The paths in `removed` go in the same commit, with the schemas that no table has left."""
        unused = database.schemas.keys() - record.schema_ids()
        paths = [*removed, *(records.schema_path(database.id, schema) for schema in unused)]
        record = structs.replace(record, revised_at=self._health.clock.now())
        change = records.set_database(database.id, record, database.revision)
        await commit_for_user(self._view.coordinator, [change, *map(Delete, paths)], advice)
        await self._gateway.announce(database.id, database.revision + 1)


def _require_reachable_minimum(min_in_sync: int | None, replicas: int) -> None:
    if min_in_sync and min_in_sync > replicas:
        raise BadRequest(
            f"min_in_sync is {min_in_sync}, which {replicas} replica(s) can never meet. Lower it."
        )


def new_id() -> str:
    return secrets.token_hex(8)


async def store_schema(view: View, database: str, schema: Schema) -> None:
    """One by one, as several may be too much for a commit. Unused, one does no harm."""
    step = Create(records.schema_path(database, schema.id), records.pack(schema.definition))
    with suppress(StepFailed):
        await commit_for_user(view.coordinator, [step])


async def settle(view: View, id: str, record: records.DatabaseRecord) -> None:
    """Gives every replica a moment to join, so that the first writes have them all."""
    await view.until(lambda: is_in_sync(view, id, record, record.replicas), _SETTLE_SECONDS)


def is_in_sync(view: View, id: str, record: records.DatabaseRecord, replicas: int) -> bool:
    found = (view.partitions.get((id, p)) for p in range(len(record.placement)))
    return all(partition and len(partition.in_sync) >= replicas for partition in found)


def _require_files(health: ClusterHealth, nodes: set[str], others: list[records.Placement]) -> None:
    for node in sorted(nodes):
        most = health.of(node).most_databases
        if most and sum(any(node in holders for holders in other) for other in others) >= most:
            raise Conflict(
                f"{node} holds {most} databases, which is all that its limit on open files allows. "
                "Raise that limit (ulimit -n, or LimitNOFILE) and restart it, delete a database, "
                "or make a table in one that exists."
            )


def require_nodes(view: View, replicas: int) -> None:
    nodes = len(view.storage_nodes())
    if replicas > nodes:
        raise Conflict(
            f"{replicas} replicas need as many storage nodes, and {nodes} are live. "
            "Start more nodes, or ask for fewer replicas."
        )
