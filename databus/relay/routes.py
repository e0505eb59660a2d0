"""/{database}/_changes."""

import asyncio
from contextlib import aclosing, suppress

from aiohttp import hdrs, web
from prometheus_client.core import Metric

from databus.relay import lines
from databus.relay.buffer import Buffer
from databus.relay.checkpoints import Checkpoint, Checkpoints
from databus.relay.cursors import Cursor, Place, Places
from databus.relay.feed import Feeds, positions
from databus.relay.groups import LEAVE_SECONDS, Groups, checkpoints_of
from databus.relay.options import Options, read_options
from databus.relay.stream import Batches, Selection, Stream
from databus.relay.tiers import Sources, history_changed
from espresso.cluster import sharing
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.cluster.sharing import Seat
from espresso.concurrency import Background, background
from espresso.model import limits
from espresso.model.errors import BadRequest, EspressoError, NotFound, Overloaded, Unavailable
from espresso.model.partitions import Head
from espresso.router import parsing
from espresso.router.access import needs
from espresso.router.metrics import Source, gauge
from espresso.storage.location import Location

_PATH = "/{database}/_changes"
_MOST_STREAMS = 1000
_MEMBER_CHECK_SECONDS = 0.1
_HEADERS = {hdrs.CONTENT_TYPE: "application/x-ndjson", hdrs.CACHE_CONTROL: "no-store"}


class Relay:
    def __init__(
        self, gateway: Gateway, buffer_bytes: int, backups: Location, tasks: Background
    ) -> None:
        self.sources = Sources(gateway, Buffer(buffer_bytes), backups)
        self.feeds = Feeds(gateway, self.sources.buffer, tasks)
        self._gateway = gateway
        self._view = gateway.view
        self._connections: set[asyncio.BaseTransport] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(_PATH, self.changes, allow_head=False),
            web.post(_PATH, self.changes),
            *Groups(self._gateway).routes(),
        ]

    def metrics(self) -> list[Source]:
        return [self._own_metrics, Groups(self._gateway).metrics]

    async def _own_metrics(self) -> list[Metric]:
        buffer = self.sources.buffer
        return [
            gauge(
                "relay_buffer_bytes", "Memory that recent changes take.", [], [([], buffer.size)]
            ),
            gauge(
                "relay_buffer_capacity_bytes",
                "The most that they may.",
                [],
                [([], buffer.capacity)],
            ),
            gauge("streams", "Open change streams.", [], [([], len(self._connections))]),
        ]

    def hang_up(self) -> None:
        """Streams never end by themselves. Their consumers go on from a checkpoint elsewhere."""
        for connection in list(self._connections):
            connection.close()
        self.feeds.fail_all(Unavailable("This node is stopping. Go on from the last checkpoint."))

    @needs("read")
    async def changes(self, request: web.Request) -> web.StreamResponse:
        options = await read_options(request)
        if len(self._connections) >= _MOST_STREAMS:
            raise Overloaded(f"This node already serves {_MOST_STREAMS:,} streams. Use another.")
        database = await self._database(parsing.segments(request)[0], options.tables or ())
        response = web.StreamResponse(headers=_HEADERS)
        if connection := request.transport:
            self._connections.add(connection)
            try:
                with suppress(ConnectionError):
                    serve = self._serve_alone if options.group is None else self._serve_member
                    await serve(request, response, database, options)
            finally:
                self._connections.discard(connection)
        return response

    async def _serve_alone(
        self,
        request: web.Request,
        response: web.StreamResponse,
        database: Database,
        options: Options,
    ) -> None:
        heads = await self._gateway.heads(database, options.partitions_of(database))
        stream = self._stream(database, options)
        await stream.start_at(_first_places(database, options, heads), heads)

        async def batches() -> Batches:
            yield stream.opening(positions(heads))
            if options.follow:
                with self.feeds.follow(database, heads) as feed:
                    async for batch in stream.following(feed):
                        yield batch
            else:
                async for batch in stream.until(positions(heads)):
                    yield batch

        await _send(request, response, stream, batches())

    async def _serve_member(
        self,
        request: web.Request,
        response: web.StreamResponse,
        database: Database,
        options: Options,
    ) -> None:
        checkpoints = checkpoints_of(self._view, database, options.group or "")
        group = await self._group(database, options, checkpoints)
        options.tables = group.tables
        stream, node = self._stream(database, options), self._gateway.peers.name
        stream.before_snapshot = checkpoints.note_snapshot
        async with (
            sharing.join(self._view, node, checkpoints.job, sorted(group.places)) as seat,
            background() as tasks,
        ):
            tasks.start(_notice_departure(request))
            if not await self._view.until(lambda: seat.online() is not None, limits.HOLD_SECONDS):
                raise Unavailable("No controller has given this member its partitions. Retry.")
            if not options.follow:
                # Its share is final, so a member that has only just hung up must not get a part.
                await self._view.until(lambda: _has_all(seat, group), LEAVE_SECONDS)
            heads = await self._take_share(database, stream, seat, checkpoints)

            async def batches(heads: dict[int, Head]) -> Batches:
                yield stream.batch(caught_up=False) + _announcement(stream, heads)
                while options.follow:
                    with self.feeds.follow(database, heads) as feed:
                        async for batch in stream.following(feed, lambda: _is_same(seat, stream)):
                            yield batch
                    heads = await self._take_share(database, stream, seat, checkpoints)
                    yield _announcement(stream, heads)
                async for batch in stream.until(positions(heads)):
                    yield batch

            await _send(request, response, stream, batches(heads))

    async def _group(
        self, database: Database, options: Options, checkpoints: Checkpoints
    ) -> Checkpoint:
        group = await checkpoints.load()
        if group is None:
            _refuse_former_member(database, options)
            heads = await self._gateway.heads(database, options.partitions_of(database))
            first = Checkpoint(_first_places(database, options, heads), options.tables)
            group = await checkpoints.load_or_create(first)
        if options.tables not in (None, group.tables) or (
            options.partitions and set(options.partitions) != group.places.keys()
        ):
            raise BadRequest(
                f"The group '{options.group}' was created with other filters, and they are fixed. "
                "Leave them out, or use another group."
            )
        return group

    async def _take_share(
        self, database: Database, stream: Stream, seat: Seat, checkpoints: Checkpoints
    ) -> dict[int, Head]:
        """A partition that is new to the member starts at the group's checkpoint."""
        epochs = seat.online() or {}
        group = await checkpoints.load()
        if group is None:
            raise Unavailable("The group has just been deleted.")
        places = {
            p: stream.places[p] if stream.epochs.get(p) == epoch else group.starting_place(p)
            for p, epoch in epochs.items()
        }
        heads = await self._gateway.heads(database, sorted(places))
        await stream.start_at(places, heads, epochs)
        return heads

    async def _database(self, name: str, tables: tuple[str, ...]) -> Database:
        database = await self._view.named(name)
        for table in tables:
            if table not in database.catalog.dropped.values():
                database = await self._view.with_table(name, table)
                database.catalog.named(table)
        return database

    def _stream(self, database: Database, options: Options) -> Stream:
        as_rows, group = options.format == "rows", options.group or ""
        selection = Selection(options.tables, options.before, options.bootstrap, as_rows, group)
        return Stream(self.sources, database, selection)


