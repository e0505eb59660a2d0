"""Creating, changing and deleting databases and tables.

Each change is one compare-and-set of the database's record, tried again if another came first,
and is announced to every node before it is answered.
"""

import secrets
import time
from collections.abc import Sequence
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
from espresso.coordination import CoordinatorUnavailable, Create, Delete, Set, Step, StepFailed
from espresso.model import limits
from espresso.model.errors import BadRequest, Conflict, DatabaseNotFound, OutcomeUnknown
from espresso.model.names import require_name
from espresso.model.partitions import PartitionRecord, random_id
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


class TableSettings(Struct, forbid_unknown_fields=True):
    key: tuple[str, ...] | None = None
    schema: Any = None
    before_images: bool | None = None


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
        while True:
            database = await self._view.fresh(database_name)
            before = database.record.tables.get(name)
            if before:
                table = _changed_table(database, name, settings, schema, force)
            else:
                table = _new_table(database, settings, schema)
            version = table.schemas.index(schema.id) + 1 if schema else len(table.schemas)
            outcome = TableOutcome(before is None, version, table)
            if dry_run or table == before:
                return outcome
            steps: list[Step] = []
            if schema and schema.id not in database.schemas:
                steps.append(_create_schema(database.id, schema))
            with suppress(StepFailed):
                await self._change(database, steps, tables={**database.record.tables, name: table})
                return outcome

    async def delete_table(self, database_name: str, name: str) -> None:
        while True:
            database = await self._view.fresh(database_name)
            dropped = {**database.record.dropped, database.catalog.named(name).id: name}
            tables = {key: table for key, table in database.record.tables.items() if key != name}
            kept = {schema for table in tables.values() for schema in table.schemas}
            steps = [
                Delete(records.schema_path(database.id, schema))
                for schema in database.schemas.keys() - kept
            ]
            with suppress(StepFailed):
                return await self._change(database, steps, tables=tables, dropped=dropped)

    async def delete_database(self, name: str) -> None:
        while True:
            database = await self._view.fresh(name)
            paths = [
                records.name_path(name),
                *(records.schema_path(database.id, schema) for schema in database.schemas),
                *(records.partition_path(database.id, p) for p in range(database.partitions)),
            ]
            steps = [Delete(path) for path in paths]
            with suppress(StepFailed):
                return await self._change(
                    database, steps, is_deleted=True, placement=(), tables={}, dropped={}
                )

    async def require_unused(self, name: str) -> None:
        if await self._view.coordinator.get(records.name_path(require_name(name, "database"))):
            raise _name_taken(name)

    async def create_restored(
        self, name: str, old: Database, seeds: Sequence[Seed], replicas: int | None
    ) -> None:
        """Returns once every partition is loaded. The cluster may be smaller than the old one."""
        replicas = replicas or min(old.record.replicas, len(self._view.storage_nodes())) or 1
        min_in_sync = old.record.min_in_sync and min(old.record.min_in_sync, replicas)
        record = structs.replace(
            old.record, name=name, replicas=replicas, min_in_sync=min_in_sync, is_restored=True
        )
        id = secrets.token_hex(8)
        # These may be too much for one commit, and mean nothing until the database exists.
        for schema in old.schemas.values():
            await self._commit([_create_schema(id, schema)])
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
            await self.delete_database(name)
            raise Conflict(f"Nothing was restored. {cause}")
        await self._view.until(
            lambda: self._is_in_sync(id, old.partitions, replicas), _SETTLE_SECONDS
        )

    async def _create_database(self, name: str, settings: DatabaseSettings) -> Database:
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
        record = structs.replace(unplaced, placement=placement, nodes=tuple(sorted(zones)))
        await self._commit(
            [
                Create(records.name_path(record.name), records.pack(id)),
                *(
                    Create(
                        records.partition_path(id, p), records.pack(PartitionRecord(random_id()))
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
            self._require_nodes(replicas)
        _require_reachable_minimum(min_in_sync, replicas)
        if (replicas, min_in_sync) != (before.replicas, before.min_in_sync):
            await self._change(database, [], replicas=replicas, min_in_sync=min_in_sync)
        return self._view.current(database.id)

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


def _create_schema(database: str, schema: Schema) -> Create:
    return Create(records.schema_path(database, schema.id), records.pack(schema.definition))


def _name_taken(name: str) -> Conflict:
    return Conflict(
        f"The database '{name}' exists, and a restore never overwrites. Choose another name."
    )


def _require_reachable_minimum(min_in_sync: int | None, replicas: int) -> None:
    if min_in_sync and min_in_sync > replicas:
        raise BadRequest(
            f"min_in_sync is {min_in_sync}, which {replicas} replica(s) can never meet. Lower it."
        )


def _new_table(database: Database, settings: TableSettings, schema: Schema | None) -> TableRecord:
    if schema is None or settings.key is None:
        raise BadRequest('A new table needs both "key" and "schema".')
    schema.key_shape(settings.key)
    id = max([0, *database.catalog.by_id, *database.record.dropped]) + 1
    return TableRecord(id, settings.key, (schema.id,), bool(settings.before_images))


def _changed_table(
    database: Database, name: str, settings: TableSettings, schema: Schema | None, force: bool
) -> TableRecord:
    table = database.record.tables[name]
    if settings.key not in (None, table.key):
        raise Conflict(
            f"The key of '{name}' is ({', '.join(table.key)}), and that cannot change. "
            "Create another table and import an export of this one."
        )
    if schema and schema.id not in table.schemas:
        database.catalog.named(name).schemas.check_next(schema, force=force)
        table = structs.replace(table, schemas=(*table.schemas, schema.id))
    if settings.before_images is not None:
        table = structs.replace(table, before_images=settings.before_images)
    return table
