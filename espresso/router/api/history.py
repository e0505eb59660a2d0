"""/{database}/{table}/{key}?at= and ?history=true: a document as it was, and its versions."""

from contextlib import aclosing
from functools import partial
from typing import Annotated, Literal

from aiohttp import hdrs, web
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from espresso.concurrency import Pacer
from espresso.history.dropped import Dropped
from espresso.history.past import History, Past
from espresso.model import limits
from espresso.model.entries import Audience, Entry, Row, RowId
from espresso.model.errors import BadRequest, DocumentNotFound
from espresso.model.keys import Key, partition_of
from espresso.model.times import moment, past_time, time_text
from espresso.model.versions import etag_of
from espresso.router.api.definitions import database_with
from espresso.router.api.listings import Paging
from espresso.router.api.page_tokens import PageToken, read_token, request_hash
from espresso.router.api.rows import able_to_read
from espresso.router.http import requests
from espresso.router.http.admission import RESERVATION
from espresso.router.http.endpoints import in_query
from espresso.router.http.responses import answer, position_headers, problem, version_headers
from espresso.router.http.shapes import Document, ETag, Next, Positive, Time, doc
from espresso.schema.catalog import Table
from espresso.schema.json_reads import read_json

TimeText = Annotated[str, doc("ISO 8601, with an offset.", format="date-time")]
PAST_PARAMETERS = [
    in_query("at", TimeText, "The document as it was at this time."),
    in_query("history", bool, "Its versions, newest first, paged by `limit` and `after`."),
]

_CACHING = {hdrs.CACHE_CONTROL: "no-store"}
_OTHER_DOCUMENT = "'after' comes from another history. Leave it out to begin again."


class _Version(Struct):
    op: Literal["put", "delete"]
    time: Time
    etag: ETag
    origin: Annotated[str, doc("The datacenter where it was written.")]
    document: Document | None = None
    schema_version: Annotated[Positive | None, doc("The one that `document` is in.")] = None
    expired: Annotated[bool, doc("Only on a delete that was an expiry.")] | UnsetType = UNSET


class Versions(Struct):
    versions: list[_Version]
    next: Next


class _Token(PageToken, frozen=True):
    through: Annotated[int, Meta(ge=0)]


def asks_for_the_past(request: web.Request) -> bool:
    return "at" in request.query or "history" in request.query


class PastDocuments:
    """Answers the reads of a document's route that ask for its past."""

    def __init__(self, history: History, pacer: Pacer) -> None:
        self._view, self._clock = history.view, history.clock
        self._history, self._pacer, self._dropped = history, pacer, Dropped(history)

    async def read(self, request: web.Request) -> web.Response:
        name, table_name, *parts = requests.segments(request)
        with self._dropped.explaining(name):
            database = await database_with(self._view, request, [table_name])
        table = await self._dropped.table_with_past(database, table_name)
        key, names = table.schemas.key.from_path(parts), table.schemas.key.names
        if len(key) < len(names):
            raise BadRequest(
                f"'at' and 'history' need the whole key, ({', '.join(names)}). For all documents "
                f"as they were, restore '{name}' to that time under another name."
            )
        if requests.conditions(request):
            raise BadRequest("Condition headers apply only to the present. Leave them out.")
        table.schemas.schema(requests.schema_version(request))
        lists = requests.flag(request.query, "history")
        given = requests.parameters(request, ["at", "history", *(["limit", "after"] * lists)])
        if not (lists or "at" in given):
            raise BadRequest("For the present document, leave out 'history'.")
        time = past_time(given["at"], "at", self._clock.now()) if "at" in given else None
        if time is not None:
            await self._dropped.require_no_namesake(database, [table.name], time)
        (past,) = await self._history.pasts(database, [partition_of(key[0], database.partitions)])
        # The archive cannot tell whether this node has missed the table's drop, and the master can.
        id = table.id, table.schemas.key.encode(key)
        await self._history.gateway.read(database, past.partition, [id], eventual=False)
        scn = past.head.scn if time is None else await past.scn_at(time)
        if lists:
            return await self._versions(request, past, table, key, scn)
        assert time is not None
        return await self._document(request, past, table, key, scn, time)

    async def _document(
        self, request: web.Request, past: Past, table: Table, key: Key, scn: int, time: int
    ) -> web.Response:
        row = await past.row_at(scn, (table.id, table.schemas.key.encode(key)))
        headers = position_headers(past.partition, scn) | _CACHING
        if row is None or row.body is None or not table.is_live(row, time):
            absent = DocumentNotFound(
                f"The table '{table.name}' had no document {list(key)!r:.200} at {time_text(time)}."
            )
            return problem(absent.to_problem(), headers)
        table = (await able_to_read(self._view, past.database, [row])).catalog.numbered(table.id)
        request[RESERVATION].add_answer(len(row.body))
        document, version = await self._pacer.in_thread(partial(_read, request, table, row))
        return answer(document, 200, headers | version_headers(row.version, version))

    async def _versions(
        self, request: web.Request, past: Past, table: Table, key: Key, scn: int
    ) -> web.Response:
        paging, id = Paging.from_url(request.query), (table.id, table.schemas.key.encode(key))
        asked = request_hash((past.head.history, id))
        if paging.token is not None:
            scn = min(scn, read_token(paging.token, _Token, asked, _OTHER_DOCUMENT).through)
        entries, following = await _page(past, id, scn, paging.limit)
        rows = [entry.changes[0].row for entry in entries]
        request[RESERVATION].add_answer(sum(row.size for row in rows))
        table = (await able_to_read(self._view, past.database, rows)).catalog.numbered(table.id)
        versions = await self._pacer.in_thread(partial(_page_of_json, request, table, entries))
        if left := entries[len(versions) :]:
            following = left[0].scn
        next = None if following is None else _Token(asked, following).sealed()
        return answer(
            Versions(versions, next), 200, position_headers(past.partition, scn) | _CACHING
        )


async def _page(past: Past, id: RowId, through: int, most: int) -> tuple[list[Entry], int | None]:
    """Entries that each hold one version, and the SCN of the next if there is one."""
    page: list[Entry] = []
    size = 0
    async with aclosing(past.versions(through, id)) as entries:
        async for entry in entries:
            if not entry.changes[0].is_for_consumers:
                continue
            if len(page) == most or size >= limits.PAGE_BYTES:
                return page, entry.scn
            page.append(entry)
            size += entry.size
    return page, None


def _page_of_json(request: web.Request, table: Table, entries: list[Entry]) -> list[_Version]:
    """As many as fill a page, since a few bytes as stored can be much JSON."""
    versions, size = [], 0
    for entry in entries:
        versions.append(version := _version(request, table, entry))
        if (size := size + len(version.document or b"")) >= limits.PAGE_BYTES:
            break
    return versions


def _version(request: web.Request, table: Table, entry: Entry) -> _Version:
    (change,) = entry.changes
    version = _Version("delete", moment(entry.stamp), etag_of(change.row.version), entry.datacenter)
    if change.row.body is not None:
        version.op = "put"
        version.document, version.schema_version = _read(request, table, change.row)
    elif change.audience is Audience.CONSUMERS:
        version.expired = True
    return version


def _read(request: web.Request, table: Table, row: Row) -> tuple[Raw, int]:
    """In the schema that it was written in, which hides nothing, unless another is asked for."""
    version = requests.schema_version(request) or table.schemas.version_of(row.schema)
    return read_json(table.schemas, row.schema, row.body or b"", version)
