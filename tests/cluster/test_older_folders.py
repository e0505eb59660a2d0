"""A node is started on an older copy of its folder, while the records still name it as in sync."""

import asyncio
import shutil

from tests.cluster.helpers import espresso, fill, listed_ids, streamed_ids, write
from tests.support.clusters import PATIENCE, Cluster
from tests.support.waiting import until


async def stop_with_all_applied(cluster, db):
    await cluster.assert_replicas_agree(db)
    for node in cluster:
        node.pause()  # All at once, or the others would drop the first from the in-sync sets.
    for node in cluster:
        node.kill()


async def go_back(cluster, db, node, later_writes):
    """Leaves every node stopped, and this one's folder as it was before the writes."""
    await stop_with_all_applied(cluster, db)
    older = shutil.copytree(node.data, cluster.folder / "older")
    await cluster.start(*cluster)
    await cluster.settled(db)
    await later_writes()
    await stop_with_all_applied(cluster, db)
    node.wipe()
    older.rename(node.data)


async def test_durable_when_one_node_of_three_has_gone_back(tmp_path):
    async with Cluster(tmp_path, 3) as cluster:
        db = await cluster.create_database(partitions=3)
        await fill(cluster.http, db, 10)
        await go_back(cluster, db, cluster["n1"], lambda: fill(cluster.http, db, 30))

        # First and alone, so that it is still the master of its partition.
        await cluster.start(cluster["n1"])
        await cluster.start(cluster["n2"], cluster["n3"])
        assert await listed_ids(cluster["n1"].http, db) == list(range(30))
        assert await cluster.assert_replicas_agree(db) == 30
        assert sorted(await streamed_ids(cluster.http, db)) == sorted([*range(10), *range(30)])
        assert "older copy" in cluster["n1"].log


async def test_a_slave_keeps_the_writes_that_a_master_has_gone_on_without(tmp_path):
    async with Cluster(tmp_path, 2) as cluster:
        db = await cluster.create_database(partitions=1)
        a, b = await cluster.replicas(db)
        await go_back(cluster, db, a, lambda: write(a.http, db, [1]))
        await cluster.start(a)
        await write(a.http, db, [2])

        b.spawn()
        assert await asyncio.to_thread(b.process.wait, PATIENCE) == 1
        advice = f"espresso failover {db} 0 --to {b} --accept-data-loss"
        assert advice in b.log

        a.kill()
        await cluster.start(b)

        async def is_followed():
            return (await espresso(*advice.split()[1:], f"--url={b.url}")).returncode == 0

        await until(is_followed, PATIENCE)
        await cluster.start(a)
        await cluster.assert_replicas_agree(db)
        assert await listed_ids(a.http, db) == [1]
