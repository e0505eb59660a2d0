"""What crosses a link, and in what shape."""

import base64
import json
import random

from tests.history.helpers import now, undo_lines
from tests.replicator.helpers import DAY, KEY, message_with, put, until
from tests.support.servers import MESSAGE

MIB = 2**20


async def test_transactions_arrive_whole_across_other_partition_counts(world, east, west):
    await east.create(2)
    await west.create(5)
    link = await world.link(east, west)
    await link.way.cut()
    sizes = {f"box{n}": size for n, size in enumerate([3, 200, 200, 500, 1, 120, 120, 120])}
    for mailbox, size in sizes.items():
        body = {"operations": [put(mailbox, id) for id in range(size)]}
        assert (await east.http.post(f"/{world.db}/_transaction", body)).status == 200
    await link.way.heal()
    assert len(await world.assert_convergent(east, west)) == sum(sizes.values())

    places = {mailbox: set() for mailbox in sizes}
    for line in await west.http.lines(world.db):
        for change in line.get("changes", ()):
            places[change["key"][0]].add((line["partition"], line["scn"], line["origin"]))
    assert [[origin for *_, origin in found] for found in places.values()] == [["east"]] * 8
    assert len(await west.scns()) == 5


async def test_every_version_of_a_document_is_streamed_at_the_target(world, east, west):
    await east.create()
    for subject in "abc":
        await east.put("bob/1", subject)
    await east.write("DELETE", "bob/1")
    await world.link(east, west)
    await world.assert_convergent(east, west)
    assert await west.http.changes(world.db) == await east.http.changes(world.db)
    assert len(await west.http.changes(world.db)) == 4


async def test_the_largest_document_and_transaction_cross(world, east, west, north):
    """From east through its log, and on from north through a snapshot and a tiny buffer."""
    noise = base64.b64encode(random.Random(0).randbytes(2 * MIB)).decode()
    empty = {"mailbox": "bob", "id": 1, "subject": "", "reads": 0}
    largest = noise[: 2 * MIB - len(json.dumps(empty, separators=(",", ":")))]
    await east.create()
    await world.link(east, north, timeout_seconds=30)
    await east.put("bob/1", largest)
    assert (await east.request("PUT", "bob/1", {"subject": largest + "x"})).status == 413
    operations = [put("eve", id, noise[id * 999 :][:16_690]) for id in range(500)]
    answer = await east.http.post(f"/{world.db}/_transaction", {"operations": operations})
    assert answer.status == 200, answer
    await north.until_subject("eve/499", operations[-1]["document"]["subject"])
    await world.link(north, west, timeout_seconds=30)
    assert len(await world.assert_convergent(east, north, west)) == 501
    assert await west.subject("bob/1") == largest


async def test_a_table_arrives_with_its_settings_and_its_schemas_ahead_of_data(world, east, west):
    settings = {"indexes": ["reads"], "search": ["subject"], "ttl_seconds": DAY}
    await east.create(3, before_images=True, **settings)
    await east.put("bob/1", "hello world")
    await world.link(east, west)
    await west.until_subject("bob/1", "hello world")
    table = (await west.http.get(f"/_schemas/{world.db}/messages")).json
    assert {name: table[name] for name in settings} == settings
    assert table["before_images"] is True
    assert len(await west.scns()) == 3
    assert len((await west.http.get(f"/{world.db}/messages?search=world")).json["documents"]) == 1

    await west.define(indexes=["subject"])
    await east.define(schema=message_with("label"))
    await east.define("drafts", key=KEY, schema=MESSAGE)
    await east.http.put(f"/{world.db}/drafts/bob/1", {"subject": "draft"})
    await east.put("bob/2", label="new")
    assert (await world.assert_convergent(east, west))["bob", 2][1]["label"] == "new"
    assert (await west.http.get(f"/{world.db}/drafts/bob/1")).json["subject"] == "draft"
    assert (await west.http.get(f"/_schemas/{world.db}/messages")).json["indexes"] == ["subject"]


async def test_schemas_that_diverged_hold_the_link_up_until_one_has_all_fields(world, east, west):
    await east.create()
    links = await world.join(east, west)
    await world.cut()
    await east.define(schema=message_with("colour"))
    await west.define(schema=message_with("size"))
    await east.put("bob/1", colour="red")
    await west.put("bob/2", size="large")
    await world.heal()
    for link in links:
        error = (await link.held_up_by("'messages'"))["error"]
        assert "'colour'" in error or "'size'" in error

    await east.define(schema=message_with("colour", "size"))
    documents = await world.assert_convergent(east, west)
    assert (documents["bob", 1][1]["colour"], documents["bob", 2][1]["size"]) == ("red", "large")


async def test_a_linked_database_refuses_drops_at_both_ends(world, east, west):
    await east.create()
    await east.put("bob/1")
    link = await world.link(east, west)
    await world.assert_convergent(east, west)
    for site in (east, west):
        for path in (world.db, f"{world.db}/messages"):
            answer = await site.http.delete(f"/_schemas/{path}")
            assert answer.status == 409, answer
            assert link.name in answer.json["detail"]

    assert (await west.http.delete(f"/_schemas/{world.db}/messages?force=true")).status == 204
    await west.until_subject("bob/1", "")
    await link.delete()
    for site in (east, west):
        assert (await site.http.delete(f"/_schemas/{world.db}/messages")).status == 204


async def test_a_database_that_a_link_stops_carrying_can_be_dropped(world, east, west):
    await east.create()
    link = await world.link(east, west)
    await world.assert_convergent(east, west)
    other = await east.http.create_database(partitions=1)
    for site in (east, west):
        world.push_async_callback(site.http.delete, f"/_schemas/{other}?force=true")
    await link.change(databases=[other])
    for site in (east, west):
        assert (await site.http.delete(f"/_schemas/{world.db}")).status == 204


async def test_each_datacenter_expires_a_document_by_the_writers_time(world, east, west):
    await east.create(ttl_seconds=DAY)
    await west.create()
    there, back = await world.join(east, west)
    await east.put("bob/1", "left alone")
    await east.put("bob/2", "renewed")
    await world.assert_convergent(east, west)
    await world.cut()
    await west.put("bob/2", "for good")

    for site, expired in ((east, [1, 2]), (west, [1])):

        async def has_expired(site=site, expired=expired):
            changes = await site.http.changes(world.db)
            return sorted(c["key"][1] for c in changes if c["op"] == "delete") == expired

        site.server.skew(2 * DAY)
        await until(has_expired)
    await world.heal()
    assert list(await world.assert_convergent(east, west)) == [("bob", 2)]
    assert all(row.body is not None for row in there.way.rows + back.way.rows)
    assert await east.conflicts() + await west.conflicts() == []


async def test_writes_that_only_arrive_together_are_undone_apart(world, east, west):
    await east.create()
    await west.create()
    link, db, start = await world.link(east, west), world.db, now()
    await link.way.cut()
    for id in range(3):
        await east.http.put(f"/{db}/messages/single/{id}", {})
    for route in "bulk", "transaction":
        await east.http.post(f"/{db}/_{route}", {"operations": [put(route, id) for id in range(3)]})
    await link.way.heal()
    await world.assert_convergent(east, west)
    end = now()
    for mailbox in "single", "bulk", "transaction":
        await west.http.put(f"/{db}/messages/{mailbox}/0", {"subject": "since"})

    _, *documents, _ = await undo_lines(west.http, db, **{"from": start, "to": end})

    assert {(line["key"][0], line.get("reason")) for line in documents if line["key"][1]} == {
        ("single", None),
        ("bulk", None),
        ("transaction", "transaction"),
    }
