"""Each complaint of each checker, drawn from a small sound history by changing one thing."""

from functools import reduce
from operator import xor

import pytest
from msgspec.structs import replace

from tests.faults.checkers import judge
from tests.faults.checkers.soundness import WORKLOADS
from tests.faults.history import (
    Access,
    Call,
    CatchUp,
    Count,
    Delivery,
    Document,
    Ending,
    Exit,
    Exported,
    Fault,
    History,
    Image,
    Jump,
    Moment,
    Restore,
    SchemaChange,
    SignUp,
    StartOver,
    Step,
    Transfer,
    Write,
)
from tests.faults.site.datacenter import PARTITIONS
from tests.faults.tables import ACCOUNTS, OPENING_BALANCE, partition_of

FIRST, SECOND, THIRD = (Document(f"events/1/{n}", n, f"etag{n}") for n in (1, 2, 3))
WINNER, LOSER = Document("races/1", 4, "etag4"), Document("races/1", 5, "etag5")
RECEIPT = Document("receipts/1/0", 6, "etag6")
COMMITTED = dict(enumerate([FIRST, SECOND, THIRD, WINNER], start=11)) | {20: RECEIPT}
EVERYONE = WITNESS, GROUP, LATE = "witness", "group", "last latecomer"
HERE = partition_of(FIRST.path, PARTITIONS)
PAYER, PAYEE = ACCOUNTS[:2]
BALANCES = dict.fromkeys(ACCOUNTS, OPENING_BALANCE) | {PAYER: 70, PAYEE: 130}
SOURCES = "atomic read", "checkpoint from start", "checkpoint from now", "snapshot"


def call(status, workload="events", at=1, code=""):
    return Call(workload, "node", at, at + 1, status, code)


def reading(consumer, after=0):
    weight = FIRST.weight if after else 0
    return [
        Delivery(consumer, "snapshot_begin", HERE, after),
        Delivery(consumer, "snapshot", HERE, after, (FIRST,) * bool(after), weight),
        Delivery(consumer, "snapshot_end", HERE, after),
        *(
            Delivery(consumer, "transaction", HERE, scn, (document,))
            for scn, document in COMMITTED.items()
            if scn > after
        ),
    ]


def restored(at):
    """Before or after all of the history's calls."""
    is_after, weight = at > 1, reduce(xor, (document.weight for document in COMMITTED.values()))
    partitions = [Image(HERE, 20, weight) if is_after else Image(HERE, 0, 0)]
    balances = dict(BALANCES) if is_after else dict.fromkeys(ACCOUNTS, OPENING_BALANCE)
    moment, receipts = Moment("restore", 11, balances, []), {RECEIPT.path} if is_after else set()
    return Restore(at, 10, 11, 201, "", partitions, moment, receipts, added_fields=int(is_after))


def sound():
    table = {document.path: document for document in COMMITTED.values()}
    others = set(range(PARTITIONS)) - {HERE}
    empty = [Delivery(name, "snapshot_end", p, 0) for name in EVERYONE for p in others]
    return History(
        seed=0,
        planned_seconds=600,
        is_light=True,
        calls=[call(200, workload) for workload in WORKLOADS * 20],
        writes=[
            *(Write(call(201), "east", [COMMITTED[scn]], scn) for scn in (11, 12, 13)),
            Write(call(201, "races"), "east", [WINNER], 14),
            Write(call(201, "races"), "west", [LOSER], 99),
        ],
        accesses=[Access(call(201), "row", (Step("put", 0, 1),), (201,))],
        deliveries=[*reading("witness"), *reading("group"), *reading(LATE, after=11), *empty],
        catch_ups=[CatchUp(LATE, 3, {HERE: 14})],
        restores=[restored(0.5), restored(8)],
        schema_changes=[SchemaChange(1, 6, 7, is_done=True)],
        transfers=[
            Transfer([call(504), call(200)], {PAYER: -30, PAYEE: 30}, RECEIPT.path),
            Transfer([call(504)], {PAYER: -1, PAYEE: 1}, "receipts/1/1"),
        ],
        counts=[Count(call(200, at=3), PAYER, 1)],
        sign_ups=[
            SignUp(call(201), "ann", "a@b"),
            SignUp(call(409, code="duplicate_value"), "bo", "a@b"),
            SignUp(call(504, at=3), "ann", None),
            SignUp(call(201, at=5), "bo", "a@b"),
        ],
        moments=[Moment(source, 3, dict(BALANCES), []) for source in SOURCES],
        exported=[Exported(HERE, 13, SECOND)],
        faults=[Fault("kill-master", "node", 1, 2, fired=True)],
        ending=Ending({"east": table, "west": dict(table)}, [LOSER], {"c": (5, 5)}, dict(BALANCES)),
    )


