"""Fills a new replica from a backup.

The rows go in under an id that no partition has, and one small transaction then switches to it.
After a crash the node has the old replica or the new one, and sweeps away the other's rows.
"""

import asyncio
import logging
import sys
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field

from espresso.backup import backup_files, images
from espresso.backup.archive.flush import flush
from espresso.backup.images import ImageHeader
from espresso.backup.location import Location
from espresso.backup.registry import BackupRegistry
from espresso.cluster.metadata import compare_and_set, records
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import Backup, PartitionBackups
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.cluster.rpc.log_pins import LogPins
from espresso.cluster.rpc.messages import Weigh, Weight
from espresso.concurrency import Background, background
from espresso.coordination.interface import CoordinatorUnavailable
from espresso.model.entries import NOT_RESTORED
from espresso.model.errors import BackupDamaged, DiskFull, EspressoError, Unavailable
from espresso.model.partitions import Head, Member, Position, random_id
from espresso.model.scn import SEEDED
from espresso.node.data_folder import DataFolder
from espresso.node.database import HostedDatabase
from espresso.node.disk_space import DiskSpace
from espresso.node.replica import HostedReplica
from espresso.replication.lifecycle import Needed
from espresso.storage import steps
from espresso.storage.reader import StoredReplica
from espresso.storage.space import require_room
from espresso.storage.store import Store
from espresso.worker import Worker

_JOIN_SECONDS = 10.0
_WEIGH_SECONDS = 3.0
_LEAST_GAIN = 0.1

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Rebuilder:
    """Loads backups for all of a node's databases, two at a time however many are called for."""

    view: View
    gateway: Gateway
    worker: Worker
    folder: DataFolder
    location: Location
    disk: DiskSpace
    tasks: Background
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    _weights: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    """For each partition whose image did not fit, the most and the last that its rows weighed."""

    async def fill(
        self, store: Store, database: Database, partition: int, id: int, needed: Needed
    ) -> StoredReplica:
        """The new replica, ready to be switched to."""
        if needed != "seed" and not self.disk.has_spare:  # A restore must fail, not wait.
            _log.warning(
                "Partition %d of '%s' waits for room on the disk, to be filled from a backup",
                partition,
                database.name,
            )
            await self.disk.until_spare()
        me, pins = (
            Member(self.gateway.node, random_id()),
            LogPins(self.view, self.gateway, database),
        )
        load = _Load(self, store, id, database, partition, pins)
        await store.write([steps.add_replica(id, None, me.replica, 0)])
        try:
            async with self._turns, background() as tasks:
                tasks.start(pins.keep_renewing())
                header = await (load.seed() if needed == "seed" else load.backup(needed))
        except EspressoError as error:
            if isinstance(error, DiskFull) and needed != "seed":
                with suppress(EspressoError):
                    await self._ask_for_smaller_image(database, partition)
            # Pins of failed attempts would keep the master's log from freeing the room we need.
            await pins.release()
            raise
        self._weights.pop((database.id, partition), None)
        self.tasks.start(self._unpin_once_in_sync(pins, (database.id, partition), me))
        return StoredReplica(
            id,
            partition,
            me.replica,
            header.history,
            applied=header.scn,
            time=header.time,
            trimmed=header.scn,
            horizon=header.changed,
        )

    async def refill(self, database: HostedDatabase) -> None:
        """Lets a node that is short of room profit from the room that has been made on the others.

        Its replicas are out of sync, and the deletes lie in the log behind writes that do not fit.
        So one that has become larger than its master's is discarded, and loaded anew.
        """
        pause = _WEIGH_SECONDS
        while True:
            await asyncio.sleep(pause)
            started = time.monotonic()
            for hosted in list(database.replicas.values()):
                with suppress(EspressoError):
                    await self._refill_if_larger(database, hosted)
            # Weighing reads a whole replica, on the master's node too.
            pause = max(_WEIGH_SECONDS, 20 * (time.monotonic() - started))

    async def _refill_if_larger(self, database: HostedDatabase, hosted: HostedReplica) -> None:
        if not self.disk.is_short or hosted.replica.is_in_sync():
            return
        master = await self._weigh(database.definition, hosted.partition, needs_lease=True)
        own = await database.store.weight(hosted.id)
        if master.size < (1 - _LEAST_GAIN) * own and not hosted.is_closed:
            database.refill(hosted.partition, master.position)

    async def _ask_for_smaller_image(self, database: Database, partition: int) -> None:
        """The image may be from before room was made, and no other is due if little is written.

        After the first time, the rows must have shrunk, as a disk may simply be too small: by much,
        or by any amount once they have stopped.
        """
        # The master may be unable to get a lease until this very replica has joined it.
        master = await self._weigh(database, partition, needs_lease=False)
        key = database.id, partition
        most, last = self._weights.get(key, (sys.maxsize, 0))
        if master.rows < (1 - _LEAST_GAIN) * most or master.rows == last < most:
            await BackupRegistry(self.view, database, partition).ask_for(master.position)
            most = 0
        self._weights[key] = max(most, master.rows), master.rows

    async def _weigh(self, database: Database, partition: int, *, needs_lease: bool) -> Weight:
        request = Weigh(database.id, database.revision, partition, needs_lease)
        master: Weight = await self.gateway.call(
            self.view.master_of(database.id, partition), request
        )
        return master

    async def _unpin_once_in_sync(self, pins: LogPins, key: tuple[str, int], me: Member) -> None:
        """Once the master has heard from its new slave, it keeps what that one needs by itself."""
        records = self.view.partitions
        await self.view.until(
            lambda: key not in records or me in records[key].in_sync, _JOIN_SECONDS
        )
        await pins.release()


