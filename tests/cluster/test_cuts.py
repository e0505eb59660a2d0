"""Nodes that run but are not heard. A is the master; B and C are its slaves."""

import asyncio
import json
from contextlib import aclosing

from databus import Consumer
from espresso import Client
from espresso.concurrency import background
from espresso.model.scn import generation_of
from tests.cluster.helpers import listed_ids, mailbox_in, path, stored, streamed_ids, write
from tests.support.clusters import PATIENCE, Cluster
from tests.support.waiting import until


async def test_a_write_to_a_master_that_is_cut_off_is_unknown_and_seen_nowhere(tmp_path):
    async with Cluster(tmp_path, 3, proxied=True) as cluster:
        db = await cluster.create_database(partitions=1)
        a, b, _ = await cluster.replicas(db)
        indexed = {"indexes": ["subject"], "search": ["subject"]}
        assert (await a.http.put(f"/_schemas/{db}/messages", indexed)).status == 200
        await write(a.http, db, [1], subject="before")
        unchanged = {"If-Match": (await a.http.get(path(db, 1))).headers["ETag"]}
        cluster.isolate(a, silently=True)
        doomed = asyncio.create_task(a.http.put(path(db, 1), {"subject": "doomed"}))
        await until(lambda: stored(a, "doomed"))

        keys = {"keys": [{"table": "messages", "key": ["bob", 1]}]}
        eventual = await asyncio.gather(
            a.http.get(path(db, 1) + "?consistency=eventual"),
            a.http.get(f"/{db}/messages?consistency=eventual"),
            a.http.get(f"/{db}/messages?consistency=eventual&where=subject%3E=before"),
            a.http.get(f"/{db}/messages?consistency=eventual&search=before"),
            a.http.post(f"/{db}/_get?consistency=eventual", keys),
        )
        assert all(b"before" in answer.body for answer in eventual), eventual
        strong = asyncio.gather(
            a.http.get(path(db, 1)),
            a.http.get(f"/{db}/messages"),
            a.http.get(f"/{db}/messages/bob"),
            a.http.get(path(db, 1), unchanged),
            a.http.get(f"/{db}/messages?where=subject%3E=before"),
            a.http.get(f"/{db}/messages?search=before"),
            a.http.post(f"/{db}/_get", keys),
            a.http.get(f"/{db}/_changes?follow=false"),
            a.http.get(f"/{db}/_changes?follow=false&group=g"),
        )
        assert ((await doomed).status, (await doomed).json["code"]) == (504, "outcome_unknown")
        await cluster.until_all(db, lambda p: a.name not in p["in_sync"], through=b)
        assert (await b.http.get(path(db, 1))).json["subject"] == "before"

        cluster.heal()  # What A had sent now arrives, late.
        for answer in await strong:
            assert answer.status == 503 or b"before" in answer.body, answer
            assert b"doomed" not in answer.body
        assert await cluster.assert_replicas_agree(db) == 1
        assert [stored(node, "doomed") for node in cluster] == [0, 0, 0]
        assert await streamed_ids(a.http, db) == [1]


async def test_a_stream_on_a_node_that_is_cut_off_never_claims_to_be_caught_up(tmp_path):
    async with Cluster(tmp_path, 3, proxied=True) as cluster, background() as tasks:
        db = await cluster.create_database(partitions=1)
        a, b, _ = await cluster.replicas(db)
        await write(a.http, db, [1])
        batches = []

        async def consume():
            async with Client(a.advertised_url) as client:
                async for batch in Consumer(client, db):
                    batches.append(batch)

        def consumed():
            return [change.key[1] for batch in batches for change in batch.changes]

        async def lag_at(node):
            group = (await node.http.get(f"/{db}/_groups/g")).json
            return group["lag"], group["lag_seconds"]

        tasks.start(consume())
        await until(lambda: consumed() == [1])
        await a.http.lines(db, group="g", since="now")
        assert await lag_at(a) == (0, 0)
        async with aclosing(a.http.follow(db, since="now")) as stream:
            assert (await anext(stream))["caught_up"]
            cluster.isolate(a)
            await cluster.until_all(db, lambda p: a.name not in p["in_sync"], through=b)
            await write(b.http, db, [2])
            seen = len(batches)
            assert await lag_at(a) == (None, None)
            assert (await lag_at(b))[0] == 1
            *checkpoints, last = [line async for line in stream]

        assert {(line["type"], line["caught_up"]) for line in checkpoints} == {
            ("checkpoint", False)
        }
        assert (last["type"], last["code"]) == ("error", "partition_unavailable")
        await until(lambda: consumed() == [1, 2], PATIENCE)
        assert next(batch for batch in batches[seen:] if batch.caught_up or batch.changes).changes