async def _send(
    request: web.Request, response: web.StreamResponse, stream: Stream, batches: Batches
) -> None:
    await response.prepare(request)
    try:
        async with aclosing(batches):
            async for batch in batches:
                await response.write(batch)
    except EspressoError as error:
        await response.write(stream.batch(caught_up=False) + lines.error(error))


async def _notice_departure(request: web.Request) -> None:
    """A write would notice too, but not before the next checkpoint."""
    while request.transport and not request.transport.is_closing():  # noqa: ASYNC110
        await asyncio.sleep(_MEMBER_CHECK_SECONDS)
    raise ConnectionResetError


def _announcement(stream: Stream, heads: dict[int, Head]) -> bytes:
    return lines.assignment(stream.epochs) + stream.opening(positions(heads))


def _refuse_former_member(database: Database, options: Options) -> None:
    """Its cursor has only its own share, so it must not make the group again."""
    if options.since not in ("start", "now"):
        cursor = Cursor.decode(options.since)
        if (cursor.database, cursor.group) == (database.id, options.group):
            raise NotFound(
                f"The group '{options.group}' was deleted while this member was away. "
                "Make it again with since=start or since=now."
            )


def _has_all(seat: Seat, group: Checkpoint) -> bool:
    return (seat.online() or {}).keys() == group.places.keys()


def _is_same(seat: Seat, stream: Stream) -> bool:
    return (seat.online() or {}) == stream.epochs


def _first_places(database: Database, options: Options, heads: dict[int, Head]) -> Places:
    partitions = sorted(heads)
    if options.since == "start":
        return dict.fromkeys(partitions)
    if options.since == "now":
        return {p: Place(heads[p].history, heads[p].scn) for p in partitions}
    cursor = Cursor.decode(options.since)
    if cursor.database != database.id:
        if not options.bootstrap:
            raise history_changed(database, partitions[0])
        return dict.fromkeys(partitions)
    cursor.require_covers(partitions, options.tables)
    return {partition: cursor.places[partition] for partition in partitions}
