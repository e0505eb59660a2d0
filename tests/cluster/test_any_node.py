"""A healthy cluster acts as one store, whichever node is asked."""

import asyncio
import json
from collections import Counter
from contextlib import aclosing

import pytest
import pytest_asyncio

from espresso.model import limits
from tests.cluster.helpers import fill, listed_ids, path, streamed_ids, write
from tests.cluster.load import under_load
from tests.support.clusters import Cluster
from tests.support.servers import MESSAGE

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def cluster(tmp_path_factory):
    flags = "--relay-buffer=256KB", "--allow-schema-delete"
    async with Cluster(tmp_path_factory.mktemp("cluster"), 3, *flags) as running:
        yield running


async def test_one_of_twenty_puts_with_the_same_etag_wins(cluster):
    db = await cluster.create_database(replicas=2)
    first = await cluster.http.put(path(db, 1), {})
    condition = {"If-Match": first.headers["ETag"]}
    answers = await asyncio.gather(
        *(cluster.running[n % 3].http.put(path(db, 1), {"reads": n}, condition) for n in range(20))
    )
    assert Counter(answer.status for answer in answers) == {200: 1, 412: 19}
    winner = [answer.status for answer in answers].index(200)
    for node in cluster:
        assert [change["document"]["reads"] for change in await node.http.changes(db)] == [
            0,
            winner,
        ]


async def test_the_largest_document_and_transaction_pass_replication_and_a_small_buffer(cluster):
    db = await cluster.create_database(partitions=1)
    a, b, c = await cluster.replicas(db)

    def padded(build, size):
        spare = size - len(json.dumps(build(""), separators=(",", ":")))
        return build("x" * spare)

    def transaction(padding):
        subjects = ["y" * 16_000] * (limits.TRANSACTION_OPERATIONS - 1) + [padding]
        return {
            "operations": [
                {"op": "put", "table": "messages", "key": ["bob", id], "document": {"subject": s}}
                for id, s in enumerate(subjects, start=1)
            ]
        }

    whole = {"mailbox": "bob", "id": 0, "reads": 0}
    document = padded(lambda padding: {**whole, "subject": padding}, limits.DOCUMENT_BYTES)
    largest = padded(transaction, limits.TRANSACTION_BYTES)
    async with aclosing(c.http.follow(db, since="now")) as stream:
        await anext(stream)
        assert (await b.http.put(path(db, 0), document)).status == 201
        assert (await b.http.post(f"/{db}/_transaction", largest)).status == 200
        live = []
        while len(live) < 2:
            live += filter(None, [(await anext(stream)).get("changes")])

    assert live[0][0]["document"] == (await c.http.get(path(db, 0))).json == document
    subjects = [operation["document"]["subject"] for operation in largest["operations"]]
    assert [change["document"]["subject"] for change in live[1]] == subjects
    assert await cluster.assert_replicas_agree(db) == 1 + limits.TRANSACTION_OPERATIONS
    moved = await a.http.post("/_cluster/failover", {"database": db, "partition": 0, "to": b.name})
    assert moved.status == 200, moved
    assert await a.http.changes(db) == live[0] + live[1]


async def test_a_schema_holds_on_every_node_as_soon_as_its_put_returns(cluster):
    db = await cluster.create_database(partitions=3, replicas=1)
    fields = MESSAGE["fields"]
    for version, definer in enumerate(cluster, start=2):
        fields = [*fields, {"name": f"v{version}", "type": "int", "default": 0}]
        schema = {"schema": {**MESSAGE, "fields": fields}}
        assert (await definer.http.put(f"/_schemas/{db}/messages", schema)).status == 200
        for node in cluster:
            answer = await node.http.put(path(db, version, node.name), {f"v{version}": 1})
            assert (answer.status, answer.headers["Espresso-Schema-Version"]) == (201, str(version))

    assert (await cluster["n1"].http.delete(f"/_schemas/{db}")).status == 204
    for node in cluster:
        assert (await node.http.get(path(db, 2, node.name))).json["code"] == "database_not_found"


async def test_cursors_and_page_tokens_work_on_any_node(cluster):
    db = await cluster.create_database(replicas=2)
    cursor = "start"
    for id, node in enumerate(cluster):
        await write(node.http, db, [id], f"box{id}")
        for reader in cluster:
            assert await streamed_ids(reader.http, db, since=cursor) == [id]
        cursor = (await node.http.lines(db, since=cursor))[-1]["cursor"]

    await fill(cluster.http, db, 30)
    keys, query = [], ""
    for node in cluster:
        page = (await node.http.get(f"/{db}/messages?limit=10{query}")).json
        keys += [found["key"] for found in page["documents"]]
        query = f"&after={page['next']}"
    assert keys == sorted([f"box{n}", n] for n in range(30))
    assert await listed_ids(cluster["n3"].http, db) == list(range(30))


async def test_replicas_agree_under_load_even_when_compared_twice_at_once(cluster):
    db = await cluster.create_database()
    async with under_load(cluster.urls, db):
        counts = await asyncio.gather(*(cluster.assert_replicas_agree(db) for _ in range(2)))
    assert counts == [12, 12]


async def test_more_replicas_than_nodes_are_refused(cluster):
    answer = await cluster.http.put("/_schemas/many", {"replicas": 4})
    assert (answer.status, "3 are live" in answer.json["detail"]) == (409, True)