def forget(history, consumers, scn):
    history.deliveries = [
        d for d in history.deliveries if not (d.consumer in consumers and d.scn == scn)
    ]


def deliver(history, consumer, scn, *documents):
    history.deliveries.append(Delivery(consumer, "transaction", HERE, scn, documents))


def change(items, place, **members):
    items[place] = replace(items[place], **members)


STALE = Access(Call("reads", "node", 3, 4, 404), "row", (Step("read", 0),), (0,))

# fmt: off
HARMS = [
    ("durable", "The table lacks", lambda h: h.ending.tables["east"].pop(SECOND.path)),
    ("durable", "in place of", lambda h: forget(h, EVERYONE, 12)),
    ("durable", "replicas differ",
     lambda h: h.ending.checksums.append({"agree": False, "partitions": []})),
    ("durable", "scrub says", lambda h: h.findings.append(("store1", "The replica differs."))),
    ("linearizable", "No order", lambda h: h.accesses.append(STALE)),
    ("three outcomes", "refused write", lambda h: change(h.writes, 1, call=call(503))),
    ("three outcomes", "twice", lambda h: deliver(h, WITNESS, 21, FIRST)),
    ("three outcomes", "increments", lambda h: h.ending.counts.update(c=(5, 6))),
    ("faithful", "Nobody wrote", lambda h: h.readings.append(replace(FIRST, digest=9))),
    ("ordered stream", "skips 12", lambda h: forget(h, [WITNESS], 12)),
    ("ordered stream", "skips 13", lambda h: forget(h, [GROUP], 13)),
    ("ordered stream", "came after", lambda h: deliver(h, WITNESS, 13, THIRD)),
    ("ordered stream", "differs", lambda h: deliver(h, GROUP, 13, THIRD, FIRST)),
    ("ordered stream", "without a whole snapshot", lambda h: forget(h, [LATE], 11)),
    ("ordered stream", "Every consumer", lambda h: forget(h, EVERYONE, 12)),
    ("ordered stream", "leaves out", lambda h: change(h.catch_ups, 0, reached={HERE: 13})),
    ("ordered stream", "history", lambda h: h.stream_errors.append("history_changed")),
    ("ordered stream", "been kept", lambda h: h.start_overs.append(StartOver(WITNESS, HERE, 3))),
    ("bootstrap", "The snapshot", lambda h: change(h.deliveries, 17, weight=SECOND.weight)),
    ("bootstrap", "add up", lambda h: forget(h, EVERYONE, 20)),
    ("convergent", "and the west", lambda h: h.ending.tables["west"].update({LOSER.path: LOSER})),
    ("convergent", "nor been kept", lambda h: h.ending.conflicts.clear()),
    ("convergent", "had seen", lambda h: change(h.writes, 4, call=call(200, "races"))),
    ("atomic", "does not add up", lambda h: h.moments[3].balances.update({PAYEE: 100})),
    ("atomic", "overdraft", lambda h: h.moments[0].balances.update({PAYER: -1, PAYEE: 201})),
    ("atomic", "its snapshot describes", lambda h: h.changed_files.append("0.avro")),
    ("atomic", "A snapshot has",
     lambda h: change(h.exported, 0, document=replace(SECOND, digest=9))),
    ("atomic", "writes=0) should", lambda h: change(h.counts, 0, writes=0)),
    ("atomic", "writes=3) should", lambda h: change(h.counts, 0, writes=3)),
    ("atomic", "refused transfer", lambda h: change(h.transfers, 0, calls=[call(503)])),
    ("atomic", "no receipt", lambda h: change(h.transfers, 1, calls=[call(200)])),
    ("atomic", "receipts explain", lambda h: h.ending.balances.update({PAYER: 69, PAYEE: 131})),
    ("unique", "Two users", lambda h: h.moments.append(Moment.of("", 3, [{"email": "a@b"}] * 2))),
    ("unique", "while ann had it", lambda h: change(h.sign_ups, 2, call=call(503, at=3))),
    ("recoverable", "not what the stream", lambda h: change(h.restores[1].partitions, 0, scn=13)),
    ("recoverable", "lacks Write", lambda h: change(h.restores, 0, at=2.5)),
    ("recoverable", "lacks Transfer", lambda h: h.restores[1].receipts.clear()),
    ("recoverable", "later Write", lambda h: change(h.restores, 1, at=0.5)),
    ("recoverable", "later Transfer", lambda h: h.restores[0].receipts.add(RECEIPT.path)),
    ("recoverable", "splits", lambda h: h.restores[0].held.balances.update({PAYER: 70})),
    ("recoverable", "two users", lambda h: h.restores[1].held.shared_addresses.append("a@b")),
    ("recoverable", "has 0 added", lambda h: change(h.restores, 1, added_fields=0)),
    ("recoverable", "has 1 added", lambda h: change(h.restores, 0, added_fields=1)),
    ("recoverable", "refused: 410", lambda h: change(h.restores, 0, status=410, start=1)),
    ("recoverable", "refused: 503", lambda h: change(h.restores, 0, status=503)),
    ("recoverable", "is missing", lambda h: h.findings.append(("store1", "A file is missing."))),
    ("bounded", "No answer", lambda h: change(h.calls, 0, end=50, status=0)),
    ("bounded", "Overload", lambda h: change(h.calls, 0, end=9, status=429, code="overloaded")),
    ("bounded", "not ready", lambda h: setattr(h, "stuck", "node is not ready")),
    ("bounded", "1000 MB", lambda h: h.memory.update(node=10**9)),
    ("self-mending", "Room was made", lambda h: h.unmended.append("Room was made")),
    ("self-mending", "A full disk ended",
     lambda h: h.exits.append(Exit("node", 2, "database or disk is full"))),
    ("no crash", "Traceback", lambda h: h.tracebacks.append("Traceback")),
    ("no crash", "Nothing explains", lambda h: h.exits.append(Exit("node", 2, "disk I/O error"))),
    ("no crash", "internal error", lambda h: change(h.calls, 0, status=500)),
    ("a fair trial", "No fault fired", lambda h: change(h.faults, 0, fired=False)),
    ("a fair trial", "never fired",
     lambda h: h.faults.extend([Fault("flood", "", 1, 2, False)] * 3)),
    ("a fair trial", "Only 19 reads", lambda h: h.calls.pop(0)),
    ("a fair trial", "20 of 120 reads", lambda h: h.calls.extend([call(503, "reads")] * 100)),
    ("a fair trial", "no transfers", lambda h: h.transfers.clear()),
    ("a fair trial", "no atomic reads", lambda h: h.moments.pop(0)),
    ("a fair trial", "no checkpoints from start", lambda h: h.moments.pop(1)),
    ("a fair trial", "no checkpoints from now", lambda h: h.moments.pop(2)),
    ("a fair trial", "only 1 snapshots", lambda h: setattr(h, "seconds", 1800)),
    ("a fair trial", "no contested",
     lambda h: change(h.sign_ups, 1, call=call(409, at=2.5, code="duplicate_value"))),
    ("a fair trial", "No restore", lambda h: h.restores.clear()),
    ("a fair trial", "2 of 7 restores", lambda h: h.restores.extend([Restore(1, 1, 2, 503)] * 5)),
    ("a fair trial", "did not come to its end", lambda h: setattr(h, "ending", None)),
    ("a fair trial", "led across only",
     lambda h: forget(h, [WITNESS, GROUP], 0) or forget(h, [LATE], 11)),
]
# fmt: on


