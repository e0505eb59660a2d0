"""Nodes that die, lose their disks and come back. A is the master; B and C are its slaves."""

import asyncio

from databus import Consumer
from espresso import Client
from espresso.model.scn import generation_of
from tests.cluster.helpers import (
    cursor_at_end,
    fill,
    listed_ids,
    path,
    stored,
    streamed_ids,
    write,
)
from tests.support.clusters import PATIENCE, Cluster
from tests.support.waiting import until

NO_CONTROLLER = "--roles=router,storage,relay"


async def test_a_stale_replica_alone_says_whom_it_waits_for(tmp_path):
    async with Cluster(tmp_path, 3) as cluster:
        db = await cluster.create_database(partitions=1)
        a, b, c = await cluster.replicas(db)
        c.kill()
        await write(a.http, db, range(100))
        a.kill()
        b.kill()
        await cluster.start(c)

        for answer in await asyncio.gather(
            c.http.get(path(db, 1)),
            c.http.get(path(db, 1) + "?consistency=eventual"),
            c.http.get(f"/{db}/messages"),
            c.http.get(f"/{db}/_changes"),
            c.http.put(path(db, 100), {}),
        ):
            assert (answer.status, answer.json["code"]) == (503, "partition_unavailable"), answer
            assert f"waits for {' or '.join(sorted([a.name, b.name]))}." in answer.json["detail"]
            assert "Retry-After" in answer.headers
        assert (await c.http.get("/_health?ready=true")).status == 503

        await cluster.start(b)
        assert await listed_ids(c.http, db) == list(range(100))
        await write(c.http, db, [100])
        assert (await b.http.get("/_health?ready=true")).status == 200


async def test_an_entry_that_never_committed_is_dropped_three_generations_later(tmp_path):
    async with Cluster(tmp_path, 3, proxied=True) as cluster:
        db = await cluster.create_database(partitions=1)
        a, b, _ = await cluster.replicas(db)
        await write(a.http, db, [1])
        cluster.isolate(a, silently=True)
        lonely = asyncio.create_task(a.http.put(path(db, 2), {"subject": "lonely"}))
        await until(lambda: stored(a, "lonely"))
        a.kill()
        await asyncio.gather(lonely, return_exceptions=True)
        cluster.isolate(a)

        await cluster.until_all(db, lambda p: a.name not in p["in_sync"])
        await write(b.http, db, [3])
        for _ in range(2):
            moved = await b.http.post("/_cluster/failover", {"database": db, "partition": 0})
            assert moved.status == 200, moved
        assert moved.json["generation"] >= 4
        assert stored(a, "lonely") == 1

        cluster.heal()
        await cluster.start(a)
        assert await cluster.assert_replicas_agree(db) == 2
        assert [stored(node, "lonely") for node in cluster] == [0, 0, 0]
        assert await streamed_ids(a.http, db) == [1, 3]


async def test_a_wiped_replica_is_not_promoted_on_the_strength_of_its_name(tmp_path, zookeeper):
    async with Cluster(tmp_path, 3, zookeeper=zookeeper) as cluster:
        pair = await cluster.create_database(partitions=1, replicas=2)
        a, b = await cluster.replicas(pair)
        trio = await cluster.create_database(partitions=1, replicas=3)
        await a.http.post("/_cluster/failover", {"database": trio, "partition": 0, "to": a.name})
        (c,) = set(cluster) - {a, b}
        for db in (pair, trio):
            await write(a.http, db, range(20))

        a.pause()  # or it would refill B before the test could kill it
        b.wipe()
        await b.restart()
        a.kill()

        # That the controller has acted on the trio shows that it has judged the pair too.
        assert await listed_ids(b.http, trio) == list(range(20))
        assert (await cluster.partitions(trio, b))[0]["master"] == c.name
        (waiting,) = await cluster.partitions(pair, b)
        assert (waiting["master"], waiting["generation"]) == (a.name, 1)
        assert waiting["in_sync"] == [a.name]

        held = asyncio.create_task(b.http.get(path(pair, 7)))
        await cluster.start(a)
        assert (await held).status == 200
        for db in (pair, trio):
            assert await cluster.assert_replicas_agree(db) == 20


