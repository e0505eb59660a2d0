"""ZooKeeper is never on the path of a healthy request, and nodes find their way back to it."""

import asyncio
import shutil

import pytest

from espresso import Client, OutcomeUnknown
from tests.cluster.helpers import mailbox_in, path, write
from tests.cluster.load import under_load
from tests.support.clusters import PATIENCE, Cluster
from tests.support.servers import MESSAGE
from tests.support.waiting import until
from tests.support.zookeeper import ZooKeeperServer, require_zookeeper


async def generations(cluster, db, through):
    return [partition["generation"] for partition in await cluster.partitions(db, through)]


async def test_service_goes_on_without_zookeeper_and_recovers_without_restarts(tmp_path):
    require_zookeeper()
    with ZooKeeperServer(tmp_path / "zookeeper") as zookeeper:
        async with Cluster(tmp_path, 3, zookeeper=zookeeper, proxied=True) as cluster:
            db, other = [await cluster.create_database() for _ in range(2)]
            a = await cluster.controller()
            b = next(node for node in cluster if node is not a)
            moving = [p["master"] for p in await cluster.partitions(other)].index(a.name)
            mailbox = mailbox_in(moving)
            await write(a.http, other, [1], mailbox, subject="old")

            async with under_load(cluster.urls, db, pause=0.15) as load:
                a.zookeeper_path.stall()
                # A cannot learn this revision, so a write under it is held for the next master.
                await b.http.create_table(other, "more", ["mailbox", "id"], MESSAGE)
                await write(b.http, other, [1], mailbox, subject="new")
                await cluster.until_all(other, lambda p: p["master"] != a.name, through=b)
                # A has only its peers to tell it of the new master.
                assert (await a.http.get(path(other, 1, mailbox))).json["subject"] == "new"
                assert (await cluster.partitions(other, a))[moving]["master"] != a.name
                await load.progress()

                # A still takes itself for the controller, and would like its masters back.
                before = await generations(cluster, other, through=b)
                assert (await a.http.put("/_schemas/never", {})).status == 503
                assert await generations(cluster, other, through=b) == before

                zookeeper.stop()
                refused = asyncio.create_task(b.http.put("/_schemas/later", {}))
                await load.progress()
                for node in cluster:
                    await write(node.http, other, [2], mailbox)
                    assert (await node.http.get(f"/{other}/messages")).status == 200
                assert (await refused).json["code"] == "coordinator_unavailable"

                await asyncio.to_thread(zookeeper.start)
                cluster.heal()
                await cluster.settled(db)
            assert await cluster.assert_replicas_agree(other) == 2
            await cluster.create_database()


async def test_a_router_that_missed_a_drop_reads_nothing_of_the_old_table(tmp_path, zookeeper):
    flags = {"zookeeper": zookeeper, "proxied": True}
    async with Cluster(tmp_path, 1, "--allow-schema-delete", **flags) as cluster:
        db, http = await cluster.create_database(replicas=1), cluster["n1"].http
        await http.put(f"/_schemas/{db}/messages", {"unique": ["subject"]})
        router = await cluster.add("--roles=router")
        await write(router.http, db, [1], "bob", subject="old")
        router.zookeeper_path.cut()

        async def outcomes():
            wanted = {"keys": [{"table": "messages", "key": ["bob", 1]}]}
            totals = {"table": "messages", "values": {"count": {"$count": {}}}}
            reads = "", "?count=true", "/bob/1", "/bob/1?history=true"
            answers = await asyncio.gather(
                *(router.http.get(f"/{db}/messages{rest}") for rest in reads),
                router.http.get(f"/{db}/_duplicates?table=messages"),
                router.http.post(f"/{db}/_get", wanted),
                router.http.post(f"/{db}/_aggregate", totals),
            )
            return {(answer.status, answer.json.get("code")) for answer in answers}

        assert await outcomes() == {(200, None)}
        assert (await http.delete(f"/_schemas/{db}/messages")).status == 204
        assert await outcomes() == {(404, "table_not_found")}
        await http.create_table(db, "messages", ["mailbox", "id"], MESSAGE)
        await write(http, db, [1], "bob", subject="new")
        assert await outcomes() == {(503, "unavailable")}


@pytest.mark.long
@pytest.mark.parametrize("table", ["/messages", ""])
async def test_a_drop_waits_for_a_master_that_cannot_hear_of_it(tmp_path, zookeeper, table):
    flags = {"zookeeper": zookeeper, "proxied": True}
    async with Cluster(tmp_path, 3, "--allow-schema-delete", **flags) as cluster:
        # With no place for its archive, a deleted database stays open on each of its masters.
        shutil.rmtree(cluster.backups, ignore_errors=True)
        cluster.backups.write_text("")
        db = await cluster.create_database(partitions=3)
        master, other, _ = await cluster.replicas(db)
        for partition in range(3):
            await write(master.http, db, [1], mailbox_in(partition, 3))
        master.zookeeper_path.cut()

        assert (await other.http.delete(f"/_schemas/{db}{table}")).status == 204
        assert (await master.http.get(path(db, 1, mailbox_in(0, 3)))).status in (404, 503)


async def test_a_drop_that_a_sole_replica_missed_is_not_confirmed(tmp_path, zookeeper):
    flags = {"zookeeper": zookeeper, "proxied": True}
    async with Cluster(tmp_path, 1, "--allow-schema-delete", **flags) as cluster:
        master = cluster["n1"]
        first, second = [await cluster.create_database(replicas=1, partitions=1) for _ in "ab"]
        router = await cluster.add("--roles=router")
        master.zookeeper_path.cut()

        async with Client(router.url) as client:
            schemas = client.schemas
            drops = schemas.delete_table(first, "messages"), schemas.delete_database(second)
            for error in await asyncio.gather(*drops, return_exceptions=True):
                assert isinstance(error, OutcomeUnknown)
                assert "is deleted for good, but n1 could not be told" in error.detail
        master.zookeeper_path.heal()

        async def are_gone():
            answers = [await master.http.get(f"/{db}/messages") for db in (first, second)]
            return [answer.status for answer in answers] == [404, 404]

        await until(are_gone, PATIENCE)


@pytest.mark.long
async def test_every_partition_is_served_after_five_expired_sessions(tmp_path, zookeeper):
    async with Cluster(tmp_path, 3, zookeeper=zookeeper, proxied=True) as cluster:
        db = await cluster.create_database(partitions=3)
        a = await cluster.controller()
        b = next(node for node in cluster if node is not a)

        async def is_registered():
            return a.name in await cluster.live(through=b)

        async def has_expired():
            return not await is_registered()

        for round in range(5):
            a.zookeeper_path.cut()
            await until(has_expired, PATIENCE)
            a.zookeeper_path.heal()
            await until(is_registered, PATIENCE)
            for node in cluster:
                for p in range(3):
                    key = {"Idempotency-Key": f"{round} {node} {p}"}
                    answer = await node.http.put(path(db, round, mailbox_in(p, 3)), {}, key)
                    assert answer.status in (200, 201), answer

        assert a.log.count("The session with ZooKeeper") >= 5
        assert await cluster.assert_replicas_agree(db) == 15
