"""Ships the partitions of one database that are online here, over one link.

A partition has one batch in flight, and its place moves only when the target has committed that
batch. A batch is read after the breaker has admitted it, so an outage holds nothing in memory.
"""

import asyncio
import logging
import time
from collections.abc import Iterator

from databus.relay import Relay
from databus.relay.checkpoints import Checkpoint, Checkpoints
from databus.relay.cursors import Place, Places
from databus.relay.feed import Feed
from databus.relay.tiers import Tiers, is_behind
from espresso.cluster import sharing
from espresso.cluster.database import Database
from espresso.cluster.sharing import Seat
from espresso.concurrency import background, wait
from espresso.model import limits
from espresso.model.backoff import backoff
from espresso.model.errors import EspressoError
from espresso.model.partitions import Position
from replicator.batching import transaction_of
from replicator.greeting import Greeter
from replicator.line import Line, TimedOut, Withdrawn
from replicator.protocol import OutOfStep, Shipment, Transaction, Welcome

_IN_FLIGHT = 16
_LEAST_BATCH_BYTES, _MOST_BATCH_BYTES = 32 * limits.KIB, 1 * limits.MIB
_ITEM_BYTES = 100
"""So that a long run of entries with nothing to ship also ends a batch."""
_CHECKPOINT_SECONDS = 1.0
_PAUSE_SECONDS = 0.1

_log = logging.getLogger(__name__)


