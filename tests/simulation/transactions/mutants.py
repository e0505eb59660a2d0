"""For each rule of docs/internals/sequencer.md, the code with one clause switched off.

Each is exposed by a seed in caught.json, or by a story. Where a clause is for a driver to keep, the
mutant is of its simulated stand-in.
"""

from databus.relay.holdback import Holdback
from espresso.transactions import participant
from espresso.transactions.batch import Batch, Transaction, _LockedRows
from espresso.transactions.participant import Participant
from espresso.transactions.sequencer import Sequencer
from espresso.writes.claims import Claims
from espresso.writes.draft import Draft
from tests.simulation.disk import StoredReplica
from tests.simulation.mutation import one
from tests.simulation.transactions import paths
from tests.transactions import test_rules

# fmt: off
_ALL = [
    one(1, "names-omit-the-generation",
        Sequencer.__init__, "(effects.generation, 1)", "(1, 1)"),
    one(1, "opens-before-its-marker",
        Sequencer._open, "if not is_committed:", "if False:"),
    one(1, "decides-despite-an-obstacle",
        Sequencer._run, "if reason := effects.obstacle():", "if reason := None:"),

    one(2, "new-master-forgets-the-lock",
        Participant.__init__, "self._hold(lock, now)", "pass"),
    one(2, "rows-before-the-lock-commits",
        Participant.when_advanced, "self._effects.when_refusable(",
        "(self._effects.when_refusable if advance.share else lambda tell: tell(True, 0))("),
    one(2, "takes-a-second-lock",
        Participant.lock, "and self._lock is None and advance.batch >= self._newest", ""),
    one(2, "gives-up-its-lock",
        Participant.on_alarm, "self._effects.ask()",
        "self._effects.obstacle() or self.finish(Advance((*self._lock.batch, 0)))"),
    one(2, "sends-rows-of-a-freed-lock",
        Participant.locked_reply,
        "or self._lock is None or self._lock.batch != advance.batch", ""),
    one(2, "unsent-row-is-absent",
        _LockedRows.latest, "raise _Unsent", "return None"),
    one(2, "sets-no-room-aside",
        Batch._want, "2 * transaction.sizes", "0 * transaction.sizes"),
    one(2, "reads-without-limit",
        _LockedRows.__init__, "= transaction.is_too_large", "= False"),

    one(3, "write-ignores-the-lock",
        paths._attempt, "raise _KeyLocked", "pass"),
    one(3, "next-lock-goes-first",
        paths.advance, "await next_turn()", "pass"),
    one(3, "read-ignores-the-lock",
        paths.read_as_master, "not locked.isdisjoint(keys)", "False"),
    one(3, "woken-read-skips-the-commit",
        Participant.when_settled, "(now, wait_for_commit)", "(now, done)"),
    one(3, "read-ignores-a-fresh-release",
        Participant.finish, "self._releases.append((scn, lock.keys))", "pass"),
    one(3, "list-ignores-the-lock",
        paths.list_shop, "key.startswith(prefix)", "False"),
    one(3, "slave-ignores-the-lock",
        participant.is_free_on_slave, "lock is None or", "True or"),
    one(3, "slave-ignores-a-lock-in-doubt",
        participant.is_free_on_slave, 'log.is_settled(LOCKS, b"") and', ""),

    one(4, "batch-misses-its-own-writes",
        Batch._split, "self._rows[partition][row.table, row.key] = row", "pass"),
    one(4, "waits-for-every-lock",
        Sequencer._decide_if_ready, "if waited < timing.LATE or", "if True or"),
    one(4, "tells-before-the-commit",
        Sequencer._run, "effects.when_committed(partial(self._on_committed, shares))",
        "self._on_committed(shares, True, now)"),
    one(4, "takes-a-timeout-for-a-commit",
        Sequencer._on_committed, "if not is_committed:", "if False:"),
    one(4, "refuses-what-it-has-logged",
        Sequencer.end, "_tell_unknown(self._batch.outcomes, reason)", "pass"),
    one(4, "empty-batch-needs-no-lease",
        Sequencer._run, "effects.when_refusable(", "effects.when_committed("),
    one(4, "answer-is-not-locked",
        Transaction.plan, "if self.writes.idempotency:", "if False:"),
    one(4, "retry-in-the-same-batch",
        Batch.run, "or self._is_retry(transaction)", ""),
    one(4, "halving-shortens-a-replay",
        Batch._run_one, "if writes.atomic: partitions", "if True:\n        partitions"),
    one(4, "goes-by-its-own-clock",
        Batch.run, "locked.clock for", "0 for"),

    one(5, "logs-a-part-twice",
        Participant.finish, "if part.span.serial > self._last.serial", ""),
    one(5, "releases-with-the-first-part",
        Participant.finish, "part is remaining[-1]", "part is remaining[0]"),
    one(5, "finishes-another-batch",
        Participant.finish, "and share.batch == lock.batch", ""),
    one(5, "runs-past-the-last-scn",
        Participant.finish, "enumerate(remaining): if self._effects.obstacle():",
        "enumerate(remaining):\n        if False:"),
    one(5, "calls-half-a-share-finished",
        Participant.when_advanced, "if self._lock and self._lock.batch < advance.batch:",
        "if False:"),
    one(5, "logs-no-empty-part",
        Batch._split, "self.parts.setdefault(partition, []).append(part)",
        "self.parts.setdefault(partition, []).extend([part] if own else [])"),
    one(5, "answers-at-the-commit-point",
        Sequencer._on_committed, "self.transactions += 1",
        "outcome.scns = {p: locked.scn for p, locked in batch._locked.items()}; outcome.tell()"),
    one(5, "answer-keeps-no-scn",
        Participant._log_part, "if c.row.table == ANSWERS", "if False"),

    one(6, "never-asks",
        Participant.on_alarm, "self._effects.ask()", "pass"),
    one(6, "asks-only-once",
        Participant.on_alarm, "now + timing.ASK", "inf"),
    one(6, "answers-before-it-is-open",
        Sequencer.on_asked, '("opening", "ended")', '("ended",)'),
    one(6, "calls-its-present-batch-over",
        Sequencer._send, "Advance(self._name,",
        "Advance((self._name[0], self._name[1] + (self._phase != 'idle' and not locks)),"),
    one(6, "frees-a-later-lock",
        Participant.finish, "lock.batch >= advance.batch", "lock.batch == advance.batch"),

    one(7, "forgets-on-any-reply",
        Sequencer._on_reply, "if isinstance(reply, Advanced) and advance.share: "
        "self._on_finished(partition, advance.share, reply)",
        "if advance.share:\n        self._on_finished(partition, advance.share, "
        "reply if isinstance(reply, Advanced) else Advanced(2**62, {}))"),
    one(7, "locks-without-the-share",
        Sequencer._send, "if unfinished else None", "if unfinished and not locks else None"),
    one(7, "sends-a-share-once",
        Sequencer.on_alarm, "self._send(partition)", "pass"),
    one(7, "finished-without-a-lease",
        Participant.when_advanced, "when_refusable(", "when_committed("),
    one(7, "new-sequencer-drops-shares",
        Sequencer._open, "self._unfinished[partition] = _Unfinished(share)", "pass"),
    one(7, "never-forgets",
        Sequencer._on_finished, "self._finished.add(partition)", "pass"),
    one(7, "forgets-the-new-share",
        Sequencer._run, "self._finished -= shares.keys()", "pass"),

    one(8, "stream-holds-nothing-back",
        Holdback._hold, "self._passed[other] < serial", "False"),
    one(8, "waits-for-what-is-behind",
        Holdback.mark_passed, "self._pass(partition, serial)", "pass"),
    one(8, "head-ignores-the-lock",
        paths.head_after_locks, "lambda _: True", "lambda _: False"),

    one(9, "barrier-of-plain-heads",
        paths.barrier, "results = await", "return [max(history.positions) for history in "
        "_hosted(process, 0).world.checkers.histories]; await"),
    one(9, "barrier-before-the-finish",
        Participant.when_advanced, "self._effects.context().last_scn",
        "self._effects.context().last_scn if advance.keys != [] else self._effects.committed"),
    one(9, "rebuild-drops-the-lock",
        StoredReplica.image, "log={}",
        "log={}, rows={id: row for id, row in self.rows.items() if id[0] != -4}"),

    one("claims", "takes-a-live-claim",
        Claims.take, "if may_refuse and (others or stored.overflowed_in):", "if False:"),
    one("claims", "stale-claim-counts",
        Claims._owners, "if row and claim in self._keys_of(row):", "if row:"),
    one("claims", "distant-row-is-absent",
        Draft._row_at, "self.needs[partition, (table, key)] = None", "pass"),
    one("claims", "no-second-plan",
        Draft._row_at, "self.needs[partition, (table, key)] = None",
        "origins or self.needs.setdefault((partition, (table, key)))"),
    one("claims", "expired-owner-stays",
        Claims._owners, "self.expired.append(row)", "pass"),
    one("claims", "expired-owner-counts",
        Claims._owners, "if table.is_live(row, self._clock):", "if True:"),
    one("claims", "link-makes-no-claim",
        Draft._merge, "if table.unique:", "if False:"),
    one("claims", "link-is-refused",
        Draft._merge, "may_refuse=False", "may_refuse=True"),
    one("claims", "link-takes-the-claim-alone",
        Claims.take, "(*others, row.key)", "(row.key,)"),
    one("claims", "shared-value-blocks-its-owner",
        Claims.take, "if key in held:", "if False:"),
    one("claims", "prunes-a-live-claim",
        Claims.prune, "if is_wanted else", "if False else"),
]
# fmt: on

