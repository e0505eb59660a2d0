"""A failover that has begun is never reported as refused. A is the master, and B its heir."""

import asyncio

import pytest

from tests.api.helpers import refused
from tests.support.clusters import Cluster


@pytest.fixture
async def held_up(tmp_path):
    """A router has been asked for the failover, but A cannot call B."""
    async with Cluster(tmp_path, 2, proxied=True) as cluster:
        router = await cluster.add("--roles=router")
        db = await cluster.create_database(partitions=1, replicas=2, min_in_sync=2)
        a, b = await cluster.replicas(db)
        cluster.path(a, b).cut()
        asked = {"database": db, "partition": 0, "to": b.name}
        answer = asyncio.create_task(router.http.post("/_cluster/failover", asked))
        await cluster.until_all(db, lambda p: p["replicas"][0] == b.name)
        yield cluster, db, (a, b, router), answer
        cluster.heal()
        (partition,) = await cluster.settled(db)
        assert partition["master"] == b.name


async def test_a_handover_that_does_not_end_in_time_is_unknown(held_up):
    _, _, (a, _, _), answer = held_up
    assert f"{a} has not handed over" in refused(await answer, 504, "outcome_unknown")["detail"]


async def test_a_handover_whose_heir_is_then_out_of_reach_is_unknown(held_up):
    cluster, _, (a, b, router), answer = held_up
    cluster.path(router, b).cut()
    cluster.path(a, b).heal()
    assert "master was changed" in refused(await answer, 504, "outcome_unknown")["detail"]
