"""Cuts off clients that hold a connection and do nothing with it.

That is one that sends no whole request in time, or stops reading its answer. One sweep over all
connections finds them, so a request pays for no timer.
"""

import asyncio
from time import perf_counter

from aiohttp import web

_STREAM_PATIENCE = 5
"""A consumer may be busy with a batch, so a stream waits this many timeouts for it to read."""


class Connections:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.idle_since: dict[asyncio.Transport | None, float | None] = {}
        """None while a request is being answered."""
        self._unsent: dict[asyncio.Transport, tuple[int, float]] = {}

    async def sweep(self, server: web.Server) -> None:
        while True:
            await asyncio.sleep(min(self.timeout / 4, 5.0))
            now = perf_counter()
            open = [handler.transport for handler in server.connections if handler.transport]
            self.idle_since = {one: self.idle_since.get(one, now) for one in open}
            self._unsent = {one: self._stalled(one, now) for one in open}
            for connection in open:
                if self._is_wasted(connection, now):
                    connection.abort()

    def _stalled(self, connection: asyncio.Transport, now: float) -> tuple[int, float]:
        """The bytes that wait to be sent, and since when there have been just that many."""
        size, before = connection.get_write_buffer_size(), self._unsent.get(connection)
        return before if before and before[0] == size else (size, now)

    def _is_wasted(self, connection: asyncio.Transport, now: float) -> bool:
        (unsent, stalled_since), idle_since = self._unsent[connection], self.idle_since[connection]
        if idle_since is None:
            return unsent > 0 and now - stalled_since > _STREAM_PATIENCE * self.timeout
        return now - max(idle_since, stalled_since if unsent else 0.0) > self.timeout