async def test_a_master_that_wakes_from_a_pause_serves_nothing_stale(tmp_path, zookeeper):
    async with Cluster(tmp_path, 3, zookeeper=zookeeper) as cluster:
        db = await cluster.create_database(partitions=1)
        a, b, _ = await cluster.replicas(db)
        await write(a.http, db, [1], subject="old")
        assert (await a.http.get(path(db, 1))).json["subject"] == "old"  # A now has a lease.
        a.pause()
        new = await b.http.put(path(db, 1), {"subject": "new"}, {"Idempotency-Key": "new"})
        assert generation_of(new.json["scn"]) > 1, new

        queued = [
            await send(a, f"GET {path(db, 1)}"),
            await send(a, f"GET /{db}/messages"),
            await send(a, f"PUT {path(db, 2)}", "{}"),
        ]
        a.resume()
        read, listed, put = await asyncio.gather(*queued)
        assert read["subject"] == listed["documents"][0]["document"]["subject"] == "new"
        if "scn" in put:
            assert put["scn"] > new.json["scn"]
        else:
            assert put["code"] == "outcome_unknown"
        assert await cluster.assert_replicas_agree(db) == 1 + ("scn" in put)


async def test_a_hung_node_holds_up_only_its_own_partitions(tmp_path):
    async with Cluster(tmp_path, 2) as cluster:
        db = await cluster.create_database(partitions=2, replicas=1)
        (router,), (hung,) = [await cluster.replicas(db, p) for p in range(2)]
        free, stuck = mailbox_in(0, 2), mailbox_in(1, 2)
        await write(router.http, db, [0], stuck)
        large = json.dumps({"subject": "x" * 1_500_000}).encode()

        hung.pause()
        read = asyncio.create_task(router.http.get(path(db, 0, stuck)))
        flood = [asyncio.create_task(router.http.put(path(db, 1, stuck), large)) for _ in range(40)]
        await write(router.http, db, range(20), free)
        assert not read.done()
        failed, _ = await asyncio.wait(flood, return_when=asyncio.FIRST_COMPLETED)
        assert {task.result().status for task in failed} == {504}
        hung.resume()

        assert (await read).status == 200
        statuses = [answer.status for answer in await asyncio.gather(*flood)]
        # Only what had fitted into the link's queue is in doubt. The rest was never sent.
        assert set(statuses) <= {200, 201, 503, 504}
        assert set(statuses) != {504}
        assert len(await listed_ids(router.http, db)) == 22


async def test_a_controller_that_is_cut_off_is_deposed_and_deposes_nobody(tmp_path, zookeeper):
    async with Cluster(tmp_path, 3, zookeeper=zookeeper, proxied=True) as cluster:
        db = await cluster.create_database(partitions=3)
        old = await cluster.controller()
        witness = next(node for node in cluster if node is not old)
        cluster.isolate(old)  # Its ZooKeeper session goes on, so only its peers can tell.
        await cluster.until_all(db, lambda p: old.name not in p["in_sync"], through=witness)
        new = await cluster.controller(through=witness)
        assert new is not old
        for partition in range(3):
            await write(witness.http, db, [partition], mailbox_in(partition, 3))

        cluster.heal()
        assert await cluster.assert_replicas_agree(db) == 3
        assert await cluster.controller(through=old) is new
        assert old.log.count("is now the controller") == 1


async def send(node, request_line, body=""):
    """Returns, once the request is in the node's socket, what to await for the answer's JSON."""
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port)
    writer.write(f"{request_line} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    await writer.drain()

    async def answer():
        response = await reader.read()
        writer.close()
        return json.loads(response.partition(b"\r\n\r\n")[2])

    return answer()
