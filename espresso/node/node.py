"""A node: opens the databases that are placed on it, and answers what other nodes ask."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from espresso.cluster import requests
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.cluster.registration import Registration
from espresso.cluster.requests import Replicate, Request
from espresso.cluster.updates import RecordUpdates
from espresso.cluster.view import View
from espresso.concurrency import Background, Signal, background, gather
from espresso.model.errors import NotReady
from espresso.node import building, reading, trimming, verifying, watermarks, writing
from espresso.node.backing_up import back_up
from espresso.node.database import HostedDatabase, overlay_bytes
from espresso.node.draining import hand_over_all
from espresso.node.expiring import expire
from espresso.node.folder import DataFolder
from espresso.node.hosted import Shelf
from espresso.node.resources import Resources
from espresso.node.sweeping import sweep
from espresso.replication import Append
from espresso.storage import erase_store, open_store
from espresso.storage.location import Location
from espresso.transport import Peers

_log = logging.getLogger(__name__)


class Node:
    note_type = Replicate
    call_type = Request

    def __init__(
        self,
        folder: DataFolder,
        view: View,
        peers: Peers,
        registration: Registration,
        backups: Location,
        log_retention: int,
    ) -> None:
        self.databases: dict[str, HostedDatabase] = {}
        self.peers_changed = Signal()
        self.link_states: Callable[[], dict[str, requests.LinkState]] = dict
        """Set by the replicator role, if this process has it."""
        self._folder = folder
        self._view = view
        self._peers = peers
        self._registration = registration
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.gateway = Gateway(view, peers, self.on_call)
        self._resources = Resources(
            view,
            peers,
            self.gateway,
            RecordUpdates(view),
            folder,
            backups,
            log_retention,
            self._fail,
        )
        self.worker = self._resources.worker
        self._reads = self._writes = 0
        self._hosting: set[str] = set()
        peers.deliver_to(self)

    async def start(self, tasks: Background) -> None:
        """Returns once every stored database is open."""
        tasks.start(self._resources.updates.run())
        tasks.start(self._resources.worker.run())
        tasks.start(self._raise_failure())
        stored = self._folder.stored_databases()
        for id in stored & self._view.deleted.keys():
            erase_store(self._folder.database_file(id))
        for id in stored - self._view.deleted.keys() - self._view.databases.keys():
            _log.warning("%s belongs to no known database", self._folder.database_file(id))
        self._reconcile(tasks, stored)
        tasks.start(self._follow_view(tasks))
        while self._hosting - self.databases.keys():
            await self._view.changed.wait()

    def is_in_sync(self) -> bool:
        """Whether this node holds, in sync, every replica that it should."""
        for database in self._view.databases.values():
            here = self.databases.get(database.id)
            for partition, nodes in enumerate(database.record.placement):
                if self._peers.name in nodes:
                    hosted = here.replicas.get(partition) if here else None
                    if hosted is None or not hosted.replica.is_in_sync():
                        return False
        return True

    async def drain(self, draining: bool = True) -> dict[str, list[int]]:
        """Returns, by database, the partitions that found no other master."""
        await self._registration.set_draining(draining)
        return await hand_over_all(self._view, self.databases) if draining else {}

    async def raise_watermarks(self) -> None:
        hosted = self.databases.values()
        await gather(watermarks.raise_watermarks(here, self._view) for here in hosted)

    async def on_call(self, request: Request) -> Any:
        if not isinstance(request, requests.DatabaseRequest):
            return await self._on_node_call(request)
        database = self._view.databases.get(request.database)
        if database is None or database.revision < request.revision:
            database = await self._view.at_least(request.database, request.revision)
        match request:
            case requests.Read():
                self._reads += len(request.keys)
                return await reading.read(self._hosted(database), request)
            case requests.Write():
                self._writes += len(request.batch.operations)
                hosted = self._hosted(database).replica(request.partition)
                return await writing.write(hosted, request.batch)
            case requests.ReadLog():
                return await reading.read_log(self._hosted(database), request)
            case requests.Scan():
                return await reading.scan(self._hosted(database), database, request)
            case requests.Heads():
                return await reading.heads(self._hosted(database), request)
            case requests.IndexReport():
                indexer = database.indexers.get(request.table)
                ids = indexer.ids if indexer else frozenset()
                return building.progress(self._hosted(database), request.table, ids)
            case requests.Hold():
                return trimming.hold(self._hosted(database), request.holder, request.scns)
            case requests.Backlogs():
                return await reading.backlogs(self._hosted(database), request)
            case requests.Records():
                known = self._view.partitions.items()
                return {p: record for (id, p), record in known if id == database.id}
            case requests.HandOver():
                return self._hand_over(database, request.successors)
            case requests.LogEnd():
                return self._hosted(database).log_end(request.partition)
            case requests.Pin():
                return verifying.pin(self._hosted(database).replica(request.partition))
            case requests.Sum():
                hosted = self._hosted(database).replica(request.partition)
                return await verifying.checksum(hosted, request.scn, database.catalog.dropped)
            case requests.Refresh():
                if database.catalog.dropped and (here := self.databases.get(database.id)):
                    await writing.commit_drops(here.replicas.values())
                return None

    async def _on_node_call(self, request: Request) -> Any:
        match request:
            case requests.Report():
                replicas = {id: here.identities() for id, here in self.databases.items()}
                down = sorted(self._peers.down)
                return requests.Status(down, replicas, self._reads, self._writes)
            case requests.LinkReport():
                return self.link_states()
            case requests.AwaitToken():
                return await self._view.until_token(request.name, request.hash)
            case requests.Drain():
                return await self.drain(request.draining)

    def on_note(self, node: str, note: Replicate) -> None:
        here = self.databases.get(note.database)
        if here and (hosted := here.replicas.get(note.partition)):
            hosted.tell(hosted.replica.on_message, node, note.message)
        elif here and isinstance(note.message, Append):
            here.on_master_heard(note.partition, note.message.history)

    def on_peer_changed(self, node: str) -> None:
        for here in self.databases.values():
            for hosted in here.replicas.values():
                hosted.tell(hosted.replica.on_peer_changed, node)
        self.peers_changed.fire()

    def _hosted(self, database: Database) -> HostedDatabase:
        if here := self.databases.get(database.id):
            return here
        raise NotReady(f"waits for {self._peers.name}, which has no replica of it")

    def _hand_over(self, database: Database, successors: dict[int, str]) -> None:
        replicas = self._hosted(database).replicas
        for partition, successor in successors.items():
            if (hosted := replicas.get(partition)) and hosted.replica.master:
                hosted.tell(hosted.replica.master.hand_over, successor)

    async def _follow_view(self, tasks: Background) -> None:
        while True:
            changed = self._view.changed.upcoming()
            self._reconcile(tasks, set())
            await changed.wait()

    def _reconcile(self, tasks: Background, stored: set[str]) -> None:
        self._peers.track({name: node.url for name, node in self._view.nodes.items()})
        for id, database in self._view.databases.items():
            if here := self.databases.get(id):
                here.reconcile(database)
            elif id not in self._hosting and (
                id in stored or any(self._peers.name in n for n in database.record.placement)
            ):
                self._hosting.add(id)
                tasks.start(self._host(database))

    async def _host(self, database: Database) -> None:
        path = self._folder.database_file(database.id)
        async with open_store(path) as store, background() as tasks:
            tasks.start(store.run())
            stored = await watermarks.vetted_replicas(store, database, self._resources)
            discarded = await store.reader.discarded_replicas()
            shelf = Shelf(database.id, store, tasks, overlay_bytes(database.partitions))
            here = HostedDatabase(shelf, stored, discarded, self._resources)
            try:
                here.reconcile(self._view.databases.get(database.id, database))
                self.databases[database.id] = here
                self._view.changed.fire()
                tasks.start(sweep(here, self._resources))
                tasks.start(trimming.trim(here, self._resources.log_retention))
                tasks.start(building.build_indexes(here, self._resources))
                tasks.start(expire(here))
                tasks.start(back_up(here, self._resources))
                tasks.start(watermarks.keep_watermarks(here, self._view))
                while database.id not in self._view.deleted:
                    await self._view.changed.wait()
            finally:
                self.databases.pop(database.id, None)
                self._hosting.remove(database.id)
                here.close()
        await asyncio.to_thread(erase_store, path)

    def _fail(self, error: Exception) -> None:
        if not self._failure.done():
            self._failure.set_exception(error)

    async def _raise_failure(self) -> None:
        await self._failure
