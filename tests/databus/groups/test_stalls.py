"""A member that is connected but gets nothing done loses its partitions, and no other does."""

import asyncio
from contextlib import aclosing

import pytest

from databus import Consumer
from espresso.concurrency import background
from tests.databus.groups.helpers import (
    Member,
    catch_up,
    eventually,
    group_state,
    join,
    read_until,
    store,
    until_no_lag,
    until_shared,
    write,
)
from tests.support.servers import Http, Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--allow-schema-delete", "--client-timeout=500ms"
    with Server(tmp_path_factory.mktemp("impatient") / "data", *flags) as running:
        yield running


@pytest.fixture
async def http(server):
    async with Http(server.url, keep_alive=False) as connected:
        yield connected


async def member_ids(http, db, name="g"):
    return {member["id"] for member in (await group_state(http, db, name))["members"]}


async def test_a_handler_that_hangs_loses_its_share_until_it_goes_on(server, client, http, db):
    woken = asyncio.Event()

    async def hang(batch):
        if batch.changes:
            await woken.wait()

    async with background() as tasks, Member(server.url, db) as other:
        tasks.start(Consumer(client, db, group="g").run(hang))
        await until_shared(http, db, [6, 6])
        keys = await write(client, db, range(50))
        await eventually(lambda: other.keys == keys)
        await until_no_lag(http, db)
        await until_shared(http, db, [12])
        woken.set()
        await until_shared(http, db, [6, 6])


async def test_members_that_are_slow_idle_or_alone_outlast_one_that_hangs(client, http, db):
    async def stay_a_write_behind(lines):
        cursor = await catch_up(lines)
        while True:
            await write(client, db, range(50))
            await read_until(lines, lambda line: "changes" in line)
            cursor, finished = await catch_up(lines), cursor
            await store(http, db, finished)
            await asyncio.sleep(0.1)  # The pace of the handler.

    idle = await http.create_database(partitions=2)
    async with (
        join(http, db) as slow,
        aclosing(http.follow(db, group="alone")) as alone,
        join(http, idle, since="now") as one,
        join(http, idle) as two,
        background() as tasks,
    ):
        for lines in (slow, alone, one, two):
            await anext(lines)
        tasks.start(stay_a_write_behind(slow))
        groups = (db, "g"), (db, "alone"), (idle, "g")
        before = [await member_ids(http, *group) for group in groups]
        for _ in range(2):  # So that the others have lasted twice as long.
            async with join(http, db) as hung:
                error = await read_until(hung, lambda line: line["type"] == "error")
            assert (error["code"], "--client-timeout" in error["detail"]) == ("unavailable", True)
        await until_shared(http, db, [12])
        assert [await member_ids(http, *group) for group in groups] == before
        assert list(map(len, before)) == [1, 1, 2]
