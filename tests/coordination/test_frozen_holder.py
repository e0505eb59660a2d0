"""A process freezes while it holds the embedded coordinator's file."""

import sqlite3
from contextlib import closing

import pytest

from tests.api.helpers import refused
from tests.cluster.helpers import mailbox_in, write
from tests.support.clusters import PATIENCE, Cluster
from tests.support.servers import Http, Server
from tests.support.waiting import until

READING, WRITING = "BEGIN; SELECT count(*) FROM records", "BEGIN EXCLUSIVE"


@pytest.mark.parametrize("lock", [READING, pytest.param(WRITING, marks=pytest.mark.long)])
async def test_the_others_say_so_serve_what_they_can_and_recover(tmp_path, lock):
    async with Cluster(tmp_path, 2) as cluster:
        shared = await cluster.create_database(partitions=2, replicas=2)
        apart = await cluster.create_database(partitions=2, replicas=1)
        frozen, other = cluster["n1"], cluster["n2"]
        own = [p["master"] for p in await cluster.partitions(apart)].index(other.name)

        # A node holds the lock too briefly for a signal to catch it, so the test holds it instead.
        with closing(sqlite3.connect(tmp_path / "coordinator.sqlite")) as holder:
            holder.executescript(lock)
            frozen.pause()
            await until(lambda: "paused Espresso process" in other.log, PATIENCE)
            await write(other.http, apart, [1], mailbox_in(own, 2))
            frozen.kill()

        await cluster.until_all(shared, lambda p: p["master"] == other.name)
        for partition in range(2):
            await write(other.http, shared, [1], mailbox_in(partition, 2))
        assert "can be used again" in other.log


async def test_three_outcomes_for_an_operators_command_whose_commit_gets_no_answer(tmp_path):
    with Server(tmp_path / "data") as node:
        async with Http(node.url) as http:

            async def has_controller():
                return (await http.get("/_cluster")).json["controller"]

            await until(has_controller)
            with closing(sqlite3.connect(node.data / "coordinator.sqlite")) as holder:
                holder.executescript(READING)
                problem = refused(
                    await http.delete("/_cluster/nodes/node-1"), 504, "outcome_unknown"
                )
            assert "paused Espresso process" in problem["detail"]