MUTANTS = {mutant.name: mutant for mutant in _ALL}
_SHORT_OF_SCNS = test_rules.test_the_next_generation_finishes_a_share_that_ran_out_of_scns
STORIES = {
    "opens-before-its-marker": test_rules.test_a_sequencer_is_silent_until_its_marker_is_committed,
    "decides-despite-an-obstacle": test_rules.test_a_sequencer_that_may_not_log_abandons_its_batch,
    "sends-rows-of-a-freed-lock": test_rules.test_rows_that_were_read_after_a_release_are_not_sent,
    "reads-without-limit": test_rules.test_a_transaction_that_reads_too_much_is_refused,
    "waits-for-every-lock": (
        test_rules.test_a_silent_partition_fails_only_the_transactions_that_need_it
    ),
    "takes-a-timeout-for-a-commit": (
        test_rules.test_a_decision_that_is_slow_to_commit_is_told_to_no_partition
    ),
    "empty-batch-needs-no-lease": test_rules.test_an_atomic_read_is_answered_only_under_a_lease,
    "goes-by-its-own-clock": test_rules.test_what_a_partition_has_seen_expire_stays_expired,
    "halving-shortens-a-replay": (
        test_rules.test_a_slice_that_has_been_halved_replays_all_of_its_answer
    ),
    "logs-a-part-twice": _SHORT_OF_SCNS,
    "releases-with-the-first-part": _SHORT_OF_SCNS,
    "runs-past-the-last-scn": _SHORT_OF_SCNS,
    "finishes-another-batch": test_rules.test_a_share_is_logged_only_under_its_own_lock,
    "calls-half-a-share-finished": _SHORT_OF_SCNS,
    "logs-no-empty-part": test_rules.test_a_partition_that_was_only_read_gets_an_empty_part,
    "asks-only-once": test_rules.test_a_locked_partition_goes_on_asking,
    "answers-before-it-is-open": (
        test_rules.test_a_sequencer_is_silent_until_its_marker_is_committed
    ),
    "frees-a-later-lock": test_rules.test_a_deposed_sequencer_frees_no_later_lock,
    "sends-a-share-once": test_rules.test_a_share_is_sent_until_it_is_finished_and_then_forgotten,
    "finished-without-a-lease": test_rules.test_a_master_without_a_lease_calls_no_share_finished,
}
"""The mutants that random runs seldom or never expose, each with the scripted test that does."""
