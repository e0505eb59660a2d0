"""A machine, and the process that runs on it. Mirrors espresso.node.database and the view."""

from tests.simulation import retention
from tests.simulation.disk import Store, StoredReplica
from tests.simulation.hosted import HostedReplica
from tests.simulation.network import SILENCE_SECONDS
from tests.simulation.scheduler import Actor

_DRIFT = 0.047
"""The fastest clock then runs 9.9% ahead of the slowest: just inside the lease's margin."""
_EPOCH_SECONDS = 1_800_000_000
_DIAL_SECONDS, _RECHECK_SECONDS = 0.02, 0.5


class Node:
    def __init__(self, world, name, zone):
        self._world = world
        self.name, self.zone = name, zone
        self.disk = {}
        """By partition."""
        self.disk_stall = 0.0
        self.clock_rate = 1 + world.random.choice([-_DRIFT, 0, _DRIFT])
        self.wall_clock_error = 0.0
        self.process = None

    def wall_clock(self):
        return int((_EPOCH_SECONDS + self._world.scheduler.now + self.wall_clock_error) * 1e6)

    def start(self):
        self.process = Process(self._world, self)
        self.process.reconcile_all()
        if self._world.scenario.retained_entries is not None:
            retention.keep_trimming(self._world, self.process)
        self.show_life()

    def crash(self, *, silently):
        """A killed process has its connections closed; a machine without power just goes quiet."""
        process, self.process = self.process, None
        process.is_alive, process.backlog = False, None
        process.store.crash()
        self.show_silence(SILENCE_SECONDS if silently else self._world.scenario.network_seconds)

    def pause(self):
        self.process.backlog = []
        self.show_silence()

    def resume(self):
        process, world = self.process, self._world
        backlog, process.backlog = process.backlog, None
        # Sockets, timers and the disk are all ready at once, and none has the right of way.
        world.random.shuffle(backlog)
        for action, arguments in backlog:
            world.scheduler.after(0, process, action, *arguments)
        self.show_life()

    def show_life(self):
        world = self._world
        world.network.notice(self.name, _DIAL_SECONDS)
        world.coordinator.notice(self.name, _DIAL_SECONDS)
        world.coordinator.catch_up(self.name)

    def show_silence(self, seconds=SILENCE_SECONDS):
        self._world.network.notice(self.name, seconds)
        self._world.coordinator.notice(self.name, self._world.scenario.session_seconds)


class Process(Actor):
    def __init__(self, world, node):
        self._world, self._scheduler = world, world.scheduler
        self.node, self.name = node, node.name
        self.store = Store(world, self)
        self.database = world.coordinator.database
        self.records = list(world.coordinator.records)
        self.down = set()
        self.replicas = {}
        self.loading = set()
        self._unneeded = set()
        self._links = {}
        self._being_added = set()
        self._clock_start = world.random.uniform(0, 100)
        self._stored = dict(node.disk)
        """On disk, and not yet started."""

    def now(self):
        return self._clock_start + self._scheduler.now * self.node.clock_rate

    def identities(self):
        return {p: (h.replica.me.replica, h.log.committed) for p, h in self.replicas.items()}

    def on_message(self, sender, partition, message):
        if hosted := self.replicas.get(partition):
            self._world.trace(self.name, "gets from", sender, f"p{partition}", message)
            hosted.replica.on_message(sender, message, self.now())

    def on_link(self, peer, process):
        """`process` is the one that answers for the peer, if any."""
        before = self._links.get(peer)
        self._links[peer] = process
        # A connection does not outlive the process at its other end, however soon another starts.
        if peer not in self.down and (process is None or before not in (None, process)):
            self.down.add(peer)
            self._on_peer_changed(peer)
        if process not in (None, before):
            self.down.discard(peer)
            self._on_peer_changed(peer)

    def learn_record(self, partition, record):
        if record.version > self.records[partition].version:
            self._world.trace(self.name, "learns", f"p{partition}", f"v{record.version}")
            self.records[partition] = record
            self._reconcile(partition)
            self._world.controller.wake()

    def learn_database(self, database):
        if database.revision > self.database.revision:
            self._world.trace(self.name, "learns the placement", database.record.placement)
            self.database = database
            self.reconcile_all()
            self._world.controller.wake()

    def reconcile_all(self):
        for partition in range(len(self.records)):
            self._reconcile(partition)

    def reload(self, partition, stuck_at):
        def loaded(stored):
            self.loading.remove(partition)
            old = self.replicas.get(partition)
            # It may have caught up after all, from a master with a longer log.
            if stored and old and old.log.last == stuck_at:
                self._world.trace(self.name, "reloads", f"p{partition}", "at", stored.applied)
                self._world.counts["reloads"] += 1
                self.replicas.pop(partition).close()
                self._store_new(stored)

        if partition not in self.loading:
            self.loading.add(partition)
            retention.load(self._world, self, partition, loaded)

    def _on_peer_changed(self, peer):
        self._world.trace(self.name, "finds", peer, "down" if peer in self.down else "up")
        for hosted in self.replicas.values():
            hosted.replica.on_peer_changed(peer, self.now())
        self._world.controller.wake(alert=True)

    def _reconcile(self, partition):
        record, wanted = self.records[partition], self.database.wanted(partition)
        if stored := self._stored.pop(partition, None):
            self.replicas[partition] = HostedReplica(self._world, self, stored, record, wanted)
        if hosted := self.replicas.get(partition):
            hosted.replica.on_record(record, wanted, self.now())
            if hosted not in self._unneeded:
                self._discard_once_confirmed(hosted)
        elif self.name in wanted.nodes and partition not in self._being_added:
            self._add(partition)

    def _add(self, partition):
        self._store_new(StoredReplica(partition, next(self._world.identities)))

    def _store_new(self, stored):
        partition = stored.partition
        self._being_added.add(partition)

        def store(stored):
            self.node.disk[partition] = stored
            self._world.checkers.on_replica(stored)

        def added(_):
            self._being_added.remove(partition)
            self._stored[partition] = stored
            self._reconcile(partition)

        self.store.submit(store, stored, added)

    def _is_unneeded(self, hosted):
        replica, wanted = hosted.replica, self.database.wanted(hosted.partition)
        return not hosted.is_closed and not wanted.keeps(replica.me, replica.record)

    def _discard_once_confirmed(self, hosted):
        """Never on the word of the view alone: by now this may be the last in-sync copy."""
        record = hosted.replica.record

        def checked(is_latest):
            if is_latest and hosted.replica.record is record and self._is_unneeded(hosted):
                self._discard(hosted)

        self._unneeded.discard(hosted)
        if self._is_unneeded(hosted):
            self._unneeded.add(hosted)
            self._world.coordinator.confirm(self, hosted.partition, record, checked)
            self._scheduler.after(_RECHECK_SECONDS, self, self._discard_once_confirmed, hosted)

    def _discard(self, hosted):
        self._world.trace(self.name, "discards", f"p{hosted.partition}", hosted.replica.me)
        hosted.close()
        del self.replicas[hosted.partition]
        self.store.submit(self.node.disk.pop, hosted.partition, lambda _: None)
