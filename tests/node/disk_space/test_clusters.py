"""Full disks among several nodes."""

from contextlib import asynccontextmanager

import pytest

from tests.node.disk_space.helpers import LARGE, fill, log_length, place, readiness, until_writable
from tests.node.helpers import data_file, query
from tests.router.api.helpers import MIB
from tests.support.clusters import PATIENCE, Cluster
from tests.support.waiting import until


@asynccontextmanager
async def three_nodes(folder, small_disk, *sizes):
    """The first nodes have disks of these sizes."""
    disks = [small_disk(size, at=folder / f"n{n}") for n, size in enumerate(sizes, start=1)]
    async with Cluster(folder, 3) as cluster:
        yield cluster, await cluster.create_database(partitions=3), disks


def is_without(node):
    return lambda p: p["master"] != node and node not in p["in_sync"] and not p["refusal"]


async def test_a_full_node_steps_aside_and_comes_back(tmp_path, small_disk):
    async with three_nodes(tmp_path, small_disk, 60) as (cluster, db, (disk,)):
        small = cluster["n1"]
        for id in range(45):
            answer = await small.http.put(
                place(db, id, f"m{id}"), LARGE, {"Idempotency-Key": f"{id}"}
            )
            assert answer.status == 201, answer
        await cluster.until_all(db, is_without("n1"))
        assert disk.free > 8 * MIB
        assert "full disk" in await readiness(small.http)

        await cluster.start(small)
        assert (await small.http.get(place(db, 44, "m44"))).status == 200
        await cluster.until_all(db, is_without("n1"))

        disk.resize(300)
        assert await cluster.assert_replicas_agree(db) == 45


@pytest.mark.long
async def test_deletes_make_room_also_on_the_node_that_was_left_out(tmp_path, small_disk):
    """It cannot get to them through the log, where they lie behind puts that do not fit."""
    async with three_nodes(tmp_path, small_disk, 60, 200) as (cluster, db, _):
        paths = [place(db, id, f"m{id}") for id in range(40)]
        for path in paths:
            assert (await cluster.http.put(path, LARGE, {"Idempotency-Key": path})).status == 201
        await cluster.until_all(db, is_without("n1"))
        for path in paths[1:]:
            assert (await cluster.http.delete(path)).status == 204
        for node in ("n2", "n3"):
            cluster[node].flags.append("--log-retention=1MB")
            await cluster.start(cluster[node])
        assert await cluster.assert_replicas_agree(db) == 1
        assert "Restoring partition" in cluster["n1"].log


async def test_when_all_are_full_they_stay_in_sync_for_the_deletes(tmp_path, small_disk):
    async with three_nodes(tmp_path, small_disk, 60, 64, 70) as (cluster, db, disks):
        paths = await fill(cluster.http, db, mailboxes=9)
        assert all(disk.free > 8 * MIB for disk in disks)
        await cluster.until_all(db, lambda p: "full disk" in (p["refusal"] or ""))
        for path in paths:
            assert (await cluster.http.delete(path, {"Idempotency-Key": f"-{path}"})).status == 204
        await until_writable(cluster.http, db)
        assert await cluster.assert_replicas_agree(db) == 1


async def test_a_master_with_no_byte_left_is_replaced(tmp_path, small_disk):
    async with three_nodes(tmp_path, small_disk, 60) as (cluster, db, (disk,)):
        for id in range(12):
            disk.fill()
            path = place(db, id, f"m{id}")
            assert (await cluster.http.put(path, LARGE, {"Idempotency-Key": path})).status == 201
        await cluster.until_all(db, is_without("n1"))
        disk.make_room()
        assert await cluster.assert_replicas_agree(db) == 12


async def test_a_full_node_is_called_back_for_deletes_when_another_has_no_room_at_all(
    tmp_path, small_disk
):
    async with three_nodes(tmp_path, small_disk, 60, 60) as (cluster, db, (first, second)):
        await cluster.http.put(place(db, 1), {})
        first.fill(leaving=10 * MIB)
        await cluster.until_all(db, is_without("n1"))
        second.fill(leaving=3 * MIB)
        await cluster.until_all(db, lambda p: p["in_sync"] == ["n1", "n3"])
        assert (await cluster.http.delete(place(db, 1), {"Idempotency-Key": "1"})).status == 204


