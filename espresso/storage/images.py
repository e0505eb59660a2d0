"""An image: the rows of one partition at one SCN, as a SQLite file that stands alone."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from espresso.model import limits
from espresso.model.entries import Row
from espresso.model.errors import Unavailable

_PAGE_BYTES = 256 * limits.KIB

_DUMP = """
PRAGMA main.journal_mode = OFF;
PRAGMA main.synchronous = OFF;
BEGIN;
CREATE TABLE about AS
    SELECT history, applied AS scn, changed, time FROM live.replicas
    WHERE id = {replica} AND partition IS NOT NULL;
CREATE TABLE rows AS
    SELECT tbl, key, schema, body, version, expires FROM live.rows
    WHERE replica = {replica} ORDER BY tbl, key;
COMMIT;
"""


class About(Struct, frozen=True):
    history: int
    scn: int
    changed: int
    """The SCN of the last entry that changed anything; only markers lie between it and `scn`."""
    time: int
    rows: int


def dump(data_file: Path, replica: int, image: Path) -> About:
    """Reads one state of a live file, and holds its checkpoints back no longer than that takes."""
    try:
        with closing(sqlite3.connect(image.absolute().as_uri(), uri=True)) as connection:
            connection.execute("ATTACH ? AS live", (_read_only(data_file),))
            connection.executescript(_DUMP.format(replica=int(replica)))
        return describe(image)
    except sqlite3.Error as error:
        raise Unavailable(f"Cannot make an image in {image.parent}: {error}.") from error


def describe(image: Path) -> About:
    with closing(sqlite3.connect(_read_only(image), uri=True)) as connection:
        found = connection.execute("SELECT *, (SELECT count(*) FROM rows) FROM about").fetchone()
    if found is None:
        raise sqlite3.DatabaseError("the replica was discarded meanwhile")
    return About(*found)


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


def _read_only(path: Path) -> str:
    return f"{path.absolute().as_uri()}?mode=ro"
