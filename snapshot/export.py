"""Makes a bootstrap file and Avro files from one backup. This runs in a worker process.

A bootstrap file is always at the image's SCN. Avro files are too, unless their round has a barrier.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from msgspec import DecodeError, json

from databus import bootstrap
from databus.relay.lines import documents_as_changes
from espresso.backup import backup_files, images, local_files, tails
from espresso.backup.location import Location
from espresso.backup.registry import BackedUpDefinition
from espresso.cluster.metadata.records import Barrier, ExportedFile
from espresso.model.entries import Row
from espresso.schema import ContainerWriter
from espresso.schema.catalog import Catalog, Table
from snapshot import layout


def make_files(
    location: Location, backup: str, partition: int, snapshot: str | None, scratch: Path
) -> tuple[ExportedFile, ...] | None:
    """Writes the bootstrap file; and Avro files too, if given a snapshot's folder.

    None if it wrote no Avro files, as when the image may hold a transaction in part.
    """
    with backup_files.workspace(scratch) as folder:
        image, packed = folder / "image", folder / "bootstrap"
        manifest = backup_files.fetch(location, backup, image)
        catalog = BackedUpDefinition.in_manifest(manifest).compiled().catalog
        id = backup_files.id_in(backup)
        # Expiry is judged at the backup's time, so that work done twice gives the same blocks
        # at the same offsets: a cursor may already point into the file.
        taken = backup_files.time_of(id)
        assert taken is not None
        now = int(taken.timestamp() * 1_000_000)
        bootstrap.write(packed, id, _rendered_pages(image, catalog, now))
        location.upload(packed, backup + bootstrap.SUFFIX)
        packed.unlink()
        if snapshot is None or images.partners(image):
            return None
        rows_of = partial(images.rows, image)
        return _upload_tables(location, snapshot, partition, catalog, rows_of, now, folder)


def make_files_at(
    barrier: Barrier, location: Location, backup: str, tail: Path, partition: int, snapshot: str
) -> tuple[ExportedFile, ...] | None:
    """Writes Avro files from an image and its tail.

    None if the barrier's definition is lost, or if it is a plain one and may split a transaction.
    """
    try:
        stored = location.read(layout.definition_path(snapshot, barrier.revision))
        catalog = json.decode(stored, type=BackedUpDefinition).compiled().catalog
    except (FileNotFoundError, DecodeError, UnicodeError):
        return None
    with backup_files.workspace(tail.parent) as folder:
        backup_files.fetch(location, backup, image := folder / "image")
        if barrier.is_plain and (images.partners(tail) or images.partners(image)):
            return None
        rows_of = partial(tails.rows_after, image, tail)
        return _upload_tables(location, snapshot, partition, catalog, rows_of, barrier.time, folder)


def _upload_tables(
    location: Location,
    snapshot: str,
    partition: int,
    catalog: Catalog,
    rows_of: Callable[[int], Iterable[Row]],
    now: int,
    folder: Path,
) -> tuple[ExportedFile, ...]:
    # Not a random one, so that work done twice gives the files that the manifest describes.
    marker = hashlib.sha256(snapshot.encode()).digest()[:16]
    files = []
    for table in catalog.by_id.values():
        live = (row for row in rows_of(table.id) if table.is_live(row, now))
        for name, records in _write_avro(live, table, partition, folder, marker).items():
            path = folder / name
            location.upload(path, f"{snapshot}/{table.name}/{name}")
            files.append(ExportedFile(table.name, name, records, backup_files.sha256_of(path)))
            path.unlink()
    return tuple(files)


def _rendered_pages(
    image: Path, catalog: Catalog, now: int
) -> Iterator[tuple[list[Row], int, bytes]]:
    for rows in images.pages(image):
        if table := catalog.by_id.get(rows[0].table):
            live = (row for row in rows if table.is_live(row, now))
            yield rows, table.schemas.latest.id, documents_as_changes(table, live)


def _write_avro(
    rows: Iterable[Row], table: Table, partition: int, folder: Path, marker: bytes
) -> dict[str, int]:
    """Each file's name and count. Documents that a forced schema cannot read get their own file."""
    schemas, latest = table.schemas, table.schemas.latest_version
    counts = Counter({latest: 0})
    with ExitStack() as stack:

        def name(version: int) -> str:
            return f"{partition}.avro" if version == latest else f"{partition}.v{version}.avro"

        @cache
        def writer(version: int) -> ContainerWriter:
            file = stack.enter_context(local_files.create(folder / name(version)))
            return stack.enter_context(ContainerWriter(file, schemas.schema(version), marker))

        writer(latest)  # A table with no documents gets a file too.
        for row in rows:
            assert row.body is not None
            if row.schema == schemas.latest.id:
                version = latest
                writer(version).write_encoded(row.body)
            else:
                document, version = schemas.read(row.schema, row.body)
                writer(version).write(document)
            counts[version] += 1
    return {name(version): count for version, count in counts.items()}
