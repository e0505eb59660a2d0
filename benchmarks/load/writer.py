"""Single writes whose moments matter, which wrk can neither pace nor report one by one."""

import asyncio
import re
import time
from collections.abc import Iterable

from benchmarks.load.http import Request
from benchmarks.plan import CONNECTIONS
from benchmarks.systems.store import HttpStore

_CONTENT_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_ANSWER_SECONDS = 30


class Writer:
    """Does far less for a request than a real HTTP client, to leave the cores to the servers."""

    def __init__(self, store: HttpStore, connections: int = CONNECTIONS) -> None:
        self.answered_at: dict[int, float] = {}
        """Of the writes that succeeded, by document."""
        self.errors = 0
        self._ledger = store.ledger
        self._request: Request = store.write_request()
        self._slots = asyncio.Semaphore(connections)
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self._ledger.acknowledge(list(self.answered_at))
        for _, sending in self._idle:
            sending.close()

    async def write(self, number: int) -> None:
        try:
            async with self._slots, asyncio.timeout(_ANSWER_SECONDS):
                await self._exchange(self._request.for_document(number))
        except (OSError, EOFError):
            self.errors += 1
        else:
            self.answered_at[number] = time.perf_counter()

    async def write_all(self, numbers: Iterable[int]) -> None:
        await asyncio.gather(*map(self.write, numbers))

    async def write_paced(self, numbers: Iterable[int], rate: float) -> dict[int, float]:
        """Returns when each was due. A slow answer does not put the next write off."""
        started = time.perf_counter()
        due_at = {number: started + index / rate for index, number in enumerate(numbers)}
        async with asyncio.TaskGroup() as writes:
            for number, due in due_at.items():
                if (wait := due - time.perf_counter()) > 0:
                    await asyncio.sleep(max(wait, 0.001))  # uvloop rounds less down to nothing
                writes.create_task(self.write(number))
        return due_at

    async def _exchange(self, data: bytes) -> None:
        if self._idle:
            receiving, sending = self._idle.pop()
        else:
            receiving, sending = await asyncio.open_connection("127.0.0.1", self._request.port)
        try:
            sending.write(data)
            head = await receiving.readuntil(b"\r\n\r\n")
            if not head.startswith(b"HTTP/1.1 2"):
                raise ConnectionError(head)
            await receiving.readexactly(int(_CONTENT_LENGTH.search(head)[1]))
        except BaseException:
            sending.close()
            raise
        self._idle.append((receiving, sending))
