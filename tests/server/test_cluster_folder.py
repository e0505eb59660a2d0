"""The data folder of `up`: nodes side by side, older layouts, and a lost coordinator."""

import asyncio
import fcntl
import os
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import pytest

from espresso.server import cluster_folder
from tests.backup.helpers import take_snapshot
from tests.cluster.helpers import espresso, fill, listed_ids
from tests.formats.helpers import QUIET, sql, unpack
from tests.formats.v1.contents import MESSAGES
from tests.node.helpers import refusal_to_start
from tests.support.clusters import PATIENCE, is_settled
from tests.support.servers import Http, Server
from tests.support.up import running_up
from tests.support.waiting import free_port, until

FORMAT_1 = Path(__file__).parents[1] / "formats" / "v1"
KEEP_BACKUPS = "--backup-retention=99999d", "--backup-interval=999999d"

KILLED_MOVE = """
import os, sys
from pathlib import Path
from espresso.server import cluster_folder
import espresso.backup.location

def die(event, arguments, left=[int(sys.argv[2])]):
    if event in ("os.mkdir", "os.rename"):
        left[0] -= 1
        if left[0] < 0:
            os._exit(9)

sys.addaudithook(die)
cluster_folder.lay_out([Path(sys.argv[1])])
"""


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != "lock")
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


async def refusal_of_up(data):
    ended = await espresso("up", f"--data={data}", f"--port={min(free_port(), 65000)}")
    assert ended.returncode == 1
    return ended.stderr


async def until_whole(http, db, documents):
    async def is_whole():
        cluster = (await http.get("/_cluster")).json
        if not all(map(is_settled, cluster["databases"][db]["partitions"])):
            return False
        report = (await http.post("/_cluster/verify", {"database": db})).json
        sums = [list(partition["replicas"].values()) for partition in report.get("partitions", ())]
        copies = sum(found["documents"] for each in sums for found in each if found)
        return copies == documents * len(cluster["nodes"])

    await until(is_whole, PATIENCE)


@pytest.mark.long
async def test_any_nodes_folder_can_be_emptied_while_up_runs_or_is_stopped(tmp_path):
    data = tmp_path / "data"
    async with running_up(tmp_path, 3) as up, Http(up.urls["node-2"]) as http:
        db = await http.create_database(partitions=1)
        await fill(http, db, 20)
        await until_whole(http, db, 20)
        os.kill(up.pids["node-1"], signal.SIGKILL)
        shutil.rmtree(data / "node-1")
        await up.read_announcement()
        await until_whole(http, db, 20)
    assert data.stat().st_mode & 0o777 == 0o700

    shutil.rmtree(data / "node-1")
    async with running_up(tmp_path, 3, flags=[]) as up, Http(up.urls["node-1"]) as http:
        await until_whole(http, db, 20)


@pytest.mark.long
async def test_a_cluster_in_the_old_layout_is_rearranged_and_serve_still_opens_it(tmp_path):
    data = tmp_path / "data"
    shared = f"--coordinator={data / 'coordinator.sqlite'}"
    second = "--node=node-2", shared
    with Server(data, "--node=node-1", shared) as first, Server(data / "node-2", *second):
        async with Http(first.url) as http:
            db = await http.create_database(partitions=2, replicas=2, min_in_sync=1)
            await fill(http, db, 20)
            await until_whole(http, db, 20)
        assert f"{data} is in use" in await refusal_of_up(data)
        first.kill()
        assert f"{data} is in use" in await refusal_of_up(data)
        assert (data / "node.json").exists()

    async with running_up(tmp_path, 2, flags=[]) as up, Http(up.urls["node-1"]) as http:
        await until_whole(http, db, 20)
        assert "is in use" in await asyncio.to_thread(refusal_to_start, data)

    # Whichever node stopped last may have been left as a partition's only replica in sync.
    with Server(data) as first, Server(data / "node-2", *second):
        async with Http(first.url) as http:
            await until_whole(http, db, 20)
            assert await listed_ids(http, db) == list(range(20))
    assert {path.parent.name for path in data.rglob("node.json")} == {"node-1", "node-2"}
    assert not (data / "databases").exists()


