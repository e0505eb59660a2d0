"""Stories for the moments of docs/internals/sequencer.md that random runs seldom reach.

The simulator's mutants name the stories that catch them.
"""

from math import inf

from msgspec import structs

from espresso.model import limits
from espresso.model.entries import LOCKS, SHARES, Change, Entry
from espresso.model.errors import NotReady, OutcomeUnknown, Overloaded
from espresso.model.keys import encode_key
from espresso.transactions import parts, timing
from espresso.transactions.messages import Advance, Advanced, Locked
from espresso.transactions.participant import Participant
from espresso.transactions.parts import Part, Share, Span
from espresso.transactions.sequencer import Sequencer
from espresso.writes.draft import Context
from espresso.writes.idempotency import remember
from espresso.writes.operations import Idempotency, Result, WriteBatch
from tests.simulation.node import EPOCH_SECONDS
from tests.simulation.transactions import accounts
from tests.simulation.transactions.model import Account, Step

IN_0, IN_1, IN_2 = (7, 0), (4, 0), (0, 0)
"""A key in each of three partitions."""
KEYS = [(accounts.TABLE, encode_key(IN_1), 0)]
CLOCK = EPOCH_SECONDS * 10**6


class Scripted:
    """A master's effects. Nothing is committed, leased or delivered until the story says so."""

    generation = 2

    def __init__(self, *rows):
        self.entries = [Entry(1, 0, 0, changes=tuple(map(Change, rows)))]
        self.committed = self.asks = 0
        self.last_scn = inf
        self.calls, self._waiting = [], []

    def confirm(self, *, lease=True, in_time=True):
        waiting, self._waiting = self._waiting, []
        if in_time:
            self.committed = len(self.entries)
        for needs_lease, done in waiting:
            done(in_time and (lease or not needs_lease), 0.0)

    def serials(self):
        return [span.serial for span in map(parts.span_of, self.entries) if span]

    def lock(self):
        return parts.lock_in(self.latest(LOCKS, b""))

    def context(self):
        return Context(accounts.catalog(3), 1, CLOCK, len(self.entries), 0)

    def latest(self, table, key):
        rows = {(c.row.table, c.row.key): c.row for entry in self.entries for c in entry.changes}
        return rows.get((table, key))

    def obstacle(self):
        return "is changing its master" if len(self.entries) >= self.last_scn else None

    def append(self, changes, time, origin=None):
        assert not self.obstacle()
        self.entries.append(Entry(len(self.entries) + 1, len(self.entries), time, changes=changes))
        return len(self.entries)

    def when_committed(self, done):
        self._waiting.append((False, done))

    def when_refusable(self, done):
        self._waiting.append((True, done))

    def wake_at(self, time):
        pass

    def ask(self):
        self.asks += 1

    def send(self, partition, advance, replied):
        self.calls.append((partition, advance, replied))

    def pause(self, work, resume):
        raise AssertionError("no story's batch is that large")

    def grant(self, rows=None, *, answer=None, but=None, clock=CLOCK):
        """Answers the calls so far. `rows` has a row or a size for some documents' keys."""
        stored = {encode_key(key): row for key, row in (rows or {}).items()}
        stored |= {answer.key: answer} if answer else {}
        calls, self.calls = self.calls, []
        for partition, advance, replied in calls:
            if partition != but:
                found = [stored.get(key) for _, key, _ in advance.keys or ()]
                locked = Locked(found, 1, 5, 0, clock, 0) if advance.keys else None
                replied(Advanced(5, {}, locked), 0.0)


def share_of(batch, count):
    return Share(batch, [Part(Span((*batch, n), (0, 1), ()), 0, ()) for n in range(count)])


def locked_for(batch):
    master = Scripted()
    participant = Participant(master, 0.0)
    participant.lock(Advance(batch, None, KEYS), 0.0)
    return master, participant


