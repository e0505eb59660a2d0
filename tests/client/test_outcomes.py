"""Three outcomes: a write is done, certainly not applied, or unknown."""

import asyncio
import time
from datetime import UTC, datetime
from functools import partial

import pytest
from aiohttp import web

from espresso import (
    Client,
    Increment,
    NoServer,
    OutcomeUnknown,
    PreconditionFailed,
    Put,
    SetupError,
    SyncClient,
    Unavailable,
    Written,
)
from tests.client.helpers import patiently
from tests.support.servers import Server
from tests.support.waiting import free_port, until

KEY = ("bob", 1)


async def losing_the_answer(proxy, write, is_applied, *, heal=True):
    proxy.stall(replies_only=True)
    writing = asyncio.ensure_future(write)
    await until(is_applied)
    proxy.cut()
    if heal:
        proxy.heal()
    return await writing


@pytest.fixture
async def proxied(proxy, db):
    async with Client(proxy.url) as client:
        await client.table(db, "messages").count(where={"id": 1})  # It learns the schema too.
        yield client


@pytest.fixture
async def hasty(proxy, db):
    async with Client(proxy.url, timeout=4) as client:
        await patiently(lambda: client.table(db, "messages").count(where={"id": 1}))
        yield client


def has_reads(messages, count):
    async def condition():
        found = await messages.get(KEY)
        return found and found.document["reads"] == count

    return condition


async def test_a_retry_applies_once(proxy, proxied, db, messages):
    await messages.put(KEY, {})
    write = proxied.table(db, "messages").increment(KEY, {"reads": 1})
    written = await losing_the_answer(proxy, write, has_reads(messages, 1))
    found = await messages.get(KEY)
    assert (found.document["reads"], found.etag) == (1, written.etag)


@pytest.mark.parametrize("whole", [True, False], ids=["database", "table"])
async def test_a_drop_is_not_repeated_on_what_has_its_name_since(proxy, proxied, client, db, whole):
    async def is_made_again():
        known = (await client.schemas.databases()).get(db)
        if is_gone := not known or "messages" not in known.tables:
            await client.schemas.put_table(db, "messages", key=["mailbox", "id"])
            await client.table(db, "messages").put(KEY, {"subject": "new"})
        return is_gone

    schemas = proxied.schemas
    drop = schemas.delete_database(db) if whole else schemas.delete_table(db, "messages")
    with pytest.raises(OutcomeUnknown, match="was not sent again"):
        await losing_the_answer(proxy, drop, is_made_again)
    assert (await client.table(db, "messages").get(KEY)).document["subject"] == "new"


async def test_a_retried_bulk_request_applies_once(proxy, proxied, db, messages):
    operations = [Put("messages", KEY, {}), Increment("messages", KEY, {"reads": 1})]
    operations.append(Put("messages", ("ann", 1), {"reads": "many"}))
    done = await losing_the_answer(proxy, proxied.bulk(db, operations), has_reads(messages, 1))
    assert [type(result) for result in done.results] == [Written, Written, OutcomeUnknown]
    assert done.results[1].etag == (await messages.get(KEY)).etag


async def test_an_applied_conditional_put_does_not_come_back_refused(proxy, proxied, db, messages):
    write = proxied.table(db, "messages").put(KEY, {"reads": 1}, if_none_match="*")
    assert (await losing_the_answer(proxy, write, has_reads(messages, 1))).key == KEY


async def test_aiohttp_hides_no_attempt(proxy, proxied, db):
    """Its silent resend would make the refusal of the second attempt pass for the outcome."""
    proxy.stall()
    write = asyncio.create_task(proxied.table(db, "messages").put(KEY, {}, if_match='"other"'))
    for _ in range(5):
        await asyncio.sleep(0)
    proxy.cut()
    proxy.heal()
    with pytest.raises(OutcomeUnknown, match="If-Match failed"):
        await write


async def test_an_attempt_may_be_applied_after_its_retry_was_refused(messages):
    """This is why such a refusal settles nothing. The two attempts arrive out of order."""
    await messages.put(KEY, {})
    attempt = partial(messages.put, KEY, {"reads": 1}, if_none_match="*", idempotency_key="late")
    with pytest.raises(PreconditionFailed):
        await attempt()
    await messages.delete(KEY)
    assert (await attempt()).created


async def test_an_unknown_outcome_is_settled_under_its_key(proxy, hasty, db, messages):
    await messages.put(KEY, {})
    write = hasty.table(db, "messages").increment(KEY, {"reads": 1})
    with pytest.raises(OutcomeUnknown) as unknown:
        await losing_the_answer(proxy, write, has_reads(messages, 1), heal=False)
    key = unknown.value.extra["idempotency_key"]
    await messages.increment(KEY, {"reads": 1}, idempotency_key=key)
    assert await has_reads(messages, 1)()


@pytest.mark.parametrize("turns", range(1, 5))
async def test_a_close_that_is_cancelled_leaves_no_connection(proxy, db, turns):
    client = Client(proxy.url)
    await client.table(db, "messages").put(KEY, {})
    closing = asyncio.create_task(client.close())
    for _ in range(turns):
        await asyncio.sleep(0)
    closing.cancel()
    await asyncio.wait([closing])
    # An idle connection that was left open would be closed after 15 s.
    await until(lambda: proxy.is_idle, timeout=12)


