"""A restore holds a transaction whole or not at all, where real logs hold it only in part."""

import asyncio
import shutil
import time
from datetime import datetime

import pytest

from espresso.backup import backup_files, images
from espresso.backup.archive.objects import Writer
from espresso.model.limits import KIB
from espresso.model.times import microseconds, time_text
from espresso.transactions import parts
from tests.backup.archive.helpers import archive_of, empty_archive, entries_in, objects_in
from tests.backup.helpers import noise, restore, take_snapshot
from tests.cluster.helpers import espresso
from tests.cluster.test_rollback import copy_while_running, put_back
from tests.support.clusters import Cluster
from tests.support.servers import Http, Server, SkewedServer
from tests.transactions.bank import ACCOUNTS, PARTITIONS, Bank, account_in, add, transfer

ONLY_WHEN_ASKED = "--archive-interval=1h", "--log-retention=1000GB"


def archived_parts(location, db, partition):
    """The first is the bank's opening."""
    archive = archive_of(location, db)
    entries = entries_in(archive, partition, archive.runs(partition)[0].run.history)
    return [entry for entry in entries if parts.span_of(entry)]


def time_of(restored):
    return microseconds(datetime.fromisoformat(restored["time"]))


async def test_a_moment_between_two_parts_is_completed(http, location):
    db = await http.create_database(partitions=PARTITIONS)
    bank = await Bank(http, db).open()
    assert (await bank.transact(transfer(*ACCOUNTS[1:3], 30))).status == 200
    # A restore has the archive written, even one that is then refused.
    await http.post("/_restore", {"database": db, "as": "never", "id": "none"})
    logged = {p: archived_parts(location, db, p)[1] for p in (1, 2)}
    first, second = sorted(logged, key=lambda p: logged[p].stamp)

    restored = await restore(http, db, f"{db}_then", before=time_text(logged[first].stamp))

    assert time_of(restored) == logged[first].stamp
    assert restored["partitions"][first]["scn"] >= logged[first].scn
    assert restored["partitions"][second]["scn"] < logged[second].scn
    assert await Bank(http, f"{db}_then").balances() == [100, 70, 130, 100]
    for name in db, f"{db}_then":
        await http.delete(f"/_schemas/{name}")


async def test_an_image_that_is_ahead_of_the_archive_splits_none_of_its_transactions(
    http, tmp_path
):
    """Partition 1's image ends in a transfer that is whole, and has one before it that is not."""
    with Server(tmp_path / "data", *ONLY_WHEN_ASKED) as server:
        location = server.data / "backups"
        async with Http(server.url) as old:
            db = await old.create_database(partitions=PARTITIONS)
            bank = await Bank(old, db).open()
            await old.post("/_restore", {"database": db, "as": "never", "id": "none"})
            of_the_opening, opened = objects_in(location, db), time.time_ns() // 1000
            assert (await bank.transact(transfer(ACCOUNTS[1], ACCOUNTS[2], 30))).status == 200
            assert (await bank.transact(transfer(ACCOUNTS[1], ACCOUNTS[3], 5))).status == 200
            await take_snapshot(old, db)
    for later in {*objects_in(location, db)} - {*of_the_opening}:
        later.unlink()
    shutil.rmtree(*location.glob(f"_backups/{db}/*/2"))

    restored = await restore(http, db, f"{db}_back", **{"from": str(location)})

    assert time_of(restored) <= opened
    assert await Bank(http, f"{db}_back").balances() == [100, 100, 100, 100]
    await http.delete(f"/_schemas/{db}_back")


async def test_a_decision_is_completed_where_the_last_expiries_are_left_out(http, tmp_path):
    """The locks come after the last write, as expiries do, and yet must be seen."""
    with Server(tmp_path / "data") as server:
        location = server.data / "backups"
        async with Http(server.url) as old:
            db = await old.create_database(partitions=PARTITIONS)
            bank = await Bank(old, db).open(ttl_seconds=3600)
            assert (await bank.transact(transfer(*ACCOUNTS[1:3], 30))).status == 200
            await old.post("/_restore", {"database": db, "as": "never", "id": "none"})
    archive, writer = archive_of(location, db), Writer()
    for partition in range(PARTITIONS):
        history = archive.runs(partition)[0].run.history
        entries = entries_in(archive, partition, history)
        if partition in (1, 2):
            del entries[entries.index(archived_parts(location, db, partition)[1]) :]
        writer.add(entries)
        writer.end_run(partition, history, 0, entries[-1].stamp, entries[-1].scn)
    for whole in objects_in(location, db):
        whole.unlink()
    writer.store(archive.location, archive.folder, backup_files.new_id(entries[-1].stamp), 0)

    await restore(http, db, f"{db}_back", **{"from": str(location)})

    assert await Bank(http, f"{db}_back").balances() == [100, 70, 130, 100]
    await http.delete(f"/_schemas/{db}_back")


