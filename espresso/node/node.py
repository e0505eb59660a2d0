"""A node: opens the databases that are placed on it, and answers what other nodes ask."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from itertools import product
from typing import Any

from espresso.cluster.catalog.uniqueness import Uniqueness
from espresso.cluster.health import ClusterHealth
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.registration import Registration
from espresso.cluster.metadata.updates import RecordUpdates
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc import messages
from espresso.cluster.rpc.gateway import Gateway
from espresso.concurrency import Background, Pacer, Signal, background, finished, gather
from espresso.model.errors import DiskFull, NotReady
from espresso.node import log_search, read_path, rollback
from espresso.node.data_folder import DataFolder
from espresso.node.database import HostedDatabase
from espresso.node.disk_space import DiskSpace
from espresso.node.handover import hand_over_all
from espresso.node.health_reports import HealthReports
from espresso.node.jobs import checksum, expiry, garbage, index_build, log_retention, migration
from espresso.node.jobs.archive import Archiver, ArchiveSettings
from espresso.node.jobs.backup import BackupTaker
from espresso.node.jobs.claim_build import ClaimBuilder
from espresso.node.jobs.claim_sweep import ClaimSweeper
from espresso.node.jobs.rebuild import Rebuilder
from espresso.node.loop_errors import handle_loop_errors
from espresso.node.open_files import has_files_to_spare, most_databases
from espresso.node.query.word_counts import count_words
from espresso.node.read_path import ReadPath
from espresso.node.transaction_path import TransactionPath, sequencing_of
from espresso.node.write_path import WritePath
from espresso.storage.files import erase_store
from espresso.storage.store import OPEN_FILES, Store, open_store
from espresso.transport.peers import Peers
from espresso.worker import Worker

_OPEN_RETRY_SECONDS = 1.0
_PLAIN = (messages.Read, messages.Write)
_BY_THE_CLOCK = (
    messages.Sequence,
    messages.AdvancePartition,
    messages.Read,
    messages.ReadAtOnce,
    messages.Write,
    messages.Scan,
    messages.Aggregate,
    messages.Migrate,
)

_log = logging.getLogger(__name__)


class Node:
    """The storage role of a process, and its end of the calls between nodes."""

    note_type = messages.Replicate
    call_type = messages.Request

    def __init__(
        self,
        folder: DataFolder,
        view: View,
        peers: Peers,
        registration: Registration,
        pacer: Pacer,
        archive: ArchiveSettings,
        retention: int,
        log_age: float | None,
        tasks: Background,
    ) -> None:
        self.gateway = gateway = Gateway(view, peers, self.on_call)
        self.health = health = ClusterHealth(view, peers.name, peers.down)
        self.uniqueness = Uniqueness(view, gateway, pacer)
        self.worker = worker = Worker()
        self.peers_changed = Signal()
        self._folder, self._view, self._peers = folder, view, peers
        self._registration, self._pacer, self._retention = registration, pacer, retention
        self._tasks, self._clock, self._log_age = tasks, health.clock, log_age
        self._disk, self._updates = DiskSpace(folder), RecordUpdates(view)
        self._writes = WritePath(view, health, pacer)
        self._transactions = TransactionPath(self._writes, health, pacer)
        self._reads = ReadPath(self._updates, health.clock, pacer)
        self._reports = HealthReports(view, gateway, health, self._examine, self._tell_masters_of)
        self._archive_settings, backups = archive, archive.location
        self._archivers: dict[str, Archiver] = {}
        self._backup_taker = BackupTaker(view, gateway, health, worker, folder, backups)
        self._rebuilder = Rebuilder(view, gateway, worker, folder, backups, self._disk, tasks)
        self._sink_states: Callable[[], dict[str, messages.SinkState]] = dict
        self._hosting: set[str] = set()
        self._databases: dict[str, HostedDatabase] = {}
        """Those of `_hosting` that are open."""
        self._unopened: dict[str, str] = {}
        """Those that cannot be opened for now, and why."""
        self._opened, self._opening = Signal(), asyncio.Lock()
        self._catch_ups = asyncio.Semaphore(2)
        self._has_checked_clock = False
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        peers.deliver_to(self)

    async def start(self) -> None:
        """Returns once every stored database is open, or is known to have to wait."""
        handle_loop_errors(self._fail)
        self._reports.send_now()
        for service in (self._disk, self._reports, self._updates, self.worker):
            self._tasks.start(service.run())
        self._tasks.start(self._report_room())
        self._tasks.start(self._raise_failure())
        stored = self._folder.stored_databases()
        for id in stored & self._view.deleted.keys():
            erase_store(self._folder.database_file(id))
        for id in stored - self._view.deleted.keys() - self._view.databases.keys():
            _log.warning("%s belongs to no known database", self._folder.database_file(id))
        self._reconcile(stored)
        self._tasks.start(self._follow_view())
        while self._hosting - self._databases.keys() - self._unopened.keys():
            await self._opened.wait()

    def report_sinks_by(self, states: Callable[[], dict[str, messages.SinkState]]) -> None:
        """For a process that also has the replicator role."""
        self._sink_states = states

    def open_files(self) -> int:
        return len(self._hosting) * OPEN_FILES

    def is_in_sync(self) -> bool:
        """Whether this node holds, in sync, every replica that it should."""
        for database in self._view.databases.values():
            here = self._databases.get(database.id)
            for partition, nodes in enumerate(database.record.placement):
                if self._peers.name in nodes:
                    hosted = here.replicas.get(partition) if here else None
                    if hosted is None or not hosted.replica.is_in_sync():
                        return False
        return True

    async def drain(self, draining: bool = True) -> dict[str, list[int]]:
        """Returns, by database, the partitions that found no other master."""
        await self._registration.set_draining(draining)
        return (
            await hand_over_all(self._view, self._peers.down, self._databases) if draining else {}
        )

    async def raise_watermarks(self) -> None:
        await gather(rollback.raise_watermarks(h, self._view) for h in self._databases.values())

    async def flush_archives(self) -> None:
        await gather(archiver.flush() for archiver in self._archivers.values())

    # What other nodes send

    def on_call(self, request: messages.Request) -> asyncio.Future[Any] | Coroutine[Any, Any, Any]:
        """A plain read or write that has nothing to wait for gets a future, which needs no task."""
        if isinstance(request, _PLAIN) and self._has_checked_clock:
            database = self._databases.get(request.database)
            definition = self._view.databases.get(request.database)
            if database and definition and definition.revision >= request.revision:
                if isinstance(request, messages.Write):
                    hosted = database.replica(request.partition)
                    if written := self._writes.write_at_once(database, hosted, request.batch):
                        return written
                elif found := self._reads.read_one_at_once(database, request):
                    return finished(found)
        return self._on_any_call(request)

    async def _on_any_call(self, request: messages.Request) -> Any:
        if not isinstance(request, messages.DatabaseRequest):
            return await self._on_node_call(request)
        definition = self._view.databases.get(request.database)
        if definition is None or definition.revision < request.revision:
            definition = await self._view.at_least(request.database, request.revision)
        database = self._databases.get(definition.id)
        if isinstance(request, messages.Records):
            return {p: r for (id, p), r in self._view.partitions.items() if id == definition.id}
        if database:
            return await self._on_database_call(database, request)
        if isinstance(request, messages.Refresh):
            return None
        raise NotReady(self._lack_of(definition.id))

    def on_note(self, node: str, note: messages.Replicate) -> None:
        # A deleted database stays open to be archived, but must give its masters no lease.
        database = self._databases.get(note.database)
        if database and note.database not in self._view.deleted:
            database.on_messages(node, note)

    def on_peer_changed(self, node: str) -> None:
        self._tell_masters_of(node)
        self._reports.send_now()

    async def _on_database_call(self, database: HostedDatabase, request: messages.Request) -> Any:
        if not self._has_checked_clock:
            self._require_checked_clock(database.definition, request)
        match request:
            case messages.Read():
                return await self._reads.read(database, request)
            case messages.Write():
                hosted = database.replica(request.partition)
                return await self._writes.write(database, hosted, request.batch)
            case messages.ReadAtOnce():
                return self._reads.read_at_once(database, request)
            case messages.Sequence():
                return await self._transactions.sequence(database, request)
            case messages.AdvancePartition():
                return await self._transactions.advance(database, request)
            case messages.Barrier():
                return await self._transactions.barrier(database)
            case messages.AskSequencer():
                self._transactions.on_asked(database, request.partition)
            case messages.ReadLog():
                return await read_path.read_log(database, request)
            case messages.SearchLog():
                return await log_search.search(database, request, self._pacer)
            case messages.Scan():
                return await self._reads.scan(database, request)
            case messages.CountWords():
                return await count_words(database, request, self._pacer)
            case messages.Aggregate():
                return await self._reads.aggregate(database, request)
            case messages.Heads():
                return await read_path.heads(database, request)
            case messages.Backlogs():
                return await read_path.backlogs(database, request)
            case messages.Weigh():
                return await read_path.weigh(database, request)
            case messages.IndexReport():
                return index_build.progress(database, request.table)
            case messages.Migrate():
                return await migration.step(
                    database, request, self._writes, self._disk, self.health
                )
            case messages.SweepClaims():
                database.needs_sweeping.fire()
            case messages.PinLog():
                log_retention.pin(database, request, self._clock)
            case messages.HandOver():
                for partition in request.successors.keys() & database.replicas.keys():
                    database.replicas[partition].hand_over(request.successors[partition])
            case messages.LogEnd():
                return database.log_end(request.partition)
            case messages.PauseApply():
                return checksum.pause(database.replica(request.partition))
            case messages.ComputeChecksum():
                return await checksum.compute(database, request.partition, request.scn)
            case messages.Refresh() if database.definition.catalog.dropped:
                await self._writes.commit_drops(database)
        return None

    async def _on_node_call(self, request: messages.Request) -> Any:
        match request:
            case messages.GetStatus():
                replicas = {id: here.identities() for id, here in self._databases.items()}
                counts = dict(self._reads.documents), dict(self._writes.documents)
                down = sorted(self._peers.down)
                sequencing = {id: sequencing_of(here) for id, here in self._databases.items()}
                health, disk = self._examine(), self._disk.usage
                archiving = {id: archiver.state for id, archiver in self._archivers.items()}
                return messages.NodeStatus(
                    down, replicas, *counts, health, sequencing, disk.free, disk.total, archiving
                )
            case messages.HealthReport():
                return self._reports.receive(request)
            case messages.SinkReport():
                return self._sink_states()
            case messages.AwaitToken():
                return await self._view.until_token(request.name, request.hash)
            case messages.FlushArchive():
                archiver = self._archivers.get(request.database)
                return await archiver.flush() if archiver else {}
            case messages.Drain():
                return await self.drain(request.draining)

    # Its health

    def _examine(self) -> messages.Health:
        refusals: dict[str, dict[int, str]] = {}
        for (id, partition), record in self._view.partitions.items():
            if record.master and record.master.node == self._peers.name:
                here = self._databases.get(id)
                hosted = here.replicas.get(partition) if here else None
                if reason := self._writes.refusal(hosted) if hosted else self._lack_of(id):
                    refusals.setdefault(id, {})[partition] = reason
        disk, clock_error = self._disk, round(self._clock.error() / 1e6)
        return messages.Health(
            disk.room, disk.lacking, clock_error, most_databases(), refusals, disk.has_spare
        )

    def _tell_masters_of(self, node: str) -> None:
        # Whether a full node can be done without depends on the others.
        nodes = {node, *self.health.full}
        for database in self._databases.values():
            for hosted, peer in product(database.replicas.values(), nodes):
                hosted.tell(hosted.replica.on_peer_changed, peer)
        self.peers_changed.fire()

    async def _report_room(self) -> None:
        while True:
            await self._disk.changed.wait()
            self._reports.send_now()

    def _lack_of(self, database: str) -> str:
        cause = self._unopened.get(database, "has no replica of it")
        return f"waits for {self._peers.name}, which {cause}"

    def _require_checked_clock(self, database: Database, request: messages.Request) -> None:
        """Just after a start, a wrong clock could hide documents or give them a short life."""
        self._has_checked_clock = self._clock.is_checked()
        goes_by_clock = isinstance(request, _BY_THE_CLOCK) and any(
            table.has_expiry for table in database.record.tables.values()
        )
        if goes_by_clock and not self._has_checked_clock:
            raise NotReady(f"waits for {self._peers.name} to compare its clock with the others'")

    def _fail(self, error: Exception) -> None:
        """Stops the process, for an error that has no caller to be raised to."""
        if not self._failure.done():
            self._failure.set_exception(error)

    async def _raise_failure(self) -> None:
        await self._failure

    # Its databases

    async def _follow_view(self) -> None:
        while True:
            changed = self._view.changed.upcoming()
            self._reconcile(set())
            await changed.wait()

    def _reconcile(self, stored: set[str]) -> None:
        self._peers.track({name: node.url for name, node in self._view.nodes.items()})
        for id, database in self._view.databases.items():
            if here := self._databases.get(id):
                here.reconcile()
            elif id not in self._hosting and (
                id in stored or any(self._peers.name in n for n in database.record.placement)
            ):
                self._hosting.add(id)
                self._tasks.start(self._host(database))

    async def _host(self, database: Database) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self._opened.fire)
            stack.callback(self._hosting.remove, database.id)
            if store := await self._open(database, stack):
                await self._serve(database, store, await stack.enter_async_context(background()))
        await asyncio.to_thread(erase_store, self._folder.database_file(database.id))

    async def _open(self, database: Database, stack: AsyncExitStack) -> Store | None:
        """Waits for room and for file descriptors. None if the database is deleted meanwhile."""
        path, retention = self._folder.database_file(database.id), self._retention
        try:
            while database.id not in self._view.deleted:
                cause = "may open no more files: raise its limit (ulimit -n) or delete a database"
                try:
                    # One at a time, or several would count on the same descriptors.
                    async with self._opening:
                        if has_files_to_spare():
                            return await stack.enter_async_context(open_store(path, retention))
                except DiskFull as error:
                    cause = error.extra.get(
                        "cause", "has no room on its disk to open the data file"
                    )
                if self._unopened.get(database.id) != cause:
                    _log.warning("'%s' is not served here. This node %s", database.name, cause)
                    self._unopened[database.id] = cause
                    self._opened.fire()
                await asyncio.sleep(_OPEN_RETRY_SECONDS)
            return None
        finally:
            self._unopened.pop(database.id, None)

    async def _serve(self, definition: Database, store: Store, tasks: Background) -> None:
        """Returns when the database has been deleted."""
        view, id = self._view, definition.id
        tasks.start(store.run())
        stored = await store.replicas()
        watermarks = await rollback.vet(stored, definition, view, self._peers.name, self._folder)
        database = HostedDatabase(
            definition,
            store,
            tasks,
            view=view,
            peers=self._peers,
            updates=self._updates,
            health=self.health,
            gateway=self.gateway,
            pacer=self._pacer,
            disk=self._disk,
            catch_ups=self._catch_ups,
            fill=self._rebuilder.fill,
            fail=self._fail,
        )
        try:
            with self._disk.counting(store, database.unapplied_bytes):
                await database.open(stored, watermarks)
                self._databases[id] = database
                self._opened.fire()
                archiver = Archiver(
                    database, view, self.gateway, self.health, self._archive_settings
                )
                self._archivers[id] = archiver
                async with background() as jobs:
                    jobs.start(archiver.run())
                    self._start_jobs(database, jobs)
                    await view.until(lambda: id in view.deleted)
                await archiver.finish()
        finally:
            self._databases.pop(id, None)
            self._archivers.pop(id, None)
            database.close()

    def _start_jobs(self, database: HostedDatabase, tasks: Background) -> None:
        view, store = self._view, database.store
        tasks.start(garbage.sweep(database, self._writes, self._archivers[database.id].may_erase))
        tasks.start(log_retention.trim(database, self._retention, self._clock))
        if self._log_age is not None:
            tasks.start(log_retention.erase_by_age(database, self._log_age, self._clock))
        tasks.start(index_build.build_indexes(database, self._disk, self._pacer))
        tasks.start(expiry.expire(database, view, self._clock, self._writes))
        gateway, uniqueness = self.gateway, self.uniqueness
        builder = ClaimBuilder(database, view, gateway, self.health, self._disk, uniqueness)
        tasks.start(builder.run())
        tasks.start(ClaimSweeper(database, view, gateway, uniqueness).run())
        tasks.start(rollback.keep_watermarks(database, view))
        tasks.start(self._backup_taker.run(database))
        tasks.start(self._rebuilder.refill(database))
        tasks.start(self._disk.reclaim(store))
