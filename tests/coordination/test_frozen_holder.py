"""A process freezes while it uses the embedded coordinator's file."""

import asyncio
import os
import signal
import sqlite3
import time
from contextlib import closing, suppress

import pytest

from espresso.coordination.embedded.coordinator import open_embedded
from espresso.coordination.interface import CoordinatorUnavailable, Create
from tests.cluster.helpers import mailbox_in, path, write
from tests.coordination.helpers import listed, other_process
from tests.router.api.helpers import refused
from tests.support.children import SQL_PROCESS, children, locks_on, state_of
from tests.support.clusters import PATIENCE, Cluster
from tests.support.servers import Http, Server
from tests.support.waiting import until

READING, WRITING = "BEGIN; SELECT count(*) FROM records", "BEGIN EXCLUSIVE"


def send(number, pids):
    for pid in pids:
        with suppress(ProcessLookupError):  # A child that has missed a deadline is replaced.
            os.kill(pid, number)


async def freeze_holding(kind, file, pid):
    """Freezes a process with its child, as pausing their container would, inside such a lock."""

    async def is_caught():
        pids = [pid, *children(pid, SQL_PROCESS)]
        send(signal.SIGSTOP, pids)
        await until(lambda: all(state_of(each) in ("T", None) for each in pids))
        if kind in map(locks_on(file).get, pids):
            return True
        send(signal.SIGCONT, pids)
        return False

    await until(is_caught, PATIENCE)


async def test_a_node_that_is_frozen_with_the_lock_is_failed_over_as_usual(tmp_path, slack):
    async with Cluster(tmp_path, 2) as cluster:
        db = await cluster.create_database(partitions=2, replicas=2)
        frozen = await cluster.controller()
        (other,) = set(cluster) - {frozen}
        # A reader makes the node wait with the lock, so that the signal soon catches it.
        with closing(sqlite3.connect(cluster.coordinator_file)) as reader:
            reader.executescript(READING)
            creating = asyncio.create_task(frozen.http.put("/_schemas/another", {}))
            await freeze_holding("WRITE", cluster.coordinator_file, frozen.process.pid)
        frozen.pause()
        started = time.monotonic()
        for partition in range(2):
            # Under a key, a write that went to the frozen master is sent again to the new one.
            where, once = path(db, 1, mailbox_in(partition, 2)), {"Idempotency-Key": str(partition)}
            assert (await other.http.put(where, {}, once)).status == 201
        assert time.monotonic() - started < 8 + slack

        frozen.resume()
        await creating
        assert await cluster.assert_replicas_agree(db) == 2


async def test_a_process_that_is_frozen_with_a_read_lock_loses_it(tmp_path, slack):
    async def is_committed():
        with suppress(CoordinatorUnavailable):
            await coordinator.commit([Create(f"f/{time.monotonic()}", b"")])
            return True

    file = tmp_path / "coordinator.sqlite"
    async with open_embedded(file) as coordinator, other_process("read", "embedded", file) as other:
        await freeze_holding("READ", file, other.pid)
        await until(is_committed, timeout=6 + slack)


async def test_a_node_that_is_frozen_alone_never_has_the_lock(tmp_path):
    file = tmp_path / "coordinator.sqlite"
    async with open_embedded(file) as coordinator, other_process("read", "embedded", file) as other:
        for number in range(50):
            other.send_signal(signal.SIGSTOP)
            await until(lambda: state_of(other.pid) == "T")
            assert other.pid not in locks_on(file)
            await coordinator.commit([Create(f"f/{number}", b"")])
            other.send_signal(signal.SIGCONT)
            await other.stdout.readline()
        (child,) = children(other.pid, SQL_PROCESS)
    await until(lambda: state_of(child) is None)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_the_process_that_runs_the_statements_is_replaced(tmp_path, number):
    before = children(os.getpid(), SQL_PROCESS)
    async with open_embedded(tmp_path / "coordinator.sqlite") as coordinator:
        await coordinator.commit([Create("live/a", b"", ephemeral=True)])
        (child,) = set(children(os.getpid(), SQL_PROCESS)).difference(before)
        os.kill(child, number)
        assert list(await listed(coordinator, "live")) == ["a"]
        assert state_of(child) is None


@pytest.mark.long
@pytest.mark.parametrize("lock", [READING, WRITING])
async def test_nodes_name_another_program_that_keeps_the_lock_and_recover(tmp_path, lock):
    async with Cluster(tmp_path, 2) as cluster:
        shared = await cluster.create_database(partitions=2, replicas=2)
        apart = await cluster.create_database(partitions=2, replicas=1)
        lost, other = cluster["n1"], cluster["n2"]
        own = [p["master"] for p in await cluster.partitions(apart)].index(other.name)

        with closing(sqlite3.connect(cluster.coordinator_file)) as holder:
            holder.executescript(lock)
            lost.pause()
            await until(lambda: "keeps it locked" in other.log, PATIENCE)
            await write(other.http, apart, [1], mailbox_in(own, 2))
            lost.kill()

        await cluster.until_all(shared, lambda p: p["master"] == other.name)
        for partition in range(2):
            await write(other.http, shared, [1], mailbox_in(partition, 2))
        assert "can be used again" in other.log


@pytest.mark.parametrize("table", ["/messages", ""])
async def test_a_drop_whose_commit_gets_no_answer_is_not_called_safe_to_repeat(tmp_path, table):
    with Server(tmp_path / "data", "--allow-schema-delete") as node:
        async with Http(node.url) as http:
            db = await http.create_database(partitions=1)
            with closing(sqlite3.connect(node.data / "coordinator.sqlite")) as holder:
                holder.executescript(READING)
                answer = await http.delete(f"/_schemas/{db}{table}")
            assert "look at GET /_schemas" in refused(answer, 504, "outcome_unknown")["detail"]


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
            assert "keeps it locked" in problem["detail"]
