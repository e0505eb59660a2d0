"""One partition's replicas, for tests that tell a story.

Messages, syncs and coordinator calls take no time, unless the story delays them. Time passes
only in `wait`. Every step runs all that follows from it before it returns.
"""

from dataclasses import dataclass
from itertools import count

from espresso.model.entries import Change, Row
from espresso.model.partitions import Member, PartitionRecord
from espresso.model.scn import describe_scn
from espresso.replication import timing
from espresso.replication.log import Log
from espresso.replication.membership import Wanted
from espresso.replication.replica import Replica
from tests.simulation.disk import StoredReplica

TABLE, KEY = 1, b"key"
_STEP_SECONDS = 0.001
_MOST_STEPS = 100_000


@dataclass
class Answer:
    """`outcome` stays None for as long as the request waits."""

    outcome: bool | None = None

    def __call__(self, outcome):
        self.outcome = outcome


class Stage:
    def __init__(self, names, min_in_sync=1):
        """The first node is master of generation 1, all are in sync, and no lease is running."""
        self.now = 0.0
        self.record = PartitionRecord(history=1)
        self.wanted = Wanted(tuple(names), min_in_sync)
        self.identities = count(1)
        self.messages, self.proposals = [], []
        self.cut, self.delayed = set(), set()
        """Pairs of sender and receiver whose messages are lost, or kept back."""
        self.delays_proposals = False
        self.hosts = {name: Host(self, name) for name in names}
        for host in self:
            host.start()
        self.wait(1)

    def __iter__(self):
        return iter(self.hosts.values())

    @property
    def in_sync(self):
        return "".join(sorted(member.node for member in self.record.in_sync))

    def wait(self, seconds):
        for _ in range(round(seconds / _STEP_SECONDS)):
            self.now += _STEP_SECONDS
            self.settle()

    def settle(self):
        for _ in range(_MOST_STEPS):
            if not (self._deliver() or self._land() or any(host.work() for host in self)):
                return
        raise AssertionError("the replicas go round in a circle")

    def promote(self, host):
        assert host.me in self.record.in_sync
        self.store(self.record.promoting(host.me))
        self.settle()

    def fail_over_to(self, host):
        self.promote(host)
        self.wait(timing.QUIET + timing.TICK)

    def place_on(self, names):
        self.wanted = Wanted(tuple(names), self.wanted.min_in_sync)
        self.store(self.record)
        self.settle()

    def isolate(self, host):
        """The others notice at once. The host notices nothing, and hears no more of the record."""
        host.is_watching = False
        for other in self:
            self.cut |= {(host.name, other.name), (other.name, host.name)}
            other.finds(host, is_down=True)

    def delay(self, sender, receiver):
        self.delayed.add((sender.name, receiver.name))

    def release(self):
        self.delayed.clear()
        self.delays_proposals = False
        self.settle()

    def release_once(self):
        """Delivers the messages that are kept back. Those that follow from them are kept again."""
        kept, self.messages = self.messages, []
        for (sender, receiver), message in kept:
            host = self.hosts[receiver]
            host.replica.on_message(sender, message, host.now)
        self.settle()

    def store(self, record):
        self.record = record
        for host in self:
            if host.replica and host.is_watching:
                host.replica.on_record(record, self.wanted, host.now)

    def _deliver(self):
        for index, (pair, message) in enumerate(self.messages):
            if pair not in self.delayed:
                del self.messages[index]
                if pair not in self.cut and (receiver := self.hosts[pair[1]]).replica:
                    receiver.replica.on_message(pair[0], message, receiver.now)
                return True
        return False

    def _land(self):
        if self.delays_proposals or not self.proposals:
            return False
        if (record := self.proposals.pop(0)).version == self.record.version + 1:
            self.store(record)
        return True


