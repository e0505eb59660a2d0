"""A master's side of transactions across partitions: it locks keys, and logs the parts it is sent.

All that matters is in the log, so the next master goes on where this one stops. It never gives up a
lock by itself: the batch may have been decided, and then its parts must find the rows unchanged.
"""

from collections import deque
from collections.abc import Callable, Iterator, Set
from math import inf

from espresso.model.entries import ANSWERS, LOCKS, SERIALS, Change, Row, RowId
from espresso.replication.log import Log
from espresso.replication.waiters import Done, Waiters
from espresso.transactions import parts, timing
from espresso.transactions.effects import ParticipantEffects
from espresso.transactions.messages import Advance, Advanced, Locked
from espresso.transactions.parts import BatchName, Lock, Part
from espresso.writes.idempotency import with_scn

_NO_KEYS: frozenset[RowId] = frozenset()

Concerns = Callable[[Set[RowId]], bool]
"""Whether a lock on these keys stands in a reader's way."""


class Participant:
    """One partition's lock, for one mastership.

    An `Advance` is served by `finish`, `lock` and `when_advanced`, in that order, and only while
    the master has no obstacle. Writers that `finish` wakes get their turn before `lock`.
    """

    def __init__(self, effects: ParticipantEffects, now: float) -> None:
        self.locked: Set[RowId] = _NO_KEYS
        """No write may be judged against these rows."""
        self.has_asked = False
        """Whether the lock has been held for too long."""
        self._effects = effects
        self._lock: Lock | None = None
        self._ask_at = inf
        self._last = parts.span_in(effects.latest(SERIALS, b""))
        self._newest: BatchName = (0, 0)
        """Earlier batches are over, so their locks would only have to be released again."""
        self._logged: tuple[BatchName, dict[int, int]] = ((0, 0), {})
        """The last batch finished here, with the SCN of each of its parts."""
        self._releases: deque[tuple[int, Set[RowId]]] = deque()
        """The releases that may not be committed yet: each one's SCN and keys."""
        self._waiters = Waiters(timing.KEY_WAIT)
        if lock := parts.lock_in(effects.latest(LOCKS, b"")):
            self._hold(lock, now)

    # What requests ask

    def when_released(self, now: float, done: Done) -> None:
        """For a write that has met a locked key."""
        self._waiters.add(now, 0, done)
        if self._lock is None:
            self._waiters.release(0)

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    @property
    def may_block_reads(self) -> bool:
        self._forget_committed_releases()
        return bool(self._lock or self._releases)

    def when_settled(self, concerns: Concerns, now: float, done: Done) -> None:
        """Waits until the committed rows show whatever the batches that are here now decide."""

        def wait_for_commit(is_released: bool) -> None:
            if is_released:
                self._effects.when_committed(lambda is_committed, _: done(is_committed))
            else:
                done(False)

        if self._lock and concerns(self.locked):
            self.when_released(now, wait_for_commit)
        elif self.may_block_reads and any(concerns(keys) for _, keys in self._releases):
            wait_for_commit(True)
        else:
            done(True)

    # What the sequencer asks

    def finish(self, advance: Advance) -> list[Part]:
        """Logs the parts of a batch that is over, and then the release. Returns those logged."""
        self._newest = max(self._newest, advance.batch)
        lock, share = self._lock, advance.share
        if lock is None or lock.batch >= advance.batch:
            return []
        decided = share.parts if share and share.batch == lock.batch else []
        # A former master may have logged the first few.
        remaining = [part for part in decided if part.span.serial > self._last.serial]
        release = Change(Row(LOCKS, b"", 0, None, b"", self._effects.context().last_time))
        self._logged = lock.batch, {}
        for count, part in enumerate(remaining):
            if self._effects.obstacle():
                return remaining[:count]  # Its generation has no SCNs left. The next goes on.
            scn = self._log_part(part, *([release] if part is remaining[-1] else []))
        if not remaining:
            if self._effects.obstacle():
                return []
            scn = self._effects.append((release,), 0)
        self._lock, self.locked, self._ask_at = None, _NO_KEYS, inf
        self.has_asked = False
        self._forget_committed_releases()
        self._releases.append((scn, lock.keys))
        self._waiters.release(0)
        return remaining

    def lock(self, advance: Advance, now: float) -> None:
        if advance.keys is not None and self._lock is None and advance.batch >= self._newest:
            lock = Lock(advance.batch, frozenset((table, key) for table, key, _ in advance.keys))
            self._effects.append((Change(parts.lock_row(lock)),), 0)
            self._hold(lock, now)

    def when_advanced(self, advance: Advance, done: Callable[[Advanced | None], None]) -> None:
        """Gives the reply, without rows, once it is safe to send; None if that takes too long."""
        if self._lock and self._lock.batch < advance.batch:
            done(None)  # `finish` met an obstacle.
            return
        batch, scns = self._logged
        is_same = advance.share is not None and advance.share.batch == batch
        reply = Advanced(self._effects.context().last_scn, scns if is_same else {})
        # A deposed master would find no lock, and so call a share finished that it never saw.
        self._effects.when_refusable(lambda is_safe, _: done(reply if is_safe else None))

    def rows(self, advance: Advance) -> Iterator[Row | int | None]:
        """The rows of a committed lock. They cannot change, so the reader may pause among them."""
        room, forgotten = advance.most_bytes, self._effects.context().forgotten
        for table, key, allowance in advance.keys or ():
            row = self._effects.latest(table, key)
            size = len(row.body or b"") if row else 0
            if row and table == ANSWERS and row.is_due(forgotten):
                yield None
            elif size <= allowance:
                yield row
            elif size <= room:
                room -= size
                yield row
            else:
                yield size

    def locked_reply(
        self, advance: Advance, scn: int, rows: list[Row | int | None], revision: int
    ) -> Locked | None:
        """None unless the lock has been held ever since `rows` began."""
        if advance.keys is None or self._lock is None or self._lock.batch != advance.batch:
            return None
        context = self._effects.context()
        return Locked(rows, context.origin, scn, context.last_time, context.clock, revision)

    # What happens

    def on_alarm(self, now: float) -> None:
        self._waiters.expire(now)
        if now >= self._ask_at:
            self._ask_at, self.has_asked = now + timing.ASK, True
            self._effects.ask()
        if self._lock:
            self._effects.wake_at(now + timing.TICK)

    def end(self) -> None:
        self._waiters.expire(inf)

    def _hold(self, lock: Lock, now: float) -> None:
        self._lock, self.locked, self._ask_at = lock, lock.keys, now + timing.ASK
        self._effects.wake_at(now + timing.TICK)

    def _forget_committed_releases(self) -> None:
        while self._releases and self._releases[0][0] <= self._effects.committed:
            self._releases.popleft()

    def _log_part(self, part: Part, *more: Change) -> int:
        context = self._effects.context()
        changes = [
            Change(with_scn(c.row, context.last_scn + 1)) if c.row.table == ANSWERS else c
            # Nothing of a table may follow its drop, or it would never be erased.
            for c in parts.without_tables(part.changes, context.catalog.dropped)
        ]
        changes += map(Change, parts.partner_rows(self._last, part.span))
        serial = Change(parts.serial_row(part.span))
        scn = self._effects.append((*changes, *more, serial), part.time, part.origin)
        self._last = part.span
        self._logged[1][part.span.serial[2]] = scn
        return scn


def is_free_on_slave(log: Log, committed_lock: Row | None, keys: list[RowId]) -> bool:
    """Whether a slave may read these keys. A lock that is in doubt here may be committed."""
    lock = parts.lock_in(committed_lock)
    return log.is_settled(LOCKS, b"") and (lock is None or lock.keys.isdisjoint(keys))
