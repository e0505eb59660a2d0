"""Creating, changing and deleting databases and tables.

Each change is one compare-and-set of the database's record, tried again if another came first,
and is announced to every node before it is answered.
"""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from espresso.cluster import records
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.cluster.placement import place
from espresso.cluster.records import (
    BackupRound,
    DatabaseRecord,
    PartitionBackups,
    Seed,
    TableRecord,
)
from espresso.cluster.tables import TableSettings, changed_table, new_table
from espresso.coordination import CoordinatorUnavailable, Create, Delete, Set, Step, StepFailed
from espresso.model import limits
from espresso.model.errors import BadRequest, Conflict, DatabaseNotFound, OutcomeUnknown
from espresso.model.names import require_name
from espresso.model.partitions import PartitionRecord, new_history
from espresso.schema import Schema

DEFAULT_PARTITIONS = 12
DEFAULT_REPLICAS = 3
_SETTLE_SECONDS = 5.0

Positive = Annotated[int, Meta(ge=1)]


class DatabaseSettings(Struct, forbid_unknown_fields=True):
    """What is left out keeps its value."""

    partitions: Annotated[int, Meta(ge=1, le=limits.PARTITIONS)] | None = None
    replicas: Positive | None = None
    min_in_sync: Positive | None = None


class TableOutcome(Struct, frozen=True):
    is_new: bool
    version: int
    table: TableRecord