async def test_two_datacenters_of_format_1_open_whole(tmp_path):
    data = unpack(FORMAT_1, tmp_path / "data")
    before = contents(data)
    with (data / "west" / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "west is in use" in await refusal_of_up(data)
    assert contents(data) == before

    # `up` makes the links again. The stored ones name ports that are not this test's.
    for name in ("east", "west"):
        sql(data / name / "coordinator.sqlite", "DELETE FROM records WHERE path GLOB 'links/*'")
    async with running_up(tmp_path, 2, flags=KEEP_BACKUPS) as up:
        assert list(up.urls) == ["east node-1", "west node-1"]
        for url in up.urls.values():
            async with Http(url) as http:
                await until(lambda: has_the_messages(http), PATIENCE)
    assert {str(path.parent.relative_to(data)) for path in data.rglob("node.json")} == {
        "east/node-1",
        "west/node-1",
    }


async def has_the_messages(http):
    listed = await http.list_all("/mail/messages")
    return [item["document"] for item in listed] == list(MESSAGES.values())


async def test_a_move_that_is_killed_at_any_step_is_finished_by_the_next_start(tmp_path):
    for steps in count():
        east = unpack(FORMAT_1, tmp_path / str(steps)) / "east"
        whole = {
            f"node-1/{name}" if name.startswith(("databases", "node.json")) else name: data
            for name, data in contents(east).items()
            if not name.startswith("coordinator")
        }
        coordinator = east / "coordinator.sqlite"
        records = sql(coordinator, "SELECT * FROM records")
        move = await asyncio.create_subprocess_exec(
            sys.executable, "-c", KILLED_MOVE, east, str(steps)
        )
        assert await move.wait() in (0, 9)
        if any(east.glob("node-1*")):
            assert sql(coordinator, "PRAGMA user_version") == [(2,)], "0.1 would find no data"
        if (east / "node-1.moving" / "databases").exists() and (east / "node.json").exists():
            halfway = shutil.copytree(east, tmp_path / "halfway")
        cluster_folder.lay_out([east])
        assert {n: d for n, d in contents(east).items() if not n.startswith("coordinator")} == whole
        assert sql(coordinator, "SELECT * FROM records") == records
        if move.returncode == 0:
            break
    with Server(halfway, QUIET, *KEEP_BACKUPS) as server:
        async with Http(server.url) as http:
            assert await has_the_messages(http)


async def test_the_loss_of_the_coordinator_alone_leads_to_a_restore_that_works(tmp_path):
    data = tmp_path / "data"
    async with running_up(tmp_path, 1) as up, Http(up.urls["node-1"]) as http:
        db = await http.create_database(partitions=1)
        await fill(http, db, 20)
        await take_snapshot(http, db)
    (data / "coordinator.sqlite").unlink()

    before = contents(data)
    advice = f"espresso restore DB --as DB --from {data / 'backups'}"
    for message in (await refusal_of_up(data), refusal_to_start(data)):
        assert "coordinator.sqlite is missing" in message
        assert advice in message
    assert contents(data) == before

    # Release 0.1 left an empty coordinator behind at such a start.
    (data / "coordinator.sqlite").touch()
    assert advice in await refusal_of_up(data)

    with Server(tmp_path / "new") as new:
        restored = await espresso(*advice.replace("DB", db).split()[1:], f"--url={new.url}")
        assert restored.returncode == 0, restored
        async with Http(new.url) as http:
            assert await listed_ids(http, db) == list(range(20))


@pytest.mark.parametrize("lost", [["west"], ["east", "west"]], ids=" and ".join)
async def test_a_datacenter_that_has_lost_its_coordinator_is_not_passed_over(tmp_path, lost):
    data = unpack(FORMAT_1, tmp_path / "data")
    sql(data / "east" / "coordinator.sqlite", "DELETE FROM records WHERE path GLOB 'links/*'")
    for name in lost:
        (data / name / "coordinator.sqlite").unlink()
    before = contents(data)
    assert f"--from {data / lost[0] / 'backups'}" in await refusal_of_up(data)
    assert contents(data) == before
