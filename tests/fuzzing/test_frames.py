"""What another node sends, damaged or well formed and hostile, on a real node."""

import asyncio

from hypothesis import given
from hypothesis import strategies as st
from msgspec import msgpack

from espresso.cluster.rpc import messages
from espresso.model.entries import Change, Entry
from espresso.model.keys import encode_key, partition_of
from espresso.model.partitions import Position
from espresso.model.scn import generation_of
from espresso.query.aggregation import Grouping, Value
from espresso.query.filters import Query
from espresso.replication.messages import Append, Replaced, Reply, Superseded
from espresso.storage.log.runs import encode_entries
from espresso.transactions.messages import Advance
from espresso.transactions.parts import Part, Share, Span
from espresso.transport.frames import Answer, Call, Note, Outbox
from espresso.writes.operations import Idempotency, Operation, WriteBatch
from tests.fuzzing.mutations import RANDOM, damaged, examples, hostile
from tests.fuzzing.target import opened
from tests.fuzzing.test_links import plain, row_of

_LAST = Call(2**40, messages.GetStatus())


@examples(20)
@given(st.lists(st.sampled_from([0, 1, 400_000, 1_100_000]), min_size=1, max_size=6))
def test_items_arrive_whole_and_in_order_however_they_are_framed(sizes):
    async def frames():
        outbox, sent = Outbox(), asyncio.Queue()
        for id, size in enumerate(sizes):
            outbox.put(Call(id, bytes(size)))
        draining, calls = asyncio.create_task(outbox.drain_into(sent.put)), []
        while len(calls) < len(sizes):
            calls += msgpack.decode(await sent.get(), type=list[Call[bytes]])
        draining.cancel()
        return [(call.id, len(call.payload)) for call in calls], outbox.size

    assert asyncio.run(frames()) == (list(enumerate(sizes)), 0)


async def exchange(target, frame, until=_LAST.id):
    """Returns once a later call is answered, or the node has closed the connection."""
    health = (await target.http.get("/_health")).json
    headers = {"Espresso-To": f"2/{health['cluster']}/{health['node']}", "Espresso-From": "other"}
    async with target.http.session.ws_connect(
        f"{target.http.url}/_peer", headers=headers
    ) as socket:
        await socket.send_bytes(frame)
        await socket.send_bytes(msgpack.encode([_LAST]))
        async for message in socket:
            if any(a.id == until for a in msgpack.decode(message.data, type=list[Answer])):
                return


def valid_calls(target):
    database, positions, *_ = opened(target.lines()[-1]["cursor"])
    history, scn, *_ = positions[0]
    at, key, after = (database, 0), ("bob", 1), {0: Position(history, scn - 1)}
    write = WriteBatch([Operation("put", 1, key, b"{}")], idempotency=Idempotency(b"k", b"f"))
    query = Query(("reads>=0",), "hi", (("subject", False),))
    scan = messages.Scan(*at, [0, 1], 2, b"", query, b"3 a", False, 2, False, "master")
    calls = [
        messages.Write(*at, 0, write),
        messages.Read(*at, 0, [(1, encode_key(key))], "master"),
        scan,
        messages.IndexReport(*at, 2),
        messages.Heads(*at, [0, 1]),
        messages.ReadLog(*at, after, 0.0),
        messages.PinLog(*at, 1, {0: scn}),
        messages.Backlogs(*at, after),
        messages.ComputeChecksum(*at, 0, scn),
        messages.ReadAtOnce(*at, {0: [(1, encode_key(key))]}),
        messages.CountWords(*at, [0, 1], 2, b"", "hi h*", 1),
        messages.Aggregate(*at, scan, Grouping(("mailbox",), (Value("n", "$sum", "reads"),)), ""),
        messages.SearchLog(*at, 0, after[0], scn, (0, 2**62), [(2, encode_key(key))]),
        messages.Sequence(*at, 0, write, [(1, (2, encode_key(("ann", 0))))]),
        messages.Migrate(*at, 0, 2, b""),
        messages.Weigh(*at, 0),
        messages.LogEnd(*at, 0),
        messages.AskSequencer(*at, 1),
        messages.HandOver(*at, {0: "other"}),
    ]
    assert msgpack.decode(msgpack.encode(calls), type=list[messages.Request])
    return [Call(1, call) for call in calls]


@examples(2)
@given(random=RANDOM)
def test_a_hostile_call_is_answered_or_ends_only_its_link(target, random):
    for call in valid_calls(target) * 2:
        tag, id, payload = plain(call)
        index = random.randrange(3, len(payload))
        payload[index] = hostile(payload[index], random)
        target.run(exchange(target, msgpack.encode([[tag, id, payload]])))
    target.require_well()


