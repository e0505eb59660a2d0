"""Tickets: URLs with which a web page, and no token, watches one collection for a while.

A ticket is signed and not stored, so making one writes nothing and any node honours it. All that
its stream shows is fixed in it: the holder chooses only where to resume, and no earlier than the
position at which the ticket was made. It travels in the query, which no log of a node has.
"""

import asyncio
from contextlib import aclosing, suppress
from typing import Annotated

from aiohttp import hdrs, web
from msgspec import Meta, Struct, msgpack

from databus.relay.collection_snapshot import CollectionSnapshot
from databus.relay.cursors import Cursor, StreamPosition
from databus.relay.delivery import LAST_EVENT_ID, STREAMED, Batches, Delivery
from databus.relay.key_filter import KeyFilter
from databus.relay.options import KeyParts, Options
from databus.relay.routes import Relay
from databus.relay.stream import Stream
from databus.relay.versions import PinnedVersions
from espresso.cluster.clock import Clock
from espresso.concurrency import Pacer, background
from espresso.model import limits, opaque
from espresso.model.errors import (
    BadRequest,
    DatabaseNotFound,
    EspressoError,
    HistoryGone,
    InvalidCursor,
    Unauthorized,
)
from espresso.model.partitions import Position
from espresso.model.times import moment
from espresso.router.http import requests
from espresso.router.http.admission import Connections
from espresso.router.http.auth import GRANT, Access
from espresso.router.http.endpoints import Resource, answers, in_query, route, takes
from espresso.router.http.responses import answer
from espresso.router.http.shapes import Name, Time, doc

_FORMAT = 1
_NO_CURSOR = "start"
"""The id of a snapshot's events. A page that is cut off among them must get all of them again."""
_EXPIRED = "The ticket has expired. Ask for another."


class _Wanted(Struct, forbid_unknown_fields=True):
    tables: Annotated[tuple[Name, ...], Meta(min_length=1)]
    key: KeyParts
    seconds: Annotated[
        float, Meta(gt=0, le=limits.TICKET_SECONDS, description="How long it lasts.")
    ]


class _NewTicket(Struct):
    url: Annotated[str, doc("Whoever has it may watch, so treat it as a secret.")]
    expires: Time


class _Ticket(Struct, array_like=True, frozen=True):
    database: str
    """Its id, so that another database of the same name stays closed."""
    revision: int
    tables: tuple[str, ...]
    table_ids: tuple[int, ...]
    """So that a table which is dropped and made again stays closed too."""
    key: tuple[str, ...]
    partition: int
    made_at: Position
    expires: int

    def position_in(self, event_id: str) -> StreamPosition | None:
        """Where to resume, unless that would show what came before the ticket."""
        with suppress(InvalidCursor):
            cursor = Cursor.decode(event_id)
            cursor.require_covers([self.partition], self.tables, self.key)
            at, floor = cursor.positions[self.partition], self.made_at
            if at and not at.backup and at.history == floor.history and at.scn >= floor.scn:
                return at
        return None


class _Signed(Struct, array_like=True, frozen=True):
    ticket: bytes
    token: str | None
    """The name of the token that made the ticket."""
    signature: bytes


