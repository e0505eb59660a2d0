"""Pages of a collection or a whole table, in key order.

A page ends at a key, and the next starts after it. So writes between two pages never make a
document come twice, nor hide one that was there all along.
"""

import asyncio
import heapq
from collections.abc import Sequence
from itertools import takewhile
from operator import attrgetter

from aiohttp import web
from msgspec import Struct

from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.model import limits, tokens
from espresso.model.entries import Row
from espresso.model.errors import BadRequest
from espresso.model.keys import Key, encode_key, partition_of, prefix_end
from espresso.router import parsing
from espresso.router.rendering import able_to_read, listed
from espresso.router.responses import answer, place_headers
from espresso.schema.catalog import Table
from espresso.storage import Page

_PARAMETERS = ("limit", "after", "reverse", "consistency")
_DEFAULT_LIMIT = "100"
_PAGE_JSON_BYTES = 8 * limits.MIB
_ROWS_PER_TURN = 200
_TOKEN_FORMAT = 1


class _Query(Struct, array_like=True, frozen=True):
    database: str
    table: int
    prefix: bytes
    reverse: bool


class _Token(Struct, array_like=True, frozen=True):
    query: _Query
    last_key: bytes


async def list_documents(
    gateway: Gateway, request: web.Request, database: Database, table: Table, prefix: Key
) -> web.Response:
    given = parsing.parameters(request, _PARAMETERS)
    limit = parsing.number(given.get("limit", _DEFAULT_LIMIT), "'limit'", 1, limits.PAGE_DOCUMENTS)
    version = parsing.schema_version(request)
    table.schemas.schema(version)
    query = _Query(database.id, table.id, encode_key(prefix), parsing.flag(given, "reverse"))
    partitions = (
        [partition_of(prefix[0], database.partitions)] if prefix else range(database.partitions)
    )
    scans = await gateway.scan(
        database,
        partitions,
        table.id,
        _key_range(query, given.get("after")),
        reverse=query.reverse,
        limit=limit,
        eventual=parsing.is_eventual(given),
    )
    pages = [scan.page for scan in scans]
    rows = _merged(pages, query.reverse)[:limit]
    table = (await able_to_read(gateway.view, database, rows)).catalog.numbered(table.id)

    documents, size = [], 0
    for row in rows:
        item, item_size = listed(table, row, version)
        documents.append(item)
        size += item_size
        if size >= _PAGE_JSON_BYTES:
            break
        if len(documents) % _ROWS_PER_TURN == 0:
            await asyncio.sleep(0)
    has_more = any(p.has_more for p in pages) or len(documents) < sum(len(p.rows) for p in pages)
    token = _Token(query, rows[len(documents) - 1].key) if has_more else None
    headers = place_headers(partitions[0], scans[0].scn) if prefix else {}
    headers[parsing.SCHEMA_VERSION] = str(version or len(table.schemas.schemas))
    next_page = tokens.seal(_TOKEN_FORMAT, token) if token else None
    return answer({"documents": documents, "next": next_page}, 200, headers)


def _key_range(query: _Query, after: str | None) -> tuple[bytes, bytes]:
    low, high = query.prefix, prefix_end(query.prefix)
    if after is None:
        return low, high
    try:
        token = tokens.unseal(after, _TOKEN_FORMAT, _Token)
    except tokens.DamagedToken as error:
        raise BadRequest(f"'after' {error}. Pass the last page's 'next' unchanged.") from None
    if token.query != query or not token.last_key.startswith(query.prefix):
        raise BadRequest("'after' comes from another list. Keep the path and 'reverse' the same.")
    return (low, token.last_key) if query.reverse else (token.last_key + b"\x00", high)


def _merged(pages: Sequence[Page], reverse: bool) -> list[Row]:
    """Stops where the first unfinished page does: rows past that might come after unseen ones."""
    rows = heapq.merge(*(page.rows for page in pages), key=attrgetter("key"), reverse=reverse)
    ends = [page.rows[-1].key for page in pages if page.has_more]
    if not ends:
        return list(rows)
    end = max(ends) if reverse else min(ends)
    return list(takewhile(lambda row: row.key >= end if reverse else row.key <= end, rows))
