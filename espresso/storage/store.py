"""A data file and its one writer, which commits whatever has gathered during the last commit.

Steps reach the disk in the order submitted, those of one `submit` together or not at all, and
`done` is called only after the sync. Only the task in `run` writes, and no request can cancel it.
"""

import asyncio
import shutil
import sqlite3
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import cache
from itertools import chain, count
from pathlib import Path

import aiosqlite

from espresso.model import limits
from espresso.model.errors import SetupError
from espresso.model.formats import require_format
from espresso.storage import layout, steps
from espresso.storage.reader import Reader
from espresso.storage.steps import Step

_STATEMENT_STEPS = 2048
"""SQLite takes 32,766 parameters in a statement."""
_BATCH_BYTES = 2 * limits.MIB
_CHECKPOINT_COMMITS = 64
"""Keeps a checkpoint's pause short while commits are small. Large ones fill the WAL sooner."""
_RESERVE_BYTES = 256 * limits.MIB
_SPACE_CHECK_SECONDS = 0.05

_WRITER_SETTINGS = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;  -- NORMAL does not sync a commit
PRAGMA fullfsync = ON;      -- nor does macOS, without this
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -16000;
PRAGMA wal_autocheckpoint = 7000;
PRAGMA journal_size_limit = {32 * limits.MIB};
"""


class Store:
    def __init__(self, path: Path, writer: aiosqlite.Connection, reader: Reader) -> None:
        self.reader = reader
        self._path = path
        self._writer = writer
        self._queue: deque[tuple[Sequence[Step], int, Callable[[], object]]] = deque()
        self._has_work = asyncio.Event()
        self._space_checked_at = 0.0
        self._unchecked_bytes = 0
        self._is_nearly_full = self._should_empty_wal = False

    def submit(self, work: Sequence[Step], size: int, done: Callable[[], object]) -> None:
        """`size` is roughly the bytes to be written. Callers bound what they have under way."""
        self._queue.append((work, size, done))
        self._unchecked_bytes += size
        self._has_work.set()

    async def write(self, work: Sequence[Step]) -> None:
        written = asyncio.Event()
        self.submit(work, 0, written.set)
        await written.wait()

    def is_nearly_full(self) -> bool:
        """On a full disk even deletes and checkpoints fail, so writes must stop short of it."""
        now = time.monotonic()
        if (
            now - self._space_checked_at > _SPACE_CHECK_SECONDS
            or self._unchecked_bytes > limits.MIB
        ):
            usage = shutil.disk_usage(self._path.parent)
            # The next checkpoint copies the WAL into the file, which may grow by as much.
            wal = Path(f"{self._path}-wal").stat().st_size
            self._is_nearly_full = usage.free - wal < min(_RESERVE_BYTES, usage.total // 4)
            if self._is_nearly_full and limits.MIB < wal < usage.free:
                self._should_empty_wal = True
                self._has_work.set()
            self._space_checked_at, self._unchecked_bytes = now, 0
        return self._is_nearly_full

    async def run(self) -> None:
        try:
            for number in count(1):
                await self._has_work.wait()
                batch, callbacks = self._take_batch()
                await self._commit(batch)
                for done in callbacks:
                    done()
                if self._should_empty_wal:
                    self._should_empty_wal = False
                    await self._writer.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
                elif number % _CHECKPOINT_COMMITS == 0:
                    await self._writer.execute_fetchall("PRAGMA wal_checkpoint(PASSIVE)")
        except sqlite3.Error as error:
            # After a failed sync nobody knows what the disk holds. Only a restart finds out.
            raise _cannot_write(self._path, error) from error

    def _take_batch(self) -> tuple[list[Step], list[Callable[[], object]]]:
        batch: list[Step] = []
        callbacks = []
        size = 0
        while self._queue and size < _BATCH_BYTES:
            if batch and len(batch) + len(self._queue[0][0]) > _STATEMENT_STEPS:
                break
            work, work_size, done = self._queue.popleft()
            batch += work
            size += work_size
            callbacks.append(done)
        if not self._queue:
            self._has_work.clear()
        return batch, callbacks

    async def _commit(self, batch: list[Step]) -> None:
        if len(batch) > _STATEMENT_STEPS:
            await self._writer.execute("BEGIN")
            for start in range(0, len(batch), _STATEMENT_STEPS):
                await self._insert(batch[start : start + _STATEMENT_STEPS])
            await self._writer.execute("COMMIT")
        elif batch:
            await self._insert(batch)

    async def _insert(self, batch: list[Step]) -> None:
        # Padding to a power of two means that a dozen statements are compiled, once each.
        rows = 1 << (len(batch) - 1).bit_length()
        values = [*chain.from_iterable(batch), *steps.NOTHING * (rows - len(batch))]
        await self._writer.execute(_insert_statement(rows), values)


@cache
def _insert_statement(rows: int) -> str:
    return "INSERT INTO steps VALUES " + ",".join([f"({','.join('?' * steps.WIDTH)})"] * rows)


@asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[Store]:
    """Opens or creates the file. The caller must hold the data folder's lock, and call `run`."""
    # Two connections that may both checkpoint can corrupt a file before SQLite 3.51.3.
    read_only = f"{path.absolute().as_uri()}?mode=ro"
    async with AsyncExitStack() as stack:
        try:
            writer = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None))
            await _prepare(writer, path)
            points = sqlite3.connect(read_only, uri=True, isolation_level=None)
            stack.enter_context(closing(points))
            points.execute("PRAGMA cache_size = -8000")
            scans = aiosqlite.connect(read_only, uri=True, isolation_level=None)
            reader = Reader(path, read_only, points, await stack.enter_async_context(scans))
        except sqlite3.Error as error:
            # The low byte is the kind of error. A file on a failing disk is not one to move away.
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise _cannot_write(path, error) from error
            raise SetupError(
                f"Cannot open the data file {path}: {error}. Check its permissions; if it is "
                "damaged, move it away. Other replicas then refill the node; with none, use "
                "`espresso restore`."
            ) from error
        try:
            yield Store(path, writer, reader)
        finally:
            reader.is_closed = True


async def _prepare(writer: aiosqlite.Connection, path: Path) -> None:
    ((application, found),) = await writer.execute_fetchall(
        "SELECT * FROM pragma_application_id, pragma_user_version"
    )
    if found and application != layout.APPLICATION_ID:
        raise SetupError(f"{path} is not an Espresso data file. Move it out of the data folder.")
    require_format(f"The data file {path}", found, layout.FORMAT)
    await writer.executescript(_WRITER_SETTINGS + ("" if found else layout.TABLES))
    await writer.executescript(steps.triggers() + layout.INDEX_TRIGGERS)
    # After a crash or a failed sync, the WAL may have commits that are in memory alone. They read
    # like any other, so they are written again before anyone is told that they are held.
    ((_, pages, written),) = await writer.execute_fetchall("PRAGMA wal_checkpoint(TRUNCATE)")
    if written < pages:
        raise SetupError(f"Another program is reading {path}. Stop it, and start the node again.")
    # From here on only a checkpoint can wait, for a reader, and commits would wait behind it.
    await writer.execute_fetchall("PRAGMA busy_timeout = 100")


def _cannot_write(path: Path, error: sqlite3.Error) -> SetupError:
    return SetupError(
        f"Cannot write to {path}: {error}. Mend the disk or make room on it, "
        "then start the node again; no acknowledged write is lost."
    )


def erase_store(path: Path) -> None:
    """The file itself goes last, so that an erasure that is cut short is found and finished."""
    for suffix in ("-wal", "-shm", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
