"""`espresso restore`, into the same cluster."""

import asyncio
import json
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

from espresso import Client
from tests.backup.helpers import Copy, restore, table_of, take_snapshot, until
from tests.cluster.helpers import fill, path, write
from tests.router.api.helpers import cursor_now, message_with, refused
from tests.support.servers import MESSAGE, Http, Server


async def test_a_restore_has_the_schemas_indexes_and_documents(espresso, http, db):
    await http.create_table(db, "dropped", ["mailbox", "id"], MESSAGE)
    assert (await http.put(f"/{db}/dropped/bob/1", {})).status == 201
    await fill(http, db, 20, "first")
    changed = {"schema": message_with(stars=("int", 3)), "indexes": ["subject"]}
    assert (await http.put(f"/_schemas/{db}/messages", changed)).json["version"] == 2
    assert (await http.delete(f"/_schemas/{db}/dropped")).status == 204
    await write(http, db, [1], subject="second")
    await take_snapshot(http, db)
    table, copy = await table_of(http, db), f"{db}_copy"
    before = f"--before={datetime.now(UTC).isoformat()}"
    await write(http, db, [2], subject="too late")

    assert f"as '{copy}': 2 partitions" in espresso("restore", db, "--as", copy, before).stdout
    assert await table_of(http, copy) == table
    assert (await http.get(f"/_schemas/{copy}/messages/1")).json["schema"] == MESSAGE
    assert (await http.get(f"/_schemas/{copy}/dropped")).status == 404
    found = (await http.get(f"/{copy}/messages?where=subject=second")).json["documents"]
    assert [item["key"] for item in found] == [["bob", 1]]
    await write(http, copy, [3])
    consumer = Copy(copy)
    await consumer.read(http)
    assert consumer.table == await table_of(http, copy)
    assert (await http.get(path(db, 3))).status == 404


async def test_before_and_from_choose_the_backups(espresso, http, db, location, tmp_path):
    await fill(http, db, 10, "older")
    await take_snapshot(http, db)
    older, between = await table_of(http, db), datetime.now(UTC).isoformat()
    await fill(http, db, 10, "newer")
    await take_snapshot(http, db)
    shutil.move(location / "_backups" / db, tmp_path / "moved" / "_backups" / db)

    options = "--from=moved", f"--before={between}", "--json"
    restored = json.loads(espresso("restore", db, f"--as={db}_old", *options).stdout)
    assert [partition["partition"] for partition in restored["partitions"]] == [0, 1]
    assert await table_of(http, f"{db}_old") == older

    assert "no backup of" in espresso.refusal("restore", db, f"--as={db}_new")
    (tmp_path / "emptied" / "_backups" / "other").mkdir(parents=True)
    for folder, words in [
        ("absent", "does not exist"),
        ("emptied", "has its folder but nothing in it to restore"),
        ("moved/_backups", "holds no backups at all"),
        ("moved", f"has backups of {db}"),
    ]:
        wrong = {"database": "other", "as": f"{db}_new", "from": str(tmp_path / folder)}
        assert f"{folder}, which {words}" in (await http.post("/_restore", wrong)).json["detail"]
    shutil.copytree(location / db, tmp_path / "avro" / db)
    snapshots = {"database": db, "as": f"{db}_new", "from": str(tmp_path / "avro")}
    assert "are not backups" in (await http.post("/_restore", snapshots)).json["detail"]
    assert "noon" in espresso("restore", db, "--as=x", "--before=noon", status=2).stderr
    asked = {"database": db, "as": f"{db}_new", "from": str(tmp_path / "moved")}
    too_early = {**asked, "before": "2001-01-01T00:00:00Z"}
    assert "later" in refused(await http.post("/_restore", too_early), 404, "not_found")["detail"]
    assert (await http.post("/_restore", {**asked, "as": db})).status == 409
    assert {document["subject"] for _, document in (await table_of(http, db)).values()} == {"newer"}


async def test_a_job_outlasts_the_clients_timeout(server, http, db):
    await fill(http, db, 10)
    async with Client(server.url, timeout=0.001) as hasty:
        made = await hasty.run_job(f"/{db}/_snapshots")
        await hasty.run_job("/_restore", {"database": db, "as": f"{db}_copy"})
    assert (await http.get(f"/{db}/_snapshots")).json["snapshots"] == [made]
    assert await table_of(http, f"{db}_copy") == await table_of(http, db)


async def test_a_cursor_from_before_a_restore_is_refused(http, db):
    await write(http, db, range(3))
    await take_snapshot(http, db)
    await write(http, db, range(3, 6))
    consumer = Copy(db)
    await consumer.read(http)
    reached = max(line["scn"] for line in consumer.lines)

    assert (await http.delete(f"/_schemas/{db}")).status == 204
    await restore(http, db, db)
    start = await cursor_now(http, db)
    await write(http, db, range(10, 20))
    assert max(line.get("scn", 0) for line in await http.lines(db, since=start)) > reached

    refused(await http.post(f"/{db}/_changes", {"since": consumer.cursor}), 410, "history_changed")
    assert not await consumer.read(http, bootstrap=True)
    assert sorted(id for _, id in consumer.table) == [*range(6), *range(10, 20)]


async def test_a_restore_whose_database_is_deleted_meanwhile_is_no_success(tmp_path):
    launcher = [sys.executable, Path(__file__).with_name("never_loading.py")]
    with Server(tmp_path / "data", "--allow-schema-delete", prefix=launcher) as node:
        async with Http(node.url) as http:
            db = await http.create_database(partitions=1)
            await take_snapshot(http, db)
            restoring = asyncio.create_task(http.post("/_restore", {"database": db, "as": "copy"}))

            async def is_deleted():
                return (await http.delete("/_schemas/copy")).status == 204

            await until(is_deleted)
            refused(await restoring, 404, "database_not_found")