async def test_a_transaction_is_dated_by_the_clock_as_it_is_after_a_jump(tmp_path):
    with SkewedServer(tmp_path, "east") as server:
        async with Http(server.url) as http:
            db = await http.create_database(partitions=PARTITIONS)
            server.skew(3600)
            bank = await Bank(http, db).open()
            server.skew(0)
            assert (await bank.transact(transfer(*ACCOUNTS[1:3], 30))).status == 200
            await http.post("/_restore", {"database": db, "as": "never", "id": "none"})
    part = archived_parts(server.data / "backups", db, 1)[1]
    assert parts.span_of(part).time <= part.stamp < part.time


def test_an_image_tells_its_lock_and_its_partners(tmp_path):
    first, last = parts.Span((1, 1, 0), (1, 2), (), 10), parts.Span((1, 2, 0), (1, 3), (), 20)
    lock = parts.lock_row(parts.Lock((1, 3), frozenset()))
    rows = *parts.partner_rows(first, last), parts.serial_row(last), lock
    images.write(image := tmp_path / "image", images.ImageHeader(1, 1, 1, 1, 0), rows)
    archive = empty_archive(tmp_path / "backups")
    folder = backup_files.folder_of(archive.database, archive.id, 1)
    backup_files.store(archive.location, f"{folder}/{backup_files.new_id(30)}", image, b"{}")

    (found,) = archive.images(1)

    assert found.partners == {1: (last.serial, 20), 2: (first.serial, 10), 3: (last.serial, 20)}
    assert found.locked_for == (1, 3)


@pytest.mark.long
@pytest.mark.parametrize("lost", [[0, 2], [2]], ids=["decision and part", "lock and part"])
async def test_a_part_whose_partner_was_never_archived_is_cut_off(http, tmp_path, lost):
    async with Cluster(tmp_path, 3, *ONLY_WHEN_ASKED) as old:
        db = await old.create_database(partitions=PARTITIONS, replicas=1)
        nodes = [(await old.replicas(db, partition))[0] for partition in range(3)]
        assert len(set(nodes)) == 3
        bank = await Bank(nodes[1].http, db).open()
        await old.http.post("/_restore", {"database": db, "as": "never", "id": "none"})
        assert (await bank.transact([add(ACCOUNTS[1], 1)])).status == 200
        assert (await bank.transact(transfer(*ACCOUNTS[1:3], 30))).status == 200
        assert (await bank.transact([add(ACCOUNTS[1], 5)])).status == 200
        for partition in lost:
            nodes[partition].kill()
        # A node that stops in good order archives everything first.
        await asyncio.gather(*(node.terminate() for node in old.running))
    assert [len(archived_parts(old.backups, db, p)) for p in (1, 2)] == [2, 1]

    restored = await restore(http, db, f"{db}_back", **{"from": str(old.backups)})

    assert time_of(restored) == archived_parts(old.backups, db, 1)[1].stamp - 1
    assert await Bank(http, f"{db}_back").balances() == [100, 101, 100, 100]
    await http.delete(f"/_schemas/{db}_back")


@pytest.mark.long
async def test_a_part_that_was_lost_for_good_costs_no_later_write(tmp_path):
    """The new history archives its log again, which takes several objects."""
    async with Cluster(tmp_path, 3, *ONLY_WHEN_ASKED) as cluster:
        db = await cluster.create_database(partitions=PARTITIONS, replicas=1)
        kept, lost = [(await cluster.replicas(db, partition))[0] for partition in (1, 2)]
        bank = await Bank(kept.http, db).open()
        for _ in range(50):
            await kept.http.put(bank.path(account_in(2, skipped=1)), {"text": noise(500 * KIB)})
        older = await copy_while_running(cluster, db, lost)
        assert (await bank.transact(transfer(*ACCOUNTS[1:3], 30))).status == 200
        assert await lost.terminate() == 0
        put_back(lost, older)
        await cluster.start(lost)
        for partition, state in enumerate(await cluster.partitions(db)):
            if state["replicas"] == [lost.name]:
                forcing = f"--to={lost}", "--accept-data-loss", f"--url={kept.url}"
                assert (await espresso("failover", db, partition, *forcing)).returncode == 0
        assert (await bank.transact([add(ACCOUNTS[1], 5)])).status == 200

        await restore(kept.http, db, "back")

        assert len(archive_of(cluster.backups, db).runs(2)) > 3
        assert await Bank(kept.http, "back").balances() == [100, 75, 100, 100]
