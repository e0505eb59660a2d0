"""Carries a restore out, under a name that is free.

All is read and checked before anything is created, so a restore that fails touches nothing. The new
database has new histories, so no cursor of the old one works on it.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from msgspec import structs

from espresso.backup import backup_files
from espresso.backup.archive.flush import flush
from espresso.backup.location import Location
from espresso.backup.registry import BackedUpDefinition, ids_named
from espresso.backup.restore import source
from espresso.backup.restore.seeds import Order, Seeds, make_seeds, remove_seeds
from espresso.cluster.catalog import definitions
from espresso.cluster.catalog.definitions import Definitions
from espresso.cluster.catalog.uniqueness import Uniqueness
from espresso.cluster.clock import Clock
from espresso.cluster.metadata import records
from espresso.cluster.metadata.compare_and_set import commit_for_user
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import PartitionBackups, Seed
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.concurrency import gather
from espresso.coordination.interface import Create, StepFailed
from espresso.model.errors import Conflict, EspressoError, OutcomeUnknown, Unavailable
from espresso.model.names import require_name
from espresso.model.partitions import Position
from espresso.model.scn import generation_of
from espresso.model.times import microseconds
from espresso.worker import Worker


@dataclass(frozen=True, slots=True)
class Restorer:
    view: View
    gateway: Gateway
    clock: Clock
    definitions: Definitions
    uniqueness: Uniqueness
    location: Location
    worker: Worker
    """One of its own, since a restore may take long and backups must go on."""
    scratch: Path

    async def restore(
        self,
        name: str,
        new_name: str,
        *,
        before: datetime | None,
        url: str | None,
        replicas: int | None,
        id: str | None,
        ends_expiry: bool,
    ) -> tuple[str, Seeds]:
        """Returns the id of the old database, and what the new one started from."""
        view = self.view
        require_name(name, "database")
        if await view.coordinator.get(records.name_path(require_name(new_name, "database"))):
            raise _name_taken(new_name)
        await view.catch_up_on_nodes()
        definitions.require_nodes(view, replicas or 1)
        location = Location(url) if url else self.location
        own = ids_named(view, name) if location.url == self.location.url else set()
        now = self.clock.now()
        heads = {each: await self._flush(each) for each in own}
        # To name a location is to ask for what is there, unless this cluster has its own there too.
        id = await source.choose(view, location, name, before, id, only_own=not url or bool(own))
        live = view.databases.get(id) if id in own else None
        order = Order(
            source=location,
            database=name,
            id=id,
            before=microseconds(before) if before else None,
            heads=heads.get(id, {}),
            live=BackedUpDefinition.of(live, view) if live else None,
            ends_expiry=ends_expiry,
            target=self.location,
            new_name=new_name,
            new_id=definitions.new_id(),
            cluster=view.cluster,
            datacenter=view.datacenter,
            now=now,
            scratch=self.scratch,
        )
        seeds = await self.worker.call(make_seeds, order)
        try:
            await self._create(order, seeds, replicas)
        except (Conflict, _NotLoaded):
            with suppress(Unavailable):
                await asyncio.to_thread(remove_seeds, order)
            raise
        return id, seeds

    async def _flush(self, id: str) -> dict[int, Position]:
        """Has only the partitions whose answered writes are all known to lie before the position.

        A new master does not know at once what is committed, so it counts only if it was serving
        before the flush, and still is.
        """
        if (live := self.view.databases.get(id)) is None:
            return await flush(self.view, self.gateway, id)
        before = await self._generations(live, range(live.partitions))
        heads = await flush(self.view, self.gateway, id)
        steady = before.items() & (await self._generations(live, before)).items()
        return {partition: heads[partition] for partition, _ in steady if partition in heads}

    async def _generations(self, live: Database, partitions: Iterable[int]) -> dict[int, int]:
        """Waits out a failover, but leaves out a lost partition, which may be why one restores."""
        found = {}

        async def ask(partition: int) -> None:
            with suppress(EspressoError):
                heads = await self.gateway.heads(live, [partition])
                found[partition] = generation_of(heads[partition].scn)

        await gather(map(ask, partitions))
        return found

    async def _create(self, order: Order, seeds: Seeds, replicas: int | None) -> None:
        """Returns once every partition is loaded. The cluster may be smaller than the old one."""
        view, id, name, old = self.view, order.new_id, order.new_name, seeds.definition.compiled()
        follows_nodes = False
        if replicas is None:
            replicas = min(old.record.replicas, len(view.storage_nodes())) or 1
            follows_nodes = old.record.replicas_follow_nodes or replicas < old.record.replicas
        definitions.require_nodes(view, replicas)
        record = structs.replace(
            order.renamed(old.record),
            replicas=replicas,
            min_in_sync=old.record.min_in_sync and min(old.record.min_in_sync, replicas),
            replicas_follow_nodes=follows_nodes,
        )
        # These may be too much for one commit, and mean nothing until the database exists.
        for schema in old.schemas.values():
            await definitions.store_schema(view, id, schema)
        backups = [seeded.seed for seeded in seeds.partitions]
        for partition, backup in enumerate(backups):
            path = f"{backup_files.folder_of(name, id, partition)}/{backup.id}"
            state = PartitionBackups((backup,), seed=Seed(self.location.url, path))
            step = Create(records.backups_path(id, partition), records.pack(state))
            await commit_for_user(view.coordinator, [step])
        try:
            await self.definitions.create(id, record, [backup.history for backup in backups])
        except StepFailed:
            raise _name_taken(name) from None

        def problem() -> str | None:
            states = (view.backups.get(f"{id}-{p}") for p in range(old.partitions))
            return next((state.problem for state in states if state and state.problem), None)

        await view.until(
            lambda: definitions.is_in_sync(view, id, record, 1) or problem() or id in view.deleted
        )
        view.current(id)  # Raises if it has been deleted.
        if not definitions.is_in_sync(view, id, record, 1) and (cause := problem()):
            try:
                await self.definitions.delete_database(name, force=True)
            except OutcomeUnknown:
                if id not in view.deleted:  # It may still need its seeds.
                    raise
            raise _NotLoaded(f"Nothing was restored. {cause}")
        await definitions.settle(view, id, record)
        # A build of claims may have been under way at that moment.
        await self.uniqueness.until_built(id)


class _NotLoaded(Unavailable):
    """A node could not load a seed, and the new database has been deleted again."""


def _name_taken(name: str) -> Conflict:
    return Conflict(
        f"The database '{name}' exists, and a restore never overwrites. Choose another name."
    )