class Tickets(Resource, tag="Changes"):
    without_head = ("watch",)

    def __init__(
        self, relay: Relay, access: Access, clock: Clock, pacer: Pacer, connections: Connections
    ) -> None:
        self._relay, self._access, self._clock = relay, access, clock
        self._view, self._gateway = relay.sources.view, relay.sources.gateway
        self._pacer, self._connections = pacer, connections

    @route("POST /{database}/_tickets", "createTicket", "read")
    @takes(_Wanted, {"tables": ["messages"], "key": ["bob"], "seconds": 600})
    @answers(201, "It works on every node.", _NewTicket)
    async def create(self, request: web.Request) -> web.Response:
        """Make a URL with which a web page watches one collection.

        It needs no token, and ends on time or with the token that made it.
        """
        wanted = await requests.read_json(request, _Wanted, 16 * limits.KIB, "A ticket")
        tables, key = tuple(sorted(set(wanted.tables))), KeyFilter.of(wanted.key)
        for table in tables:
            database = await self._view.with_table(requests.segments(request)[0], table)
            database.catalog.named(table)
        partition = key.partition(database.catalog, tables)
        head = (await self._gateway.heads(database, [partition]))[partition]
        expires = self._clock.now() + int(wanted.seconds * 1e6)
        ids = tuple(database.catalog.named(table).id for table in tables)
        ticket = _Ticket(
            database.id,
            database.revision,
            tables,
            ids,
            key.parts,
            partition,
            head.position,
            expires,
        )
        data, token = msgpack.encode(ticket), request[GRANT].name
        text = opaque.seal(_FORMAT, _Signed(data, token, self._access.sign(token, data)))
        url = f"{requests.own_origin(request)}/{database.name}/_watch?ticket={text}"
        return answer(_NewTicket(url, moment(expires)), 201, {hdrs.CACHE_CONTROL: "no-store"})

    @route("GET /{database}/_watch", "watchCollection", "nothing", problems=[401, 429, 503])
    @in_query("ticket", str, "As it is in a ticket's `url`.")
    @in_query("follow", bool, "If false, end with what is committed by now.")
    @LAST_EVENT_ID
    @STREAMED
    async def watch(self, request: web.Request) -> web.StreamResponse:
        """Stream a ticket's collection: its present documents, and then its changes."""
        given = requests.parameters(request, ("ticket", "follow"))
        ticket = self._admit(request, given.get("ticket"))
        follow = requests.flag(given, "follow", default=True)
        options = Options(follow=follow, tables=ticket.tables, key=ticket.key)
        resume_at = ticket.position_in(request.headers.get(hdrs.LAST_EVENT_ID, ""))
        with self._relay.ticket_streams.admitted(request, self._connections.most_tickets) as out:
            try:
                async with asyncio.timeout((ticket.expires - self._clock.now()) / 1e6):
                    await self._require_database(request, ticket)
                    while True:
                        try:
                            await self._serve(out, ticket, options, resume_at)
                            break
                        except HistoryGone:
                            resume_at = None
            except TimeoutError:
                await out.fail(Unauthorized(_EXPIRED))
            except EspressoError as error:
                await out.fail(error)
        return out.response

    def _admit(self, request: web.Request, text: str | None) -> _Ticket:
        if not text:
            raise BadRequest("This needs a ticket. POST /{database}/_tickets gives a URL with one.")
        try:
            signed = opaque.unseal(text, _FORMAT, _Signed)
        except opaque.DamagedToken as error:
            raise Unauthorized(f"The ticket {error}. Use its URL unchanged.") from None
        if not self._access.admit_signed(request, signed.token, signed.ticket, signed.signature):
            raise Unauthorized(
                "The ticket is not this cluster's, or the token that made it has been revoked."
            )
        ticket = msgpack.decode(signed.ticket, type=_Ticket)
        if ticket.expires <= self._clock.now():
            raise Unauthorized(_EXPIRED)
        return ticket

    async def _require_database(self, request: web.Request, ticket: _Ticket) -> None:
        database = await self._view.at_least(ticket.database, ticket.revision)
        if database.name != requests.segments(request)[0]:
            raise DatabaseNotFound("The ticket is for another database. Use its URL unchanged.")
        self._require_tables(ticket)

    def _require_tables(self, ticket: _Ticket) -> None:
        tables = self._view.current(ticket.database).catalog.by_name
        for name, id in zip(ticket.tables, ticket.table_ids, strict=True):
            if name in tables and tables[name].id != id:
                raise Unauthorized(
                    f"The ticket is for an earlier table '{name}', which has been dropped. "
                    "Ask for another."
                )

    async def _checked(self, ticket: _Ticket, batches: Batches) -> Batches:
        """A stream picks tables by name, so each batch is checked against their ids."""
        async with aclosing(batches):
            async for batch in batches:
                self._require_tables(ticket)
                yield batch

    async def _serve(
        self, out: Delivery, ticket: _Ticket, options: Options, at: StreamPosition | None
    ) -> None:
        """Goes on from a position; with none, from the collection as it is now."""
        sources, partition = self._relay.sources, ticket.partition
        await self._pacer.turn()  # Requests with no token have not waited in the admission queue.
        heads = await self._gateway.heads(self._view.current(ticket.database), [partition])
        database = self._view.current(ticket.database)
        if at is None:
            head = StreamPosition(heads[partition].history, heads[partition].scn)
            opening = CollectionSnapshot(sources, self._pacer, database, options, partition, head)
            batches = self._checked(ticket, opening.batches())
            await out.send(out.framed(batch, _NO_CURSOR) async for batch in batches)
            if (at := opening.position) != head:
                heads = await self._gateway.heads(database, [partition])
        async with background() as tasks:
            stream = Stream(sources, database, options, PinnedVersions(), tasks, out.as_events)
            await stream.start_at(Cursor(database.id, {partition: at}, options.tables), heads)
            batches = self._relay.alone(database, stream, heads, follow=options.follow)
            await out.send(self._checked(ticket, batches))
