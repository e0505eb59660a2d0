"""The promises that must hold at every moment. Liveness and streams have files of their own.

All writes are put in one order: that in which they are first known to be committed, which for a
batch is when its decision is. The model runs them in that order. Every answer must then be the
model's at some moment while its request ran, so the order respects real time.
"""

from collections import deque
from dataclasses import dataclass, field

from espresso.model.entries import CLAIMS, SHARES
from espresso.model.scn import describe_scn
from espresso.transactions.parts import share_in, span_of
from tests.simulation.checkers import History, OrderedStream, ThreeOutcomes, Violation
from tests.simulation.node import EPOCH_SECONDS
from tests.simulation.transactions import model
from tests.simulation.transactions.accounts import account_in, accounts_in, etag_in, home_of
from tests.simulation.transactions.model import DELETED

_TOO_LARGE = 413


@dataclass(eq=False)
class Commit:
    """One request that has taken effect."""

    request: object
    statuses: list
    """As the product decided them."""
    written: dict = field(default_factory=dict)
    scns: dict = field(default_factory=dict)
    """Of its entry in each partition; None until that is committed."""


class Atomic:
    """Every request takes effect whole, at one moment while it runs, as the model says."""

    def __init__(self, world):
        self._world = world
        self.states, self.commits = [{}], []
        self._begun = {}
        """By request, how many commits there had been."""
        self._troubles = {}

    def on_begun(self, request):
        self._begun[request], self._troubles[request] = len(self.commits), self._count_troubles()

    def on_commit(self, commit):
        state, request = self.states[-1], commit.request
        after = state | commit.written
        for clock, changes in self._explanations(request, commit.statuses, state):
            expected = state | changes
            if after.keys() == expected.keys() and all(
                _is_as_expected(after[key], expected[key], clock) for key in after
            ):
                self.states.append(after)
                self.commits.append(commit)
                return
        self._fail(request, f"got {commit.statuses}, and wrote {commit.written} over {state}")

    def on_done(self, commit, results):
        request = commit.request
        if [result.status for result in results] != commit.statuses:
            self._fail(request, f"is answered {results}, and was decided as {commit.statuses}")
        # After a lost reply or a failover, only a later place in the log may be known.
        may_be_later = request.may_be_applied or self._count_troubles() > self._troubles[request]
        etags = {}
        for step, partition, result in zip(
            request.steps, request.partitions, results, strict=False
        ):
            if step.kind not in ("put", "patch", "increment", "delete") or result.problem:
                continue
            etags[step.key], scn = etag_in(result.version), commit.scns[partition]
            if scn is None or result.scn < scn or (result.scn > scn and not may_be_later):
                lies = f"at {describe_scn(scn)}" if scn else "in no committed entry"
                self._fail(request, f"is answered {describe_scn(result.scn)}, and lies {lies}")
        if any(etag not in ("", commit.written[key].etag) for key, etag in etags.items()):
            self._fail(request, f"is answered {results}, and wrote {commit.written}")

    def on_judged(self, request, results):
        """An answer that changes nothing, such as a 409, is a read."""
        statuses = [result.status for result in results]
        if request.batch.atomic and statuses == [_TOO_LARGE] and self._has_small_limits():
            return
        for state in self._states_during(request):
            if any(not changes for _, changes in self._explanations(request, statuses, state)):
                return
        promise = "unique" if 409 in statuses else "atomic"
        raise Violation(promise, f"{request} is answered {statuses}, {self._never(request)}")

    def on_read(self, request, keys, found):
        for state in self._states_during(request):
            for clock in self._clocks(request, state):
                if found == [model.shown(state, key, clock) for key in keys]:
                    return
        self._fail(request, f"finds {found} for {keys}, {self._never(request)}")

    def on_barrier(self, request, scns):
        for index, commit in enumerate(self.commits):
            is_before = {scn is not None and scn <= scns[p] for p, scn in commit.scns.items()}
            if len(is_before) > 1:
                self._fail(request, f"is a barrier that splits {commit.request}")
            if index < self._begun[request] and is_before != {True}:
                self._fail(request, f"is a barrier that lacks the earlier {commit.request}")

    def _explanations(self, request, statuses, state):
        """Each clock by which the model gives these statuses, with what it then changes."""
        steps, is_atomic = request.steps, request.batch.atomic
        if not is_atomic:
            # A slice may stop short, and the model knows nothing of sizes.
            kept = [
                (step, status)
                for step, status in zip(steps, statuses, strict=False)
                if status != _TOO_LARGE or step.kind == "merge" or not self._has_small_limits()
            ]
            steps, statuses = [step for step, _ in kept], [status for _, status in kept]
        for clock in self._clocks(request, state):
            expected, changes = model.perform(state, steps, clock, is_atomic=is_atomic)
            if expected == statuses:
                yield clock, changes

    def _clocks(self, request, state):
        """One for each way in which a node's clock can have judged what is due."""
        skew = self._world.scenario.skew_seconds
        earliest, latest = EPOCH_SECONDS + request.began_at - skew, self._world.true_clock() + skew
        given = [step.value for step in request.steps if isinstance(step.value, model.Account)]
        ends = {account.until for account in (*state.values(), *given) if account.until}
        return [earliest, *sorted(end for end in ends if earliest < end <= latest)]

    def _count_troubles(self):
        return self._world.counts["failed advances"] + self._world.counts["generations"]

    def _has_small_limits(self):
        return self._world.scenario.has_small_limits

    def _states_during(self, request):
        return self.states[self._begun[request] :]

    def _never(self, request):
        first = self._states_during(request)[0]
        return f"which was never so while it ran; at first there was {first}"

    def _fail(self, request, detail):
        raise Violation("atomic", f"{request} {detail}")