def opened(*rows):
    master = Scripted(*rows)
    sequencer = Sequencer(master)
    master.confirm()
    return master, sequencer


def submit(sequencer, kind, *keys):
    """Returns the list that the answer will be put in."""
    answers, value = [], Account(1) if kind == "put" else None
    writes = WriteBatch([accounts.operation(Step(kind, key, value)) for key in keys])
    sequencer.submit(writes, accounts.home_of(keys[0], 3), (), 0.0, answers.append)
    return answers


def kinds(answers):
    return [type(answer) for answer in answers]


# 1. Sequencer


def test_a_sequencer_is_silent_until_its_marker_is_committed():
    master = Scripted(parts.share_row(1, share_of((1, 4), 1)))
    sequencer = Sequencer(master)
    sequencer.on_asked(1)
    master.confirm(in_time=False)
    assert master.calls == []
    master.confirm()
    assert [call[:2] for call in master.calls] == [(1, Advance((2, 1), share_of((1, 4), 1)))]


def test_a_sequencer_that_may_not_log_abandons_its_batch():
    master, sequencer = opened()
    answers = submit(sequencer, "put", IN_1, IN_2)
    master.last_scn = 1
    master.grant()
    assert kinds(answers) == [NotReady]
    assert [advance for _, advance, _ in master.calls] == [Advance((2, 2))] * 2


def test_a_sequencer_refuses_what_would_take_its_queue_past_48_mib():
    master = Scripted()
    sequencer, answers = Sequencer(master), []
    put = accounts.operation(Step("put", IN_1, Account(1)))
    writes = WriteBatch([structs.replace(put, document=bytes(limits.MIB))])
    for _ in range(48):  # Each weighs a little more than its document.
        sequencer.submit(writes, 1, (), 0.0, answers.append)
    assert kinds(answers) == [Overloaded]
    assert 47 * limits.MIB < sequencer.queued_bytes <= 48 * limits.MIB
    assert submit(sequencer, "put", IN_1, IN_2) == []


# 2. Lock


def test_rows_that_were_read_after_a_release_are_not_sent():
    _, participant = locked_for((1, 1))
    advance = Advance((1, 1), None, KEYS)
    assert participant.locked_reply(advance, 2, [None], 0)
    participant.finish(Advance((2, 1)))
    assert participant.locked_reply(advance, 2, [None], 0) is None


