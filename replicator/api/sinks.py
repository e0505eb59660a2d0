"""/_sinks: the other systems that this cluster keeps in step, and how they are doing."""

import asyncio
import re
import secrets
import ssl
from typing import Annotated

from aiohttp import web
from msgspec import UNSET, Meta, Struct, UnsetType, structs
from prometheus_client.core import Metric

from databus.relay import Relay
from databus.relay.options import Options
from databus.relay.stream import starting_cursor
from databus.relay.tiers import Tiers
from espresso.cluster.controller.assignment import sink_job
from espresso.cluster.metadata.records import SinkRecord
from espresso.concurrency import gather
from espresso.model import limits
from espresso.model.errors import BadRequest, Conflict, HistoryGone
from espresso.router.http import requests
from espresso.router.http.endpoints import Resource, answers, route, takes
from espresso.router.http.responses import answer
from espresso.router.http.shapes import Count, Name, Seconds, doc
from replicator.api.breakers import AllSettings, SomeSettings, changed_breaker
from replicator.api.metrics import status_metrics
from replicator.api.registry import Registry
from replicator.api.status import BreakerState, Lag, Refusals, Reporter, Reports
from replicator.engine.secrets import require_url, shown_url
from replicator.engine.target import CopyTarget, Target
from replicator.targets import target_of

_Url = Annotated[str, Meta(max_length=4096), doc("http://, https://, kafka:// or postgresql://.")]
_Tables = Annotated[tuple[Name, ...], Meta(min_length=1, max_length=1000), doc("Only these.")]
_Since = Annotated[str, doc("`start`, which begins with a snapshot, `now`, a time or a cursor.")]
_Secret = Annotated[
    str,
    doc("What signs a webhook, or the password of the URL's user. It is never shown.", minLength=1),
]


class _SinkChange(Struct, forbid_unknown_fields=True):
    """What is left out keeps its value."""

    database: Name | None = None
    to: _Url | None = None
    tables: _Tables | None = None
    since: _Since | None = None
    secret: _Secret | UnsetType | None = UNSET
    breaker: SomeSettings = {}


class SinkSettings(Struct):
    name: Name
    database: Name
    to: Annotated[str, doc("With *** for what may be secret: of a webhook, all but the origin.")]
    has_secret: Annotated[bool, doc("Whether `secret` is set.")]
    signed: Annotated[bool | None, doc("Whether a webhook is. Null for other targets.")]
    tables: _Tables | None
    since: _Since
    breaker_settings: AllSettings


class Sink(SinkSettings):
    breaker: BreakerState
    refused: Refusals
    transitions: Count
    lag: Lag
    lag_seconds: Seconds
    error: str | None


class _Sinks(Struct):
    sinks: list[Sink]