async def test_a_replica_that_cannot_be_filled_does_not_keep_the_log_long(tmp_path, small_disk):
    disk = small_disk(100, at=tmp_path / "n1")
    async with Cluster(tmp_path, 2, "--log-retention=8MB") as cluster:
        db, full = await cluster.create_database(partitions=1), cluster["n1"]
        for id in range(12):
            await cluster.http.put(place(db, id), LARGE)
        await until(lambda: query(data_file(full), "SELECT trimmed FROM replicas") != [(0,)])
        cluster["n2"].wipe()
        disk.fill(leaving=32 * MIB)
        await cluster.start(cluster["n2"])
        await until(lambda: "Cannot restore" in cluster["n2"].log, PATIENCE)
        full.flags.append("--log-retention=1MB")
        await cluster.start(full)
        await until(lambda: log_length(full) < 5)


@pytest.mark.long
async def test_a_full_node_keeps_its_reserve_when_the_whole_cluster_starts(tmp_path, small_disk):
    """Its masters then begin to send before they have heard of its disk."""
    async with three_nodes(tmp_path, small_disk, 60) as (cluster, db, (disk,)):
        for id in range(60):
            await cluster.http.put(place(db, id, f"m{id}"), LARGE, {"Idempotency-Key": f"{id}"})
        await cluster.start(*cluster)
        await cluster.until_all(db, is_without("n1"))
        assert (await cluster.http.post(f"/{db}/_snapshots")).status == 201
        assert disk.free > 8 * MIB


@pytest.mark.long
@pytest.mark.parametrize("restarts", [0, pytest.param(1, marks=pytest.mark.long)])
async def test_new_nodes_on_a_shared_disk_never_end_the_writes(small_disk, restarts):
    """An eighth of the disk must cover what both new nodes have under way when they stop."""
    disk = small_disk(200)
    async with Cluster(disk.path, 1) as cluster:
        db = await cluster.create_database(partitions=3)
        for id in range(36):
            await cluster.http.put(place(db, id, f"m{id}"), LARGE)
        for _ in range(restarts):
            await cluster.start(cluster["n1"])
        await cluster.start(*[await cluster.define() for _ in range(2)])
        await until(lambda: disk.free < 80 * MIB)
        for id in range(200):
            answer = await cluster.http.put(place(db, id), {}, {"Idempotency-Key": f"{id}"})
            assert answer.status == 201, answer
        disk.resize(600)
        await cluster.until_all(db, lambda p: len(p["in_sync"]) == 3)


@pytest.mark.long
async def test_deletes_make_room_for_a_replica_that_needs_a_backup(tmp_path, small_disk):
    """Its disk is not full, but its old copy leaves no room for the new one."""
    disk = small_disk(100, at=tmp_path / "n1")
    async with Cluster(tmp_path, 3, "--log-retention=1MB") as cluster:
        db = await cluster.create_database(partitions=1)
        for id in range(20):
            await cluster.http.put(place(db, id), LARGE)
        await cluster.assert_replicas_agree(db)
        await cluster["n1"].terminate()
        disk.fill(leaving=33 * MIB)
        for id in range(20):
            assert (await cluster.http.delete(place(db, id))).status == 204
        for _ in range(5):
            await cluster.http.put(place(db, 0), LARGE)
        await until(lambda: all(log_length(node) < 4 for node in cluster.running))
        await cluster.start(cluster["n1"])
        assert await cluster.assert_replicas_agree(db) == 1


@pytest.mark.long
@pytest.mark.parametrize("has_tried", [False, True])
async def test_a_backup_from_before_room_was_made_is_replaced(tmp_path, small_disk, has_tried):
    """The deletes are too small to make another due."""
    small_disk(50, at=tmp_path / "n2")
    async with Cluster(tmp_path, 1, "--log-retention=1MB") as cluster:
        db = await cluster.create_database(partitions=1)
        for id in range(20):
            await cluster.http.put(place(db, id), LARGE)
        await cluster.http.post(f"/{db}/_snapshots")
        await until(lambda: log_length(cluster["n1"]) < 4)

        async def add_replica():
            await cluster.start(await cluster.define())
            assert (await cluster.http.put(f"/_schemas/{db}", {"replicas": 2})).status == 200

        if has_tried:
            await add_replica()
            await until(lambda: "Cannot restore" in cluster["n2"].log, PATIENCE)
        for id in range(1, 20):
            assert (await cluster.http.delete(place(db, id))).status == 204
        if not has_tried:
            await add_replica()
        await cluster.until_all(db, lambda p: p["in_sync"] == ["n1", "n2"])
        assert await cluster.assert_replicas_agree(db) == 1