class Shipping:
    def __init__(self, relay: Relay, line: Line, database: Database, job: str) -> None:
        self.database = database
        self.places: Places = {}
        self.moved_at = time.time()
        self.is_active = False
        self._relay = relay
        self._gateway, self._view = relay.sources.gateway, relay.sources.gateway.view
        self._line = line
        self._greeter = Greeter(self._view, line, database.id)
        self._checkpoints = Checkpoints(self._view, database, job)
        self._epochs: dict[int, int] = {}
        self._target = ""
        """Which target `places` were reached against."""
        self._errors: dict[int | None, str] = {}
        self._delays: dict[int, Iterator[float]] = {}
        self._batch_bytes = _MOST_BATCH_BYTES

    @property
    def error(self) -> str | None:
        return self._greeter.error or next(iter(self._errors.values()), None)

    async def run(self) -> None:
        partitions, node = range(self.database.partitions), self._gateway.peers.name
        async with sharing.join(self._view, node, self._checkpoints.job, partitions) as seat:
            while True:
                await self._view.until(seat.online)
                self.is_active = True
                async with background() as tasks:
                    tasks.start(self._greeter.run())
                    tasks.start(self._store_checkpoints())
                    tasks.start(self._work(seat))
                    await self._view.until(lambda: not seat.online())
                self.places, self._epochs, self._greeter.error = {}, {}, None
                self._errors.clear()
                self.is_active = False

    async def _work(self, seat: Seat) -> None:
        delays = backoff(0.1, 5.0)
        while True:
            while (welcome := self._greeter.welcome) is None:
                await self._greeter.changed.wait()
            try:
                await self._take_share(seat.online() or {}, welcome)
                await self._ship_share(seat, welcome)
                delays = backoff(0.1, 5.0)
            except EspressoError as error:
                self._complain(None, error)
                await asyncio.sleep(next(delays))

    async def _take_share(self, epochs: dict[int, int], welcome: Welcome) -> None:
        """A place counts only against the target that it was reached against."""
        empty = Checkpoint(dict.fromkeys(range(self.database.partitions)))
        stored = await self._checkpoints.load_or_create(empty)
        places: Places = {}
        for partition, epoch in epochs.items():
            if self._epochs.get(partition) == epoch and self._target == welcome.target:
                places[partition] = self.places[partition]
            elif stored.against.get(partition) == welcome.target:
                places[partition] = stored.places[partition]
            else:
                places[partition] = None
        self.places, self._epochs, self._target = places, epochs, welcome.target

    async def _ship_share(self, seat: Seat, welcome: Welcome) -> None:
        """Returns when this instance's partitions change, or the target does."""
        heads = await self._gateway.heads(self.database, sorted(self.places))
        tiers = Tiers(self._relay.sources, self.database, starts_over=True)
        self.places = tiers.checked(self.places, heads)
        self._errors.clear()
        busy: set[int] = set()

        async def ship(partition: int) -> None:
            await self._try_to_ship(partition, tiers, feed, welcome)
            # To the back of the queue, so that no partition starves.
            self.places[partition] = self.places.pop(partition)
            busy.remove(partition)
            feed.changed.fire()

        with self._relay.feeds.follow(self.database, heads) as feed:
            async with background() as tasks:
                tasks.start(self._relay_greetings(feed))
                while seat.online() == self._epochs and self._greeter.welcome == welcome:
                    changed = feed.changed.upcoming()
                    if feed.failure:
                        raise feed.failure
                    behind = [p for p, at in self.places.items() if is_behind(at, feed.heads[p])]
                    if self._greeter.has_told(self._view.current(self.database.id)):
                        for partition in [p for p in behind if p not in busy][
                            : _IN_FLIGHT - len(busy)
                        ]:
                            busy.add(partition)
                            tasks.start(ship(partition))
                    await tiers.holds.release(self.places.keys() - behind)
                    await wait(changed, None)

    async def _relay_greetings(self, feed: Feed) -> None:
        while True:
            await self._greeter.changed.wait()
            feed.changed.fire()

    async def _try_to_ship(
        self, partition: int, tiers: Tiers, feed: Feed, welcome: Welcome
    ) -> None:
        try:
            has_moved = await self._ship(partition, tiers, feed.heads[partition], welcome)
        except Withdrawn:
            return
        except EspressoError as error:
            if isinstance(error, OutOfStep):
                self._greeter.start_again()
            if isinstance(error, TimedOut):
                self._batch_bytes = max(self._batch_bytes // 2, _LEAST_BATCH_BYTES)
            self._complain(partition, error)
            await asyncio.sleep(next(self._delays.setdefault(partition, backoff(0.1, 5.0))))
            return
        if has_moved:
            self._errors.pop(partition, None)
            self._delays.pop(partition, None)
            self._batch_bytes = min(self._batch_bytes + _LEAST_BATCH_BYTES, _MOST_BATCH_BYTES)
        else:
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _ship(self, partition: int, tiers: Tiers, head: Position, welcome: Welcome) -> bool:
        async with self._line.call() as call:
            await tiers.holds.renew_if_due()
            transactions, place = await self._read(partition, tiers, head, welcome)
            database = self._view.current(self.database.id)
            if any(database.catalog.predates(row) for t in transactions for row in t.rows):
                database = await self._view.refresh(database.id)
            if place is None or not self._greeter.has_told(database):
                return False
            if transactions:
                self._greeter.busy_at = time.monotonic()
                tables = {id: table.name for id, table in database.catalog.by_id.items()}
                shipment = Shipment(welcome.target, place.history, tables, transactions)
                await self._line.post(call, f"/{database.name}/_link/rows", shipment, bool)
        self.places[partition], self.moved_at = place, time.time()
        return True

    async def _read(
        self, partition: int, tiers: Tiers, head: Position, welcome: Welcome
    ) -> tuple[list[Transaction], Place | None]:
        """The next batch, and the place after it; None if a bootstrap file is awaited."""
        transactions: list[Transaction] = []
        place, reached, size = self.places[partition], None, 0
        while size < self._batch_bytes and is_behind(place, head):
            items = await tiers.read(partition, place, head)
            for item, reached in items:
                transaction = transaction_of(item, self._view.datacenter, welcome.origins)
                size += _ITEM_BYTES + sum(row.size for row in transaction.rows)
                if transaction.rows:
                    transactions.append(transaction)
                place = reached
                if size >= self._batch_bytes:
                    break
            if not items or (place and place.history != head.history):
                break
        return transactions, reached

    async def _store_checkpoints(self) -> None:
        stored = None
        while True:
            await asyncio.sleep(_CHECKPOINT_SECONDS)
            state = dict(self.places), self._epochs, self._target
            if state != stored and self.places:
                try:
                    await self._checkpoints.store(*state)
                    stored = state
                except EspressoError as error:
                    _log.debug("A link's checkpoint is left for later: %s", error)

    def _complain(self, partition: int | None, error: EspressoError) -> None:
        if error.detail not in self._errors.values():
            _log.warning("The link '%s' is held up: %s", self._line.name, error.detail)
        self._errors[partition] = error.detail
