"""Replicas move as nodes come and go, and stay put when there is no good plan."""

import sys
from collections import Counter
from pathlib import Path

from tests.cluster.helpers import fill, listed_ids, stored
from tests.cluster.load import under_load
from tests.support.clusters import PATIENCE, Cluster
from tests.support.waiting import until


async def test_a_whole_zone_can_fail(tmp_path):
    async with Cluster(tmp_path, 0) as cluster:
        await cluster.start(*[await cluster.define(f"--zone={zone}") for zone in "xxyy"])
        zones = {node["name"]: node["zone"] for node in (await cluster.state())["nodes"]}
        db = await cluster.create_database(replicas=2)
        for partition in await cluster.partitions(db):
            assert sorted(zones[node] for node in partition["in_sync"]) == ["x", "y"]
        await fill(cluster.http, db, 100)
        cluster["n1"].kill()
        cluster["n2"].kill()
        assert await listed_ids(cluster.http, db) == list(range(100))
        await fill(cluster.http, db, 100, subject="again")


async def test_a_new_node_takes_its_share_and_a_removed_one_gives_it_up(tmp_path):
    async with Cluster(tmp_path, 2) as cluster:
        db = await cluster.create_database(replicas=2)
        refused = await cluster.http.delete("/_cluster/nodes/n1")
        assert (refused.status, "Add a node first" in refused.json["detail"]) == (409, True)

        async with under_load(cluster.urls, db) as load:
            await cluster.add()
            await until(lambda: holds_replicas(cluster, db, "n3"), PATIENCE)
            partitions = await cluster.settled(db)
            assert list(Counter(p["master"] for p in partitions).values()) == [4] * 3
            assert list(Counter(n for p in partitions for n in p["in_sync"]).values()) == [8] * 3
            await load.progress()

            leaving = await cluster.controller()
            assert (await cluster.http.delete(f"/_cluster/nodes/{leaving}")).status == 202
            await until(lambda: not leaving.is_running, PATIENCE)
            assert leaving.process.returncode == 0

        assert leaving.name not in {node["name"] for node in (await cluster.state())["nodes"]}
        assert not await holds_replicas(cluster, db, leaving.name)
        assert await cluster.assert_replicas_agree(db) == 12


async def test_a_node_that_stays_away_is_replaced_and_can_then_be_forgotten(tmp_path):
    async with Cluster(tmp_path, 3, "--replace-after=500ms") as cluster:
        db = await cluster.create_database(replicas=2)
        await fill(cluster.http, db, 100)
        cluster["n3"].kill()
        await cluster.until_all(db, lambda p: p["in_sync"] == ["n1", "n2"])
        assert await cluster.assert_replicas_agree(db) == 100

        async def is_forgotten():
            return len((await cluster.state())["nodes"]) == 2

        assert (await cluster.http.delete("/_cluster/nodes/n3")).status == 202
        await until(is_forgotten, PATIENCE)


async def test_replicas_can_be_raised_and_lowered(tmp_path):
    async with Cluster(tmp_path, 3) as cluster:
        db = await cluster.create_database(replicas=1)
        await fill(cluster.http, db, 100, subject="counted")
        for replicas in (3, 1):
            assert (await cluster.http.put(f"/_schemas/{db}", {"replicas": replicas})).status == 200
            await cluster.until_all(db, lambda p, wanted=replicas: len(p["in_sync"]) == wanted)
            assert await cluster.assert_replicas_agree(db) == 100
        # One row for each document, and at most one entry.
        await until(lambda: 100 < sum(stored(node, "counted") for node in cluster) <= 200)


async def test_a_planner_that_raises_leaves_the_placement_as_it_was(tmp_path):
    bug = tmp_path / "bug"
    launcher = [sys.executable, Path(__file__).with_name("failing_planner.py"), bug]
    async with Cluster(tmp_path, 2, "--roles=router,storage,relay") as cluster:
        db = await cluster.create_database(replicas=2)
        await fill(cluster.http, db, 100)
        before = [p["replicas"] for p in await cluster.partitions(db)]

        bug.touch()
        controller = await cluster.add("--roles=controller,storage", prefix=launcher)
        controller.may_log_tracebacks = True
        await until(lambda: controller.log.count("The controller could not plan") >= 3, PATIENCE)
        assert [p["replicas"] for p in await cluster.partitions(db)] == before
        await fill(cluster.http, db, 150)
        assert await cluster.assert_replicas_agree(db) == 150

        bug.unlink()
        await until(lambda: holds_replicas(cluster, db, controller.name), PATIENCE)
        assert await cluster.assert_replicas_agree(db) == 150


async def holds_replicas(cluster, db, name):
    return any(name in partition["in_sync"] for partition in await cluster.partitions(db))
