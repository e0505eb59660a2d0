"""The replicas of one database on this node, which share a data file and its commits.

For each partition, a `replication.Lifecycle` decides which replica to run. `_Partition` carries
its decisions out.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from itertools import count
from time import monotonic
from weakref import WeakSet

from espresso.cluster.health import ClusterHealth
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.updates import RecordUpdates
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.cluster.rpc.messages import Replicate
from espresso.concurrency import Background, Pacer, Signal
from espresso.model import limits
from espresso.model.entries import Entry
from espresso.model.errors import DiskFull, EspressoError, NotReady
from espresso.model.partitions import PartitionRecord, Position, random_id
from espresso.model.scn import make_scn
from espresso.node.disk_space import DiskSpace
from espresso.node.full_disks import FullDisks
from espresso.node.group_commit import ApplyQueue, Bundles, GroupCommit
from espresso.node.mastership import Mastership, Surroundings
from espresso.node.replica import HostedReplica
from espresso.replication.lifecycle import Lifecycle, Needed
from espresso.replication.log import Log
from espresso.replication.membership import Wanted
from espresso.replication.messages import Append
from espresso.replication.replica import Replica
from espresso.storage import steps
from espresso.storage.reader import StoredReplica
from espresso.storage.steps import Step
from espresso.storage.store import Store
from espresso.transport.peers import Peers

Fill = Callable[[Store, Database, int, int, Needed], Awaitable[StoredReplica]]
"""Given a partition and an id in the file, loads a backup as a new replica."""

_CATCH_UP_BYTES = 1 * limits.MIB
_FIRST_MARKER = make_scn(1, 1)
_RECHECK_SECONDS = 0.5
_RELOAD_SECONDS = 2.0
_RELOAD_WHEN_FULL_SECONDS = 10.0

_log = logging.getLogger(__name__)


class HostedDatabase:
    """One data file, and the replicas that run on it."""

    def __init__(
        self,
        definition: Database,
        store: Store,
        tasks: Background,
        *,
        view: View,
        peers: Peers,
        updates: RecordUpdates,
        health: ClusterHealth,
        gateway: Gateway,
        pacer: Pacer,
        disk: DiskSpace,
        catch_ups: asyncio.Semaphore,
        fill: Fill,
        fail: Callable[[Exception], None],
    ) -> None:
        self.id, self.node, self.store, self._fail = definition.id, peers.name, store, fail
        self.replicas: dict[int, HostedReplica] = {}
        """Those that are running, by partition."""
        self.unapplied: set[Log] = set()
        """The logs that have entries which are not yet in the rows."""
        share = 48 * limits.MIB // definition.partitions
        self.most_unapplied_bytes = max(256 * limits.KIB, min(4 * limits.MIB, share))
        """For one replica, give or take an entry."""
        self.committed, self.needs_sweeping, self.needs_indexing = Signal(), Signal(), Signal()
        self._definition, self._revision = definition, -1
        self.tasks, self.pacer = tasks, pacer
        self._view, self._peers, self._updates = view, peers, updates
        self._health, self._disk, self._catch_ups, self._fill = health, disk, catch_ups, fill
        self._group_commit, self._apply_queue = GroupCommit(), ApplyQueue()
        self.send = Bundles(self.id, peers).add
        self._surroundings = Surroundings(self, view, gateway, health.clock, pacer, tasks)
        self.masterships: dict[int, Mastership] = {}
        """By partition, the last that has begun here. It may have ended."""
        self._every_mastership = WeakSet[Mastership]()
        """One that has been replaced may still be finishing transactions."""
        self._partitions: dict[int, _Partition] = {}
        self._filling = WeakSet[HostedReplica]()
        """Those that began empty, and are yet to be in sync."""
        self._garbage: list[int] = []
        self._ids = count()
        self._is_closed = False

    async def open(self, stored: list[StoredReplica], watermarks: Mapping[int, Position]) -> None:
        self._garbage = await self.store.reader.discarded_replicas()
        used = [*self._garbage, *self.store.log.index.replicas, *(each.id for each in stored)]
        self._ids = count(max(used, default=0) + 1)
        for replica in stored:
            number = replica.partition
            self._partitions[number] = _Partition(self, number, replica, watermarks.get(number))
        self.reconcile()

    def close(self) -> None:
        self._is_closed = True
        for hosted in self.replicas.values():
            hosted.close()
        self.replicas.clear()
        for mastership in self._every_mastership:
            mastership.close()
        self.committed.fire()

    @property
    def definition(self) -> Database:
        """The newest that this node knows, or the last before the database was deleted."""
        return self._view.databases.get(self.id, self._definition)

    def replica(self, partition: int) -> HostedReplica:
        if hosted := self.replicas.get(partition):
            return hosted
        raise NotReady(f"waits for {self.node}, which has no replica of it", partition=partition)

    def mastership(self, hosted: HostedReplica) -> Mastership:
        """Raises `NotReady` on a slave, and until a new master has committed its marker."""
        master, mastership = hosted.master(), self.masterships.get(hosted.partition)
        if mastership is None or mastership.master is not master:
            raise NotReady(master.waits_for(), partition=hosted.partition)
        return mastership

    def identities(self) -> dict[int, tuple[int, int]]:
        """Each replica's identity and committed SCN."""
        waiting = (partition.lifecycle.stored for partition in self._partitions.values())
        return {
            **{s.partition: (s.identity, s.applied) for s in waiting if s},
            **{p: (h.replica.me.replica, h.log.committed) for p, h in self.replicas.items()},
        }

    def log_end(self, number: int) -> Position:
        if (partition := self._partitions.get(number)) and (stored := partition.lifecycle.stored):
            return Position(stored.history, stored.last)
        hosted = self.replica(number)
        return Position(hosted.replica.history, hosted.log.last)

    def unapplied_bytes(self) -> int:
        return sum(log.size for log in self.unapplied)

    def take_garbage(self) -> int | None:
        """The id of a discarded replica whose rows are yet to be swept."""
        return self._garbage.pop() if self._garbage else None

    def reconcile(self) -> None:
        """Tells each partition's lifecycle of what has changed in the view."""
        database = self._definition = self.definition
        is_revised, self._revision = database.revision != self._revision, database.revision
        for number, nodes in enumerate(database.record.placement):
            if self.node in nodes and number not in self._partitions:
                self._partitions[number] = _Partition(self, number, None, None)
            partition = self._partitions.get(number)
            if partition and (record := self._view.partitions.get((self.id, number))):
                partition.on_record(database, record, is_revised)
        if is_revised:
            self.needs_sweeping.fire()

    def on_messages(self, node: str, bundle: Replicate) -> None:
        for number, message, entries in bundle.messages:
            if hosted := self.replicas.get(number):
                if not (isinstance(message, Append) and self._must_wait_for_room(hosted, message)):
                    hosted.on_message(node, message, entries)
            elif isinstance(message, Append) and (partition := self._partitions.get(number)):
                self._tell(partition.lifecycle.on_master_heard, message.history)

    def refill(self, partition: int, reached: Position) -> None:
        self._tell(self._partitions[partition].lifecycle.refill, reached)

    # What its replicas ask of it

    def fail(self, error: Exception) -> None:
        """No replica here may act again before the process stops."""
        self.close()
        self._fail(error)

    def full_disks(self, replica: Callable[[], Replica]) -> FullDisks:
        return FullDisks(self._health, self._peers.down, replica)

    def propose(self, partition: int, record: PartitionRecord) -> None:
        self._updates.propose(self.id, partition, record)

    def read_log(
        self, replica: int, after: int, through: int, found: Callable[[list[Entry]], None]
    ) -> None:
        async def read() -> None:
            try:
                async with self._catch_ups:
                    entries = await self.store.log.entries(replica, after, through, _CATCH_UP_BYTES)
            except NotReady:
                entries = []  # The master then asks again.
                await asyncio.sleep(_RECHECK_SECONDS)
            found(entries)

        self.tasks.start(read())

    def flush_soon(self, hosted: HostedReplica) -> None:
        self._group_commit.add(hosted)

    def on_logged(self, hosted: HostedReplica, size: int) -> None:
        self.unapplied.add(hosted.log)
        self._disk.charge(size)

    def on_committed(self, hosted: HostedReplica) -> None:
        self.unapplied.add(hosted.log)
        self.committed.fire()
        self._group_commit.on_committed(hosted)
        master, mastership = hosted.replica.master, self.masterships.get(hosted.partition)
        if master and (mastership is None or mastership.master is not master):
            mastership = Mastership(hosted, master, self._surroundings)
            self.masterships[hosted.partition] = mastership
            self._every_mastership.add(mastership)
        if hosted.log.size >= self.most_unapplied_bytes // 2:
            hosted.apply()
        else:
            self._apply_queue.add(hosted)

    def may_apply(self, hosted: HostedReplica) -> bool:
        """A commit that does not fit would take the last byte, and hold up all those behind it."""
        if self._disk.room != "none" or self._disk.fits(2 * hosted.log.size):
            return True
        self._apply_queue.add(hosted)
        return False

    def on_all_applied(self, hosted: HostedReplica) -> None:
        self.unapplied.discard(hosted.log)

    def _must_wait_for_room(self, hosted: HostedReplica, append: Append) -> bool:
        """A slave that nobody waits for leaves its master unanswered, rather than fill the disk.

        The master may not know yet that the disk is full. A new replica stops sooner, as a backup
        does, so that to add a node never ends the writes.
        """
        if self._disk.has_spare or hosted.replica.is_in_sync():
            return False
        is_filling = hosted in self._filling and append.committed > _FIRST_MARKER
        return is_filling or self.node in hosted.full_disks

    def _tell(self, event: Callable[..., None], *arguments: object) -> None:
        """Every event reaches a lifecycle through here, with the time as its last value."""
        if not self._is_closed:
            try:
                event(*arguments, monotonic())
            except Exception as error:
                self.fail(error)

    def _sweep_later(self, replica: int) -> None:
        def discarded() -> None:
            self.store.log.index.forget(replica)
            self._garbage.append(replica)
            self.needs_sweeping.fire()

        self.store.submit([steps.discard_replica(replica)], 0, discarded, sync=True)


