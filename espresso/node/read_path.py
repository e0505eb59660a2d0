"""Answers reads, lists and streams from committed data alone, once it is known to be current."""

from collections import Counter
from collections.abc import Sequence, Set
from functools import partial
from time import monotonic

from espresso.cluster.clock import Clock
from espresso.cluster.metadata.updates import RecordUpdates
from espresso.cluster.rpc import messages
from espresso.concurrency import Pacer, gather, wait
from espresso.model import limits
from espresso.model.entries import LOCKS, Entry, Row, RowId, owning_table
from espresso.model.errors import HistoryChanged, NotReady, history_gone
from espresso.model.partitions import Head, Position
from espresso.model.scn import describe_scn
from espresso.node.database import HostedDatabase
from espresso.node.query.aggregator import Aggregator
from espresso.node.query.executor import QueryExecutor
from espresso.node.replica import HostedReplica, outcome
from espresso.transactions.participant import Concerns, is_free_on_slave

_LOG_BYTES = 512 * limits.KIB
_KEYS_ON_THE_LOOP = 4
"""More go to a thread: each may have to wait for the disk."""
_KEYS_AT_ONCE = 8
_AT_ONCE_SECONDS = 0.005


class ReadPath:
    """Point reads and scans of documents. The log is read by the functions below."""

    def __init__(self, updates: RecordUpdates, clock: Clock, pacer: Pacer) -> None:
        self.documents = Counter[str]()
        """Those read by their keys, by database."""
        self._updates = updates
        self._clock = clock
        self._pacer = pacer
        self._aggregator = Aggregator(pacer)

    async def read(self, database: HostedDatabase, request: messages.Read) -> messages.Found:
        hosted = database.replica(request.partition)
        if self._pacer.is_turn_spent:
            await self._pacer.turn()
        if request.source == "master":
            if not hosted.master().is_readable(monotonic()):
                await _confirm_masters([hosted])
            if (mastership := database.mastership(hosted)).participant.may_block_reads:
                await mastership.until_settled(lambda locked: not locked.isdisjoint(request.keys))
        elif request.source == "confirmed":
            await self._confirm_in_sync(hosted, request)
        else:
            _require_in_sync(hosted)
        hosted.require_open()
        if len(request.keys) > _KEYS_ON_THE_LOOP:
            scn, rows = await hosted.committed_rows(request.keys)
            hosted.require_open()
        else:
            started = monotonic()
            scn, rows = hosted.log.committed, [hosted.committed_row(*key) for key in request.keys]
            self._pacer.worked_since(started)
        for table, _ in request.keys:
            database.definition.catalog.require_not_dropped(table)
        return self._found(database, scn, rows)

    def read_one_at_once(
        self, database: HostedDatabase, request: messages.Read
    ) -> messages.Found | None:
        """As `read` does for one key, with no task of its own. None if it has to wait."""
        started, is_plain = monotonic(), request.source == "master" and len(request.keys) == 1
        if not (is_plain and self._is_free(database, request.partition, request.keys, started)):
            return None
        hosted = database.replicas[request.partition]
        row = hosted.committed_row(*request.keys[0])
        self._pacer.worked_since(started)
        return self._found(database, hosted.log.committed, [row])

    def read_at_once(
        self, database: HostedDatabase, request: messages.ReadAtOnce
    ) -> dict[int, messages.Found]:
        """As `read` does from a master that has its lease and no lock, for a bounded time."""
        found: dict[int, messages.Found] = {}
        started = monotonic()
        for partition, keys in request.keys.items():
            if (now := monotonic()) - started > _AT_ONCE_SECONDS:
                break
            if len(keys) <= _KEYS_AT_ONCE and self._is_free(database, partition, keys, now):
                hosted = database.replica(partition)
                rows = [hosted.committed_row(*key) for key in keys]
                found[partition] = self._found(database, hosted.log.committed, rows)
        self._pacer.worked_since(started)
        return found

    def _is_free(
        self, database: HostedDatabase, partition: int, keys: Sequence[RowId], now: float
    ) -> bool:
        """Whether a read may be answered here and now: by a master with a lease and no lock."""
        mastership, dropped = (
            database.masterships.get(partition),
            database.definition.catalog.dropped,
        )
        return (
            mastership is not None
            and not (self._pacer.is_turn_spent or mastership.is_over)
            and mastership.master.is_readable(now)
            and not mastership.participant.may_block_reads
            and not (dropped and any(table in dropped for table, _ in keys))
        )

    def _found(self, database: HostedDatabase, scn: int, rows: list[Row | None]) -> messages.Found:
        self.documents[database.id] += len(rows)
        for row in rows:
            # Most rows are documents that never expire, and need neither the table nor the clock.
            if row and (row.body is None or row.expires is not None):
                is_live, now = database.definition.catalog.is_live, self._clock.now()
                return messages.Found(scn, [r if r and is_live(r, now) else None for r in rows])
        return messages.Found(scn, rows)

    async def scan(self, database: HostedDatabase, request: messages.Scan) -> messages.Scanned:
        replicas, scn = await self._prepare_scan(database, request)
        executor = QueryExecutor(database, replicas, request, self._clock.now(), self._pacer)
        scanned = await executor.page(scn)
        _require_still_there(database, replicas, request)
        return scanned

    async def aggregate(
        self, database: HostedDatabase, request: messages.Aggregate
    ) -> messages.Aggregated:
        async with self._aggregator.admitted(database.store):
            replicas, _ = await self._prepare_scan(database, request.scan)
            page = await self._aggregator.page(database, replicas, request, self._clock.now())
        _require_still_there(database, replicas, request.scan)
        return page

    async def _prepare_scan(
        self, database: HostedDatabase, request: messages.Scan
    ) -> tuple[list[HostedReplica], int]:
        """The replicas, once their rows hold all that is committed, and the first one's SCN."""
        replicas = [database.replica(partition) for partition in request.partitions]
        if request.source == "master":
            await _confirm_masters(replicas)
            await _wait_for_locks(database, replicas, partial(_is_in_scan, request))
        for hosted in replicas:
            _require_in_sync(hosted)
            hosted.apply()
        scn = replicas[0].log.committed
        for hosted in replicas:
            await hosted.apply_committed()
        _require_still_there(database, replicas, request)
        return replicas, scn

    async def _confirm_in_sync(self, hosted: HostedReplica, request: messages.Read) -> None:
        """Rule 9: a read without a master."""
        record = hosted.replica.record
        _require_in_sync(hosted)
        if not (
            await self._updates.confirm(request.database, request.partition, record)
            and all(hosted.replica.may_read_as_slave(record, *key) for key in request.keys)
            and is_free_on_slave(hosted.log, hosted.committed_row(LOCKS, b""), request.keys)
        ):
            raise NotReady("waits for its master", partition=hosted.partition)