def _is_as_expected(account, expected, clock):
    """Any write may delete a document that has expired."""
    if account.balance is None and not expected.is_live(clock):
        return True
    return account == (expected if expected.etag else expected._replace(etag=account.etag))


class Unique:
    """No write gives a value a second document, unless it comes over a link.

    One that has expired counts until it is deleted, since a slower clock still shows it.
    """

    def on_commit(self, commit, state):
        if commit.request.batch.origin:
            return
        after = state | commit.written
        for key, account in commit.written.items():
            new = account.unique_values(key) - state.get(key, DELETED).unique_values(key)
            for other, theirs in after.items() if new else ():
                if other != key and new & theirs.unique_values(other):
                    raise Violation("unique", f"{commit.request} repeats a value of {theirs}")


class Parts:
    """Each partition logs just the parts that were decided, in order, on unchanged rows."""

    def __init__(self, partitions):
        self._pending = [deque() for _ in range(partitions)]

    def on_decided(self, partition, serial, commit, written):
        commit.scns[partition] = None
        self._pending[partition].append((serial, commit, written))

    def on_part(self, partition, serial, entry, written):
        pending = self._pending[partition]
        if not pending or pending[0][::2] != (serial, written):
            due = pending[0][0] if pending else "none"
            raise Violation("atomic", f"p{partition} logs the part {serial}, and {due} is due")
        pending.popleft()[1].scns[partition] = entry.scn

    def on_plain(self, partition, commit):
        for serial, _, written in self._pending[partition]:
            if written.keys() & commit.written.keys():
                raise Violation("atomic", f"{commit.request} overtakes the part {serial}")

    def on_rest(self):
        for partition, pending in enumerate(self._pending):
            if pending:
                raise Violation("atomic", f"p{partition} never logs the part {pending[0][0]}")


