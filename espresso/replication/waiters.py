"""Requests that a master cannot answer yet. Each is answered once, and none waits for ever."""

from collections import deque
from collections.abc import Callable
from math import inf

Done = Callable[[bool], None]


class Waiters:
    """Both times and SCNs only rise from one waiter to the next, so they finish in order."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._queue: deque[tuple[float, int, Done]] = deque()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add(self, arrived: float, scn: int, done: Done) -> None:
        self._queue.append((arrived, scn, done))

    def release(self, committed: int, arrived_before: float = inf) -> None:
        queue = self._queue
        while queue and queue[0][1] <= committed and queue[0][0] < arrived_before:
            queue.popleft()[2](True)

    def expire(self, now: float) -> None:
        queue = self._queue
        while queue and now - queue[0][0] >= self._patience:
            queue.popleft()[2](False)