class Host:
    def __init__(self, stage, name):
        self._stage, self.name = stage, name
        self.disk = StoredReplica(0, next(stage.identities), history=1)
        self.replica = self.alarm_at = None
        self.clock_rate = 1.0
        self.is_watching = True
        self.delays_syncs = False
        self.fetch_seconds = 0

    @property
    def now(self):
        return self._stage.now * self.clock_rate

    @property
    def me(self):
        return Member(self.name, self.disk.identity)

    @property
    def master(self):
        return self.replica.master

    @property
    def stored_log(self):
        return " ".join(map(describe_scn, self.disk.log))

    @property
    def value(self):
        row = self.disk.rows.get((TABLE, KEY))
        return row and row.body.decode()

    # Steps of a story

    def start(self, record=None):
        self._open(record or self._stage.record)
        self._down |= {other.name for other in self._stage if other.replica is None}
        for other in self._stage:
            other.finds(self, is_down=False)
        self._stage.settle()

    def kill(self):
        self.replica = self.alarm_at = None
        for other in self._stage:
            other.finds(self, is_down=True)
        self._stage.settle()

    def restart(self, record=None):
        """So quickly that the others only see it reconnect. What was not synced is lost."""
        self.start(record)

    def wipe(self):
        self.disk = StoredReplica(0, next(self._stage.identities), history=1)
        self.restart()

    def replace(self):
        """Discards the replica and adds an empty one, in a process that goes on running."""
        self.disk = StoredReplica(0, next(self._stage.identities), history=1)
        self._open(self._stage.record)
        self._stage.settle()

    def finds(self, other, *, is_down):
        if self.replica and other is not self:
            (self._down.add if is_down else self._down.discard)(other.name)
            self.replica.on_peer_changed(other.name, self.now)

    def put(self, value):
        assert self.master.obstacle() is None
        self.master.append((Change(Row(TABLE, KEY, 1, value.encode(), b"")),), 0, "")
        return self._ask(self.master.when_committed)

    def read(self):
        return self._ask(self.master.when_readable)

    def refuse(self):
        return self._ask(self.master.when_refusable)

    def has_lease(self):
        return self.master.is_readable(self.now)

    def work(self):
        """Does one thing that is due, if there is any."""
        if self.replica is None:
            return False
        if self._will_flush:
            self._will_flush = False
            self.replica.flush(self.now)
        elif self._syncs and not self.delays_syncs:
            write, synced = self._syncs.pop(0)
            self.disk.write(write)
            synced(self.now)
        elif self._fetches and self._fetches[0][0] <= self.now:
            _, found, entries = self._fetches.pop(0)
            found(entries, self.now)
        elif self.alarm_at is not None and self.alarm_at <= self.now:
            self.alarm_at = None
            self.replica.on_alarm(self.now)
        elif not self._syncs and (entries := self.log.take_to_apply()):
            self.disk.apply(entries)
            self.log.applied_to(entries[-1].scn)
        else:
            return False
        return True

    def _open(self, record):
        disk, wanted = self.disk, self._stage.wanted
        self._down, self._syncs, self._fetches = set(), [], []
        self._will_flush, self.alarm_at = False, None
        self.is_discarded = False
        self.log = Log(self, disk.generation, disk.applied, disk.time, disk.entries(disk.applied))
        self.replica = Replica(
            self.me, disk.history, record, wanted, self.log, self, self._down, self.now
        )
        self.replica.on_record(record, wanted, self.now)

    def _ask(self, when):
        when(self.now, answer := Answer())
        self._stage.settle()
        return answer

    # The effects

    most_kept_bytes = 2**20

    def send(self, node, message):
        self._stage.messages.append(((self.name, node), message))

    def write(self, write, synced):
        self._syncs.append((write, synced))

    def fetch(self, after, through, found):
        due = self.now + self.fetch_seconds
        self._fetches.append((due, found, self.disk.entries(after, through)))

    def discard(self):
        self.is_discarded = True

    def propose(self, record):
        self._stage.proposals.append(record)

    def wake_at(self, time):
        self.alarm_at = time if self.alarm_at is None else min(time, self.alarm_at)

    def flush_soon(self):
        self._will_flush = True

    def committed(self):
        pass
