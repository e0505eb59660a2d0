"""The replicas of one database on this node, kept in line with the placement and the records."""

import logging

from espresso.cluster.database import Database
from espresso.concurrency import Signal
from espresso.model import limits
from espresso.model.errors import NotReady
from espresso.model.partitions import PartitionRecord, random_id
from espresso.node.hosted import HostedReplica, Shelf
from espresso.node.resources import Resources
from espresso.storage import StoredReplica, steps

_log = logging.getLogger(__name__)


def overlay_bytes(partitions: int) -> int:
    return max(256 * limits.KIB, min(4 * limits.MIB, 48 * limits.MIB // partitions))


class HostedDatabase:
    def __init__(
        self, shelf: Shelf, stored: list[StoredReplica], next_id: int, resources: Resources
    ) -> None:
        self.shelf = shelf
        self.replicas: dict[int, HostedReplica] = {}
        self.needs_sweeping = Signal()
        self._resources = resources
        self._waiting = {replica.partition: replica for replica in stored}
        """Stored, but not started until the partition's record is known."""
        self._being_added: set[int] = set()
        self._next_id = next_id
        self._revision = -1

    def replica(self, partition: int) -> HostedReplica:
        if hosted := self.replicas.get(partition):
            return hosted
        raise NotReady(
            f"waits for {self._resources.peers.name}, which has no replica of it",
            partition=partition,
        )

    def identities(self) -> dict[int, tuple[int, int]]:
        """Each replica's id and committed SCN."""
        return {
            **{p: (stored.identity, stored.applied) for p, stored in self._waiting.items()},
            **{p: (h.replica.me.replica, h.log.committed) for p, h in self.replicas.items()},
        }

    def reconcile(self, database: Database) -> None:
        is_revised, self._revision = database.revision != self._revision, database.revision
        for partition in range(database.partitions):
            record = self._resources.view.partitions.get((database.id, partition))
            hosted = self.replicas.get(partition)
            if record and (is_revised or hosted is None or hosted.replica.record is not record):
                self._reconcile(database, partition, record)
        if is_revised:
            self.needs_sweeping.fire()

    def close(self) -> None:
        for hosted in self.replicas.values():
            hosted.close()
        self.replicas.clear()
        self.shelf.committed.fire()

    def _reconcile(self, database: Database, partition: int, record: PartitionRecord) -> None:
        name, wanted = self._resources.peers.name, database.wanted(partition)
        if stored := self._waiting.pop(partition, None):
            hosted = HostedReplica(stored, record, wanted, self.shelf, self._resources)
            hosted.replica.history = stored.history
            self.replicas[partition] = hosted
            self.needs_sweeping.fire()
        if partition in self.replicas:
            hosted = self.replicas[partition]
            if self._keeps(hosted, record, name in wanted.nodes):
                hosted.tell(hosted.replica.on_record, record, wanted)
                return
            self._discard(hosted)
        if name in wanted.nodes and partition not in self._being_added:
            self._add(partition, record.history)

    def _keeps(self, hosted: HostedReplica, record: PartitionRecord, is_wanted: bool) -> bool:
        replica = hosted.replica
        if record.generation < hosted.log.generation:
            return True  # the record is old news
        if replica.history == record.history:
            return is_wanted or replica.me in record.in_sync
        if replica.me not in record.in_sync:
            return False
        # This is the replica that an operator promoted, accepting the loss of data.
        replica.history = record.history
        self.shelf.store.submit([steps.set_history(hosted.id, record.history)], 0, lambda: None)
        return True

    def _add(self, partition: int, history: int) -> None:
        stored = StoredReplica(self._next_id, partition, random_id(), history)
        self._next_id += 1
        self._being_added.add(partition)

        def added() -> None:
            # Only now may its id be told to anyone: after a crash it would have been another.
            self._being_added.remove(partition)
            self._waiting[partition] = stored
            self._resources.view.changed.fire()

        step = steps.add_replica(stored.id, partition, stored.identity, history)
        self.shelf.store.submit([step], 0, added)

    def _discard(self, hosted: HostedReplica) -> None:
        _log.info("Discarding the replica of partition %d", hosted.partition)
        hosted.close()
        del self.replicas[hosted.partition]
        self.shelf.store.submit([steps.discard_replica(hosted.id)], 0, self.needs_sweeping.fire)
