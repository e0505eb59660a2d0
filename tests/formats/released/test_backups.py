"""Restores, after the upgrade, to times at which the release still ran."""

import re

import pytest

from tests.backup.helpers import noise, restore, take_snapshot
from tests.history.helpers import now
from tests.router.api.helpers import KIB, documents, record
from tests.support.servers import Http, Server
from tests.support.waiting import until

pytestmark = pytest.mark.long

WIDE, NARROW = record(id="long", text=("string", "")), record(id="long")


@pytest.fixture
def node(release, tmp_path):
    flags = "--allow-schema-delete", "--log-retention=100KB", "--relay-buffer=64KB"
    with Server(tmp_path / "data", *flags, program=release.espresso) as running:
        yield running


@pytest.fixture
async def http(node):
    """Two tables with one document each, which a backup has."""
    async with Http(node.url) as http:
        await http.put("/_schemas/db", {"partitions": 1})
        for table in "kept", "dropped":
            await http.create_table("db", table, ["id"], WIDE)
            await http.put(f"/db/{table}/1", {"text": "backed up"})
        await take_snapshot(http, "db")
        yield http


async def upgrade(node):
    node.program = None
    await node.restart()


async def texts(http, location):
    return [document.get("text") for document in await documents(http, location)]


@pytest.mark.parametrize("is_made_again", [False, True])
async def test_it_has_the_tables_and_schemas_of_its_time(node, http, is_made_again):
    await http.put("/db/kept/2", {"text": "logged"})
    time = now()
    assert (await http.put("/_schemas/db/kept?force=true", {"schema": NARROW})).status == 200
    assert (await http.delete("/_schemas/db/dropped")).status == 204
    if is_made_again:
        await http.create_table("db", "dropped", ["id"], WIDE)
    await upgrade(node)

    (note,) = (await restore(http, "db", "then", before=time))["damaged"]
    assert "'dropped' may lack the writes since its last backup" in note
    assert await texts(http, "/then/dropped") == ["backed up"]
    assert await texts(http, "/then/kept") == ["backed up", "logged"]

    assert (await restore(http, "db", "since", before=now()))["damaged"] == []
    assert await documents(http, "/since/kept") == [{"id": 1}, {"id": 2}]
    assert (await http.get("/since/dropped/1")).status == 404


async def test_a_table_that_only_its_backup_still_describes_is_named(node, http):
    await http.create_table("db", "late", ["id"], WIDE)
    await http.put("/db/late/1", {"text": "logged"})
    time = now()
    await http.delete("/_schemas/db/dropped")
    await upgrade(node)

    (advice,) = (await restore(http, "db", "then", before=time))["damaged"]
    assert await texts(http, "/then/late") == ["logged"]
    await restore(http, "db", "earlier", before=re.search(r"'dropped'.*--before (\S+)", advice)[1])
    assert await texts(http, "/earlier/dropped") == ["backed up"]


async def test_a_backup_that_stands_in_for_a_time_gives_its_own(node, http):
    backed_up = now()
    await http.put("/db/kept/1", {"text": "trimmed"})
    time = now()
    await http.put("/db/kept/1", {"text": "later"})
    cursor = (await http.lines("db", since="now"))[-1]["cursor"]

    async def is_trimmed():
        await http.put("/db/kept/2", {"text": noise(50 * KIB)})
        await take_snapshot(http, "db")
        answer = await http.get(f"/db/_changes?follow=false&since={cursor}")
        return b"snapshot_begin" in answer.body or b"history_gone" in answer.body

    await until(is_trimmed)
    await upgrade(node)

    restored = await restore(http, "db", "then", before=time)
    assert await texts(http, "/then/kept") == ["backed up"]
    assert restored["time"] < backed_up
