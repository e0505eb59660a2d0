"""Archive objects and their reader, with no server."""

from itertools import count

import pytest

from espresso.backup import backup_files
from espresso.backup.archive import objects
from espresso.model.entries import Entry
from espresso.model.errors import BackupDamaged, HistoryGone, SetupError
from espresso.model.partitions import Position
from tests.backup.archive.helpers import (
    HISTORY,
    TABLE,
    at,
    empty_archive,
    entries_in,
    entry,
    store,
)
from tests.backup.helpers import flip_byte

LOG = [entry(scn, b"%d" % (scn % 700)) for scn in range(1, 3001)]


@pytest.fixture
def archive(tmp_path):
    return empty_archive(tmp_path)


def test_entries_come_back_once_each_from_objects_that_overlap(archive):
    for first, last in (0, 1000), (900, 2000), (1200, 1300), (2000, 3000):
        store(archive, {0: LOG[first:last], 1: [entry(last)]})
    assert entries_in(archive, 0) == LOG
    assert entries_in(archive, 0, after=1234) == LOG[1234:]
    assert entries_in(archive, 0, history=HISTORY + 1) == []
    assert archive.start(0, HISTORY) == 0

    def versions(through, limit):
        found = archive.changes_of(0, Position(HISTORY, through), (TABLE, b"250"), limit)
        return [entry.scn for entry, _ in found]

    assert versions(3000, 10) == [2350, 1650, 950, 250]
    assert versions(2349, 2) == [1650, 950]
    assert archive.changes_of(0, Position(HISTORY, 3000), (TABLE + 1, b"250"), 9) == []


def test_a_rows_changes_cost_only_the_blocks_that_have_them(archive, monkeypatch):
    store(archive, {0: [entry(scn, b"%d" % scn) for scn in range(1, 5001)]})
    ((path, run),), read = archive.runs(0), []
    assert len(objects.read_index(archive.location, path, run)) > 10
    original = objects.read_block
    monkeypatch.setattr(objects, "read_block", lambda *a: read.append(a) or original(*a))
    assert len(archive.changes_of(0, Position(HISTORY, 5000), (TABLE, b"17"), 10)) == 1
    assert len(read) == 1


def test_an_archive_is_listed_that_changes_sooner_than_it_can_be_read(
    archive, tmp_path, monkeypatch
):
    for number in range(35):
        store(archive, {0: [LOG[number]]})
    original, reads = objects.read_header, count(1)

    def read_amid_merges(*arguments):
        if (number := next(reads)) % 20 == 0:
            newest = max((tmp_path / archive.folder).iterdir())
            id = backup_files.new_id(at(10**6 + number))
            newest.rename(newest.with_name(f"{id}.{newest.name.partition('.')[2]}"))
        return original(*arguments)

    monkeypatch.setattr(objects, "read_header", read_amid_merges)
    fresh = empty_archive(tmp_path)
    fresh.refresh()
    assert entries_in(fresh, 0) == LOG[:35]


def test_a_time_means_the_last_entry_stamped_at_or_before_it(archive):
    jumped = [entry(1, time=10), entry(2, time=500), entry(3, time=20), entry(4, time=30)]
    store(archive, {0: [*jumped, Entry(5, 4, at(1))]})
    found = [archive.last_stamped(0, HISTORY, at(time)) for time in (9, 10, 19, 20, 600)]
    assert [entry and entry.scn for entry in found] == [None, 1, 1, 3, 4]
    assert archive.last_stamped(0, HISTORY, at(600), after=at(30)).scn == 2


def test_a_gap_is_never_passed_over(archive):
    store(archive, {0: LOG[:10]})
    store(archive, {0: LOG[20:30]})
    with pytest.raises(HistoryGone):
        entries_in(archive, 0)
    assert archive.start(0, HISTORY) == 20


def test_damage_anywhere_in_an_object_is_named(archive, tmp_path):
    name = store(archive, {0: LOG[:5]})
    file = tmp_path / archive.folder / name
    whole = file.read_bytes()
    for offset in range(len(whole)):
        flip_byte(file, offset)
        fresh = empty_archive(tmp_path)
        try:
            fresh.refresh()
            for error in fresh.unreadable.values():
                raise error
            changes = fresh.changes_of(0, Position(HISTORY, 5), (TABLE, b"3"), 9)
            assert [entry for entry, _ in changes] == [LOG[2]]  # The bit meant nothing.
        except (BackupDamaged, SetupError) as error:
            detail = error.detail
        else:
            detail = name
        assert name in detail
        file.write_bytes(whole)
