"""An image: the rows of one partition at one SCN, as a SQLite file that stands alone."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

from msgspec import Struct
from msgspec.structs import astuple

from espresso.backup.local_files import PIECE_BYTES, disk_of
from espresso.model import limits
from espresso.model.entries import DROPS, LOCKS, OF_A_TABLE, PARTNERS, SERIALS, Row
from espresso.model.errors import DiskFull, Unavailable
from espresso.storage.space import require_room
from espresso.transactions.parts import (
    BatchName,
    Partners,
    lock_in,
    partners_in,
    row_without_tables,
    span_in,
)

_PAGE_BYTES = 256 * limits.KIB
_ROW_BYTES = 64
"""About what a row takes besides its key and body."""

_DUMP = """
PRAGMA main.journal_mode = OFF;
PRAGMA main.synchronous = OFF;
PRAGMA main.cache_size = -256;  -- In KiB. A small cache keeps the file in step with `has_room`.
BEGIN;
CREATE TABLE about AS
    SELECT history, applied AS scn, changed, time FROM live.replicas
    WHERE id = {replica} AND partition IS NOT NULL;
"""
_DROPS = "SELECT key FROM live.rows WHERE replica = ? AND tbl = ?"
_DUMP_ROWS = """
CREATE TABLE rows AS
    SELECT tbl, key, schema, iif(tbl < 0 AND {has_drops}, cleared(tbl, body), body) AS body,
        version, expires FROM live.rows
    WHERE replica = {replica} AND {is_kept} AND has_room(length(key) + coalesce(length(body), 0))
    UNION ALL
    SELECT tbl, key, 0, NULL, version, expires FROM live.tombstones
    WHERE replica = {replica} AND {is_kept} AND has_room(length(key))
    ORDER BY tbl, key
"""
_IS_KEPT = "tbl NOT IN ({ids}) AND NOT (tbl IN {of_a_table} AND substr(key, 1, 8) IN ({keys}))"
_CREATE = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -256;
CREATE TABLE about (history, scn, changed, time);
CREATE TABLE rows (tbl, key, schema, body, version, expires);
"""


class ImageHeader(Struct, frozen=True):
    history: int
    scn: int
    changed: int
    """The SCN of the last entry that changed anything; only markers lie between it and `scn`."""
    time: int
    rows: int


def dump(data_file: Path, replica: int, image: Path) -> ImageHeader:
    """Reads one state of a live file, which delays its WAL checkpoints only for that long."""
    guard = _SpaceGuard(disk_of(image))
    try:
        with closing(sqlite3.connect(image.absolute().as_uri(), uri=True)) as connection:
            connection.create_function("has_room", 1, guard.take)
            connection.execute("ATTACH ? AS live", (_read_only(data_file),))
            connection.executescript(_DUMP.format(replica=int(replica)))
            _dump_rows(connection, int(replica))
            connection.commit()
        return describe(image)
    except sqlite3.Error as error:
        failure = guard.refusal or Unavailable(f"Cannot make an image in {image.parent}: {error}.")
        raise failure from error


def _dump_rows(connection: sqlite3.Connection, replica: int) -> None:
    """Leaves out the dropped tables that are yet to be swept, since an image may stay for long."""
    dropped = {int.from_bytes(key) for (key,) in connection.execute(_DROPS, (replica, DROPS))}

    def cleared(table: int, body: bytes | None) -> bytes | None:
        return row_without_tables(Row(table, b"", 0, body, b""), dropped).body

    connection.create_function("cleared", 2, cleared)
    ids, keys = ", ".join(map(str, dropped)), ", ".join(f"x'{id:016x}'" for id in dropped)
    is_kept = _IS_KEPT.format(ids=ids, keys=keys, of_a_table=OF_A_TABLE)
    connection.execute(_DUMP_ROWS.format(replica=replica, is_kept=is_kept, has_drops=bool(dropped)))


def write(image: Path, about: ImageHeader, rows: Iterable[Row]) -> None:
    """Makes an image of rows that come in order of table and key."""
    guard = _SpaceGuard(disk_of(image))
    fitting = (astuple(r) for r in rows if guard.take(len(r.key) + len(r.body or b"")))
    try:
        with closing(sqlite3.connect(image)) as connection, connection:
            connection.executescript(_CREATE)
            connection.execute("INSERT INTO about VALUES (?, ?, ?, ?)", astuple(about)[:-1])
            connection.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)", fitting)
    except sqlite3.Error as error:
        raise Unavailable(f"Cannot make an image in {image.parent}: {error}.") from error


class _SpaceGuard:
    """SQLite writes an image itself, so free space is checked as the rows go by, piece by piece."""

    def __init__(self, disk: Path) -> None:
        require_room(disk, PIECE_BYTES)
        self.refusal: DiskFull | None = None
        self._disk = disk
        self._left = PIECE_BYTES

    def take(self, size: int) -> bool:
        self._left -= size + _ROW_BYTES
        if self._left < 0:
            try:
                require_room(self._disk, size + PIECE_BYTES)
            except DiskFull as error:
                self.refusal = error  # SQLite passes on only that its function failed.
                raise
            self._left = PIECE_BYTES
        return True


def describe(image: Path) -> ImageHeader:
    with closing(sqlite3.connect(_read_only(image), uri=True)) as connection:
        found = connection.execute("SELECT *, (SELECT count(*) FROM rows) FROM about").fetchone()
    if found is None:
        raise sqlite3.DatabaseError("the replica was discarded meanwhile")
    return ImageHeader(*found)


def partners(image: Path) -> Partners:
    return partners_in(rows(image, PARTNERS), span_in(next(rows(image, SERIALS), None)))


def locked_for(image: Path) -> BatchName | None:
    lock = lock_in(next(rows(image, LOCKS), None))
    return lock.batch if lock else None


def pages(image: Path, table: int | None = None) -> Iterator[list[Row]]:
    """The rows, or one table's, in order of table and key. A page holds rows of one table."""
    with closing(sqlite3.connect(_read_only(image), uri=True)) as connection:
        page: list[Row] = []
        size = 0
        for values in connection.execute(
            "SELECT * FROM rows WHERE tbl = coalesce(?, tbl)", [table]
        ):
            row = Row(*values)
            if page and (size >= _PAGE_BYTES or row.table != page[0].table):
                yield page
                page, size = [], 0
            page.append(row)
            size += row.size
        if page:
            yield page


def rows(image: Path, table: int | None = None) -> Iterator[Row]:
    return chain.from_iterable(pages(image, table))


def _read_only(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro"
