"""One consumer's walk through a database's history.

The stream pulls: it reads the next batch only when the last has been sent. So a consumer that
stops reading holds one batch, and delays nobody.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from databus.relay import lines
from databus.relay.buffer import Buffer, Buffered
from databus.relay.cursors import Cursor, Places
from databus.relay.feed import CONFIRM_SECONDS, Feed
from databus.relay.lines import Rendition
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.concurrency import wait
from espresso.model import limits
from espresso.model.entries import Entry
from espresso.model.errors import HistoryChanged
from espresso.model.partitions import Position

_BATCH_BYTES = 256 * limits.KIB
_QUIET_SECONDS = 2 * CONFIRM_SECONDS
"""The longest gap between checkpoints. While all is well, confirmations come sooner."""


@dataclass(frozen=True, slots=True)
class Selection:
    tables: frozenset[str] | None
    before: bool
    bootstrap: bool


class Stream:
    def __init__(
        self,
        gateway: Gateway,
        buffer: Buffer,
        database: Database,
        places: Places,
        selection: Selection,
    ) -> None:
        self._gateway = gateway
        self._buffer = buffer
        self._database = database
        self._places = places
        self._selection = selection
        self._pending: list[bytes] = []
        self._pending_work = 0

    async def until(self, heads: dict[int, Position]) -> AsyncIterator[bytes]:
        yield self._batch(caught_up=not self._behind(heads))
        while self._behind(heads):
            async for batch in self._advance(heads):
                yield batch
        yield self._batch(caught_up=True)

    async def following(self, feed: Feed) -> AsyncIterator[bytes]:
        yield self._batch(caught_up=not self._behind(feed.heads))
        confirmed_at = feed.confirmed_at
        while True:
            changed = feed.changed.upcoming()
            if feed.failure:
                raise feed.failure
            if self._behind(feed.heads):
                async for batch in self._advance(dict(feed.heads)):
                    yield batch
            elif feed.confirmed_at == confirmed_at:
                await wait(changed, _QUIET_SECONDS)
                if changed.is_set():
                    continue
            confirmed_at = feed.confirmed_at
            # Silence from a master must not pass for having nothing to say.
            is_vouched_for = time.monotonic() - confirmed_at < _QUIET_SECONDS
            yield self._batch(caught_up=is_vouched_for and not self._behind(feed.heads))

    def last_words(self) -> bytes:
        """What was read before a failure, and the checkpoint from which to go on."""
        return self._batch(caught_up=False)

    def _behind(self, heads: dict[int, Position]) -> list[int]:
        return [
            partition
            for partition, place in self._places.items()
            if place is None
            or place.scn < heads[partition].scn
            or place.history != heads[partition].history
        ]

    async def _advance(self, heads: dict[int, Position]) -> AsyncIterator[bytes]:
        """Takes each partition that is behind some way on, so that none waits for another."""
        for partition in self._behind(heads):
            head, place = heads[partition], self._places[partition]
            if place and place.history != head.history:
                self._start_over(partition)
                place = None
            if place is None:
                self._pending.append(lines.empty_snapshot(partition, head.history))
                place = self._places[partition] = Position(head.history, 0)
            try:
                entries = await self._next_entries(partition, place, head.scn)
            except HistoryChanged:
                if place.scn == 0:
                    raise  # The heads are out of date, so starting over would end here again.
                self._start_over(partition)
                continue
            rendition = self._rendition(self._gateway.view.current(self._database.id))
            for buffered in entries:
                if rendition not in buffered.renditions and _is_newer(buffered.entry, rendition):
                    rendition = self._rendition(await self._gateway.view.refresh(self._database.id))
                self._pending.append(data := self._buffer.render(partition, buffered, rendition))
                self._places[partition] = Position(head.history, buffered.entry.scn)
                self._pending_work += max(len(data), buffered.size // 2)
                if self._pending_work >= _BATCH_BYTES:
                    yield self._batch(caught_up=False)
                    await asyncio.sleep(0)

    async def _next_entries(self, partition: int, place: Position, through: int) -> list[Buffered]:
        found: list[Buffered] = []
        size, position = 0, place
        while position.scn < through and size < 2 * _BATCH_BYTES:
            buffered = self._buffer.after(position)
            if buffered is None:
                break
            found.append(buffered)
            size += buffered.size
            position = Position(place.history, buffered.entry.scn)
        if found or place.scn >= through:
            return found
        entries = await self._gateway.read_log(self._database, partition, place)
        return [self._buffer.add(place.history, e) for e in entries if e.scn <= through]

    def _start_over(self, partition: int) -> None:
        if not self._selection.bootstrap:
            raise history_changed(self._database, partition)
        self._places[partition] = None

    def _rendition(self, database: Database) -> Rendition:
        return Rendition(database.catalog, self._selection.tables, self._selection.before)

    def _batch(self, *, caught_up: bool) -> bytes:
        cursor = Cursor(self._database.id, self._places, self._selection.tables)
        batch = b"".join([*self._pending, lines.checkpoint(cursor.encode(), caught_up)])
        self._pending, self._pending_work = [], 0
        return batch


def history_changed(database: Database, partition: int) -> HistoryChanged:
    return HistoryChanged(
        f"The cursor is from another history of partition {partition} of '{database.name}': the "
        "database was made again, or lost writes. Start over with bootstrap=true or since=start.",
        partition=partition,
    )


def _is_newer(entry: Entry, rendition: Rendition) -> bool:
    return any(rendition.catalog.predates(change.row) for change in entry.changes)
