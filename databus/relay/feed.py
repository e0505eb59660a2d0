"""Follows some partitions' masters into the buffer, once for all the streams that want them."""

import asyncio
import time
from collections.abc import Sequence

from databus.relay.buffer import Buffer
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.cluster.requests import ReadLog
from espresso.concurrency import Signal, background
from espresso.model.errors import EspressoError
from espresso.model.partitions import Position

CONFIRM_SECONDS = 2.0
_POLL_SECONDS = 5.0
_RETRY_SECONDS = 0.02


class Feed:
    def __init__(
        self, gateway: Gateway, buffer: Buffer, database: Database, heads: dict[int, Position]
    ) -> None:
        self.heads = dict(heads)
        """Each partition has committed at least this far."""
        self.confirmed_at = time.monotonic()
        """When the masters last vouched that nothing lay beyond the heads."""
        self.failure: EspressoError | None = None
        self.changed = Signal()
        self.streams = 0
        self._gateway = gateway
        self._buffer = buffer
        self._database = database
        self._polled = dict(heads)

    def raise_heads(self, heads: dict[int, Position]) -> None:
        for partition, head in heads.items():
            known = self.heads[partition]
            if head.history != known.history:
                self._polled[partition] = head
            if head.history != known.history or head.scn > known.scn:
                self.heads[partition] = head

    async def run(self) -> None:
        try:
            async with background() as tasks:
                tasks.start(self._follow_masters())
                while True:
                    await asyncio.sleep(CONFIRM_SECONDS)
                    self.raise_heads(await self._gateway.heads(self._database, list(self.heads)))
                    self.confirmed_at = time.monotonic()
                    self.changed.fire()
        except EspressoError as error:
            self.fail(error)

    def fail(self, error: EspressoError) -> None:
        """Ends the streams that follow this feed."""
        self.failure = error
        self.changed.fire()

    async def _follow_masters(self) -> None:
        view = self._gateway.view
        while True:
            shares = self._gateway.by_node(self._database, self.heads)
            async with background() as polls:
                for node, partitions in shares.items():
                    polls.start(self._poll(node, partitions))
                while shares == self._gateway.by_node(view.current(self._database.id), self.heads):
                    await view.changed.wait()

    async def _poll(self, node: str | None, partitions: Sequence[int]) -> None:
        database = self._database
        while True:
            after = {partition: self._polled[partition] for partition in partitions}
            request = ReadLog(database.id, database.revision, after, _POLL_SECONDS)
            try:
                found = await self._gateway.call(node, request)
            except EspressoError:
                # A fault that lasts also fails the confirmation, which reports it.
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for partition, entries in found.items():
                if self._polled[partition] == after[partition]:
                    history = after[partition].history
                    for entry in entries:
                        self._buffer.add(history, entry)
                    self._polled[partition] = reached = Position(history, entries[-1].scn)
                    self.raise_heads({partition: reached})
            if found:
                self.changed.fire()
            await asyncio.sleep(0)
