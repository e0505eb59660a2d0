"""Unique fields cross a link as a setting, and each datacenter makes its own claims."""

from espresso.model.entries import Row
from replicator.inbound.receiver import _slices
from replicator.protocol import Transaction
from tests.replicator.helpers import espresso, until
from tests.transactions.users import assert_duplicate


async def duplicates(site):
    found = (await site.table())["uniqueness"]["duplicates"]
    return [(each["values"], each["keys"]) for each in found]


async def test_a_value_that_both_sides_gave_out_is_kept_and_named(world, east, west):
    await east.create(partitions=4, unique=["subject"])
    await east.put("al/1", "first")
    await world.join(east, west)
    await west.until_subject("al/1", "first")
    assert_duplicate(await west.request("PUT", "bob/1", {"subject": "first"}), "subject")

    await world.cut()
    await east.put("bob/1", "both")
    await west.put("cy/1", "both")
    await world.heal()
    assert len(await world.assert_convergent(east, west)) == 3
    for site in (east, west):
        assert await duplicates(site) == [(["both"], [["bob", 1], ["cy", 1]])]
        assert_duplicate(await site.request("PUT", "di/1", {"subject": "both"}), "subject")
    assert '"both"' in await espresso(west, "verify", world.db, status=1)

    await east.put("cy/1", "mended")
    await west.until_subject("cy/1", "mended")
    assert await duplicates(east) == await duplicates(west) == []


async def test_the_setting_follows_and_is_built_at_the_target(world, east, west):
    await east.create(partitions=4)
    await east.fill(range(2), "same")
    await world.link(east, west)
    await world.assert_convergent(east, west)
    await east.define(unique=["subject"])
    await west.until_table_has(unique=["subject"])
    await until(lambda: duplicates(west))
    await east.define(unique=[])
    await west.until_table_has(unique=[])
    await west.put("bob/1", "same")


async def test_a_row_arrives_though_the_owners_of_its_values_are_too_large_to_read(
    world, east, west
):
    for site in (east, west):
        await site.http.put(f"/_schemas/{world.db}", {"partitions": 4})
        await site.http.put(f"/_schemas/{world.db}/u", {"key": ["id"], "unique": ["tags"]})
    for tag in range(13):
        large = {"tags": [tag], "padding": "x" * 2_000_000}
        assert (await west.http.put(f"/{world.db}/u/w{tag}", large)).status == 201
    await east.http.put(f"/{world.db}/u/e", {"tags": list(range(14))})
    await world.link(east, west)

    async def has_arrived():
        return (await west.http.get(f"/{world.db}/u/e")).status == 200

    await until(has_arrived)
    assert_duplicate(await west.http.put(f"/{world.db}/u/late", {"tags": [13]}), "tags")


def test_a_links_slices_count_claims_as_rows():
    transactions = [Transaction("east", [Row(1, bytes([n]), 1, b"", b"")]) for n in range(6)]
    slices = _slices(transactions, [1, 1, 1000, 1000, 0, 0])
    assert list(map(len, slices)) == [2, 1, 1, 2]
