"""The files that a node keeps: log segments, the archive, backups, and `node.json`."""

from contextlib import suppress

from hypothesis import given

from espresso.backup import backup_files, images
from espresso.backup.archive import definitions, objects
from espresso.backup.archive.reader import Archive
from espresso.backup.location import Location
from espresso.backup.registry import BackedUpDefinition
from espresso.cluster.metadata.records import DatabaseRecord
from espresso.model.entries import Row
from espresso.model.errors import BackupDamaged, HistoryGone, SetupError
from espresso.model.partitions import Position
from espresso.node.data_folder import DataFolder, FolderOwner
from espresso.storage.log.recovery import recover
from espresso.storage.log.runs import encode_entries, run_of
from espresso.storage.log.segment import Damaged, Segment
from snapshot import layout
from tests.fuzzing.mutations import RANDOM, damaged, examples, in_little_memory, or_refused
from tests.storage.log.helpers import EVERYTHING, OWNER, change, stored

_ENTRIES = [change(scn, scn - 1, f"body {scn}") for scn in range(1, 7)]
_ID = "20300101T000000000000Z-abcd"
_REFUSALS = (BackupDamaged, SetupError)
"""The second is for a format number that has grown."""


def each_damage(path, random, times):
    whole = path.read_bytes()
    for _ in range(times):
        path.write_bytes(damaged(whole, random))
        yield
    path.write_bytes(whole)


def write_segment(folder, number, entries, *, is_sealed):
    segment, data = Segment(folder / f"{OWNER}-{number:012}-{number:016x}"), b""
    for entry in entries:
        data += segment.packed([run := run_of(1, [entry], encode_entries([entry]))])
        segment.add(run)
    segment.path.write_bytes(data + segment.footer() * is_sealed)
    return segment.path


@examples(3)
@given(random=RANDOM)
def test_a_damaged_log_is_refused_or_has_every_applied_entry_unchanged(tmp_path, random):
    def read():
        recover(tmp_path, OWNER, [stored(1, applied=5)], 1)
        first, last = Segment(sealed), Segment(newest)
        first.load()
        last.recover()
        places = (first, first.contents.spans[1]), (last, last.places[1])
        runs = [run for one, at in places for run in one.read(at, 0, EVERYTHING, EVERYTHING)]
        return [entry for run in runs for entry in run.entries(0)]

    sealed = write_segment(tmp_path, 1, _ENTRIES[:3], is_sealed=True)
    newest = write_segment(tmp_path, 2, _ENTRIES[3:], is_sealed=False)
    assert read() == _ENTRIES
    with in_little_memory():
        for path in (sealed, newest):
            for _ in each_damage(path, random, 20):
                with suppress(Damaged):
                    assert read() in (_ENTRIES, _ENTRIES[:-1])


def write_object(tmp_path):
    writer, location = objects.Writer(), Location(str(tmp_path))
    writer.add(_ENTRIES)
    writer.end_run(0, 7, 0, 1, 0)
    folder = objects.folder_of("db", "id")
    return tmp_path / folder / writer.store(location, folder, _ID, 1)


def require_unchanged_archive(tmp_path):
    archive = Archive(Location(str(tmp_path)), "db", "id")
    archive.refresh()
    if archive.headers:
        with or_refused((BackupDamaged, HistoryGone)):
            assert archive.entries_after(0, Position(7, 0)) == _ENTRIES
        with or_refused(BackupDamaged):
            changes = archive.changes_of(0, Position(7, 6), (1, b"key"), 9)
            assert [entry for entry, _ in changes] == _ENTRIES[::-1]


@examples(3)
@given(random=RANDOM)
def test_a_damaged_archive_object_is_refused_or_unchanged(tmp_path, random):
    with in_little_memory():
        for _ in each_damage(write_object(tmp_path), random, 15):
            require_unchanged_archive(tmp_path)


@examples(3)
@given(random=RANDOM)
def test_an_object_under_a_damaged_name_is_passed_over_or_unchanged(tmp_path, random):
    path = write_object(tmp_path)
    id, offset, suffix = path.name.split(".")
    for _ in range(8):
        for name in damaged(path.name, random), f"{id}.{damaged(offset, random)}.{suffix}":
            if name.strip(".") and len(name) < 99 and not {"/", "\0"} & set(name):
                path = path.rename(path.with_name(name))
                require_unchanged_archive(tmp_path)
        path = path.rename(path.with_name(f"{id}.{offset}.{suffix}"))


def test_a_name_with_an_impossible_offset_does_not_hide_the_other_objects(tmp_path):
    write_object(tmp_path).with_name(f"{_ID}.{2**64}.log").touch()
    archive = Archive(Location(str(tmp_path)), "db", "id")
    archive.refresh()
    assert archive.entries_after(0, Position(7, 0)) == _ENTRIES


@examples(3)
@given(random=RANDOM)
def test_a_damaged_definition_is_refused_or_unchanged(tmp_path, random):
    location = Location(str(tmp_path))
    definition = BackedUpDefinition(1, DatabaseRecord("db", 1, None, ((),), ()), [])
    definitions.store(location, "definitions", [definition], 1)
    for _ in each_damage(tmp_path / "definitions" / "1", random, 25):
        with or_refused(_REFUSALS):
            assert definitions.read(location, "definitions", 1).definition == definition


@examples(2)
@given(random=RANDOM)
def test_a_damaged_backup_is_refused_or_unchanged(tmp_path, random):
    location, image, rows = Location(str(tmp_path)), tmp_path / "image", [Row(1, b"k", 2, b"", b"")]
    image.unlink(missing_ok=True)
    images.write(image, images.ImageHeader(7, 6, 6, 1, 1), rows)
    backup_files.store(location, _ID, image, b"{}")
    manifest = backup_files.read_manifest(location, _ID)
    for suffix in (".json", ".sqlite.zst"):
        for _ in each_damage(tmp_path / f"{_ID}{suffix}", random, 15):
            image.unlink(missing_ok=True)
            with or_refused(_REFUSALS):
                assert backup_files.fetch(location, _ID, image) == manifest
                assert list(images.rows(image)) == rows


@examples(3)
@given(random=RANDOM)
def test_json_with_no_checksum_is_refused_or_read(tmp_path, random):
    location, folder = Location(str(tmp_path)), DataFolder(tmp_path)
    layout.finish(location, "s", [layout.File("t", 0, 1, 2, "0.avro", "ab" * 32)])
    folder.set_owner(FolderOwner("cluster", "node", 7))
    for _ in each_damage(tmp_path / "s" / "_manifest.json", random, 25):
        with or_refused(_REFUSALS):
            assert all(isinstance(file, layout.File) for file in layout.files_of(location, "s"))
    for _ in each_damage(tmp_path / "node.json", random, 25):
        with or_refused(SetupError):
            assert isinstance(folder.owner(), FolderOwner)
