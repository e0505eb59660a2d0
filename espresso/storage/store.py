"""What a node keeps of one database: its log, and a data file with one writer.

The log is what makes a write durable. So a commit of the data file is not synced unless it asks to
be, and after a power cut the rows are brought up to date from the log.

Steps reach the file in the order submitted, those of one `submit` together or not at all, and a
power cut takes back only the last ones. Only the task in `run` commits them, and no request can
cancel it. A commit that finds the disk full has changed nothing, so it waits for room.
"""

import asyncio
import errno
import os
import sqlite3
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path

import aiosqlite
from msgspec import DecodeError

from espresso.concurrency import Signal, background
from espresso.model import limits
from espresso.model.entries import Entry
from espresso.model.errors import DiskFull, SetupError
from espresso.model.formats import require_format
from espresso.model.scn import generation_of
from espresso.storage import layout, steps
from espresso.storage.files import (
    beside,
    cannot_write,
    log_folder,
    make_shrinkable,
    sync_descriptor,
    write_again,
)
from espresso.storage.log.stored_log import StoredLog, damaged_log, open_log
from espresso.storage.reader import Reader, StoredReplica
from espresso.storage.space import disk_usage
from espresso.storage.steps import Step
from espresso.storage.upgrade import upgrade

OPEN_FILES = 9
"""Three connections have the file and its WAL, and share its index. The others are for syncs."""
WAL_BYTES = 32 * limits.MIB
SMALL_WAL_BYTES = 1 * limits.MIB

_STATEMENT_STEPS = 2048
"""SQLite takes 32,766 parameters in a statement."""
_BATCH_BYTES = 2 * limits.MIB
_BACKLOG_BYTES = 12 * limits.MIB
_LOG_RETENTION = 1024 * limits.MIB
_VACUUM_PAGES = 256
_VACUUM_SECONDS = 0.1
_RETRY_SECONDS = 0.2
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)

Work = Sequence[Step] | asyncio.Task[list[Step]]
"""Steps, or the task that is making them. All that is submitted later waits for that."""

