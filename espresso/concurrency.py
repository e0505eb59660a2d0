"""Helpers that asyncio lacks: a signal, a shared lock, a pacer, and tasks that end with a block."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Set
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

_TURN_SECONDS = 0.01
_LONG_TURN_SECONDS = 0.1
_REST_SECONDS = 0.005
"""The pause after a long turn of the loop, since answering a heartbeat takes several turns."""


class Signal:
    """Wakes all who wait. To miss nothing across an await, take `upcoming()` before looking."""

    def __init__(self) -> None:
        self._event: asyncio.Event | None = None

    def fire(self) -> None:
        if self._event:
            self._event.set()
            self._event = None

    def upcoming(self) -> asyncio.Event:
        if self._event is None:
            self._event = asyncio.Event()
        return self._event

    async def wait(self, timeout: float | None = None) -> None:
        await wait(self.upcoming(), timeout)


async def wait(event: asyncio.Event, timeout: float | None) -> None:
    """Returns when the event is set or the time is up."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()


def finished(value: T) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    future.set_result(value)
    return future


class SharedLock:
    """Held by many readers or by one writer. A writer that waits goes before later readers."""

    def __init__(self) -> None:
        self._gate, self._readers, self._left = asyncio.Lock(), 0, Signal()

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        async with self._gate:
            self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            self._left.fire()

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        async with self._gate:
            while self._readers:
                await self._left.wait()
            yield


class Pacer:
    """Lets bulk work through one slice per turn of the event loop, however many tasks have some."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._thread, self._second_thread = asyncio.Lock(), asyncio.Lock()
        self._needs_rest = False
        self.is_turn_spent = False

    def worked_since(self, started: float) -> None:
        """Notes work that proved long only once begun, so that more of it waits for a turn."""
        if time.monotonic() - started > _TURN_SECONDS:
            self.is_turn_spent = True
            asyncio.get_running_loop().call_soon(setattr, self, "is_turn_spent", False)
            self._measure_turn(started)

    async def turn(self) -> None:
        async with self._lock:
            await asyncio.sleep(0)
            if self._needs_rest:
                self._needs_rest = False
                await asyncio.sleep(_REST_SECONDS)
            asyncio.get_running_loop().call_soon(self._measure_turn, time.monotonic())

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Runs work that cannot be sliced. One thread at a time leaves the loop half the GIL."""
        async with self._thread:
            return await asyncio.to_thread(work)

    async def in_second_thread(self, work: Callable[[], T]) -> T:
        """For work that a data file's commits wait for, which must not queue behind requests."""
        async with self._second_thread:
            return await asyncio.to_thread(work)

    def _measure_turn(self, started: float) -> None:
        self._needs_rest |= time.monotonic() - started > _LONG_TURN_SECONDS


class Background:
    """Starts tasks that end with the `background` block that made it."""

    def __init__(self, group: asyncio.TaskGroup) -> None:
        self._group = group
        self._running: set[asyncio.Task[Any]] = set()
        self._is_ending = False

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A caller outside the block cannot know that it is ending. Its task is then cancelled."""
        if not self._is_ending:
            with suppress(RuntimeError):  # A task has failed, so the group takes no more.
                task = self._group.create_task(work)
                self._running.add(task)
                task.add_done_callback(self._running.discard)
                return task
        work.close()
        return asyncio.create_task(_cancelled())

    def end(self) -> None:
        self._is_ending = True
        for task in self._running:
            task.cancel()


async def _cancelled() -> NoReturn:
    raise asyncio.CancelledError


@asynccontextmanager
async def background() -> AsyncIterator[Background]:
    """Tasks that end with the block. The failure of one ends the block, and is raised as it was."""
    task = asyncio.current_task()
    assert task is not None
    cancellations, has_finished = task.cancelling(), False
    try:
        async with asyncio.TaskGroup() as group:
            tasks = Background(group)
            yield tasks
            has_finished = True
            tasks.end()
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return
    # A task group that fails as it is being cancelled drops the cancellation, and a caller that
    # retries would then never end.
    if task.cancelling() > cancellations and not has_finished:
        raise asyncio.CancelledError from first
    raise first


async def gather(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Runs all at once. The first failure cancels the rest, and is raised as it was."""
    works = list(works)
    if len(works) <= 1:
        return [await work for work in works]
    async with background() as tasks:
        started = [tasks.start(work) for work in works]
        await asyncio.wait(started)
    return [task.result() for task in started]


async def run_each(
    changed: Signal, wanted: Callable[[], Set[T]], work: Callable[[T], Coroutine[Any, Any, None]]
) -> None:
    """Keeps one task for each thing that is wanted, looking again at every signal."""
    running: dict[T, asyncio.Task[None]] = {}
    async with background() as tasks:
        while True:
            now = wanted()
            for key in running.keys() - now:
                running.pop(key).cancel()
            for key in now - running.keys():
                running[key] = tasks.start(work(key))
            await changed.wait()
