"""/{database}/_undo and /{database}/_revert: bring back what documents were."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from aiohttp import hdrs, web
from msgspec import UNSET, Meta, Struct, field

from espresso.backup.backup_files import workspace
from espresso.cluster.metadata.database import Database
from espresso.concurrency import Pacer, background
from espresso.history.dropped import Dropped, made_at
from espresso.history.past import History, Past, scns_at
from espresso.model import limits
from espresso.model.conditions import Conditions, parse_tags
from espresso.model.errors import BadRequest, Conflict, EspressoError, Overloaded
from espresso.model.json_text import json_lines
from espresso.model.keys import partition_of
from espresso.model.times import moment, past_time
from espresso.model.versions import etag_of
from espresso.router.api.document_endpoints import Tags
from espresso.router.api.history import TimeText
from espresso.router.http import requests
from espresso.router.http.endpoints import Resource, answers, route, takes
from espresso.router.http.responses import answer, problem
from espresso.router.http.shapes import ETag, Key, Name, doc
from espresso.undo import judge
from espresso.undo.lines import DocumentLine, ProgressLine, SpanLine, SummaryLine, UndoLine
from espresso.undo.plan import Plan
from espresso.undo.plan_thread import PlanThread
from espresso.undo.reversal import Reversal, once
from espresso.undo.survey import survey
from espresso.writes.operations import WriteBatch

_MOST_UNDER_WAY = 4
_PROGRESS_SECONDS = 1.0
_NDJSON = "application/x-ndjson"
_HEADERS = {hdrs.CONTENT_TYPE: _NDJSON, "X-Accel-Buffering": "no"}
_EXAMPLE_TIME = "2025-01-31T12:00:00Z"
Span = tuple[Past, int, int]
"""A partition's part of the span: after one SCN, and through another."""
_Limit = Annotated[int, Meta(ge=0), doc("List at most so many undone, and so many left alone.")]


class _Undo(Struct, forbid_unknown_fields=True):
    start: TimeText = field(name="from")
    to: Annotated[TimeText | None, doc("By default now. The span includes both ends.")] = None
    tables: Annotated[list[Name], Meta(min_length=1)] | None = None
    apply: Annotated[bool, doc("If false, nothing is written.")] = False
    limit: _Limit | None = None


class _Revert(Struct, forbid_unknown_fields=True):
    table: Name
    key: Key
    at: TimeText
    if_match: Tags | None = None
    if_none_match: Tags | None = None

    @property
    def conditions(self) -> Conditions:
        match, none_match = self.if_match, self.if_none_match
        return Conditions(
            None if match is None else parse_tags(match, "if_match"),
            None if none_match is None else parse_tags(none_match, "if_none_match"),
        )


class _Reverted(Struct):
    changed: Annotated[bool, doc("False if it was so already.")]
    etag: Annotated[ETag | None, doc("Null if there is no document now, as there was none then.")]


