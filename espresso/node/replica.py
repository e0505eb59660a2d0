"""One replica on this node: carries out its effects, and feeds it what comes of them.

`replication.Replica` decides; this class does the I/O. It also applies committed entries to the
rows, and answers for what the replica holds, in memory and on disk.
"""

import asyncio
import logging
import sys
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from time import monotonic
from typing import Any, Protocol

from msgspec import structs

from espresso.cluster.metadata.database import Database
from espresso.concurrency import Background, Pacer, Signal
from espresso.model import limits
from espresso.model.entries import Change, Entry, Row
from espresso.model.errors import DiskFull, NotReady, SetupError
from espresso.model.partitions import Head, Member, PartitionRecord
from espresso.node.full_disks import FullDisks
from espresso.node.query.indexes import ReplicaIndexes
from espresso.node.recent_changes import RecentChanges
from espresso.replication import timing
from espresso.replication.effects import LogWrite
from espresso.replication.lifecycle import Lifecycle
from espresso.replication.log import Log
from espresso.replication.master import Master
from espresso.replication.membership import Wanted
from espresso.replication.messages import Append, Message
from espresso.replication.replica import Forked, Replica
from espresso.replication.waiters import Done
from espresso.storage import steps
from espresso.storage.log.runs import decode_entries, encode_entries, run_of
from espresso.storage.reader import StoredReplica
from espresso.storage.steps import Step
from espresso.storage.store import Store, Work
from espresso.transport.frames import UNREADABLE
from espresso.writes.idempotency import AnswerRetention
from espresso.writes.operations import Origin

_NOTHING_ENCODED: tuple[Sequence[Entry], bytes] = (), b""

_log = logging.getLogger(__name__)


class Host(Protocol):
    """What a replica needs of its database on this node."""

    node: str
    store: Store
    needs_indexing: Signal
    pacer: Pacer
    tasks: Background
    most_unapplied_bytes: int

    @property
    def definition(self) -> Database: ...

    def full_disks(self, replica: Callable[[], Replica]) -> FullDisks: ...

    def send(self, node: str, partition: int, message: Message, entries: bytes) -> None: ...

    def propose(self, partition: int, record: PartitionRecord) -> None: ...

    def read_log(
        self, replica: int, after: int, through: int, found: Callable[[list[Entry]], None]
    ) -> None: ...

    def flush_soon(self, hosted: "HostedReplica") -> None: ...

    def on_logged(self, hosted: "HostedReplica", size: int) -> None: ...

    def on_committed(self, hosted: "HostedReplica") -> None: ...

    def may_apply(self, hosted: "HostedReplica") -> bool: ...

    def on_all_applied(self, hosted: "HostedReplica") -> None: ...

    def fail(self, error: Exception) -> None: ...


