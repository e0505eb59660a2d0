"""/{database}/_changes."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

from aiohttp import hdrs, web
from msgspec import Struct

from databus.relay import lines
from databus.relay.buffer import Buffer
from databus.relay.cursors import Cursor, Places
from databus.relay.feed import Feed
from databus.relay.stream import Selection, Stream, history_changed
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.concurrency import Background
from espresso.model import limits
from espresso.model.errors import BadRequest, EspressoError, Overloaded, Unavailable
from espresso.model.partitions import Position
from espresso.router import parsing

_PATH = "/{database}/_changes"
_MOST_STREAMS = 1000
_HEADERS = {hdrs.CONTENT_TYPE: "application/x-ndjson", hdrs.CACHE_CONTROL: "no-store"}


class _Options(Struct, forbid_unknown_fields=True):
    since: str = "start"
    follow: bool = True
    tables: list[str] | None = None
    partitions: list[int] | None = None
    before: bool = False
    bootstrap: bool = False


class Relay:
    def __init__(self, gateway: Gateway, buffer_bytes: int, tasks: Background) -> None:
        self._gateway = gateway
        self._buffer = Buffer(buffer_bytes)
        self._tasks = tasks
        self._feeds: dict[tuple[str, frozenset[int]], tuple[Feed, asyncio.Task[None]]] = {}
        self._connections: set[asyncio.BaseTransport] = set()

    def routes(self) -> list[web.RouteDef]:
        return [web.get(_PATH, self.changes, allow_head=False), web.post(_PATH, self.changes)]

    def hang_up(self) -> None:
        """Streams never end by themselves. Their consumers go on from a checkpoint elsewhere."""
        for connection in list(self._connections):
            connection.close()
        for feed, _ in self._feeds.values():
            feed.fail(Unavailable("This node is stopping. Go on from the last checkpoint."))

    async def changes(self, request: web.Request) -> web.StreamResponse:
        options = await _options(request)
        if len(self._connections) >= _MOST_STREAMS:
            raise Overloaded(f"This node already serves {_MOST_STREAMS:,} streams. Use another.")
        tables = _tables(options.tables)
        database = await self._database(parsing.segments(request)[0], options.tables or [])
        heads = await self._gateway.heads(database, _partitions(database, options.partitions))
        places = _places(database, options, tables, heads)
        selection = Selection(tables, options.before, options.bootstrap)
        stream = Stream(self._gateway, self._buffer, database, places, selection)
        if not options.follow:
            return await self._send(request, stream, stream.until(heads))
        with self._feed(database, heads) as feed:
            return await self._send(request, stream, stream.following(feed))

    async def _database(self, name: str, tables: list[str]) -> Database:
        database = await self._gateway.view.named(name)
        for table in tables:
            if table not in database.catalog.dropped.values():
                database = await self._gateway.view.with_table(name, table)
                database.catalog.named(table)
        return database

    async def _send(
        self, request: web.Request, stream: Stream, batches: AsyncIterator[bytes]
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=_HEADERS)
        connection = request.transport
        if connection is None:
            return response
        self._connections.add(connection)
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                try:
                    async for batch in batches:
                        await response.write(batch)
                except EspressoError as error:
                    await response.write(stream.last_words() + lines.error(error))
        finally:
            self._connections.discard(connection)
        return response

    @contextmanager
    def _feed(self, database: Database, heads: dict[int, Position]) -> Iterator[Feed]:
        key = database.id, frozenset(heads)
        if key not in self._feeds or self._feeds[key][0].failure:
            feed = Feed(self._gateway, self._buffer, database, heads)
            self._feeds[key] = feed, self._tasks.start(feed.run())
        feed, task = shared = self._feeds[key]
        feed.raise_heads(heads)
        feed.streams += 1
        try:
            yield feed
        finally:
            feed.streams -= 1
            if not feed.streams:
                task.cancel()
                if self._feeds.get(key) is shared:
                    del self._feeds[key]


async def _options(request: web.Request) -> _Options:
    if request.method == hdrs.METH_POST:
        parsing.parameters(request)
        body = await parsing.body(request, limits.MIB, "A stream's options")
        return parsing.json_object(body or b"{}", _Options)
    given = parsing.parameters(request, _Options.__struct_fields__)
    options = _Options(
        given.get("since", "start"),
        follow=parsing.flag(given, "follow", default=True),
        before=parsing.flag(given, "before"),
        bootstrap=parsing.flag(given, "bootstrap"),
    )
    if "tables" in given:
        options.tables = given["tables"].split(",")
    if "partitions" in given:
        options.partitions = [
            parsing.number(text, "A partition", 0, limits.PARTITIONS - 1)
            for text in given["partitions"].split(",")
        ]
    return options


def _tables(chosen: list[str] | None) -> frozenset[str] | None:
    if chosen is None:
        return None
    if not (chosen and all(chosen)):
        raise BadRequest("Name one or more tables, or leave 'tables' out for all of them.")
    return frozenset(chosen)


def _partitions(database: Database, chosen: list[int] | None) -> list[int]:
    every = range(database.partitions)
    if chosen is None:
        return list(every)
    if not chosen or not all(partition in every for partition in chosen):
        raise BadRequest(f"Choose one or more of the partitions 0 to {database.partitions - 1}.")
    return sorted(set(chosen))


def _places(
    database: Database, options: _Options, tables: frozenset[str] | None, heads: dict[int, Position]
) -> Places:
    partitions = sorted(heads)
    if options.since == "start":
        return dict.fromkeys(partitions)
    if options.since == "now":
        return {partition: heads[partition] for partition in partitions}
    cursor = Cursor.decode(options.since)
    if cursor.database != database.id:
        if not options.bootstrap:
            raise history_changed(database, partitions[0])
        return dict.fromkeys(partitions)
    cursor.require_covers(heads, tables)
    places = {partition: cursor.places[partition] for partition in partitions}
    for partition, place in places.items():
        head = heads[partition]
        # The heads are the masters' word, so a place beyond one was reached in another history.
        if place and not (place.history == head.history and 0 <= place.scn <= head.scn):
            if not options.bootstrap:
                raise history_changed(database, partition)
            places[partition] = None
    return places
