"""What has no limit on its size is held a page at a time, and crowds are limited in number."""

import asyncio
import json
import platform
import resource
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest
from aiohttp import web

from espresso.model.limits import MIB
from tests.limits.capped import CappedServer
from tests.limits.helpers import get, new_database, post, put, puts, send, succeed, table
from tests.replicator.receivers import Receiver
from tests.router.api.helpers import refused
from tests.support.servers import ESPRESSO
from tests.support.waiting import until

FLAT = 100 * MIB
"""Each test has twice as much data, or more."""
LARGE = "x" * 2_000_000
EVENTS = {"Accept": "text/event-stream"}


@pytest.fixture
def server(tmp_path):
    """A new one each time. Its past stays in the log, where it has no index."""
    flags = "--allow-schema-delete", "--archive-interval=1h", "--relay-buffer=8MB"
    with CappedServer(tmp_path / "data", *flags, program=ESPRESSO) as running:
        yield running


async def versions_of(http, db):
    """The `n` of each, page by page."""
    pages, after = [], ""
    while True:
        page = (await succeed(http, db, get(f"t/a?history=true{after}"))).json
        pages.append([version["document"]["n"] for version in page["versions"]])
        if page["next"] is None:
            return pages
        after = f"&after={page['next']}"


async def ticket_url(http, db, table="t"):
    return (await succeed(http, db, post("_tickets", tables=[table], key=["a"], seconds=600))).json[
        "url"
    ]


async def test_large_versions_come_a_page_at_a_time(http, db):
    await succeed(http, db, *(put({"n": n, "text": LARGE}) for n in range(5)))
    assert await versions_of(http, db) == [[4, 3, 2], [1, 0]]


@pytest.mark.long
async def test_a_page_of_versions_is_measured_as_json(http, db):
    state = {"type": "enum", "name": "State", "symbols": ["s" * 200]}
    types = {"id": "string", "n": "int", "states": {"type": "array", "items": state}}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    await http.delete(f"/_schemas/{db}/t")
    await succeed(
        http, db, table(key=["id"], schema={"type": "record", "name": "R", "fields": fields})
    )
    await succeed(http, db, *(put({"n": n, "states": ["s" * 200] * 10_000}) for n in range(5)))
    assert await versions_of(http, db) == [[4, 3, 2], [1, 0]]


@pytest.mark.long
async def test_the_past_of_a_document_that_fills_the_log(server, http, db):
    await succeed(http, db, *(put({"n": n, "text": LARGE}) for n in range(100)))
    with server.measured() as cost:
        answer = await succeed(http, db, get(f"t/a?at={datetime.now(UTC):%FT%T.%fZ}"))
    assert (answer.json["n"], cost.memory < FLAT) == (99, True), cost


@pytest.mark.long
async def test_a_ticket_for_large_documents_that_change_while_it_opens(server, http, db):
    async def write_all(n):
        for id in range(100):
            assert (await http.put(f"/{db}/files/a/{id}", {"n": n, "text": LARGE})).status < 300

    await succeed(http, db, table("files", key=["owner", "id"]))
    await write_all(1)
    url, shown, rest = await ticket_url(http, db, "files"), {}, b""
    with server.measured() as cost:
        async with http.session.get(f"{url}&follow=false") as stream:
            await write_all(2)  # The stream has begun, and waits to be read.
            while chunk := await stream.content.read(4 * MIB):
                *lines, rest = (rest + chunk).split(b"\n")
                changes = (c for line in lines for c in json.loads(line).get("changes", ()))
                shown |= {change["key"][1]: change["document"]["n"] for change in changes}
    assert (Counter(shown.values()), cost.memory < FLAT) == ({2: 100}, True), cost


@pytest.mark.long
async def test_large_filters_of_writes_are_not_kept(server, http, db):
    with server.measured() as cost:
        for run in range(20):
            ids = [f"{run:020}{n:020}" for n in range(19_000)]
            await succeed(http, db, post("_delete_many", table="t", where={"id": {"$in": ids}}))
    assert cost.memory < FLAT


@pytest.mark.long
async def test_a_webhook_whose_answer_never_ends(server, http, db):
    async def endless():
        while True:
            yield bytes(MIB)

    async def answer(_):
        return web.Response(body=endless())

    async def is_delivered():
        return receiver.requests and (await http.get("/_sinks/hook")).json["lag"] == 0

    await succeed(http, db, put({}))
    async with Receiver() as receiver:
        receiver.fault = answer
        with server.measured() as cost:
            await succeed(http, db, ("PUT", "/_sinks/hook", {"database": db, **receiver.settings}))
            await until(is_delivered)
    assert cost.memory < FLAT


@pytest.mark.long
@pytest.mark.parametrize(("kind", "most"), [("streams", 1000), ("streams for tickets", 2000)])
async def test_streams_of_events_are_limited(http, db, kind, most):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * most), hard))
    url = await ticket_url(http, db) if "tickets" in kind else f"{http.url}/{db}/_changes"
    async with AsyncExitStack() as stack:
        for _ in range(most):
            stream = await stack.enter_async_context(http.session.get(url, headers=EVENTS))
            await stream.content.readuntil(b"checkpoint")
        async with http.session.get(url, headers=EVENTS) as one_more:
            assert f"already serves {most:,} {kind}. Use another." in await one_more.text()
        await succeed(http, db, put({"text": "news"}))
        await stream.content.readuntil(b"news")


@pytest.mark.long
async def test_undos_are_limited(http, db):
    await succeed(http, db, puts([{}] * 10_000))
    undo = post("_undo", **{"from": "2025-01-01T00:00:00Z"}, limit=0)
    answers = await asyncio.gather(*(send(http, db, undo) for _ in range(5)))
    *done, last = sorted(answers, key=lambda answer: answer.status)
    assert "4 undos. Retry" in refused(last, 429, "overloaded")["detail"]
    assert [json.loads(answer.body.splitlines()[-1])["undone"] for answer in done] == [10_000] * 4


@pytest.mark.long
async def test_restores_take_turns(http, db):
    await succeed(http, db, put({"n": 1}))
    copies = [f"copy{number}" for number in range(4)]
    restores = (("POST", "/_restore", {"database": db, "as": name}) for name in copies)
    await asyncio.gather(*(succeed(http, db, restore) for restore in restores))
    assert [(await http.get(f"/{name}/t/a")).json["n"] for name in copies] == [1] * 4


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators have other ways.")
async def test_the_memory_of_a_burst_is_given_back(server, http, db):
    before = server.memory()
    names = [await new_database(http) for _ in range(4)]
    with server.measured() as cost:
        for id in range(6):
            await asyncio.gather(*(succeed(http, name, put({"text": LARGE}, id)) for name in names))
    assert cost.memory > 50 * MIB
    for name in names:
        await http.delete(f"/_schemas/{name}")
    await until(lambda: server.memory() < before + 8 * MIB)
