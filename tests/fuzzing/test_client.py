"""What the client, the consumer and a link make of answers that are damaged, or hostile."""

import asyncio
from contextlib import AsyncExitStack, suppress
from itertools import pairwise
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from hypothesis import given

from databus.batcher import Batcher
from espresso import Client, Put
from espresso.client.streams import LineStream
from espresso.cluster.metadata.records import LinkRecord
from espresso.model.errors import EspressoError, Refused, Unavailable
from espresso.model.json_text import compact_json
from replicator.protocol import Difference, HelloAnswer, Welcome, pack
from replicator.targets.link.connection import LinkConnection
from tests.fuzzing.mutations import RANDOM, damaged, examples, hostile, or_refused
from tests.fuzzing.test_links import plain
from tests.support.clusters import reserve_ports

_TIME = "2030-05-31T13:45:30Z"
_PROBLEM = {"title": "Conflict", "status": 409, "code": "conflict", "detail": "No.", "key": [1]}
_WRITTEN = {"status": 201, "key": ["a"], "etag": '"a"', "scn": 2}
_ITEM = {"key": ["a"], "etag": '"a"', "document": {"n": 1.5}}
_AT = {"partition": 0, "history": "7", "scn": 2}
_CHANGE = {"op": "put", "table": "t", "schema_version": 1, **_ITEM}
_STREAM = [
    {"type": "assignment", "partitions": [0, 1], "epochs": [3, 4]},
    {"type": "snapshot_begin", **_AT, "id": "a"},
    {"type": "transaction", **_AT, "time": _TIME, "origin": "east", "changes": [_CHANGE]},
    {"type": "checkpoint", "cursor": "c", "caught_up": True},
    {"type": "error", **_PROBLEM},
]
_COUNTS = dict.fromkeys(["undone", "deleted", "unchanged", "left_alone"], 1)
_UNDO = [
    {"type": "span", "from": _TIME, "to": _TIME},
    {"type": "document", "table": "t", "key": ["a"], "time": _TIME, "change": "created"},
    {"type": "summary", **_COUNTS, "dropped_tables": []},
]
_HEADERS = {"ETag": '"a"', "Espresso-SCN": "2", "Espresso-Schema-Version": "1"}
_PUT = Put("t", "a", {})
_CALLS = [
    (lambda c, t: t.put("a", {}), [_WRITTEN]),
    (lambda c, t: t.update("a", {"$inc": {"n": 1}}), [{**_WRITTEN, **_ITEM}]),
    (lambda c, t: t.page(), [{"documents": [_ITEM], "next": None}]),
    (lambda c, t: t.count(where={"n": 1}), [{"groups": [{"count": 1}], "next": None}]),
    (lambda c, t: t.get_many(["a", "b"]), [{"results": [{**_ITEM, "status": 200}, _PROBLEM]}]),
    (lambda c, t: t.delete_many(where={}), [{"changed": 1, "next": None, "errors": [_PROBLEM]}]),
    (lambda c, t: t.revert("a", _TIME), [{"changed": True, "etag": '"a"'}]),
    (lambda c, t: t.get("a"), [{"n": 1.5}]),
    (lambda c, t: c.transaction("db", [_PUT]), [{"scn": 2, "results": [_WRITTEN]}]),
    (lambda c, t: c.bulk("db", [_PUT, _PUT]), [{"results": [_WRITTEN, _PROBLEM]}]),
    (lambda c, t: c.undo("db", _TIME), _UNDO),
    (lambda c, t: t.delete("a"), [_PROBLEM]),
]


def spoilt(lines, random):
    """As text, with one of them changed."""
    texts, index = list(map(compact_json, lines)), random.randrange(len(lines))
    changed = compact_json(hostile(lines[index], random))
    texts[index] = random.choice([changed, changed, changed, damaged(texts[index], random)])
    return texts


