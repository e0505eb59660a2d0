"""Brings a data file to format 2. Format 1 held the log, and kept tombstones among its rows.

First the log is copied into segments. Until one transaction drops its table and raises the format,
the old release can still open the file, and a copy that is cut short is begun again.

Tombstones then move in small transactions, each of which leaves every one in one table or the
other. So that work needs little room, and goes on at the next start after a crash or a full disk.
The old index of tombstones is dropped last, and while it is there the file is not served.
"""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import aiosqlite
from msgspec import DecodeError, msgpack

from espresso.model import limits
from espresso.model.entries import Entry
from espresso.model.errors import DiskFull, SetupError
from espresso.storage import layout
from espresso.storage.files import beside, log_folder, write_again
from espresso.storage.log.runs import encode_entries, run_of
from espresso.storage.log.stored_log import open_log, segment_bytes_for
from espresso.storage.space import disk_usage

_PAGE_ROWS = 2000

_GROUP_BYTES = 2 * limits.MIB

# An entry's id was the number of bytes logged through its end.
_IS_KEPT = """log.replica = replicas.id AND partition NOT NULL
    AND (scn > applied OR log.id > (SELECT max(id) FROM log) - {retention})"""
_KEPT = f"FROM log CROSS JOIN replicas ON {_IS_KEPT}"
_LEFT_OUT = f"FROM log WHERE log.replica = replicas.id AND NOT ({_IS_KEPT})"
_BEFORE = "SELECT max(scn) FROM log AS other WHERE other.replica = log.replica AND scn < log.scn"
_BEGIN = f"""
BEGIN;
UPDATE replicas SET trimmed = ifnull((SELECT max(scn) {_LEFT_OUT}), trimmed),
    horizon = ifnull((SELECT max(scn) {_LEFT_OUT} AND scn & 0xFFFFFFFF != 1), horizon);
DROP TABLE log;
{layout.NOTE_LAST_REPLICA};
PRAGMA user_version = 2;
{layout.TOMBSTONES}
COMMIT;
"""
_IS_UNFINISHED = "SELECT 1 FROM sqlite_schema WHERE name = 'old_tombstones'"
_PAGE = (
    "SELECT id FROM rows INDEXED BY old_tombstones WHERE schema = 0 AND tbl > 0 "
    "ORDER BY replica, expires LIMIT {rows}"
)
# The checkpoint keeps the WAL at the size of one step.
_MOVE_A_PAGE = f"""
PRAGMA wal_checkpoint(RESTART);
BEGIN;
INSERT INTO tombstones (replica, tbl, key, version, expires)
    SELECT replica, tbl, key, version, expires FROM rows WHERE id IN ({_PAGE});
DELETE FROM rows WHERE id IN ({_PAGE});
COMMIT;
"""

_decode_entry = msgpack.Decoder(Entry).decode
_log = logging.getLogger(__name__)


async def upgrade(writer: aiosqlite.Connection, path: Path, format: int, retention: int) -> None:
    """Does nothing to a file that is up to date."""
    if format == 1:
        _log.info("Upgrading %s to format 2", path)
        await writer.executescript(f"BEGIN; {layout.FILE} COMMIT;")
        # The id, and all that is read, must not be lost to a power cut while the copy is not.
        await asyncio.to_thread(write_again, beside(path, "-wal"))
        ((id,),) = await writer.execute_fetchall(layout.FILE_ID)
        _erase_copy(path, id)
        try:
            await _copy_log(writer, path, id, retention)
        except (OSError, SetupError):
            _erase_copy(path, id)  # It may have taken the last byte of the disk.
            raise
        await writer.executescript(_BEGIN.format(retention=retention))
    if await writer.execute_fetchall(_IS_UNFINISHED):
        while await writer.execute_fetchall(_PAGE.format(rows=1)):
            await writer.executescript(_MOVE_A_PAGE.format(rows=_PAGE_ROWS))
        await writer.execute("DROP INDEX old_tombstones")


def _erase_copy(path: Path, id: str) -> None:
    for segment in list(log_folder(path).glob(f"{id}-*")):
        segment.unlink()


async def _copy_log(writer: aiosqlite.Connection, path: Path, id: str, retention: int) -> None:
    """Leaves out what is past the retention, so a lower one lets a fuller disk be upgraded."""
    await writer.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
    kept = _KEPT.format(retention=retention)
    ((size, last),) = await writer.execute_fetchall(
        f"SELECT total(length(entry) + 64), ifnull(max(log.id), 0) {kept}"
    )
    if (needed := size + 2 * _GROUP_BYTES) > disk_usage(path).free:
        cause = (
            f"needs {needed / limits.MIB:,.0f} MiB free on its disk to upgrade the data file: "
            "make room, or lower --log-retention"
        )
        raise DiskFull(f"This node {cause}.", cause=cause)
    async with open_log(path, id, retention, (), 0) as log:
        log.waits_for_room, done = False, 0
        while done < last:
            found = await writer.execute_fetchall(
                f"SELECT log.id, replica, entry, scn, ({_BEFORE}), trimmed {kept} "
                "WHERE log.id > :done AND log.id <= "
                f"(SELECT log.id {kept} WHERE log.id > :done ORDER BY log.id LIMIT 1) + :bytes "
                "ORDER BY log.id",
                {"done": done, "bytes": min(_GROUP_BYTES, segment_bytes_for(retention))},
            )
            entries = defaultdict[int, list[Entry]](list)
            for done, replica, *stored in found:  # noqa: B007
                entries[replica].append(_checked(path, *stored))
            await log.append([run_of(of, run, encode_entries(run)) for of, run in entries.items()])
            await log.seal_if_full()


def _checked(path: Path, data: bytes, scn: int, before: int | None, trimmed: int) -> Entry:
    """Format 1 has no checksum, and one misplaced entry would spoil the whole of the new log."""
    with suppress(DecodeError, UnicodeError, RecursionError):
        entry = _decode_entry(data)
        follows = 0 <= entry.previous <= trimmed if before is None else entry.previous == before
        if entry.scn == scn and follows and max(abs(entry.time), abs(entry.wall_time)) < 2**63:
            return entry
    raise SetupError(
        f"An entry of the log in {path} is damaged, so the file was not upgraded. Start once with "
        "a lower --log-retention, which leaves older entries out. If even 0 fails, move the file "
        "away. Other replicas then refill the node; with none, use `espresso restore`."
    )