class Sinks(Resource, tag="Sinks"):
    def __init__(self, relay: Relay, trust: ssl.SSLContext | bool) -> None:
        self._sources, self._view = relay.sources, relay.sources.view
        self._reporter = Reporter(self._view, relay.sources.gateway)
        self._sinks = Registry(self._view, "sink", SinkRecord, self._view.sinks)
        self._trust = trust
        self._editing = asyncio.Lock()

    async def metrics(self) -> list[Metric]:
        return status_metrics("sink", await self._describe(self._view.sinks))

    @route("GET /_sinks", "listSinks", "read")
    @answers(200, "By name.", _Sinks)
    async def get_all(self, request: web.Request) -> web.Response:
        """List the sinks."""
        return answer(_Sinks(await self._describe(self._view.sinks)))

    @route("GET /_sinks/{name}", "getSink", "read", name="search")
    @answers(200, "The sink.", Sink)
    async def get(self, request: web.Request) -> web.Response:
        """Show a sink's breaker, lag and error."""
        name, sink = await self._sinks.existing(request)
        (described,) = await self._describe({name: sink})
        return answer(described)

    @route("PUT /_sinks/{name}", "putSink", "admin", problems=[404, 409, 410, 504], name="search")
    @takes(_SinkChange, {"database": "mail", "to": "http://127.0.0.1:7410/changes"})
    @answers(200, "It exists.", SinkSettings)
    @answers(201, "Created.", SinkSettings)
    async def put(self, request: web.Request) -> web.Response:
        """Create a sink, or change one.

        A new sink needs `database` and `to`. Later, `to`, `secret` and `breaker` can change, and
        the sink goes on from where it was. What is left out keeps its value.
        """
        name = self._sinks.name_in(request)
        given = await requests.read_json(request, _SinkChange, limits.MIB, "A sink")
        if isinstance(given.secret, str) and not re.fullmatch(r"[^\0-\x1f]{1,1024}", given.secret):
            raise BadRequest(
                "A sink's secret has 1 to 1,024 characters, and no line break or other control "
                "character. Leave it out to keep the present one, or give null to remove it."
            )
        old = await self._sinks.read(name)
        first = old or await self._new(name, given)
        async with self._editing:  # So that each new sink is counted before the next.
            if not old and len(self._view.sinks.keys() - {name}) >= limits.SINKS:
                raise Conflict(
                    f"A cluster may have {limits.SINKS} sinks at most. Delete one, or let one "
                    "sink carry several tables."
                )
            sink = await self._sinks.edit(
                name, lambda known: self._changed(name, known or first, given)
            )
        return answer(_settings_of(name, sink), 201 if not old and sink.id == first.id else 200)

    @route("DELETE /_sinks/{name}", "deleteSink", "admin", problems=[504], name="search")
    @answers(204, "Deleted.")
    async def delete(self, request: web.Request) -> web.Response:
        """Delete a sink. What it has delivered stays."""
        await self._sinks.delete(*await self._sinks.existing(request))
        return web.Response(status=204)

    async def _new(self, name: str, given: _SinkChange) -> SinkRecord:
        if not (given.database and given.to):
            raise BadRequest('A new sink needs "database", and "to": the URL of its target.')
        tables, since = _sorted(given.tables), "start" if given.since is None else given.since
        sink = SinkRecord(secrets.token_hex(8), given.database, given.to, tables, since=since)
        sink = structs.replace(sink, secret=given.secret or None)
        target = await asyncio.to_thread(self._target, name, sink)  # It may import a library.
        database = await self._view.fresh(given.database)
        for table in tables or ():
            database.catalog.named(table)
        if isinstance(target, CopyTarget):
            if since != "start":
                raise BadRequest("A copy holds every document, so leave 'since' out.")
            return sink
        heads = await self._sources.gateway.heads(database, range(database.partitions))
        try:
            options = Options(since, tables=tables)
            start = await starting_cursor(self._sources.history, database, options, heads)
            await Tiers(self._sources, database, starts_over=False).checked(start.positions, heads)
        except HistoryGone as error:
            advice = "The changes since then are not kept. Leave 'since' out to begin with all."
            raise type(error)(advice, **error.extra) from None
        # A start in the past may lie before any of the drops.
        dropped = tuple(database.catalog.dropped) if since in ("start", "now") else ()
        return structs.replace(sink, start=start.encode(), database_id=database.id, dropped=dropped)

    def _changed(self, name: str, old: SinkRecord, given: _SinkChange) -> SinkRecord:
        sink = structs.replace(
            old,
            # A URL that is sent back as it was shown keeps its password.
            to=old.to if given.to in (None, shown_url(old.to)) else given.to,
            secret=old.secret if given.secret is UNSET else given.secret,
            breaker=changed_breaker(old.breaker, given.breaker),
        )
        is_kept = {
            "database": given.database in (None, old.database),
            "tables": _sorted(given.tables) in (None, old.tables),
            "start": given.since in (None, old.since),
            "kind of target": type(self._target(name, sink)) is type(self._target(name, old)),
        }
        if changed := [what for what, holds in is_kept.items() if not holds]:
            raise Conflict(
                f"The sink '{name}' exists, and cannot change its {' or '.join(changed)}. Make "
                f"another, or first run `espresso sink delete {name}`."
            )
        return sink

    def _target(self, name: str, sink: SinkRecord) -> Target:
        require_url(sink.to)
        return target_of(name, sink, self._trust)

    async def _describe(self, sinks: dict[str, SinkRecord]) -> list[Sink]:
        named = sorted(sinks.items())
        reports = await self._reporter.reports() if named else []
        return await gather(self._describe_one(name, sink, reports) for name, sink in named)

    async def _describe_one(self, name: str, sink: SinkRecord, reports: Reports) -> Sink:
        jobs = {db: sink_job(db.id, sink) for db in self._view.followed_by(sink)}
        status = await self._reporter.status(sink.id, jobs, reports)
        if not jobs:
            status["lag"], status["error"] = None, _without_database(name, sink)
        return Sink(**structs.asdict(_settings_of(name, sink)), **status)


def _settings_of(name: str, sink: SinkRecord) -> SinkSettings:
    to, has_secret = shown_url(sink.to), sink.secret is not None
    signed = has_secret if to.startswith("http") else None
    return SinkSettings(
        name, sink.database, to, has_secret, signed, sink.tables, sink.since, sink.breaker
    )


def _sorted(tables: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return tables and tuple(sorted(set(tables)))


def _without_database(name: str, sink: SinkRecord) -> str:
    gone = f"The database '{sink.database}' has been deleted"
    if sink.database_id is None:
        return f"{gone}. The sink copies the next of that name; or `espresso sink delete {name}`."
    return (
        f"{gone}, so the sink has stopped. Run `espresso sink delete {name}`. To follow a new "
        "database of that name, empty the target and create the sink again."
    )
