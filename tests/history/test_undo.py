"""What an undo writes back, and what it leaves alone."""

import json
from decimal import Decimal

import pytest

from espresso import Client, Conflict, Delete, Patch, Put
from tests.backup.archive.helpers import objects_in
from tests.cli.conftest import Commands
from tests.history.helpers import (
    contents,
    left_alone,
    now,
    push_out_of_the_log,
    put_all,
    undo_lines,
    values,
)
from tests.router.api.helpers import record
from tests.support.archive import lose_archive
from tests.support.clusters import PATIENCE
from tests.support.servers import Server
from tests.support.waiting import until


@pytest.mark.parametrize("count", [3, 80], ids=["looked up", "replayed"])
async def test_it_shows_first_then_writes_back_and_can_be_undone(client, http, db, notes, count):
    exact = {"price": Decimal("1.00000000000000000001"), "big": 2**70, "none": None}
    await put_all(client, db, {f"k{n}": {"n": n, **exact} for n in range(count)})
    good, start = await contents(notes), now()
    await notes.update_many({"$set": {"n": -1}, "$unset": {"none": 1}}, where={})
    await notes.delete("k1")
    await notes.put("new", {})
    bad, end = await contents(notes), now()
    await push_out_of_the_log(client, http, db)

    shown = await client.undo(db, start, end)
    changes = {each.key[0]: each.change for each in shown.documents}
    assert changes == dict.fromkeys(good, "updated") | {"k1": "deleted", "new": "created"}
    assert await contents(notes) == bad

    undoing = now()
    assert (await client.undo(db, start, end, apply=True)).undone == count + 1
    assert await contents(notes) == good
    again = await client.undo(db, start, end, apply=True)
    assert (again.undone, again.unchanged, again.left_alone) == (0, count + 1, 0)

    await client.undo(db, undoing, apply=True)
    assert await contents(notes) == bad


async def test_what_has_changed_since_is_left_alone_and_named(client, db, notes):
    for key in "abcd":
        await notes.put(key, {"n": 0})
    start = now()
    for key in "abc":
        await notes.put(key, {"n": 1})
    await notes.delete("d")
    end = now()
    await notes.put("a", {"n": 2})
    await notes.delete("b")
    await notes.put("d", {"n": 2})
    await notes.delete("d")

    done = await client.undo(db, start, end, apply=True)

    assert left_alone(done) == dict.fromkeys("abd", "changed")
    assert await values(notes) == {"a": 2, "c": 0}


async def test_a_bulk_write_ties_no_documents_together(client, db, notes):
    await put_all(client, db, {f"k{n}": {"n": 0} for n in range(20)})
    start = now()
    await notes.update_many({"$set": {"n": 1}}, where={})
    end = now()
    await notes.put("k3", {"n": 2})

    done = await client.undo(db, start, end, apply=True)

    assert (done.undone, left_alone(done)) == (19, {"k3": "changed"})


async def test_no_document_is_removed_by_writing_back_a_time_that_has_passed(client, db, notes):
    past, future = {"ends": "2001-01-01T00:00:00Z"}, {"ends": "2999-01-01T00:00:00Z"}
    await put_all(client, db, {"renewed": past, "deleted": past, "lasting": future})
    await client.schemas.put_table(db, "notes", expires_field="ends")
    start = now()
    await put_all(client, db, {"renewed": future, "lasting": future | {"n": 1}})
    await notes.delete("deleted")

    done = await client.undo(db, start, apply=True)
    with pytest.raises(Conflict, match="'ends' has passed"):
        await notes.revert("renewed", start)

    assert left_alone(done) == dict.fromkeys(["renewed", "deleted"], "would_expire")
    assert await contents(notes) == {key: {"id": key} | future for key in ("renewed", "lasting")}


async def test_one_undo_can_follow_another_further_back(client, db, notes):
    times = []
    for n in range(3):
        await notes.put("a", {"n": n})
        times.append(now())
    await client.undo(db, times[1], times[2], apply=True)
    await client.undo(db, times[0], times[1], apply=True)
    assert await values(notes) == {"a": 0}


async def test_a_transaction_is_undone_whole_or_not_at_all(client, http, db, notes):
    async def transact(keys):
        await client.transaction(db, [Put("notes", key, {"n": 1}) for key in keys])

    await put_all(client, db, {key: {"n": 0} for key in "abcdefg"})
    start = now()
    for keys in ("ad", "be", "ec", "fg"):
        await transact(keys)
    end = now()
    await notes.put("c", {"n": 2})
    await notes.put("g", {"n": 2})
    cursor = (await http.lines(db, since="now"))[-1]["cursor"]

    done = await client.undo(db, start, end, apply=True)

    assert left_alone(done) == dict.fromkeys("bef", "transaction") | dict.fromkeys("cg", "changed")
    assert await values(notes) == {"a": 0, "d": 0, "b": 1, "e": 1, "f": 1, "c": 2, "g": 2}
    one, other = (line for line in await http.lines(db, since=cursor) if "changes" in line)
    assert one["spans"] == other["spans"]
    assert [change["op"] for line in (one, other) for change in line["changes"]] == ["put"] * 2


async def test_a_span_that_cuts_through_a_transaction_leaves_it(client, db, notes):
    start = now()
    await client.transaction(db, [Put("notes", key, {}) for key in "ad"])
    first, last = sorted([(await notes.history(key)).versions[0].time for key in "ad"])

    for span in ((start, first), (last, None)):
        done = await client.undo(db, *span, apply=True)
        assert list(left_alone(done).values()) == ["outside_span"]
    assert len(await contents(notes)) == 2