@examples(1)
@given(random=RANDOM)
def test_a_hostile_message_of_a_sequencer_or_about_a_node_ends_only_its_link(target, random):
    """The share is of a batch that holds no lock, so nothing of it may be written."""
    cursor = target.lines()[-1]["cursor"]
    database, key = opened(cursor)[0], encode_key(("bob", 1))
    share = Share((0, 7), [Part(Span((0, 7, 0), (0, 1), (0,)), 3, (Change(row_of(1)),))])
    for request in [
        messages.AdvancePartition(database, 0, 0, Advance((0, 8), share)),
        messages.AdvancePartition(database, 0, 1, Advance((0, 9), None, [(2, key, 9)], 9)),
        messages.Barrier(database, 0),
        messages.SweepClaims(database, 0),
        messages.Records(database, 0),
        messages.HealthReport("other", messages.Health(refusals={database: {0: "No."}})),
        messages.AwaitToken("name", None),
        messages.FlushArchive(database),
        messages.Refresh(database, 0),
        messages.PauseApply(database, 0, 0),
        messages.SinkReport(),
        messages.Drain(True),
    ] * 4:
        frame = [Call(1, hostile(plain(request), random))]
        target.run(exchange(target, msgpack.encode(frame)))
    target.run(exchange(target, msgpack.encode([Call(1, messages.Drain(False))]), until=1))
    assert [line for line in target.lines(since=cursor) if "origin" in line] == []
    target.require_well()


@examples(2)
@given(random=RANDOM)
def test_a_damaged_frame_ends_only_its_link(target, random):
    for call in valid_calls(target) * 2:
        target.run(exchange(target, damaged(msgpack.encode([call]), random)))
    target.require_well()


@examples(2)
@given(random=RANDOM)
def test_a_spoilt_message_between_replicas_ends_only_its_link(target, random):
    """Of another history: a replica has to believe what is said of its own."""
    entry = Entry(2, 1, 3, 4, "east", (Change(row_of(1), row_of(2)),))
    header = 7, 1, 1, 0.5
    database = valid_calls(target)[0].payload.database
    appended, reply = Append(*header, 1, 1, ()), Reply(*header, 9, True, 2)
    for message in [appended, appended, reply, Superseded(7, 2), Replaced(7, 1)] * 4:
        entries = encode_entries([entry]) if message is appended else b""
        frame = [Note(messages.Replicate(database, [(0, message, entries)]))]
        target.run(exchange(target, damaged(msgpack.encode(frame), random)))
        target.run(exchange(target, msgpack.encode(hostile(plain(frame), random))))
    target.require_well()


@examples(2)
@given(random=RANDOM)
def test_a_stranger_s_bundle_of_the_right_history_changes_nothing(target, random):
    """Its appends are of a former generation, and its replies are from no slave."""
    cursor = target.lines()[-1]["cursor"]
    database, positions, *_ = opened(cursor)
    for _ in range(10):
        bundle = []
        for partition, (history, scn, *_) in positions.items():
            now, entry = generation_of(scn), Entry(scn + 1, scn, 3, changes=(Change(row_of(1)),))
            for message in (
                Append(history, now - 1, 1, 0.5, scn, scn + 1, ()),
                Reply(history, now, 1, 0.5, 9, True, scn),
                Superseded(history, now),
                Replaced(history, now),
            ):
                fields, entries = plain(message), encode_entries([entry])
                changed = msgpack.encode(hostile(plain([entry]), random))
                entries = random.choice([entries, changed, damaged(entries, random)])
                rest = hostile(fields[3:], random) if random.random() < 0.3 else None
                fields[3:] = rest if isinstance(rest, list) else fields[3:]
                bundle.append((partition, fields, entries))
        target.run(exchange(target, msgpack.encode([Note(messages.Replicate(database, bundle))])))
    assert [line for line in target.lines(since=cursor) if "origin" in line] == []
    target.require_well()


def test_a_transaction_that_needs_its_own_row_elsewhere_writes_it_where_it_belongs(target):
    database, key = valid_calls(target)[0].payload.database, ("bob", 7)
    other, write = 1 - partition_of("bob", 2), WriteBatch([Operation("put", 1, key, b"{}")])
    call = messages.Sequence(database, 0, other, write, [(other, (1, encode_key(key)))])
    target.run(exchange(target, msgpack.encode([Call(1, call)]), until=1))
    assert target.ask("GET", "/messages/bob/7").status == 200
    target.require_well()


def test_an_unknown_accumulator_ends_only_its_link(target):
    (call,) = (c for c in valid_calls(target) if isinstance(c.payload, messages.Aggregate))
    target.run(exchange(target, msgpack.encode([call]).replace(b"$sum", b"$sun"), until=1))
    target.require_well()


def test_a_name_that_is_not_utf_8_ends_only_its_link(target):
    frame = msgpack.encode([Call(1, messages.AwaitToken("name", None))])
    target.run(exchange(target, frame.replace(b"name", b"nam\xff")))
    target.require_well()


def test_a_hold_that_cannot_be_stored_does_not_stop_the_node(target):
    database = valid_calls(target)[0].payload.database
    pin = messages.PinLog(database, 0, 2**63, {0: 2**63})
    target.run(exchange(target, msgpack.encode([Call(1, pin)])))
    target.require_well()
