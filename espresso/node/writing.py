"""Takes a write through a master: judge it, log it, and answer once that is safe."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator

from espresso.model.entries import ANSWERS, Row
from espresso.model.errors import DiskFull, NotReady, OutcomeUnknown, Overloaded
from espresso.node.hosted import HostedReplica
from espresso.replication import Master
from espresso.replication.waiters import Done
from espresso.writes import (
    Context,
    Progress,
    Result,
    Source,
    Unfinished,
    WriteBatch,
    decide,
    decide_drops,
)

_ROOM_SECONDS = 5.0
_MAKING_ROOM = ("delete", "check", "expire", "dismiss")


async def write(hosted: HostedReplica, batch: WriteBatch) -> list[Result]:
    pacer = hosted.resources.pacer
    if not batch.atomic or pacer.is_turn_spent:
        await pacer.turn()
    progress = Progress()
    while True:
        try:
            return await _attempt(hosted, batch, progress)
        except Unfinished as unfinished:
            await (pacer.aside(unfinished.work) if unfinished.work else pacer.turn())


async def _attempt(hosted: HostedReplica, batch: WriteBatch, progress: Progress) -> list[Result]:
    if hosted.log.size >= hosted.shelf.overlay_bytes:
        await _wait_for_room(hosted)
    # A new table may have a dropped one's name, and consumers must hear of the drop first.
    log_drops(hosted)
    # No await from here to the append: what was judged is still so when it is logged.
    master = _writable_master(hosted)
    if hosted.shelf.store.is_nearly_full() and _takes_space(batch):
        raise DiskFull(
            f"The disk of {hosted.replica.me.node} is nearly full, so only reads and deletes are "
            "served. Make room on it."
        )
    started = time.monotonic()
    try:
        decision = decide(batch, _Rows(hosted), _context(hosted, progress))
    finally:
        hosted.resources.pacer.worked_since(started)
    if decision.changes:
        source = batch.source or Source(hosted.replica.history, hosted.resources.view.datacenter)
        master.append(decision.changes, decision.time, source.datacenter, source.origin)
        if not await outcome(master.when_committed):
            raise OutcomeUnknown(master.waits_for())
    elif not await outcome(master.when_refusable):
        raise NotReady(master.waits_for())
    return decision.results


def log_drops(hosted: HostedReplica) -> None:
    """If this is a master that can, logs the tables that have been dropped."""
    catalog = hosted.resources.view.current(hosted.shelf.database).catalog
    if not catalog.dropped:
        return
    master, drops = hosted.replica.master, (hosted.log.generation, len(catalog.dropped))
    if hosted.drops_logged != drops and master and not master.obstacle():
        decision = decide_drops(_Rows(hosted), _context(hosted))
        if decision.changes:
            master.append(decision.changes, decision.time, hosted.resources.view.datacenter)
        hosted.drops_logged = drops


async def commit_drops(replicas: Iterable[HostedReplica]) -> None:
    """So that a stream begun after a drop was answered shows it."""
    commits = []
    for hosted in replicas:
        log_drops(hosted)
        if master := hosted.replica.master:
            commits.append(outcome(master.when_committed))
    await asyncio.gather(*commits)


def master_of(hosted: HostedReplica) -> Master:
    if master := hosted.replica.master:
        return master
    record, me = hosted.replica.record, hosted.replica.me
    if record.master and record.master.node == me.node and record.master != me:
        others = " or ".join(sorted({m.node for m in record.in_sync} - {me.node}))
        reason = f"waits for {others or 'the lost data of ' + me.node}"
    else:
        reason = f"waits for {record.master.node if record.master else me.node} to become master"
    raise NotReady(reason, partition=hosted.partition)


def outcome(when: Callable[[float, Done], None]) -> asyncio.Future[bool]:
    future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def done(succeeded: bool) -> None:
        if not future.done():
            future.set_result(succeeded)

    when(time.monotonic(), done)
    return future


def _writable_master(hosted: HostedReplica) -> Master:
    master = master_of(hosted)
    if obstacle := master.obstacle():
        raise NotReady(obstacle)
    return master


async def _wait_for_room(hosted: HostedReplica) -> None:
    deadline = time.monotonic() + _ROOM_SECONDS
    while hosted.log.size >= hosted.shelf.overlay_bytes:
        _writable_master(hosted)
        if time.monotonic() >= deadline:
            raise Overloaded(
                f"Partition {hosted.partition} has more writes waiting than its disks can take. "
                "Slow down and retry."
            )
        hosted.apply()
        await hosted.applied.wait(0.1)


def _takes_space(batch: WriteBatch) -> bool:
    return any(operation.kind not in _MAKING_ROOM for operation in batch.operations)


def _context(hosted: HostedReplica, progress: Progress | None = None) -> Context:
    catalog = hosted.resources.view.current(hosted.shelf.database).catalog
    log, clock = hosted.log, time.time_ns() // 1000
    forgotten = hosted.forgetting.through(clock, time.monotonic())
    return Context(catalog, hosted.replica.history, clock, log.last, log.time, progress, forgotten)


class _Rows:
    __slots__ = ("_hosted",)

    def __init__(self, hosted: HostedReplica) -> None:
        self._hosted = hosted

    def latest(self, table: int, key: bytes) -> Row | None:
        return self._hosted.log.latest(table, key) or self._hosted.stored_row(table, key)

    def answers_nearby(self, key: bytes) -> Iterator[Row | None]:
        shelf = self._hosted.shelf
        for other in shelf.unapplied:
            yield other.log.latest(ANSWERS, key)
        yield from shelf.store.reader.answers(key)