def test_a_transaction_that_reads_too_much_is_refused():
    master, sequencer = opened()
    answers = submit(sequencer, "read", IN_1, IN_2)
    master.grant(dict.fromkeys([IN_1, IN_2], limits.TRANSACTION_BYTES // 2 + 1))
    master.confirm()
    assert [result.status for results in answers for result in results] == [413]


# 4. Decide


def test_a_silent_partition_fails_only_the_transactions_that_need_it():
    master, sequencer = opened()
    needs_it, does_not = submit(sequencer, "put", IN_1, IN_2), submit(sequencer, "put", IN_0, IN_1)
    master.grant(but=2)
    sequencer.on_alarm(timing.LATE)
    assert kinds(needs_it) == [NotReady]
    for _ in range(3):
        master.confirm()
        master.grant(but=2)
    assert [result.status for result in does_not[0]] == [201, 201]


def test_a_decision_that_is_slow_to_commit_is_told_to_no_partition():
    master, sequencer = opened()
    answers = submit(sequencer, "put", IN_1, IN_2)
    master.grant()
    master.confirm(in_time=False)
    assert (kinds(answers), master.calls) == ([OutcomeUnknown], [])
    master.confirm()
    assert [advance.share.batch for _, advance, _ in master.calls] == [(2, 1)] * 2


def test_an_atomic_read_is_answered_only_under_a_lease():
    master, sequencer = opened()
    answers = submit(sequencer, "read", IN_1, IN_2)
    master.grant()
    master.confirm(lease=False)
    assert kinds(answers) == [NotReady]


def test_what_a_partition_has_seen_expire_stays_expired():
    account = Account(1, until=EPOCH_SECONDS + 1.0, etag="01" * 16)
    row = accounts.operation(Step("merge", IN_1, account)).row
    for seconds, status in ((0, 200), (2, 404)):
        master, sequencer = opened()
        answers = submit(sequencer, "read", IN_1, IN_2)
        master.grant({IN_1: row}, clock=CLOCK + seconds * 10**6)
        master.confirm()
        assert answers[0][0].status == status


def test_a_slice_that_has_been_halved_replays_all_of_its_answer():
    master, sequencer = opened()
    keys, idempotency, answers = [IN_1, (IN_1[0], 1)], Idempotency(b"key", b""), []
    deletes = [accounts.operation(Step("delete", key)) for key in keys]
    sequencer.submit(WriteBatch(deletes, False, idempotency), 1, (), 0.0, answers.append)
    master.grant(dict.fromkeys(keys, limits.TRANSACTION_BYTES))
    master.confirm()
    # An earlier attempt has deleted both meanwhile.
    master.grant(answer=remember(idempotency, [Result(204, 3)] * 2, CLOCK))
    master.confirm()
    assert answers == [[Result(204, 3)] * 2]


# 5. Finish


def test_the_next_generation_finishes_a_share_that_ran_out_of_scns():
    master, participant = locked_for((1, 1))
    advance, replies = Advance((1, 2), share_of((1, 1), 3)), []
    master.last_scn = len(master.entries) + 2
    participant.finish(advance)
    participant.when_advanced(advance, replies.append)
    master.confirm()
    assert replies == [None]
    assert master.lock()
    master.last_scn = inf
    Participant(master, 0.0).finish(advance)
    assert (master.serials(), master.lock()) == ([(1, 1, 0), (1, 1, 1), (1, 1, 2)], None)


def test_a_share_is_logged_only_under_its_own_lock():
    master, participant = locked_for((1, 1))
    participant.finish(Advance((1, 3), share_of((1, 2), 1)))
    assert (master.serials(), master.lock()) == ([], None)


def test_a_partition_that_was_only_read_gets_an_empty_part():
    master, sequencer = opened()
    steps = [Step("put", IN_1, Account(1)), Step("check", IN_2, None, "absent")]
    sequencer.submit(WriteBatch([accounts.operation(step) for step in steps]), 1, (), 0.0, repr)
    master.grant()
    share = Share((2, 1), [Part(Span((2, 1, 0), (1, 2), (1,), CLOCK), CLOCK, ())])
    assert parts.share_in(master.latest(SHARES, parts.share_key(2))) == share


# 6. Ask


def test_a_locked_partition_goes_on_asking():
    master, participant = locked_for((1, 1))
    for turn in (1, 2, 3):
        participant.on_alarm(turn * timing.ASK)
    assert master.asks == 3
    assert master.lock()


def test_a_deposed_sequencer_frees_no_later_lock():
    master, participant = locked_for((2, 1))
    participant.finish(Advance((1, 9)))
    assert master.lock()


# 7. Forget


def test_a_share_is_sent_until_it_is_finished_and_then_forgotten():
    master, sequencer = opened(parts.share_row(1, share_of((1, 4), 1)))
    master.calls.pop()[2](NotReady("waits for its master"), 0.0)
    sequencer.on_alarm(timing.TICK)
    assert [advance.share for _, advance, _ in master.calls] == [share_of((1, 4), 1)]
    master.grant()
    sequencer.on_alarm(2 * timing.TICK)
    assert parts.share_in(master.latest(SHARES, parts.share_key(1))) is None


def test_a_master_without_a_lease_calls_no_share_finished():
    master, replies = Scripted(), []
    participant, advance = Participant(master, 0.0), Advance((1, 2), share_of((1, 1), 1))
    participant.finish(advance)
    participant.when_advanced(advance, replies.append)
    master.confirm(lease=False)
    assert replies == [None]