class Undo(Resource, tag="History"):
    def __init__(self, history: History, pacer: Pacer, scratch: Path) -> None:
        self._view, self._gateway, self._clock = history.view, history.gateway, history.clock
        self._history, self._pacer, self._scratch = history, pacer, scratch
        self._dropped = Dropped(history)
        self._under_way = 0

    @route("POST /{database}/_undo", "undo", "write", problems=[409, 410])
    @takes(_Undo, {"from": _EXAMPLE_TIME, "tables": ["messages"]})
    @answers(200, "One item of the array on each line.", list[UndoLine], media=_NDJSON)
    async def undo(self, request: web.Request) -> web.StreamResponse:
        """List what changed in a span of time, or write back what it was before.

        Closing the connection stops it. The same request then does the rest.
        """
        given = await requests.read_json(request, _Undo, limits.MIB, "This request")
        database = await self._database(request)
        chosen = {(await self._dropped.table_with_past(database, t)).id for t in given.tables or ()}
        now = self._clock.now()
        start = past_time(given.start, "from", now)
        end = max(start, now) if given.to is None else past_time(given.to, "to", now)
        if end < start:
            raise BadRequest("'to' lies before 'from'. Give the earlier time as 'from'.")
        tables = given.tables or [t for t in database.record.tables if made_at(database, t) <= end]
        await self._dropped.require_no_namesake(database, tables, start)
        pasts = await self._history.pasts(database, range(database.partitions), after_locks=True)
        # No entry through the heads is in a table or a schema that is newer than this.
        database = await self._view.refresh(database.id)
        starts = await scns_at(pasts, start - 1, with_rows=True)
        spans = list(zip(pasts, starts, map(max, starts, await scns_at(pasts, end)), strict=True))
        if self._under_way >= _MOST_UNDER_WAY:
            raise Overloaded(f"This node already runs {_MOST_UNDER_WAY} undos. Retry later.")
        self._under_way += 1
        report = _Report(given.limit)
        try:
            with suppress(ConnectionError):
                await report.response.prepare(request)
                await report.send([SpanLine(moment(start), moment(end))])
                try:
                    last: object = await self._run(database, spans, chosen, given.apply, report)
                except EspressoError as error:
                    last = {"type": "error", **error.to_problem()}
                await report.send([last])
        finally:
            self._under_way -= 1
        return report.response

    @route("POST /{database}/_revert", "revertDocument", "write", [409, 410, 412, 422, 504])
    @takes(_Revert, {"table": "messages", "key": ["bob", 1], "at": _EXAMPLE_TIME})
    @answers(200, "The document is as it was then.", _Reverted)
    async def revert(self, request: web.Request) -> web.Response:
        """Make one document what it was at a time, whatever has changed it since."""
        requests.refuse_conditions(request, "Give 'if_match' or 'if_none_match' in the body.")
        given = await requests.read_json(request, _Revert, limits.MIB, "This request")
        database = await self._database(request)
        table = await self._dropped.table_with_past(database, given.table)
        key, time = table.schemas.key.from_json(given.key), self._clock.now()
        time, id = past_time(given.at, "at", time), (table.id, table.schemas.key.encode(key))
        await self._dropped.require_no_namesake(database, [table.name], time)
        partition = partition_of(key[0], database.partitions)
        (past,) = await self._history.pasts(database, [partition])
        row = await past.row_at(await past.scn_at(time), id)
        (present,) = (await self._gateway.read(database, partition, [id], eventual=False)).rows
        database = await self._view.refresh(database.id)
        table = database.catalog.numbered(table.id)
        rewrite = judge.Rewrite(
            table, key, present, row if row and table.is_live(row, time) else None
        )
        if not rewrite.is_needed:
            return answer(_Reverted(False, etag_of(present.version) if present else None))
        # Only now, so that the retry of a request that was applied succeeds.
        given.conditions.require_for_write(present.version if present else None)
        if await self._pacer.in_thread(partial(rewrite.would_expire, self._clock.now())):
            raise Conflict(
                f"That version's time in '{table.expires_field}' has passed, so it would expire "
                "at once. Read it with ?at=, and put it with a later time."
            )
        operations = await self._pacer.in_thread(partial(judge.as_transaction, [rewrite]))
        *_, last = await self._gateway.write(
            database, partition, WriteBatch(operations, True, once())
        )
        if last.problem:
            last.problem.pop("operation", None)
            return problem(last.problem)
        return answer(_Reverted(True, etag_of(last.version) if last.version else None))

    async def _database(self, request: web.Request) -> Database:
        name = requests.segments(request)[0]
        with self._dropped.explaining(name):
            return await self._view.fresh(name)

    async def _run(
        self, database: Database, spans: list[Span], chosen: set[int], applies: bool, out: "_Report"
    ) -> SummaryLine:
        catalog, touched = database.catalog, set[int]()
        tables = set(catalog.by_id)
        with workspace(self._scratch) as folder:
            make = partial(Plan, folder, tables, chosen & tables if chosen else tables)
            async with PlanThread(make) as plan, background() as tasks:
                tasks.start(out.keep_telling_progress())
                for span in spans:
                    touched |= await survey(*span, plan)
                out.progress.total = await plan.call(Plan.count)
                around = self._gateway, self._clock, self._pacer
                reversal = Reversal(*around, database, plan, applies=applies)
                summary = reversal.summary
                async for lines in reversal.pages():
                    out.progress.done = summary.undone + summary.unchanged + summary.left_alone
                    await out.send_documents(lines)
        for id in () if chosen else sorted(touched & catalog.dropped.keys()):
            command = await self._dropped.restore_of_table(database, id)
            summary.restore_commands[catalog.dropped[id]] = command
        summary.dropped_tables = sorted(summary.restore_commands)
        return summary


class _Report:
    """The answer, as it is sent."""

    def __init__(self, limit: int | None) -> None:
        self.response = web.StreamResponse(headers=_HEADERS)
        self.progress = ProgressLine(0, None)
        self._limit = limit
        self._counts = Counter[bool]()

    async def send(self, lines: list[Any]) -> None:
        await self.response.write(json_lines(lines))

    async def send_documents(self, lines: list[DocumentLine]) -> None:
        if listed := list(filter(self._is_listed, lines)):
            await self.send(listed)

    async def keep_telling_progress(self) -> None:
        """It also keeps proxies waiting, and notices a caller that has gone."""
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            await self.send([self.progress])

    def _is_listed(self, line: DocumentLine) -> bool:
        is_undone = line.reason is UNSET
        self._counts[is_undone] += 1
        return self._limit is None or self._counts[is_undone] <= self._limit