class Definitions:
    def __init__(self, gateway: Gateway, *, is_embedded: bool) -> None:
        self._gateway = gateway
        self._view = gateway.view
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
        self, database_name: str, name: str, settings: TableSettings, *, force: bool, dry_run: bool
    ) -> TableOutcome:
        require_name(name, "table")
        schema = None if settings.schema is None else Schema.parse(settings.schema)
        outcomes = []

        def changed(database: Database) -> DatabaseRecord:
            record = database.record
            if name in record.tables:
                table = changed_table(
                    name, record.tables[name], database.schemas, settings, schema, force
                )
            else:
                table = new_table(record.next_table_id(), settings, schema)
            version = len(table.schemas) - (table.schemas[::-1].index(schema.id) if schema else 0)
            outcomes.append(TableOutcome(name not in record.tables, version, table))
            return (
                record
                if dry_run
                else structs.replace(record, tables={**record.tables, name: table})
            )

        await self.revise(database_name, changed, {schema.id: schema} if schema else {})
        return outcomes[-1]

    async def revise(
        self,
        name: str,
        change: Callable[[Database], DatabaseRecord],
        schemas: Mapping[int, Schema] | None = None,
    ) -> Database:
        """`schemas` has any that the changed record adds."""
        while True:
            database = await self._view.fresh(name)
            record = change(database)
            if record == database.record:
                return database
            added = {id for table in record.tables.values() for id in table.schemas}
            with suppress(StepFailed):
                for id in added - database.schemas.keys():
                    await self._store_schema(database.id, (schemas or {})[id])
                await self._change(database, [], **structs.asdict(record))
                return self._view.current(database.id)

    async def mark_linked(self, name: str) -> Database:
        def marked(database: Database) -> DatabaseRecord:
            names = tuple(sorted({*database.record.datacenters, self._view.datacenter}))
            return structs.replace(database.record, datacenters=names)

        return await self.revise(name, marked)

    async def delete_table(self, database_name: str, name: str, *, force: bool) -> None:
        while True:
            database = await self._view.fresh(database_name)
            database.catalog.named(name)
            await self._require_unlinked(database, force)
            dropped = {**database.record.dropped, database.catalog.named(name).id: name}
            tables = {key: table for key, table in database.record.tables.items() if key != name}
            kept = {schema for table in tables.values() for schema in table.schemas}
            steps = [
                Delete(records.schema_path(database.id, schema))
                for schema in database.schemas.keys() - kept
            ]
            with suppress(StepFailed):
                return await self._change(database, steps, tables=tables, dropped=dropped)

    async def delete_database(self, name: str, *, force: bool) -> None:
        while True:
            database = await self._view.fresh(name)
            await self._require_unlinked(database, force)
            paths = [
                records.name_path(name),
                *(records.schema_path(database.id, schema) for schema in database.schemas),
                *(records.partition_path(database.id, p) for p in range(database.partitions)),
            ]
            steps = [Delete(path) for path in paths]
            emptied: dict[str, Any] = {"placement": (), "tables": {}, "dropped": {}}
            with suppress(StepFailed):
                return await self._change(
                    database, steps, is_deleted=True, deleted_at=time.time(), **emptied
                )

    async def require_unused(self, name: str) -> None:
        if await self._view.coordinator.get(records.name_path(require_name(name, "database"))):
            raise _name_taken(name)

    async def create_restored(
        self, name: str, old: Database, seeds: Sequence[Seed], replicas: int | None
    ) -> None:
        """Returns once every partition is loaded. The cluster may be smaller than the old one."""
        await self._view.catch_up_on_nodes()
        replicas = replicas or min(old.record.replicas, len(self._view.storage_nodes())) or 1
        min_in_sync = old.record.min_in_sync and min(old.record.min_in_sync, replicas)
        record = structs.replace(
            old.record,
            name=name,
            replicas=replicas,
            min_in_sync=min_in_sync,
            is_restored=True,
            inbound=(),
        )
        id = secrets.token_hex(8)
        # These may be too much for one commit, and mean nothing until the database exists.
        for schema in old.schemas.values():
            await self._store_schema(id, schema)
        for partition, seed in enumerate(seeds):
            seeded = records.pack(PartitionBackups(seed=seed))
            await self._commit([Create(records.backups_path(id, partition), seeded)])
        try:
            await self._create(id, record)
        except StepFailed:
            raise _name_taken(name) from None

        def problem() -> str | None:
            states = (self._view.backups.get(f"{id}-{p}") for p in range(old.partitions))
            return next((state.problem for state in states if state and state.problem), None)

        await self._view.until(
            lambda: self._is_in_sync(id, old.partitions, 1) or problem() or id in self._view.deleted
        )
        if cause := problem():
            await self.delete_database(name, force=True)
            raise Conflict(f"Nothing was restored. {cause}")
        await self._view.until(
            lambda: self._is_in_sync(id, old.partitions, replicas), _SETTLE_SECONDS
        )

    async def _create_database(self, name: str, settings: DatabaseSettings) -> Database:
        await self._view.catch_up_on_nodes()
        nodes = len(self._view.storage_nodes())
        default = min(nodes, DEFAULT_REPLICAS) if self._is_embedded else DEFAULT_REPLICAS
        replicas = settings.replicas or default or 1
        _require_reachable_minimum(settings.min_in_sync, replicas)
        partitions = settings.partitions or DEFAULT_PARTITIONS
        id = secrets.token_hex(8)
        await self._create(
            id, DatabaseRecord(name, replicas, settings.min_in_sync, ((),) * partitions, ())
        )
        await self._view.until(lambda: self._is_in_sync(id, partitions, replicas), _SETTLE_SECONDS)
        return self._view.current(id)

    async def _create(self, id: str, unplaced: DatabaseRecord) -> None:
        self._require_nodes(unplaced.replicas)
        zones = {node: record.zone for node, record in self._view.storage_nodes().items()}
        others = [database.record.placement for database in self._view.databases.values()]
        placement = place(unplaced.placement, unplaced.replicas, zones, others)
        datacenter = self._view.datacenter
        record = structs.replace(unplaced, placement=placement, nodes=tuple(sorted(zones)))
        await self._commit(
            [
                Create(records.name_path(record.name), records.pack(id)),
                *(
                    Create(
                        records.partition_path(id, p),
                        records.pack(PartitionRecord(new_history(datacenter))),
                    )
                    for p in range(len(placement))
                ),
                Create(records.round_path(id), records.pack(BackupRound("", time.time()))),
                Create(records.database_path(id), records.pack(record)),
            ]
        )
        await self._gateway.announce(id, 0)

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
            self._require_nodes(replicas)
        _require_reachable_minimum(min_in_sync, replicas)
        if (replicas, min_in_sync) != (before.replicas, before.min_in_sync):
            await self._change(database, [], replicas=replicas, min_in_sync=min_in_sync)
        return self._view.current(database.id)

    async def _require_unlinked(self, database: Database, force: bool) -> None:
        stored = await self._view.coordinator.list(records.LINKS)
        links = [
            f"the link '{name}'"
            for name, link in sorted(stored.items())
            if records.unpack(link.data, records.LinkRecord).carries(database.name)
        ] + [f"the inbound link '{name}'" for name in database.record.inbound]
        if links and not force:
            raise Conflict(
                f"'{database.name}' is part of {' and '.join(links)}, and a drop does not cross "
                "links. Delete those first. force=true drops it here all the same, and an inbound "
                "link then fills it again."
            )

    async def _store_schema(self, database: str, schema: Schema) -> None:
        """One by one, as several may be too much for a commit. Unused, one does no harm."""
        path = records.schema_path(database, schema.id)
        with suppress(StepFailed):
            await self._commit([Create(path, records.pack(schema.definition))])

    def _require_nodes(self, replicas: int) -> None:
        nodes = len(self._view.storage_nodes())
        if replicas > nodes:
            raise Conflict(
                f"{replicas} replicas need as many storage nodes, and {nodes} are live. "
                "Start more nodes, or ask for fewer replicas."
            )

    def _is_in_sync(self, database: str, partitions: int, replicas: int) -> bool:
        found = (self._view.partitions.get((database, p)) for p in range(partitions))
        return all(record and len(record.in_sync) >= replicas for record in found)

    async def _change(self, database: Database, steps: Sequence[Step], **fields: Any) -> None:
        record = records.pack(structs.replace(database.record, **fields))
        path = records.database_path(database.id)
        await self._commit([Set(path, record, database.revision), *steps])
        await self._gateway.announce(database.id, database.revision + 1)

    async def _commit(self, steps: Sequence[Step]) -> None:
        try:
            await self._view.coordinator.commit(steps)
        except CoordinatorUnavailable as error:
            raise OutcomeUnknown(
                f"{error.detail} The change may have been made; it is safe to send it again."
            ) from error


def _name_taken(name: str) -> Conflict:
    return Conflict(
        f"The database '{name}' exists, and a restore never overwrites. Choose another name."
    )


def _require_reachable_minimum(min_in_sync: int | None, replicas: int) -> None:
    if min_in_sync and min_in_sync > replicas:
        raise BadRequest(
            f"min_in_sync is {min_in_sync}, which {replicas} replica(s) can never meet. Lower it."
        )
