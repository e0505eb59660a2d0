"""Point reads share a transaction, which must neither mislead a query nor stop a checkpoint."""

import sqlite3
from contextlib import closing

import pytest

from espresso.concurrency import background
from espresso.model.entries import Row
from espresso.model.errors import NotReady
from espresso.storage import scans, steps
from espresso.storage.store import open_store

ROW = Row(1, b"a", 7, b"body", b"v1")
SOURCE = scans.by_key(1).over([1], (b"", b"z"))


async def test_a_probe_sees_what_a_scan_has_seen(tmp_path):
    async with open_store(tmp_path / "file") as store:
        assert not store.reader.has_any(SOURCE)
        # As when the writer's thread has committed, and the event loop has yet to hear of it.
        with closing(sqlite3.connect(tmp_path / "file")) as writer:
            writer.execute(
                "INSERT INTO rows (replica, tbl, key, schema, body, version) "
                "VALUES (1, 1, x'61', 7, x'00', x'00')"
            )
            writer.commit()
        assert (await store.reader.page(SOURCE, False, 1, 1000)).found
        assert store.reader.has_any(SOURCE)


async def test_a_probe_during_a_checkpoint_leaves_no_lock(tmp_path):
    async with open_store(tmp_path / "file") as store, background() as tasks:
        tasks.start(store.run())
        await store.write(steps.put_rows(1, [ROW]))
        store.reader.renew(keeps_locks=False)
        assert store.reader.has_any(SOURCE)
        with closing(sqlite3.connect(tmp_path / "file", timeout=0)) as other:
            assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)]


async def test_a_read_of_a_closed_file_is_not_taken_for_damage(tmp_path):
    async with open_store(tmp_path / "file") as store:
        reader = store.reader
    for read in lambda: reader.has_any(SOURCE), lambda: reader.row(1, 1, b"a"), reader.size:
        with pytest.raises(NotReady, match="closing"):
            read()
    with pytest.raises(NotReady, match="closing"):
        await reader.weight(1)


async def test_rows_that_are_read_together_are_those_read_one_by_one(tmp_path):
    expiring, empty = Row(1, b"b", 7, b"body", b"v2", 5), Row(2, b"a", 8, b"", b"v3")
    tombstone, large = Row(1, b"c", 0, None, b"v4", 9), Row(1, b"d", 7, bytes(100_000), b"v5")
    async with open_store(tmp_path / "file") as store, background() as tasks:
        tasks.start(store.run())
        await store.write(steps.put_rows(1, [ROW, expiring, empty, tombstone, large]))
        await store.write(steps.put_rows(2, [Row(1, b"e", 7, b"of another replica", b"v6")]))
        ids = [(1, b"a"), (1, b"b"), (2, b"a"), (1, b"c"), (1, b"e"), (1, b"a"), (3, b"")]
        one_by_one = {id: store.reader.row(1, *id) for id in ids}
        assert list(one_by_one.values()) == [ROW, expiring, empty, tombstone, None, None]
        assert store.reader.small_rows(1, [*ids, (1, b"d")]) == one_by_one