async def heads(database: HostedDatabase, request: messages.Heads) -> dict[int, Head]:
    replicas = [database.replica(partition) for partition in request.partitions]
    if request.needs_lease:
        await _confirm_masters(replicas)
    else:
        for hosted in replicas:
            hosted.master()
    if request.after_locks:
        await _wait_for_locks(database, replicas, lambda _: True)
    return {hosted.partition: hosted.head() for hosted in replicas}


async def read_log(database: HostedDatabase, request: messages.ReadLog) -> dict[int, list[Entry]]:
    """Needs no lease: what is committed stays so, and to find nothing claims nothing."""
    deadline = monotonic() + request.patience
    while True:
        committed = database.committed.upcoming()
        found, budget = {}, min(request.most_bytes or _LOG_BYTES, _LOG_BYTES)
        for partition, after in request.after.items():
            hosted = database.replica(partition)
            hosted.master()
            if after.history != hosted.replica.history:
                raise _never_stood_at(hosted, after)
            if budget > 0 and hosted.log.committed > after.scn:
                found[partition] = entries = await _entries_after(hosted, after, budget)
                budget -= sum(entry.size for entry in entries)
        if found or monotonic() >= deadline:
            return found
        await wait(committed, deadline - monotonic())


async def backlogs(
    database: HostedDatabase, request: messages.Backlogs
) -> dict[int, messages.Backlog | None]:
    replicas = [database.replica(partition) for partition in request.after]
    await _confirm_masters(replicas)
    return {h.partition: await _backlog(database, h, request.after[h.partition]) for h in replicas}