async def test_a_consumer_resumes_exactly_after_a_failover_and_a_retry_applies_once(tmp_path):
    async with Cluster(tmp_path, 3) as cluster, Client(cluster.urls) as client:
        db = await cluster.create_database(partitions=1)
        a, b, c = await cluster.replicas(db)
        await write(a.http, db, range(1, 51))
        cursor = await cursor_at_end(a.http, db)
        await write(a.http, db, range(51, 100))
        once = {"Idempotency-Key": "the hundredth", "If-None-Match": "*"}
        first = await a.http.put(path(db, 100), {}, once)

        a.kill()
        retry = await b.http.put(path(db, 100), {}, once)
        assert (retry.status, retry.json) == (201, first.json)
        await cluster.until_all(db, lambda p: p["master"] != a.name, through=c)
        await write(c.http, db, range(101, 121))

        consumer = Consumer(client, db, since=cursor, follow=False)
        changes = [change async for batch in consumer for change in batch.changes]
        assert [change.key[1] for change in changes] == list(range(51, 121))
        assert generation_of(changes[0].scn) < generation_of(changes[-1].scn)


async def test_without_a_master_slaves_answer_point_reads_and_the_rest_is_held(tmp_path):
    async with Cluster(tmp_path, 3, NO_CONTROLLER) as cluster:
        db = await cluster.create_database(partitions=1)
        a, b, c = await cluster.replicas(db)
        await write(a.http, db, [1], subject="kept")
        await cluster.assert_replicas_agree(db)  # by now the slaves know that it committed
        a.kill()

        async def is_missed():
            return a.name not in await cluster.live(through=b)

        await until(is_missed)

        held = asyncio.gather(b.http.put(path(db, 2), {}), c.http.get(f"/{db}/messages"))
        for node in (b, c):
            assert (await node.http.get(path(db, 1))).json["subject"] == "kept"
            assert (await node.http.get(path(db, 9))).status == 404
        assert (await cluster.partitions(db))[0]["master"] == a.name
        assert not held.done()

        await cluster.add("--roles=controller")
        assert [answer.status for answer in await held] == [201, 200]


async def test_a_node_that_was_down_catches_up_from_the_log(tmp_path):
    async with Cluster(tmp_path, 2) as cluster:
        db = await cluster.create_database(partitions=2)
        ahead, behind = cluster
        behind.kill()
        await cluster.until_all(db, lambda p: p["in_sync"] == [ahead.name])
        await fill(ahead.http, db, 3000, subject="x" * 2000)  # several rounds of catching up
        assert (await ahead.http.delete(path(db, 0, "box0"))).status == 204

        await cluster.start(behind)
        assert await cluster.assert_replicas_agree(db) == 2999
        ahead.kill()
        assert await listed_ids(behind.http, db) == list(range(1, 3000))
        assert len(await streamed_ids(behind.http, db)) == 3001


async def test_a_whole_cluster_that_is_killed_comes_back_with_everything(tmp_path):
    async with Cluster(tmp_path, 3) as cluster:
        db = await cluster.create_database()
        await fill(cluster.http, db, 200)
        cursor = await cursor_at_end(cluster.http, db)
        for node in cluster:
            node.kill()
        await cluster.start(*cluster)
        assert await listed_ids(cluster.http, db) == list(range(200))
        assert await streamed_ids(cluster.http, db, since=cursor) == []
        assert await cluster.assert_replicas_agree(db) == 200


async def test_what_is_defined_and_deleted_reaches_a_node_that_was_down(tmp_path):
    async with Cluster(tmp_path, 3, "--allow-schema-delete") as cluster:
        doomed, kept = [await cluster.create_database(partitions=3) for _ in range(2)]
        await fill(cluster.http, doomed, 30, subject="of the database")
        await fill(cluster.http, kept, 30, subject="of the table")
        absent = cluster["n3"]
        absent.kill()
        assert stored(absent, "of the database")
        assert stored(absent, "of the table")

        assert (await cluster.http.delete(f"/_schemas/{doomed}")).status == 204
        assert (await cluster.http.delete(f"/_schemas/{kept}/messages")).status == 204
        note = {"type": "record", "name": "Note", "fields": [{"name": "id", "type": "long"}]}
        await cluster.http.create_table(kept, "notes", ["id"], note)

        await cluster.start(absent)
        assert (await absent.http.put(f"/{kept}/notes/1", {})).status == 201
        assert (await absent.http.get(f"/{doomed}/messages")).status == 404
        assert await cluster.assert_replicas_agree(kept) == 1
        await until(lambda: all(len(list(n.data.glob("*/*.sqlite"))) == 1 for n in cluster))
        await until(lambda: not any(stored(node, "of the") for node in cluster), PATIENCE)