class HostedReplica:
    """The driver of one `Replica`. The node's paths and jobs change it only through its methods."""

    def __init__(
        self,
        stored: StoredReplica,
        record: PartitionRecord,
        wanted: Wanted,
        host: Host,
        lifecycle: Lifecycle[StoredReplica],
    ) -> None:
        self.id, self.partition = stored.id, stored.partition
        """The id is that of its rows in the data file."""
        self.applied = Signal()
        self.is_closed = False
        self.horizon = stored.horizon
        """The log holds every change after this SCN."""
        self.indexes = ReplicaIndexes(
            self.id, stored.builds, host.store, host.needs_indexing.fire, host.pacer, host.tasks
        )
        self.answers = AnswerRetention(stored.time, monotonic())
        self.recent = RecentChanges()
        self._host, self._store = host, host.store
        self._lifecycle = lifecycle
        self._pins = {holder: (scn, until) for holder, scn, until in stored.pins}
        self._loop = asyncio.get_running_loop()
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0.0
        self._paused_at = sys.maxsize
        self._resume: asyncio.TimerHandle | None = None
        self._unsynced: deque[int] = deque()
        """For each write of entries that is under way, the SCN that they follow."""
        self._applies_when_synced = False
        self._encoded: tuple[Sequence[Entry], bytes] = _NOTHING_ENCODED
        self.log = Log(
            self, stored.generation, stored.applied, stored.time, stored.unapplied, stored.trimmed
        )
        self.full_disks = host.full_disks(lambda: self.replica)
        me = Member(host.node, stored.identity)
        self.replica: Replica = Replica(
            me, stored.history, record, wanted, self.log, self, self.full_disks, monotonic()
        )

    def tell(self, event: Callable[..., None], *arguments: Any) -> None:
        """Every event reaches the state machine through here, with the time as its last value."""
        if not self.is_closed:
            try:
                event(*arguments, monotonic())
            except Exception as error:
                self._fail(self._forked() if isinstance(error, Forked) else error)

    def close(self) -> None:
        self.is_closed = True
        self.replica.stop()
        self._host.on_all_applied(self)
        self.applied.fire()
        if self._alarm:
            self._alarm.cancel()

    def require_open(self) -> None:
        if self.is_closed:
            raise NotReady("is moving to another node", partition=self.partition)

    # As master

    def master(self) -> Master:
        """Raises `NotReady` on a slave."""
        if master := self.replica.master:
            return master
        record, me = self.replica.record, self.replica.me
        if record.master and record.master.node == me.node and record.master != me:
            others = " or ".join(sorted({m.node for m in record.in_sync} - {me.node}))
            reason = f"waits for {others or 'the lost data of ' + me.node}"
        else:
            reason = f"waits for {(record.master or me).node} to become master"
        raise NotReady(reason, partition=self.partition)

    def append(
        self, changes: tuple[Change, ...], time: int, origin: Origin, wall_time: int
    ) -> None:
        master, size = self.master(), self.log.size
        try:
            master.append(changes, time, origin.datacenter, origin.history, wall_time)
        except Exception as error:
            self._fail(error)
        else:
            self._host.on_logged(self, self.log.size - size)

    def hand_over(self, node: str) -> None:
        if self.replica.master:
            self.tell(self.replica.master.hand_over, node)

    def flush(self) -> None:
        self.tell(self.replica.flush)
        self._encoded = _NOTHING_ENCODED

    def on_message(self, node: str, message: Message, entries: bytes) -> None:
        """An append's entries come apart from it, and go to the disk as they came."""
        if entries and isinstance(message, Append):
            try:
                self._encoded = decode_entries(entries), entries
            except UNREADABLE as error:
                # As after any loss, the master finds the gap and sends the entries again.
                _log.warning("Unreadable entries from %.80r are dropped: %.200r", node, error)
                return
            message = structs.replace(message, entries=self._encoded[0])
        self.tell(self.replica.on_message, node, message)
        self._encoded = _NOTHING_ENCODED

    # What it holds

    def head(self) -> Head:
        log = self.log
        return Head(self.replica.history, log.committed, log.trimmed, self.horizon, log.time)

    def committed_row(self, table: int, key: bytes) -> Row | None:
        return self.log.latest_committed(table, key) or self.stored_row(table, key)

    def stored_row(self, table: int, key: bytes) -> Row | None:
        return self._store.reader.row(self.id, table, key)

    async def committed_rows(self, keys: list[tuple[int, bytes]]) -> tuple[int, list[Row | None]]:
        """At one SCN, which is no older than the call. They are read off the event loop."""
        committed, recent = self.log.committed, [self.log.latest_committed(*key) for key in keys]
        applied, stored = await self._store.reader.rows(self.id, keys, limits.BULK_BYTES)
        if applied >= committed:
            return applied, stored
        return committed, [new or old for new, old in zip(recent, stored, strict=True)]

    async def committed_entries(self, after: int, most_bytes: int) -> list[Entry]:
        if after >= self.log.applied:
            return self.log.between(after, self.log.committed, most_bytes)
        return await self._store.log.entries(self.id, after, self.log.applied, most_bytes)

    async def entries_after(self, scn: int, most_bytes: int) -> list[Entry] | None:
        """None if changes that followed are trimmed, and empty if the log never stood there."""
        if scn >= self.log.trimmed:
            self.require_open()
            entries = await self.committed_entries(scn, most_bytes)
            self.require_open()
            if entries and entries[0].previous == scn:
                return entries
        if scn < self.horizon:
            return None
        # Only markers were trimmed from in between, and one stands for them all.
        return [Entry(self.log.trimmed, scn, 0)] if scn < self.log.trimmed else []

    # Applying

    def apply(self) -> int:
        """Sends what is committed on its way to the rows, and returns its size."""
        if self.is_closed or not self._host.may_apply(self):
            return 0
        # Rows must never be ahead of the log on disk, from which a restart goes on.
        synced = min(self._unsynced, default=sys.maxsize)
        self._applies_when_synced = synced < self.log.committed
        entries = self.log.take_to_apply(min(synced, self._paused_at))
        try:
            return self._apply(entries) if entries else 0
        except Exception as error:
            # They are given out once, so the next apply would pass over them.
            self._fail(error)
            return 0

    async def apply_committed(self) -> None:
        """Returns once the rows hold all that is committed now, or the replica is closed."""
        committed = self.log.committed
        self.apply()
        while self.log.applied < committed and not self.is_closed:
            if self._store.is_stalled or not self._host.may_apply(self):
                raise DiskFull(f"{self._host.node} has no room left on its disk. Make some.")
            await self.applied.wait(1.0)

    def pause_applying(self, scn: int, seconds: float) -> None:
        """Applies through `scn` and no further, for a limited time."""
        if self._resume:
            self._resume.cancel()
        self._paused_at, self._resume = scn, self._loop.call_later(seconds, self.resume_applying)
        self.apply()

    def resume_applying(self) -> None:
        self._paused_at = sys.maxsize
        self.apply()

    def retarget_indexes(self, database: Database) -> None:
        if database.indexers or self.indexes.builds:
            unapplied = self.log.between(self.log.applied, self.log.committed, sys.maxsize)
            if work := self.indexes.retarget(database, unapplied):
                self._store.submit(work)

    # Trimming

    def pin_log(self, holder: int, scn: int | None, until: int, now: int) -> Step:
        """Keeps the log after an SCN until a time, in seconds. None lets it go."""
        if scn is None:
            self._pins.pop(holder, None)
            return steps.pin_log(self.id, holder, 0, 0, now)
        self._pins[holder] = scn, until
        return steps.pin_log(self.id, holder, scn, until, now)

    def first_needed(self, now: int) -> int:
        """The SCN after which a pin or a slave still needs the log."""
        self._pins = {holder: pin for holder, pin in self._pins.items() if pin[1] > now}
        master = self.replica.master
        slaves = master.needed_by_slaves(monotonic()) if master else ()
        return min([self.log.applied, *slaves, *(scn for scn, _ in self._pins.values())])

    def trim(self, through: int) -> Step:
        self.log.trim(through)
        self.recent.forget(through)
        self.horizon = self._store.log.index.last_change(self.id, through) or self.horizon
        return steps.trim_log(self.id, through, self.horizon)

    # The effects

    @property
    def most_kept_bytes(self) -> int:
        return self._host.most_unapplied_bytes

    def send(self, node: str, message: Message) -> None:
        if isinstance(message, Append) and message.entries:
            entries = self._encode(message.entries)
            self._host.send(node, self.partition, structs.replace(message, entries=()), entries)
        else:
            self._host.send(node, self.partition, message, b"")

    def write(self, write: LogWrite, synced: Callable[[float], None]) -> None:
        if write.generation is not None:
            self._store.store_generation(self.id, write.generation)
        # A truncation always comes with the entries that take the place of what it cuts off.
        if entries := write.entries:
            run = run_of(self.id, entries, self._encode(entries))
            self._unsynced.append(run.previous)
            self._host.on_logged(self, len(run.data))
            self._store.log.write(run, partial(self._on_synced, synced))
        else:
            self._store.log.write(None, partial(self.tell, synced))

    def fetch(self, after: int, through: int, found: Callable[[list[Entry], float], None]) -> None:
        def send(entries: list[Entry]) -> None:
            self.tell(found, entries)
            self._encoded = _NOTHING_ENCODED

        self._host.read_log(self.id, after, through, send)

    def reload(self) -> None:
        self._lifecycle.on_too_far_behind(monotonic())

    def discard(self) -> None:
        _log.warning(
            "Partition %d of '%s' is an older copy here, so it is filled anew from the others",
            self.partition,
            self._host.definition.name,
        )
        self._lifecycle.on_older_copy(monotonic())

    def propose(self, record: PartitionRecord) -> None:
        self._host.propose(self.partition, record)

    def wake_at(self, time: float) -> None:
        if self.replica.master:
            # Masters tick together, so that what they send shares a message. One that is woken
            # early asks again.
            ticks = max(round(time / timing.TICK), ceil(monotonic() / timing.TICK))
            time = ticks * timing.TICK
        if self._alarm:
            if self._alarm_at <= time:
                return
            self._alarm.cancel()
        self._alarm_at = time
        # The loop's timers are coarser than the clock, and may fire a little early.
        self._alarm = self._loop.call_later(time - monotonic() + 0.001, self._on_alarm)

    def flush_soon(self) -> None:
        self._host.flush_soon(self)

    def committed(self) -> None:
        self._host.on_committed(self)

    def _encode(self, entries: Sequence[Entry]) -> bytes:
        """Once for the disk and all slaves, which are mostly given the same entries."""
        known, data = self._encoded
        if len(known) != len(entries) or known[-1] is not entries[-1]:
            self._encoded = entries, (data := encode_entries(entries))
        return data

    def _on_synced(self, synced: Callable[[float], None]) -> None:
        self._unsynced.popleft()
        self.tell(synced)
        if self._applies_when_synced:
            self.apply()

    def _apply(self, entries: list[Entry]) -> int:
        database, time, now = self._host.definition, entries[-1].time, monotonic()
        if self.replica.master:
            self.recent.add(entries)
        self.answers.on_applied(time, now)
        forgotten, is_linked = self.answers.through(time, now), bool(database.record.datacenters)
        applying = steps.apply(self.id, entries, forgotten, keep_tombstones=is_linked)
        work: Work = applying
        if database.indexers or self.indexes.builds:
            work = self.indexes.steps_for(database, entries, applying)
        size = self.log.size_of(entries)
        self._store.submit(work, size, partial(self._on_applied, entries[-1].scn))
        return size

    def _on_applied(self, scn: int) -> None:
        self.log.applied_to(scn)
        self.applied.fire()
        if self.log.last == scn:
            self._host.on_all_applied(self)

    def _on_alarm(self) -> None:
        self._alarm = None
        self.tell(self.replica.on_alarm)

    def _fail(self, error: Exception) -> None:
        """What is in memory may no longer match the disk, and only a restart can tell."""
        self.close()
        self._host.fail(error)

    def _forked(self) -> SetupError:
        name = self._host.definition.name
        return SetupError(
            f"Partition {self.partition} of '{name}' may have acknowledged writes here that its "
            "master lacks: a node has gone on from an older copy of its folder. To keep these and "
            "lose any made since, stop that node, start this one, and run `espresso failover "
            f"{name} {self.partition} --to {self._host.node} --accept-data-loss`, and "
            "the same for each partition that then waits. To keep the master's instead, move this "
            "node's whole folder aside; it may hold the only copy of other partitions."
        )


def outcome(when: Callable[[float, Done], None]) -> asyncio.Future[bool]:
    """One of a master's `when_...` methods, as something to await."""
    future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def done(succeeded: bool) -> None:
        if not future.done():
            future.set_result(succeeded)

    when(monotonic(), done)
    return future
