"""Documents that take seconds to index leave the event loop free, and are indexed in order."""

import asyncio

import pytest

from tests.limits.helpers import get, put, puts, query, succeed, table
from tests.support.waiting import until

INDEXES = ["a", ["a", "b"], ["a.x", "b"], "a.y"]
MOST_SHARE = 0.5
"""Of the CPU time of all threads, which a busy machine hardly changes."""


async def keys_with(http, db, value):
    page = (await succeed(http, db, query(where={"a": value}, fields=["b"]))).json
    return [item["key"] for item in page["documents"]]


async def is_built(http, db):
    return (await http.get(f"/_schemas/{db}/t")).json["indexing"]["ready"]


async def test_light_writes_do_not_overtake_the_indexing_of_heavy_ones(http, db):
    await succeed(http, db, table(indexes=INDEXES))
    await until(lambda: is_built(http, db))
    heavy = {"a": [1] * 20_000}
    await succeed(http, db, put(heavy, "x"), put(heavy, "y"))
    await asyncio.gather(keys_with(http, db, 1), succeed(http, db, put({"a": 2}, "y")))
    assert [await keys_with(http, db, value) for value in (1, 2)] == [[["x"]], [["y"]]]


@pytest.mark.long
@pytest.mark.parametrize("is_build", [False, True], ids=["write", "build"])
@pytest.mark.parametrize(("count", "length"), [(1, 600_000), (40, 15_000)], ids=["one", "bulk"])
async def test_the_loop_leaves_indexing_to_a_thread(server, http, db, is_build, count, length):
    requests = [table(indexes=INDEXES), puts([{"a": [1] * length}] * count)]
    loop_seconds = server.loop_seconds()
    with server.measured() as cost:
        await succeed(http, db, *(reversed(requests) if is_build else requests))
        await until(lambda: is_built(http, db))
        assert (await succeed(http, db, get("t?count=true"))).json["count"] == count
    assert server.loop_seconds() - loop_seconds < MOST_SHARE * cost.seconds
    assert len(await keys_with(http, db, 1)) == count