def test_a_sound_history_draws_no_complaint():
    assert not any(judge(sound()).values()), judge(sound())


def test_a_short_run_is_not_judged_by_shares_or_rates():
    history = replace(sound(), planned_seconds=0, seconds=1800)
    history.calls.extend([call(503, "reads")] * 100)
    assert not any(judge(history).values())


def test_a_removed_node_may_log_more_before_it_ends():
    history = sound()
    history.faults.append(Fault("remove-node", "node", 1, 1, fired=True))
    history.exits.append(Exit("node", 5, "status 0: INFO Connected to another"))
    assert not any(judge(history).values())


def test_a_clock_that_is_off_blurs_a_moment_by_as_much_and_no_more():
    history = replace(sound(), jumps=[Jump(1, 1, 3)])
    change(history.restores, 0, at=2.9)
    assert not judge(history)["recoverable"]
    change(history.restores, 0, at=3.1)
    assert judge(history)["recoverable"]


def test_a_restore_may_complete_a_transaction_that_its_partition_was_locked_for():
    change((history := sound()).restores[1].partitions, 0, scn=14)
    assert not judge(history)["recoverable"]


def test_a_run_that_is_cut_short_does_not_hold_a_snapshot_to_a_witness_that_lags():
    history = replace(sound(), ending=None)
    for scn in COMMITTED:
        forget(history, [WITNESS], scn)
    assert not judge(history)["bootstrap"]


def test_a_group_may_be_given_a_transaction_again():
    deliver(history := sound(), "group", 13, THIRD)
    assert not any(judge(history).values())


@pytest.mark.parametrize(("checker", "words", "harm"), HARMS, ids=[harm[1] for harm in HARMS])
def test_a_harm_draws_its_complaint(checker, words, harm):
    harm(history := sound())
    assert words in " ".join(judge(history)[checker])