async def weigh(database: HostedDatabase, request: messages.Weigh) -> messages.Weight:
    hosted = database.replica(request.partition)
    hosted.master()
    if request.needs_lease:
        await _confirm_masters([hosted])
    rows = await database.store.reader.weight(hosted.id)
    size = rows + database.store.log.weight(hosted.id)
    return messages.Weight(size, rows, Position(hosted.replica.history, hosted.log.committed))


async def _backlog(
    database: HostedDatabase, hosted: HostedReplica, after: Position
) -> messages.Backlog | None:
    committed = hosted.log.committed
    if after.history != hosted.replica.history or after.scn < hosted.horizon:
        return None
    if after.scn >= committed:
        return messages.Backlog(0, None)
    count = database.store.log.index.count_changes(hosted.id, after.scn, committed)
    scn = after.scn
    while count and (entries := await hosted.committed_entries(scn, 1)):
        if entries[0].changes:
            return messages.Backlog(count, entries[0].time)
        scn = entries[0].scn
    return messages.Backlog(0, None)


async def _entries_after(hosted: HostedReplica, after: Position, most_bytes: int) -> list[Entry]:
    entries = await hosted.entries_after(after.scn, most_bytes)
    if entries is None:
        raise history_gone(hosted.partition)
    if not entries:
        raise _never_stood_at(hosted, after)
    return entries


def _never_stood_at(hosted: HostedReplica, position: Position) -> HistoryChanged:
    return HistoryChanged(
        f"Partition {hosted.partition} never stood at {describe_scn(position.scn)} in its present "
        "history. Start again with since=start.",
        partition=hosted.partition,
    )


async def _confirm_masters(replicas: Sequence[HostedReplica]) -> None:
    """Rule 8: returns once each has a lease."""
    now = monotonic()
    waits = []
    for hosted in replicas:
        master = hosted.master()
        if not master.is_readable(now):
            if master.is_stuck:
                raise NotReady(master.waits_for(), partition=hosted.partition)
            waits.append((hosted, master, outcome(master.when_readable)))
    for hosted, master, confirmed in waits:
        if not await confirmed:
            raise NotReady(master.waits_for(), partition=hosted.partition)


async def _wait_for_locks(
    database: HostedDatabase, replicas: Sequence[HostedReplica], concerns: Concerns
) -> None:
    """Another partition may already show a transaction that is yet to be finished in these."""
    masterships = [database.mastership(hosted) for hosted in replicas]
    await gather(m.until_settled(concerns) for m in masterships if m.participant.may_block_reads)


def _require_still_there(
    database: HostedDatabase, replicas: Sequence[HostedReplica], scan: messages.Scan
) -> None:
    """What has gone during a scan may have lost rows before the scan came to them."""
    for hosted in replicas:
        hosted.require_open()
    owner = owning_table(Row(scan.table, scan.prefix, 0, None, b""))
    database.definition.catalog.require_not_dropped(owner)


def _is_in_scan(scan: messages.Scan, locked: Set[RowId]) -> bool:
    return any(table == scan.table and key.startswith(scan.prefix) for table, key in locked)


def _require_in_sync(hosted: HostedReplica) -> None:
    if not hosted.replica.is_in_sync():
        raise NotReady("waits for a replica that is in sync", partition=hosted.partition)
