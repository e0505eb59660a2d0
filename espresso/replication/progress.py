"""What a master has sent to one other node, and what that node has confirmed.

A slave that keeps up is sent every entry at once. One that is behind or silent is sent a
message at a time, so the master never queues more for it than a moment's writes.
"""

from collections.abc import Sequence
from functools import partial
from math import inf

from espresso.model import limits
from espresso.model.entries import Entry
from espresso.model.partitions import Member, PartitionRecord
from espresso.replication import timing
from espresso.replication.effects import Effects
from espresso.replication.log import Log
from espresso.replication.messages import Append, Reply

_APPEND_BYTES = 1 * limits.MIB


class _Fetch:
    """A read of the stored log, with the entries that follow what it may find.

    Those leave memory as they are applied. Were each to need another read, a slave would never
    catch up with a master that applies more often than it can read.
    """

    def __init__(self, log: Log, room: int) -> None:
        self.later: list[Entry] = []
        self._through, self._room = log.applied, room
        self.keep_later_entries(log)

    def keep_later_entries(self, log: Log) -> None:
        if self._through >= log.applied and self._room > 0:
            for entry in log.between(self._through, log.last, self._room):
                self.later.append(entry)
                self._through, self._room = entry.scn, self._room - entry.size


class SlaveProgress:
    def __init__(
        self, node: str, record: PartitionRecord, log: Log, effects: Effects, resume_at: int
    ) -> None:
        self.node = node
        self._history, self._generation = record.history, record.generation
        self._log = log
        self._effects = effects
        self.member: Member | None = None
        """The replica that last answered for the node. The next two are its word alone."""
        self.matched = 0
        self.confirmed_at = -inf
        """When the newest message that it accepted was sent."""
        self.keeps_up = False
        self._sent = resume_at
        self._told_committed = 0
        self._serial = self._answered = self._rewound_at = 0
        self._first_sent_at, self._sent_at = inf, -inf
        self._waiting_since: float | None = None
        self._fetch: _Fetch | None = None
        self._closed = False

    def is_overdue(self, now: float) -> bool:
        return self._waiting_since is not None and now - self._waiting_since >= timing.OVERDUE

    @property
    def is_idle(self) -> bool:
        return self._waiting_since is None and self._told_committed == self._log.committed

    def feed(self, now: float) -> None:
        log = self._log
        if self._fetch:
            self._fetch.keep_later_entries(log)
            return
        if self._waiting_since is not None and not self.keeps_up:
            return
        self.keeps_up = self._sent >= log.applied
        if self._sent < log.trimmed:
            self._sent = log.trimmed
            self.probe(now)
            return
        if not self.keeps_up:
            self._fetch = fetch = _Fetch(log, min(_APPEND_BYTES, self._effects.most_kept_bytes))
            self._effects.fetch(self._sent, log.applied, partial(self._on_fetched, fetch))
            return
        while self._sent < log.last:
            self._send(log.between(self._sent, log.last, _APPEND_BYTES), now)

    def probe(self, now: float, unless_sent_after: float = inf) -> None:
        """Sends an empty append, which renews the lease and brings any loss to light."""
        if self._sent_at <= unless_sent_after:
            self._send((), now)

    def on_tick(self, now: float) -> None:
        if self._waiting_since is not None:
            self.keeps_up = self.keeps_up and not self.is_overdue(now)
            self.probe(now, unless_sent_after=now - timing.RESEND)
        elif not self.is_idle:
            self.probe(now, unless_sent_after=now - timing.TICK / 2)

    def on_reconnected(self, now: float) -> None:
        """The node may be a new process with other data, and its silence so far is explained."""
        self._waiting_since, self.keeps_up, self.matched = None, False, 0
        self.probe(now)

    def on_reply(self, reply: Reply, now: float) -> None:
        if reply.sent_at < self._first_sent_at:
            return  # It answers an earlier `SlaveProgress`, which had serials of its own.
        is_news = reply.serial > self._answered
        if self.member is None or self.member.replica != reply.replica:
            if not is_news:
                return
            self.member = Member(self.node, reply.replica)
            self.matched, self.confirmed_at = 0, -inf
        if is_news:
            self._answered = reply.serial
            self._waiting_since = None if reply.serial == self._serial else reply.sent_at
        if reply.accepted:
            self.matched = max(self.matched, reply.scn)
            self._sent = max(self._sent, self.matched)
            self.confirmed_at = max(self.confirmed_at, reply.sent_at)
        elif reply.serial > self._rewound_at:
            # All that was sent after the refused message will be refused too: go back once.
            self._sent = max(self.matched, reply.scn, self._log.trimmed)
            self._rewound_at, self.keeps_up = self._serial, False
            self.probe(now)
        if not self.keeps_up:
            self.feed(now)

    def close(self) -> None:
        self._closed = True

    def _on_fetched(self, fetch: _Fetch, entries: list[Entry], now: float) -> None:
        self._fetch = None
        if self._closed:
            return
        # An entry that starts below the slave's position shows it that the two logs have forked.
        if entries and entries[0].previous <= self._sent:
            self._send(entries, now)
            if fetch.later and fetch.later[0].previous == self._sent:
                self._send(fetch.later, now)
            # By the time that it answers, a busy master has always applied more.
            self.keeps_up = self._sent >= self._log.applied
        self.feed(now)

    def _send(self, entries: Sequence[Entry], now: float) -> None:
        self._serial += 1
        committed = self._told_committed = self._log.committed
        header = self._history, self._generation, self._serial, now
        is_oldest = self._sent <= self._log.trimmed
        self._effects.send(self.node, Append(*header, self._sent, committed, entries, is_oldest))
        if entries:
            self._sent = entries[-1].scn
        self._first_sent_at, self._sent_at = min(self._first_sent_at, now), now
        if self._waiting_since is None:
            self._waiting_since = now
        self._effects.wake_at(now + timing.TICK)
