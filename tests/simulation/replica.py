"""One replica on a simulated node, and its effects. Stands in for espresso.node.replica."""

from espresso.model.partitions import Member
from espresso.replication.log import Log
from espresso.replication.replica import Replica
from tests.simulation import rebuild
from tests.simulation.checkers import Violation

_APPLY_SECONDS = 0.05
_SOON_SECONDS = 0.00005


class HostedReplica:
    def __init__(self, world, process, stored, record, wanted, lifecycle):
        self._lifecycle = lifecycle
        self.world, self.process = world, process
        self._after = world.scheduler.after
        self.stored, self.partition = stored, stored.partition
        self.is_closed = False
        self.alarm_at = None
        self.pins = {}
        """By node that is restoring a backup, the SCN that it will go on from, and a deadline."""
        self._will_flush = self._will_apply = False
        self._checked_through = stored.applied
        unapplied = stored.entries(stored.applied)
        self.log = Log(
            self, stored.generation, stored.applied, stored.time, unapplied, stored.trimmed
        )
        me = Member(process.name, stored.identity)
        self.replica = Replica(
            me, stored.history, record, wanted, self.log, self, process.down, process.now()
        )

    def close(self):
        self.is_closed = True
        self.replica.stop()

    def committed_row(self, table, key):
        return self.log.latest_committed(table, key) or self.stored.rows.get((table, key))

    # The rows that a write is judged against

    def latest(self, table, key):
        return self.log.latest(table, key) or self.stored.rows.get((table, key))

    def read_ahead(self, ids):
        pass

    def answers_nearby(self, key):
        return ()  # no simulated client uses a key for two requests

    # The effects

    def send(self, node, message):
        if node not in self.process.down:
            self.world.network.send(self.process.name, node, self.partition, message)

    def write(self, write, synced):
        self.process.store.submit(self.stored.write, write, lambda now: self._tell(synced, now))

    most_kept_bytes = 2000
    """A few entries, so that it is often reached."""

    def fetch(self, after, through, found):
        def read():
            entries = self.stored.entries(after, through)[: self.world.scenario.fetched_entries]
            self._tell(found, entries, self.process.now())

        self._after(self.world.scenario.disk_seconds, self.process, read)

    def reload(self):
        rebuild.require_out_of_sync(self.world, self, "is asked to reload")
        self._lifecycle.on_too_far_behind(self.process.now())

    def discard(self):
        # A simulated disk goes back only below its watermark, and so is never made master.
        detail = f"p{self.partition}: master {self.process.name} lacks a committed entry"
        raise Violation("durable", detail)

    def propose(self, record):
        self.world.coordinator.propose(self.process, self.partition, record)

    def wake_at(self, time):
        if self.alarm_at is None or time < self.alarm_at:
            self.alarm_at = time
            seconds = max(0, time - self.process.now()) / self.process.node.clock_rate
            self._after(seconds + _SOON_SECONDS, self.process, self._on_alarm, time)

    def flush_soon(self):
        if not self._will_flush:
            self._will_flush = True
            self._after(_SOON_SECONDS, self.process, self._flush)

    def committed(self):
        log = self.log
        entries = log.between(self._checked_through, log.committed, most_bytes=2**60)
        self._checked_through = log.committed
        self.world.checkers.on_committed(self.replica.me, self.partition, entries)
        if not self._will_apply:
            self._will_apply = True
            self._after(_APPLY_SECONDS, self.process, self._apply)

    def _tell(self, event, *arguments):
        if not self.is_closed:
            event(*arguments)

    def _on_alarm(self, time):
        if time == self.alarm_at:
            self.alarm_at = None
            self._tell(self.replica.on_alarm, self.process.now())

    def _flush(self):
        self._will_flush = False
        self._tell(self.replica.flush, self.process.now())

    def _apply(self):
        self._will_apply = False
        if not self.is_closed and (entries := self.log.take_to_apply()):
            scn = entries[-1].scn
            self.process.store.submit(
                self.stored.apply, entries, lambda _: self.log.applied_to(scn)
            )