class Checkers:
    """Hears of all that happens, and tells each checker its part.

    Once an operator has accepted a loss of data, only the logs, streams and liveness are checked.
    """

    def __init__(self, world):
        self._world, self._counts = world, world.counts
        self.histories = [History() for _ in range(world.scenario.partitions)]
        self.claims = {}
        """The partition of each claim that there has been."""
        self.has_lost_data = False
        self._ordered = [OrderedStream(history) for history in self.histories]
        self._atomic, self._unique, self._outcomes = Atomic(world), Unique(), ThreeOutcomes()
        self._parts = Parts(world.scenario.partitions)
        self._requests, self._commits = {}, {}
        self._logged = {}
        """By partition and SCN, the Commit of a plain write, or those of a batch by position."""

    def live_account(self, key):
        return model.shown(self._atomic.states[-1], key, self._world.true_clock())

    # From the cluster

    def _ignore(self, *_):
        """The replication simulator checks that writes are durable."""

    on_replica = on_erased = on_database = on_record = _ignore

    def on_data_lost(self, partition, after):
        history = self.histories[partition]
        kept = history.positions[after]
        del history.entries[kept:]
        history.positions = {scn: at for scn, at in history.positions.items() if at <= kept}
        self.has_lost_data = True

    def on_written(self, request, scn, decision):
        self._logged[request.home, scn] = Commit(request, [r.status for r in decision.results])

    def on_logged(self, partition, scn, changes, sequencer):
        """Only the sequencer's memory says whose the parts of a decision are."""
        if changes[0].row.table == SHARES and changes[0].row.body:
            self._counts["postponed"] += len(sequencer._batch.postponed)
            self._logged[partition, scn] = {
                outcome.position: Commit(
                    self._requests[id(outcome.transaction.writes.operations[0])],
                    [result.status for result in outcome.results],
                )
                for outcome in sequencer._batch.outcomes
                if outcome.position is not None
            }

    def on_committed(self, member, partition, entries):
        history = self.histories[partition]
        for entry in entries:
            if self._ordered[partition].is_new(member, entry):
                history.entries.append(entry)
                history.positions[entry.scn] = len(history.entries)
                self._on_entry(partition, entry)

    def on_rest(self):
        if self.has_lost_data:
            return
        self._parts.on_rest()
        partitions, state = len(self.histories), self._atomic.states[-1]
        for node in self._world.machines:
            # The disk may also hold a replica that was discarded and is not yet erased.
            for partition, hosted in node.process.replicas.items():
                own = {k: v for k, v in state.items() if home_of(k, partitions) == partition}
                if (found := accounts_in(hosted.stored.rows.values())) != own:
                    raise Violation("atomic", f"p{partition} ends with {found}, not {own}")

    def _on_entry(self, partition, entry):
        logged = self._logged.get((partition, entry.scn))
        rows = [change.row for change in entry.changes]
        self.claims.update((row.key, partition) for row in rows if row.table == CLAIMS)
        if self.has_lost_data:
            self._counts["commits"] += logged is not None
        elif isinstance(logged, Commit):
            logged.written, logged.scns = accounts_in(rows), {partition: entry.scn}
            self._parts.on_plain(partition, logged)
            self._on_commit(logged)
        elif logged:
            self._on_decision(logged, rows)
        elif span := span_of(entry):
            self._parts.on_part(partition, span.serial, entry, accounts_in(rows))

    def _on_decision(self, commits, rows):
        for row in rows:
            for part in share.parts if (share := share_in(row)) else ():
                commit, serial = commits[part.span.serial[2]], part.span.serial
                written = accounts_in(change.row for change in part.changes)
                commit.written |= written
                self._parts.on_decided(int.from_bytes(row.key), serial, commit, written)
        self._counts.update(batches=1, sequenced=len(commits))
        for commit in commits.values():
            self._on_commit(commit)
            self._world.on_decided(list(commit.written))

    def _on_commit(self, commit):
        self._counts["commits"] += 1
        self._outcomes.on_applied(commit.request, len(self._atomic.commits))
        self._unique.on_commit(commit, self._atomic.states[-1])
        self._atomic.on_commit(commit)
        self._commits[commit.request] = commit

    # From clients

    def on_begun(self, request):
        self._atomic.on_begun(request)
        if request.batch:
            self._requests[id(request.batch.operations[0])] = request

    def on_refused(self, request):
        self._outcomes.on_refused(request)

    def on_answered(self, request, results):
        if self.has_lost_data:
            return
        is_refusal = request.batch.atomic and results[0].problem
        if request in self._commits and not is_refusal:
            self._atomic.on_done(self._commits[request], results)
        elif request.steps[0].kind == "read" and not is_refusal:
            found = [account_in(r.body, r.version) if r.version else None for r in results]
            self._atomic.on_read(request, [step.key for step in request.steps], found)
        else:
            self._outcomes.on_refused(request)
            self._atomic.on_judged(request, results)

    def on_read(self, request, found):
        """A list is no atomic read: each of its documents may be of another moment."""
        for step, account in zip(request.steps, found, strict=True):
            if not self.has_lost_data:
                self._atomic.on_read(request, [step.key], [account])

    def on_barrier(self, request, scns):
        if self.has_lost_data:
            return
        if any(scn not in h.positions for scn, h in zip(scns, self.histories, strict=True)):
            raise Violation("atomic", f"{request} is a barrier at {scns}, which is not committed")
        self._atomic.on_barrier(request, scns)