@pytest.mark.parametrize("is_blocking", [False, True])
async def test_closing_leaves_a_write_that_was_sent_unknown(
    proxy, db, messages, is_blocking, slack
):
    def run(method, *arguments):
        return asyncio.to_thread(method, *arguments) if is_blocking else method(*arguments)

    client = (SyncClient if is_blocking else Client)(proxy.url)
    table = client.table(db, "messages")
    await run(table.put, KEY, {})
    proxy.stall(replies_only=True)
    write = asyncio.create_task(run(table.increment, KEY, {"reads": 1}))
    await until(has_reads(messages, 1))
    async with asyncio.timeout(5 + slack):
        await run(client.close)
        with pytest.raises(OutcomeUnknown, match="closed") as unknown:
            await write
    key = unknown.value.extra["idempotency_key"]
    await messages.increment(KEY, {"reads": 1}, idempotency_key=key)
    assert await has_reads(messages, 1)()
    with pytest.raises(Unavailable, match="closed"):
        await run(table.put, KEY, {})


@pytest.mark.parametrize("knows_schema", [False, True])
async def test_the_wait_for_a_schema_is_part_of_the_timeout(
    proxy, db, monkeypatch, knows_schema, slack
):
    monkeypatch.setattr("espresso.client.declared._FRESH_SECONDS", 0)
    async with Client(proxy.url, timeout=1) as client:
        table, document = (
            client.table(db, "messages"),
            {"subject": datetime(2024, 5, 31, tzinfo=UTC)},
        )
        await patiently(lambda: table.put(KEY, document if knows_schema else {}))
        proxy.stall()
        started = time.monotonic()
        writes = [table.put(KEY, document) for _ in range(6)]
        errors = await asyncio.gather(*writes, return_exceptions=True)
        assert time.monotonic() - started < 1.9 + slack
        # With the last schema, the write itself is sent.
        assert {type(e) for e in errors} == {OutcomeUnknown if knows_schema else Unavailable}


async def test_a_silent_connection_is_replaced_and_the_wait_has_an_end(proxy, hasty, db):
    proxy.stall()
    accepted = proxy.accepted
    read = asyncio.create_task(hasty.table(db, "messages").get(KEY))
    await until(lambda: proxy.accepted > accepted)
    with pytest.raises(Unavailable, match="No node answered within 4 s"):
        await read


async def test_a_write_that_was_never_sent_is_unavailable_and_a_restart_is_waited_for(tmp_path):
    with Server(tmp_path / "data") as server:
        async with Client(server.url, timeout=0.5) as hasty, Client(server.url) as patient:
            await patiently(hasty.cluster), await patient.cluster()
            server.kill()
            with pytest.raises(Unavailable):
                await hasty.cluster()
            with pytest.raises(Unavailable, match="connection refused"):
                await hasty.schemas.put_database("mail")
            made, _ = await asyncio.gather(patient.schemas.put_database("mail"), server.restart())
            assert made.name == "mail"


async def test_no_server_is_a_quick_error(slack):
    async with Client(f"http://127.0.0.1:{free_port()}") as client, asyncio.timeout(2 + slack):
        with pytest.raises(NoServer, match=r"connection refused.*espresso up"):
            await client.table("mail", "messages").put(KEY, {})


@pytest.mark.parametrize(
    ("health", "cause"),
    [({}, "something else answers"), ({"node": "n", "cluster": "c"}, "older than this client")],
)
async def test_a_stranger_or_an_older_server_gets_neither_writes_nor_the_token(health, cause):
    seen = []

    async def welcome(request):
        seen.append((request.method, request.headers.get("Authorization")))
        return web.json_response({"status": "ok", **health})

    runner, port = web.ServerRunner(web.Server(welcome)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    async with Client(f"http://127.0.0.1:{port}", token="secret") as client:
        with pytest.raises(NoServer, match=cause):
            await client.table("mail", "messages").put(KEY, {})
    await runner.cleanup()
    assert seen == [("GET", None)]


async def test_dead_and_hung_urls_do_not_delay_the_first_request(server, proxy, db, slack):
    proxy.stall()
    urls = [f"http://127.0.0.1:{free_port()}", proxy.url, server.url]
    async with Client(urls) as client, asyncio.timeout(3 + slack):
        await client.table(db, "messages").put(KEY, {})


async def test_the_token_is_a_bearer_header(proxy):
    sent = bytearray()

    def overhear(reader, writer, accept=proxy._accept):
        feed = reader.feed_data
        reader.feed_data = lambda data: (sent.extend(data), feed(data))
        accept(reader, writer)

    async with await asyncio.start_server(overhear, "127.0.0.1", 0) as tap:
        url = f"http://127.0.0.1:{tap.sockets[0].getsockname()[1]}"
        async with Client(url, token="secret") as client:
            await client.cluster()
    assert b"Authorization: Bearer secret\r\n" in sent


@pytest.mark.parametrize(
    "url",
    ["", "localhost:7400", "ftp://localhost", "http://", "http://localhost:port", "http://[::1",
     "http://localhost:70000", "http://a..b", "http://localhost?x=1", "http://me:pw@localhost", []],
)  # fmt: skip
def test_a_malformed_url(url):
    with pytest.raises(SetupError, match="URL") as refusal:
        Client(url)
    assert "pw" not in str(refusal.value)


async def test_a_forked_child_reaches_the_nodes_that_its_parent_knew(client):
    await client.cluster()
    async with Client(f"http://127.0.0.1:{free_port()}") as child:
        child._nodes.inherit(client._nodes)
        assert (await child.cluster()).nodes