async def test_only_the_chosen_tables_are_written(client, db, notes):
    await client.schemas.put_table(db, "others", key=["id"])
    start = now()
    await client.transaction(db, [Put("notes", "a", {}), Put("others", "a", {})])
    await client.transaction(db, [Put("notes", "b", {}), Put("others", "d", {})])
    await notes.put("c", {})
    await client.table(db, "others").put("c", {})

    done = await client.undo(db, start, tables="notes", apply=True)

    assert left_alone(done) == dict.fromkeys("ab", "other_table")
    assert list(await contents(notes)) == ["a", "b"]
    assert list(await contents(client.table(db, "others"))) == ["a", "c", "d"]


async def test_unique_values_are_swapped_back_but_never_taken(client, db, notes):
    async def is_ready():
        return (await notes.duplicates()).ready

    await client.schemas.put_table(db, "notes", unique=["n"])
    await until(is_ready, PATIENCE)
    good = {key: n for n, key in enumerate("adbecfghij")}
    await put_all(client, db, {key: {"n": n} for key, n in good.items()})
    start = now()
    swap = [("a", None), ("d", 0), ("a", 1)]
    await client.transaction(db, [Patch("notes", key, {"n": n}) for key, n in swap])
    ring = [("b", None), ("e", 2), ("c", 3), ("b", 4)]
    shift = [("h", 20), ("g", 7), ("f", 6)]
    for key, n in [*ring, *shift, ("i", 30)]:
        await notes.patch(key, {"n": n})
    await client.bulk(db, [Delete("notes", "j"), Put("notes", "z", {"n": 40})])
    await notes.patch("z", {"n": 9})
    end = now()
    await notes.put("later", {"n": 8})

    done = await client.undo(db, start, end, apply=True)

    assert left_alone(done) == {"i": "refused"}
    assert await values(notes) == good | {"i": 30, "later": 8}


async def test_hidden_fields_come_back_and_later_ones_go(client, db):
    versions = [{"hidden": "long"}, {}, {"added": ("long", 0)}]
    for version, fields in enumerate(versions, 1):
        await client.schemas.put_table(
            db, "items", key=["id"], schema=record(id="string", **fields), force=True
        )
        if version == 1:
            await client.table(db, "items").put("a", {"hidden": 7})
    start = now()
    await client.table(db, "items").put("a", {"added": 1})

    await client.undo(db, start, apply=True)

    assert (await client.table(db, "items").get("a")).document == {"id": "a", "added": 0}
    assert (await client.table(db, "items", schema_version=1).get("a")).document["hidden"] == 7


async def test_what_was_created_shows_that_time_and_counts_as_deleted(client, db, notes):
    start = now()
    for n in range(2):
        await notes.put("a", {"n": n})

    shown = await client.undo(db, start)

    created = (await notes.history("a")).versions[-1].time
    assert [(each.change, each.time) for each in shown.documents] == [("created", created)]
    assert (shown.undone, shown.deleted) == (1, 1)


async def test_the_list_can_be_cut_short_but_not_the_counts(client, http, db):
    start = now()
    await put_all(client, db, {f"k{n}": {} for n in range(5)})
    lines = await undo_lines(http, db, **{"from": start, "limit": 2})
    assert [line["type"] for line in lines] == ["span", "document", "document", "summary"]
    assert lines[-1]["undone"] == 5


async def test_the_command_prints_what_to_run_next(server, tmp_path, db, notes):
    espresso = Commands(server.url, tmp_path)
    await notes.put("a", {"n": 0})
    await notes.put("a", {"n": 1})
    await notes.put("b", {"n": 1})
    tailed = espresso("tail", db, "--since=1h", "--no-follow").stdout.splitlines()
    (bad,) = [c for c in map(json.loads, tailed) if c["document"] == {"id": "a", "n": 1}]

    *listed, summary, advice = espresso("undo", db, "--from", bad["time"]).stdout.splitlines()
    assert [line.split()[1:] for line in listed] == [
        ["created", "notes", '["b"]'],
        ["updated", "notes", '["a"]'],
    ]
    assert summary == "Would delete 1 document and write back 1."
    await notes.put("b", {"n": 2})

    applied = espresso("undo", db, *advice.partition(" with ")[2].split(), status=1).stdout
    assert '["b"]  left alone: It has changed' in applied
    assert await values(notes) == {"a": 0, "b": 2}
    assert "an age such as 10m" in espresso("undo", db, "--from=10", status=2).stderr


async def test_a_log_that_outlasts_the_archive_hides_no_old_document(tmp_path):
    """A small database's log is never trimmed, while its archive is after the retention."""
    with Server(tmp_path / "data", "--archive-interval=0.1s") as node:
        async with Client(node.url, timeout=PATIENCE) as client:
            await client.schemas.put_database("db", partitions=1)
            await client.schemas.put_table("db", "notes", key=["id"])
            notes, location = client.table("db", "notes"), node.data / "backups"
            await notes.put("a", {"n": 1})
            await client.run_job("/db/_snapshots")
            await client.run_job("/_restore", {"database": "db", "as": "to_have_it_archived"})
            lose_archive(node, "db")
            good = now()
            await notes.put("a", {"n": 2})
            await until(lambda: objects_in(location, "db"), PATIENCE)

            assert (await client.undo("db", good, apply=True)).undone == 1
            assert await values(notes) == {"a": 1}
            assert (await notes.get_at("a", good)).document["n"] == 1