class _Partition:
    """The effects of one partition's lifecycle."""

    def __init__(
        self,
        database: HostedDatabase,
        number: int,
        stored: StoredReplica | None,
        watermark: Position | None,
    ) -> None:
        self.lifecycle: Lifecycle[StoredReplica] = Lifecycle(database.node, stored, watermark, self)
        self._database = database
        self._number = number
        self._record: PartitionRecord | None = None
        self._loading: asyncio.Task[None] | None = None

    def on_record(self, definition: Database, record: PartitionRecord, is_revised: bool) -> None:
        if is_revised or record is not self._record:
            self._record = record
            if hosted := self._database.replicas.get(self._number):
                hosted.retarget_indexes(definition)
            wanted, is_restored = definition.wanted(self._number), definition.record.is_restored
            self._database._tell(self.lifecycle.on_record, record, wanted, is_restored)
            if hosted and hosted.replica.is_in_sync():
                self._database._filling.discard(hosted)

    def create(self, history: int, done: Callable[[StoredReplica, float], None]) -> None:
        new = StoredReplica(next(self._database._ids), self._number, random_id(), history)
        self._store(new, steps.add_replica(new.id, self._number, new.identity, history), done)

    def rename(self, stored: StoredReplica, done: Callable[[StoredReplica, float], None]) -> None:
        renamed = replace(stored, identity=random_id())
        self._store(renamed, steps.set_identity(stored.id, renamed.identity), done)

    def load(self, needed: Needed, done: Callable[[StoredReplica | None, float], None]) -> None:
        self._loading = self._database.tasks.start(self._load(needed, done))

    def cancel_load(self) -> None:
        if self._loading:
            self._loading.cancel()

    def activate(self, loaded: StoredReplica, done: Callable[[StoredReplica, float], None]) -> None:
        self._store(loaded, steps.activate_replica(loaded), done)

    def abandon(self, loaded: StoredReplica) -> None:
        self._database._sweep_later(loaded.id)

    def run(self, stored: StoredReplica, record: PartitionRecord, wanted: Wanted) -> Replica:
        database = self._database
        hosted = HostedReplica(stored, record, wanted, database, self.lifecycle)
        database.replicas[self._number] = hosted
        if not stored.last:
            database._filling.add(hosted)
        hosted.retarget_indexes(database.definition)
        database.needs_sweeping.fire()
        database.needs_indexing.fire()
        return hosted.replica

    def set_history(self, history: int) -> None:
        """A new history has a new generation, so its entries are logged only after this is."""
        hosted = self._database.replicas[self._number]
        self._database.store.submit([steps.set_history(hosted.id, history)], sync=True)

    def discard(self) -> None:
        name = self._database.definition.name
        _log.info("Discarding the replica of partition %d of '%s'", self._number, name)
        hosted = self._database.replicas.pop(self._number)
        hosted.close()
        self._database._sweep_later(hosted.id)

    def confirm(self, record: PartitionRecord, done: Callable[[bool, float], None]) -> None:
        database = self._database

        async def confirm() -> None:
            is_latest = await database._updates.confirm(database.id, self._number, record)
            await asyncio.sleep(0 if is_latest else _RECHECK_SECONDS)
            database._tell(done, is_latest)

        database.tasks.start(confirm())

    def _store(
        self, stored: StoredReplica, step: Step, done: Callable[[StoredReplica, float], None]
    ) -> None:
        database = self._database
        database.store.submit([step], 0, lambda: database._tell(done, stored), sync=True)

    async def _load(
        self, needed: Needed, done: Callable[[StoredReplica | None, float], None]
    ) -> None:
        database, loaded = self._database, None
        definition, id = database.definition, next(database._ids)
        try:
            loaded = await database._fill(database.store, definition, self._number, id, needed)
        except EspressoError as error:
            name = definition.name
            _log.warning("Cannot restore partition %d of '%s': %s", self._number, name, error)
            pause = _RELOAD_WHEN_FULL_SECONDS if isinstance(error, DiskFull) else _RELOAD_SECONDS
        finally:
            if loaded is None:
                database._sweep_later(id)
        if loaded is None:
            await asyncio.sleep(pause)
        database._tell(done, loaded)
