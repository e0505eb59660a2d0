from tests.node.helpers import data_file, logged
from tests.query.helpers import Table, stored, tuned
from tests.support.clusters import PATIENCE
from tests.support.servers import Http, Server
from tests.support.waiting import until

FIELDS = {"n": "long", "text": ("string", "")}


async def test_building_on_a_full_table_while_writing_and_across_a_restart(tmp_path):
    # With a sync for each row, the build outlasts all that is done meanwhile, on any machine.
    with Server(tmp_path / "data", prefix=tuned("node.jobs.index_build._PAGE_ROWS=1")) as server:
        async with Http(server.url) as http:
            table = await Table.create(http, await http.create_database(partitions=1), FIELDS)
            numbers = {id: id % 1000 for id in range(10_000)}
            await table.put({id: {"n": n, "text": f"w{n}"} for id, n in numbers.items()})
            # Progress is out of the rows in the file at the start, and these may be only logged.
            await until(lambda: stored(server, "SELECT count(*) FROM rows WHERE tbl > 0") == 10_000)

            async def write_and_check(first, index):
                """Writes both behind the build and ahead of it."""
                writes = []
                for id in (first, 9000 + first):
                    writes += [("put", ("a", id), {"n": 7, "text": "w7"})]
                    writes += [("delete", ("a", id + 1), None)]
                    numbers[id] = 7
                    del numbers[id + 1]
                await table.write(writes)
                in_order = [id for n, id in sorted((n, id) for id, n in numbers.items()) if n < 9]
                assert await table.ids("n<9", order="n") == in_order
                assert await table.ids(search="w7") == [id for id in numbers if numbers[id] == 7]
                assert await table.index("n=7", limit=1) == index

            async def progress_past(least):
                async def passed():
                    indexing = await table.indexing()
                    return indexing["progress"] > least and indexing

                indexing = await until(passed, PATIENCE)
                assert (indexing["ready"], indexing["building"]) == (False, ["n", "search"])
                return indexing["progress"]

            await table.change(indexes=["n"], search=["text"])
            await progress_past(0.002)
            await write_and_check(1, None)
            reached = await progress_past(0.002)
            await server.restart()
            assert await progress_past(0) >= reached - 0.001
            await write_and_check(3, None)

            server.prefix = []
            await server.restart()
            await table.built()
            assert await table.indexing() == {"ready": True, "progress": 1, "building": []}
            await write_and_check(5, "n")
            assert stored(server, "SELECT count(*) FROM terms") == len(numbers)

            await table.change(indexes=[], search=[])
            await until(lambda: not stored(server, "SELECT count(*) FROM indexed"), PATIENCE)
            assert not stored(server, "SELECT count(*) FROM terms")
            assert not stored(server, "SELECT count(*) FROM words WHERE words MATCH 'w7'")


async def test_an_index_that_comes_back_knows_what_happened_meanwhile(create):
    table = await create(FIELDS, indexes=["n", "id"], search=["text"])
    await table.put([{"n": 1, "text": "old"}] * 3)
    await table.change(indexes=["id"], search=[])
    assert (await table.index("n=1"), await table.index("id=1")) == (None, "id")
    await table.write([("put", ("a", 0), {"n": 2, "text": "new"}), ("delete", ("a", 1), None)])
    await table.change(indexes=["n", "id"], search=["text"])
    await table.built()
    assert await table.ids(order="n") == [2, 0]
    assert (await table.ids(search="old"), await table.ids(search="new")) == ([2], [0])
    assert await table.index("n=1") == "n"


async def test_a_table_without_indexes_runs_no_index_code(tmp_path):
    trace = tmp_path / "trace"

    async def ran_by_using(table):
        before = len(trace.read_text())
        await table.put([{"n": 1}, {"n": 2}])
        await table.write([("patch", ("a", 0), {"n": 3}), ("delete", ("a", 1), None)])
        assert (await table.http.get(f"/{table.db}/{table.name}/a/0")).json["n"] == 3
        (log,) = logged(data_file(server)).values()
        await until(lambda: stored(server, "SELECT applied FROM replicas") >= log[-1].scn)
        return set(trace.read_text()[before:].split())

    with Server(tmp_path / "data", prefix=tuned(f"trace={trace}")) as server:
        async with Http(server.url) as http:
            db = await http.create_database(partitions=1)
            assert await ran_by_using(await Table.create(http, db, FIELDS)) == set()

            indexed = await Table.create(http, db, FIELDS, "indexed", indexes=["n"])
            beside = await ran_by_using(await Table.create(http, db, FIELDS, "beside"))
            # Each batch of such a database is looked through for rows of its indexed tables.
            assert all(name.startswith("ReplicaIndexes.steps_for") for name in beside), beside
            assert not stored(server, "SELECT count(*) FROM indexed")
            assert {"index_step", "Indexer.terms"} <= await ran_by_using(indexed)