_WRITER_SETTINGS = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;  -- syncs a checkpoint, and no commit
PRAGMA fullfsync = ON;        -- macOS needs this for any sync to count
PRAGMA secure_delete = FAST;  -- ON, as on Debian, writes as much as it deletes
PRAGMA temp_store = MEMORY;
PRAGMA cache_size = -16000;
PRAGMA wal_autocheckpoint = 0;  -- it would pass over a failed sync
PRAGMA journal_size_limit = {WAL_BYTES};
"""


@dataclass(frozen=True, slots=True)
class Usage:
    """In bytes."""

    size: int
    free: int
    """The pages that hold nothing. New rows take these first."""
    growth: int
    """What the file will gain when the WAL is copied into it."""
    wal: int


class Store:
    def __init__(
        self,
        path: Path,
        writer: aiosqlite.Connection,
        wal: int,
        reader: Reader,
        log: StoredLog,
        can_shrink: bool,
    ) -> None:
        self.reader, self.log = reader, log
        self.can_shrink = can_shrink
        self.written = Signal()
        self._is_stalled = False
        self._kept_wal_bytes = WAL_BYTES
        self._path = path
        self._writer, self._wal = writer, wal
        self._turn = asyncio.Lock()
        self._queue: deque[tuple[Work, int, Callable[[], object], bool]] = deque()
        self._backlog, self._most_backlog = 0, _BACKLOG_BYTES
        self._has_work = asyncio.Event()
        self._usage: Usage | None = None
        self._vacuum_pages = _VACUUM_PAGES

    @property
    def is_stalled(self) -> bool:
        """Whether a commit or a write of the log is waiting for room."""
        return self._is_stalled or self.log.is_stalled

    def submit(
        self,
        work: Work,
        size: int = 0,
        done: Callable[[], object] = lambda: None,
        *,
        sync: bool = False,
    ) -> None:
        """`size` is roughly the bytes to be written. Callers bound what they have under way.

        With `sync`, these steps and all earlier ones are on disk when `done` is called.
        """
        self._queue.append((work, size, done, sync))
        self._has_work.set()
        self._backlog += size
        if self._backlog - size <= self._most_backlog:
            self._hold_the_log_if_behind()

    async def write(self, work: Sequence[Step], *, sync: bool = False) -> None:
        written = asyncio.Event()
        self.submit(work, _BATCH_BYTES // 2, written.set, sync=sync)
        await written.wait()

    def store_generation(self, replica: int, generation: int) -> None:
        """It is on disk before any later write of the log is."""
        stored = asyncio.Event()
        self.submit([steps.set_generation(replica, generation)], 0, stored.set, sync=True)
        self.log.hold_until(stored)

    async def replicas(self) -> list[StoredReplica]:
        return [await self._with_its_log(stored) for stored in await self.reader.replicas()]

    async def weight(self, replica: int) -> int:
        """The bytes in a replica's rows and log. It reads all the rows."""
        return await self.reader.weight(replica) + self.log.weight(replica)

    def keep_wal_small(self, is_short_of_room: bool) -> None:
        self._kept_wal_bytes = SMALL_WAL_BYTES if is_short_of_room else WAL_BYTES
        # A backlog becomes WAL, and other nodes on the same disk cannot see it coming.
        self._most_backlog = _BATCH_BYTES if is_short_of_room else _BACKLOG_BYTES

    def usage(self) -> Usage:
        if self._usage is None:
            size, free = self.reader.size()
            growth = max(0, size - self._path.stat().st_size)
            self._usage = Usage(size, free, growth, beside(self._path, "-wal").stat().st_size)
        return self._usage

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start(self.log.run())
            while True:
                await self._has_work.wait()
                await self._commit_a_batch()
                # A WAL that starts over is cut back to this size, so it is larger only when full.
                if os.fstat(self._wal).st_size > self._kept_wal_bytes:
                    await self.checkpoint("PASSIVE")

    async def checkpoint(self, mode: str) -> None:
        """Only if it fits. Half a checkpoint would take the last byte, and free none."""
        if self.usage().growth <= max(0, disk_usage(self._path).free - limits.MIB):
            limit = f"PRAGMA journal_size_limit = {self._kept_wal_bytes}"
            await self._try_script(f"{limit}; PRAGMA wal_checkpoint({mode})")

    async def vacuum(self) -> bool:
        """Cuts some free pages off the file's end, as of the next checkpoint. False if no room."""
        started = time.monotonic()
        is_done = await self._try_script(f"PRAGMA incremental_vacuum({self._vacuum_pages})")
        # Each page takes a search of the free list, which can be long, and commits wait for it.
        is_slow = time.monotonic() - started > _VACUUM_SECONDS
        pages = self._vacuum_pages // 2 if is_slow or not is_done else self._vacuum_pages * 2
        self._vacuum_pages = min(max(pages, 8), _VACUUM_PAGES)
        return is_done

    async def _with_its_log(self, stored: StoredReplica) -> StoredReplica:
        entries: list[Entry] = []
        last = stored.applied
        while page := await self.log.entries(stored.id, last, sys.maxsize, _BATCH_BYTES):
            if page[0].previous != last:
                raise damaged_log(self._path, f"it does not fit partition {stored.partition}")
            entries += page
            last = page[-1].scn
        # Only an older copy of the data file can be behind its log in this.
        generation = max(stored.generation, generation_of(last))
        return replace(stored, unapplied=entries, generation=generation)

    async def _commit_a_batch(self) -> None:
        if isinstance(first := self._queue[0][0], asyncio.Task):
            await first
        batch, callbacks, must_sync = self._take_batch()
        while not await self._try_to_commit(batch):
            self._is_stalled = True
            await self.checkpoint("TRUNCATE")
            await asyncio.sleep(_RETRY_SECONDS)
        self._is_stalled = False
        if must_sync:
            try:
                await asyncio.to_thread(sync_descriptor, self._wal)
            except OSError as error:
                raise cannot_write(self._path, error) from error
        self.written.fire()
        self._hold_the_log_if_behind()
        for done in callbacks:
            done()

    def _hold_the_log_if_behind(self) -> None:
        """The log is the quicker, and a slave that logged all it was sent could fill its memory."""
        if self._backlog > self._most_backlog:
            self.log.hold_until(self.written.upcoming())

    def _take_batch(self) -> tuple[list[Step], list[Callable[[], object]], bool]:
        batch: list[Step] = []
        callbacks = []
        size, must_sync = 0, False
        while self._queue and size < _BATCH_BYTES:
            work, work_size, done, sync = self._queue[0]
            if isinstance(work, asyncio.Task):
                if not work.done():
                    break
                work = work.result()
            if batch and len(batch) + len(work) > _STATEMENT_STEPS:
                break
            self._queue.popleft()
            batch += work
            size += work_size
            must_sync |= sync
            callbacks.append(done)
        self._backlog -= size
        if not self._queue:
            self._has_work.clear()
        return batch, callbacks, must_sync

    async def _try_to_commit(self, batch: list[Step]) -> bool:
        async with self._turn:
            try:
                if len(batch) > _STATEMENT_STEPS:
                    await self._writer.execute("BEGIN")
                    for start in range(0, len(batch), _STATEMENT_STEPS):
                        await self._insert(batch[start : start + _STATEMENT_STEPS])
                    await self._writer.execute("COMMIT")
                elif batch:
                    await self._insert(batch)
            except sqlite3.Error as error:
                return await self._on_failure(error)
            finally:
                self._on_file_changed()
        return True

    async def _try_script(self, sql: str) -> bool:
        async with self._turn:
            try:
                self.reader.renew(keeps_locks=False)
                await self._writer.executescript(sql)
            except sqlite3.Error as error:
                return await self._on_failure(error)
            finally:
                self._on_file_changed()
        return True

    def _on_file_changed(self) -> None:
        self._usage = None
        self.reader.renew()

    async def _on_failure(self, error: sqlite3.Error) -> bool:
        if error.sqlite_errorcode not in _NO_ROOM:
            # After a failed sync nobody knows what the disk holds. Only a restart finds out.
            raise cannot_write(self._path, error) from error
        await self._writer.rollback()
        return False

    async def _insert(self, batch: list[Step]) -> None:
        # Padding to one of a few sizes means that each statement is compiled once.
        unit = 1 << max(0, len(batch).bit_length() - 3)
        rows = -(-len(batch) // unit) * unit
        values = [*chain.from_iterable(batch), *steps.NOTHING * (rows - len(batch))]
        await self._writer.execute(_insert_statement(rows), values)


@cache
def _insert_statement(rows: int) -> str:
    return "INSERT INTO steps VALUES " + ",".join([f"({','.join('?' * steps.WIDTH)})"] * rows)


@asynccontextmanager
async def open_store(path: Path, log_retention: int = _LOG_RETENTION) -> AsyncIterator[Store]:
    """Opens or creates the file. The caller must hold the data folder's lock, and call `run`.

    Raises `DiskFull` if there is not even room for SQLite's own files, or to upgrade the file.
    """
    async with AsyncExitStack() as stack:
        try:
            store = await _open(path, log_retention, stack)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull(f"There is no room to open {path}.") from error
            raise cannot_write(path, error) from error
        except sqlite3.Error as error:
            if error.sqlite_errorcode in _NO_ROOM:
                raise DiskFull(f"There is no room to open {path}.") from error
            # The low byte is the kind of error. A file on a failing disk is not one to move away.
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_IOERR:
                raise cannot_write(path, error) from error
            raise _cannot_open(path, error) from error
        except (DecodeError, UnicodeError) as error:  # SQLite sees no damage within a value.
            raise _cannot_open(path, error) from error
        try:
            yield store
        finally:
            store.reader.is_closed = True


def _cannot_open(path: Path, error: Exception) -> SetupError:
    return SetupError(
        f"Cannot open the data file {path}: {error}. Check its permissions; if it is "
        f"damaged, move it away with {log_folder(path).name}. Other replicas then refill "
        "the node; with none, use `espresso restore`."
    )


async def _open(path: Path, log_retention: int, stack: AsyncExitStack) -> Store:
    writer = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None))
    can_shrink = await _prepare(writer, path, log_retention)
    if not can_shrink and await make_shrinkable(writer, path):
        return await _open(path, log_retention, stack)
    # Two connections that may both checkpoint can corrupt a file before SQLite 3.51.3.
    read_only = f"{path.absolute().as_uri()}?mode=ro"
    points = sqlite3.connect(read_only, uri=True, isolation_level=None)
    stack.enter_context(closing(points))
    points.execute("PRAGMA cache_size = -8000")
    scans = aiosqlite.connect(read_only, uri=True, isolation_level=None)
    reader = Reader(path, read_only, points, await stack.enter_async_context(scans))
    # SQLite locks the file and the WAL's index, and never the WAL, so this costs it no lock.
    wal = stack.enter_context(beside(path, "-wal").open("rb", buffering=0)).fileno()
    ((id,),) = await writer.execute_fetchall(layout.FILE_ID)
    replicas = await reader.replicas()
    ((last,),) = await writer.execute_fetchall(layout.LAST_REPLICA)
    log = await stack.enter_async_context(open_log(path, id, log_retention, replicas, last))
    store = Store(path, writer, wal, reader, log, can_shrink)
    # After a crash or a failed sync, the WAL may have commits that are in memory alone. They read
    # like any other, so they are written again before anyone is told that they are held.
    await store.checkpoint("TRUNCATE")
    if store.usage().wal:
        await asyncio.to_thread(write_again, beside(path, "-wal"))
    return store


async def _prepare(writer: aiosqlite.Connection, path: Path, log_retention: int) -> bool:
    """Returns whether the file can shrink."""
    ((application, found),) = await writer.execute_fetchall(
        "SELECT * FROM pragma_application_id, pragma_user_version"
    )
    if found and application != layout.APPLICATION_ID:
        raise SetupError(f"{path} is not an Espresso data file. Move it out of the data folder.")
    require_format(f"The data file {path}", found, layout.FORMAT)
    new_file = f"{layout.SHRINKABLE}; {_WRITER_SETTINGS} {layout.TABLES}"
    await writer.executescript(_WRITER_SETTINGS if found else new_file)
    await upgrade(writer, path, found, log_retention)
    await writer.executescript(steps.triggers() + layout.INDEX_TRIGGERS)
    # From here on only a checkpoint can wait, for a reader, and commits would wait behind it.
    await writer.execute_fetchall("PRAGMA busy_timeout = 100")
    # Only a read of a table opens the WAL, without which a checkpoint fails.
    ((mode, _),) = await writer.execute_fetchall(
        "SELECT auto_vacuum, (SELECT count(*) FROM replicas) FROM pragma_auto_vacuum"
    )
    return bool(mode)
