"""A database's log on disk, whose one writer syncs whatever has gathered during the last sync.

Runs reach the disk in the order given, and `done` is called only after the sync. Only the task in
`run` writes them, and no request can cancel it. A write that finds the disk full waits for room.
"""

import asyncio
import errno
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import copy
from itertools import accumulate, islice
from pathlib import Path

from espresso.concurrency import SharedLock, Signal
from espresso.model import limits
from espresso.model.entries import Entry
from espresso.model.errors import EspressoError, NotReady, SetupError
from espresso.storage.files import cannot_write, log_folder, sync
from espresso.storage.log.appender import PASSING_ERRORS, Appender
from espresso.storage.log.compaction import Edit, compact, draft_of
from espresso.storage.log.index import LogIndex
from espresso.storage.log.recovery import recover
from espresso.storage.log.runs import Run
from espresso.storage.log.segment import Damaged, Places, Segment, Span
from espresso.storage.reader import StoredReplica

_GROUP_BYTES = 2 * limits.MIB
_PAGE_SEGMENTS = 64
_READERS = 4
"""One at a time, each would wait a few turns of a busy loop for all before it. With many, their
pages would be decoded in one long turn."""
_RETRY_SECONDS = 0.2
_SEAL_SECONDS = 2.0


def segment_bytes_for(retention: int) -> int:
    """A log is cut a segment at a time, and each one costs a little memory."""
    return max(min(retention // 4, 256 * limits.KIB), min(retention // 128, 64 * limits.MIB), 1)


class StoredLog:
    """The logs of all the replicas in one data file, which share their segments."""

    def __init__(self, data_file: Path, owner: str, index: LogIndex, segment_bytes: int) -> None:
        self.index = index
        self.is_closed = False
        self.is_stalled = False
        """Whether a write is waiting for room."""
        self.waits_for_room = True
        """If not, such a write raises `OSError`."""
        self.sealed = Signal()
        self._data_file, self._owner, self._segment_bytes = data_file, owner, segment_bytes
        self._appender = Appender()
        self._queue: deque[tuple[Run | None, Callable[[], object]]] = deque()
        self._gates: deque[asyncio.Event] = deque()
        self._has_work = asyncio.Event()
        self._open: Segment | None = index.segments[-1] if index.segments else None
        self._next_number = self._open.number + 1 if self._open else 1
        self._to_seal: Segment | None = None
        self._files = SharedLock()
        """Shared to read, and exclusive to replace or remove a file."""
        self._readers = asyncio.Semaphore(_READERS)
        self._collecting = asyncio.Lock()

    # Writing

    def write(self, run: Run | None, done: Callable[[], object]) -> None:
        """With no run, `done` only waits for those before. Callers bound what is under way."""
        self._queue.append((run, done))
        self._has_work.set()

    def hold_until(self, event: asyncio.Event) -> None:
        """No later write is begun before the event is set."""
        self._gates.append(event)

    async def run(self) -> None:
        while True:
            await self.seal_if_full()
            if self._gates:
                await self._gates.popleft().wait()
            elif self._queue:
                await self._write_a_group()
            else:
                self._has_work.clear()
                await self._has_work.wait()

    async def _write_a_group(self) -> None:
        runs, callbacks, size = [], [], 0
        while self._queue and size < _GROUP_BYTES:
            run, done = self._queue.popleft()
            callbacks.append(done)
            if run:
                runs.append(run)
                size += len(run.data)
        if runs:
            await self.append(runs)
        for done in callbacks:
            done()

    async def append(self, runs: Sequence[Run]) -> None:
        """One write and one sync. This and the next are for `run`, or for before it is started."""
        if (segment := self._open) is None:
            folder = log_folder(self._data_file)
            segment = self._open = Segment.new(folder, self._owner, self._next_number)
            self._next_number += 1
            self.index.add_segment(segment)
        await self._persist(self._appender.append, segment, segment.packed(runs))
        for run in runs:
            self.index.add_run(run)

    async def seal_if_full(self) -> None:
        segment = self._open
        if segment and (segment is self._to_seal or segment.size >= self._segment_bytes):
            footer = segment.footer()
            await self._persist(self._appender.seal, segment, footer)
            segment.seal(footer)
            self._open = None
            self.sealed.fire()

    async def _persist(
        self, write: Callable[[Path, int, bytes], asyncio.Future[bool]], to: Segment, data: bytes
    ) -> None:
        while True:
            try:
                if await write(to.path, to.size, data):
                    break
            except OSError as error:
                raise cannot_write(to.path, error) from error
            if not self.waits_for_room:
                raise OSError(errno.ENOSPC, "No room for the log")
            self.is_stalled = True
            await asyncio.sleep(_RETRY_SECONDS)
        self.is_stalled = False

    # Reading

    async def entries(self, replica: int, after: int, through: int, most_bytes: int) -> list[Entry]:
        """The next that are synced, up to the one that reaches `most_bytes`. There may be more."""
        async with self._readers, self._files.shared():
            if self.is_closed:
                raise NotReady("is on a node that is closing the database")
            wanted = [
                (held, held.places[replica][:] if held.places else span, span.after, span.last)
                for held, span in islice(self.index.spans(replica, after), _PAGE_SEGMENTS)
                if span.after < through
            ]
            try:
                runs = await asyncio.to_thread(_read, wanted, after, through, most_bytes)
            except (Damaged, OSError) as error:
                raise self._unreadable(error) from error
        found = [entry for run in runs for entry in run.entries(after)]
        if sum(len(run.data) for run in runs) > most_bytes:
            starts = accumulate((entry.size for entry in found), initial=0)
            return [entry for entry, at in zip(found, starts, strict=False) if at < most_bytes]
        return found

    async def last_before(self, time: int, replicas: Iterable[int]) -> dict[int, int]:
        """Each replica's last change in a sealed segment whose stamp is before a time, or 0."""
        found = dict.fromkeys(replicas, 0)
        for replica in found:
            async with self._files.shared():
                spans = [(held, copy(span)) for held, span in self.index.spans(replica)]
                try:
                    while spans and not found[replica]:
                        held, span = spans.pop()
                        if held.places is None and 0 < held.contents.oldest < time:
                            found[replica] = await asyncio.to_thread(held.last_before, span, time)
                except (Damaged, OSError) as error:
                    raise self._unreadable(error) from error
        return found

    def weight(self, replica: int) -> int:
        return sum(span.size for _, span in self.index.spans(replica))

    # Giving room back

    async def collect(self, edits: Mapping[int, Edit] | None = None) -> bool:
        """Removes the segments that are not needed, and rewrites those that hold garbage.

        With `edits`, by replica, it rewrites any. False if it has to be tried again, for want of
        room. It goes from the oldest on, so that no run is gone before one that it has replaced.
        """
        async with self._collecting:
            must_seal = self._open and (edits or self._open.contents.has_garbage)
            is_whole, edits = not must_seal or await self.seal_newest(), edits or {}
            try:
                for segment in [held for held in self.index.segments if held.places is None]:
                    if not segment.contents.spans:
                        await _to_the_end(self._remove(segment))
                    elif segment.contents.has_garbage or edits.keys() & segment.contents.starts:
                        await _to_the_end(self._rewrite(segment, edits))
            except (Damaged, FileNotFoundError) as error:
                raise damaged_log(self._data_file, error) from error
            except OSError as error:
                if error.errno in PASSING_ERRORS:
                    return False
                raise cannot_write(log_folder(self._data_file), error) from error
            return is_whole

    async def seal_newest(self) -> bool:
        """Before its time, so that it can be rewritten or removed. False if that has to wait."""
        newest = self._to_seal = self._open
        self._has_work.set()
        if newest and not self.is_stalled:
            await self.sealed.wait(_SEAL_SECONDS)
        return newest is None or newest.places is None

    async def close(self) -> None:
        try:
            async with self._files.exclusive():
                self.is_closed = True
        finally:
            await self._appender.close()

    async def _remove(self, segment: Segment) -> None:
        def remove() -> None:
            segment.path.unlink(missing_ok=True)
            sync(segment.path.parent)

        async with self._files.exclusive():
            await asyncio.to_thread(remove)
            self.index.segments.remove(segment)

    async def _rewrite(self, segment: Segment, edits: Mapping[int, Edit]) -> None:
        had_garbage, segment.contents.has_garbage = segment.contents.has_garbage, False
        spans = {replica: copy(span) for replica, span in segment.contents.spans.items()}
        try:
            if new := await asyncio.to_thread(compact, segment, spans, edits):
                async with self._files.exclusive():
                    await asyncio.to_thread(draft_of(segment).replace, segment.path)
                    segment.take_over(new)
            # Also with no new copy, since this may be what the last try could not do.
            await asyncio.to_thread(sync, segment.path.parent)
        except OSError:
            segment.contents.has_garbage |= had_garbage
            raise

    def _unreadable(self, error: Exception) -> EspressoError:
        if isinstance(error, OSError) and error.errno in PASSING_ERRORS:
            return NotReady("is on a node that has too many files open")
        return damaged_log(self._data_file, error)


def _read(
    wanted: Sequence[tuple[Segment, Places | Span, int, int]],
    after: int,
    through: int,
    most_bytes: int,
) -> list[Run]:
    runs: list[Run] = []
    for segment, places, start, last in wanted:
        found = segment.read(places, max(after, start), min(through, last), most_bytes)
        runs += found
        most_bytes -= sum(len(run.data) for run in found)
        if most_bytes <= 0 or (found and found[-1].last < min(through, last)):
            break
    return runs


def damaged_log(data_file: Path, cause: object) -> SetupError:
    return SetupError(
        f"Cannot read the log in {log_folder(data_file)}: {cause}. If files were moved or copied, "
        f"put back that whole folder, {data_file.name} and its -wal as they were at one moment. If "
        "not, check the disk, stop the node and move them away. Other replicas then refill the "
        "node; with none, use `espresso restore`."
    )


async def _to_the_end(work: Awaitable[None]) -> None:
    """A thread cannot be cancelled, and must not change a folder that is being erased.

    Its error after a cancellation is dropped, since the next start does the work again.
    """
    ended = asyncio.gather(work, return_exceptions=True)
    try:
        (error,) = await asyncio.shield(ended)
    finally:
        await asyncio.wait([ended])
    if error:
        raise error


@asynccontextmanager
async def open_log(
    data_file: Path,
    owner: str,
    retention: int,
    replicas: Sequence[StoredReplica],
    last_replica: int,
) -> AsyncIterator[StoredLog]:
    """`owner` is the data file's id. Raises `OSError` if the folder cannot be made or synced."""
    try:
        index = await asyncio.to_thread(
            recover, log_folder(data_file), owner, replicas, last_replica
        )
    except Damaged as error:
        raise damaged_log(data_file, error) from error
    log = StoredLog(data_file, owner, index, segment_bytes_for(retention))
    try:
        yield log
    finally:
        await log.close()