@dataclass(frozen=True, slots=True)
class _Load:
    """One attempt, for one partition."""

    rebuilder: Rebuilder
    store: Store
    id: int
    database: Database
    partition: int
    pins: LogPins

    @property
    def _registry(self) -> BackupRegistry:
        return BackupRegistry(self.rebuilder.view, self.database, self.partition)

    async def seed(self) -> ImageHeader:
        view, database = self.rebuilder.view, self.database.id
        record = await view.refresh_partition(database, self.partition)
        path = records.backups_path(database, self.partition)
        state = await compare_and_set.read(view.coordinator, path, PartitionBackups)
        if state is None or state.seed is None:
            raise Unavailable("Its database has been deleted.")
        try:
            location = Location(state.seed.location)
            header = await self._copy(location, state.seed.backup, NOT_RESTORED)
        except EspressoError as error:
            with suppress(CoordinatorUnavailable):
                await self._registry.report(error.detail)
            raise
        return ImageHeader(record.history, SEEDED, SEEDED, header.time, header.rows)

    async def backup(self, needed: Needed) -> ImageHeader:
        while True:
            backup, name = await self._usable_backup(needed), self.database.name
            await self._pin_after(backup.scn)
            # This replica may soon be master, and its log will not reach back before the backup.
            await flush(self.rebuilder.view, self.rebuilder.gateway, self.database.id)
            _log.info("Restoring partition %d of '%s' from %s", self.partition, name, backup.id)
            try:
                return await self._copy(self.rebuilder.location, self._registry.path(backup.id))
            except BackupDamaged as error:
                await self._registry.mark_damaged(backup.id, error)

    async def _usable_backup(self, needed: Needed) -> Backup:
        """The newest that the master's log goes on from, asking for one if there is none."""
        while True:
            head = await self._pin_after(0)
            oldest = Position(head.history, head.trimmed)
            if isinstance(needed, Position) and needed.history == head.history:
                # A new master may know less to be committed, until this very replica has joined.
                oldest = Position(head.history, max(min(needed.scn, head.scn), head.trimmed))
            if usable := self._registry.usable(oldest):
                return usable[0]
            await self._registry.ask_for(oldest)
            if problem := self._registry.state.problem:
                raise Unavailable(problem)
            await self.rebuilder.view.backups_changed.wait(1.0)

    async def _pin_after(self, scn: int) -> Head:
        # The master may be unable to get a lease until this very replica has joined it.
        return (await self.pins.keep({self.partition: scn}, needs_lease=False))[self.partition]

    async def _copy(
        self, location: Location, backup: str, skip: Container[int] = ()
    ) -> ImageHeader:
        """The image is checked whole before its first row is written."""
        with backup_files.workspace(self.rebuilder.folder.scratch) as folder:
            image = folder / "image"
            manifest = await self.rebuilder.worker.call(backup_files.fetch, location, backup, image)
            require_room(folder, image.stat().st_size)
            for rows in images.pages(image):
                require_room(folder, self.store.usage().growth)
                if rows[0].table not in skip:
                    await self.store.write(steps.put_rows(self.id, rows))
            await asyncio.to_thread(image.unlink)  # A large one would hold up the event loop.
        return manifest.about