@examples(10)
@given(RANDOM)
def test_a_spoilt_line_of_a_stream_raises_only_our_errors(random):
    for _ in range(40):
        with suppress(EspressoError):
            for batch in Batcher().feed(spoilt(_STREAM, random)):
                assert all(change.op in ("put", "delete") for change in batch.changes)


async def serve(stack, handler):
    runner, port = web.ServerRunner(web.Server(handler)), reserve_ports(stack)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port).start()
    return f"http://127.0.0.1:{port}"


async def call_each(random):
    """Each call gets a spoilt answer, and a refusal if it asks again."""
    answers = []

    async def answer(request):
        if request.path == "/_health":
            return web.json_response({"status": "ok", "node": "n", "cluster": "c"})
        if request.path.startswith("/db/") and answers:
            return answers.pop()
        return web.json_response(_PROBLEM, status=409)

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(await serve(stack, answer)))
        for call, lines in _CALLS * 5:
            body = b"".join(line + b"\n" for line in spoilt(lines, random))
            headers = {name: value for name, value in _HEADERS.items() if random.random() < 0.8}
            status = 409 if lines == [_PROBLEM] else 200
            answers[:] = [web.Response(body=body, status=status, headers=headers)]
            with suppress(EspressoError):
                await call(client, client.table("db", "t"))


@examples(3)
@given(RANDOM)
def test_a_spoilt_answer_raises_only_our_errors(random):
    asyncio.run(call_each(random))


async def greet_often(random):
    difference = Difference("t", "search", ("a",), ())
    welcome = HelloAnswer(Welcome("target", frozenset([7])), [difference])

    async def answer(request):
        if request.path == "/_health":
            (spoilt_health,) = spoilt([{"cluster": "c"}], random)
            return web.Response(body=random.choice([spoilt_health, *[b'{"cluster": "c"}'] * 3]))
        if random.random() < 0.3:
            status = random.choice([401, 409, 500])
            return web.Response(body=spoilt([_PROBLEM], random)[0], status=status)
        changed = pack(hostile(plain(welcome), random))
        return web.Response(body=random.choice([changed, damaged(pack(welcome), random)]))

    async with AsyncExitStack() as stack:
        link = LinkRecord("id", (await serve(stack, answer),), ("db",), target_cluster="c")
        session = await stack.enter_async_context(aiohttp.ClientSession())
        for _ in range(25):
            with or_refused((Refused, Unavailable)):
                said = await LinkConnection("out", link, session).post("/", None, HelloAnswer)
                assert isinstance(said, HelloAnswer)


@examples(2)
@given(RANDOM)
def test_a_spoilt_answer_of_a_link_s_target_fails_only_its_call(random):
    asyncio.run(greet_often(random))


@pytest.mark.parametrize(
    "line",
    [
        b'{"type": "assignment", "partitions": [0], "epochs": []}',
        b'{"type": "error", "status": "409", "code": "conflict", "detail": "No."}',
        b'{"type": "error"}',
        b'{"type": "checkpoint", "other": ' + b"[" * 100_000,
    ],
    ids=["epochs", "status", "bare", "deep"],
)
def test_a_line_that_no_server_sends_is_an_error_of_no_particular_kind(line):
    with pytest.raises(EspressoError) as raised:
        list(Batcher().feed([line]))
    assert type(raised.value) is EspressoError


@examples(5)
@given(RANDOM)
def test_a_stream_gives_its_whole_lines_wherever_it_is_cut(random):
    async def lines_of(pieces):
        async def readany():
            return pieces.pop(0) if pieces else b""

        response, lines = SimpleNamespace(content=SimpleNamespace(readany=readany)), []
        stream = LineStream(None, SimpleNamespace(url="node"), response)
        with suppress(Unavailable):
            while True:
                lines += await stream.read(60)
        return lines

    for _ in range(5):
        data = b"\n".join(spoilt(_STREAM, random))
        cuts = sorted({0, len(data), *random.sample(range(len(data)), 20)})
        pieces = [data[start:end] for start, end in pairwise(cuts)]
        assert asyncio.run(lines_of(pieces)) == data.split(b"\n")[:-1]
