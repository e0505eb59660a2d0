"""/{database}/_conflicts: the writes that lost to a concurrent one, as found in this datacenter."""

import re
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Raw, Struct, msgpack

from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.model.entries import CONFLICTS, Row
from espresso.model.errors import NotFound
from espresso.model.json_text import compact_json
from espresso.model.keys import partition_of
from espresso.model.partitions import datacenter_of
from espresso.model.times import moment
from espresso.model.versions import etag_of, origin_of, time_of
from espresso.router.api.listings import Listing, Paging
from espresso.router.api.rows import able_to_read
from espresso.router.http import requests
from espresso.router.http.endpoints import AFTER, LIMIT, Resource, answers, route
from espresso.router.http.responses import answer, problem
from espresso.router.http.shapes import Document, ETag, Key, Name, Next, Time, any_of, doc
from espresso.writes.conflicts import ConflictRecord
from espresso.writes.operations import RowOperation, WriteBatch

_ID = re.compile(r"([0-9]{1,4})-([0-9a-f]{64})")


class _Conflict(Struct):
    id: str
    table: Name
    key: Key
    op: Literal["put", "delete"]
    document: Document | None
    etag: ETag
    origin: Annotated[str | None, doc("The datacenter of the write that lost.")]
    time: Time
    winner_etag: ETag
    found: Time


class _Conflicts(Struct):
    conflicts: list[Annotated[Raw, any_of(_Conflict)]]
    next: Next


class Conflicts(Resource, tag="Datacenters"):
    def __init__(self, view: View, gateway: Gateway) -> None:
        self._view = view
        self._gateway = gateway

    @route("GET /{database}/_conflicts", "listConflicts", "read")
    @LIMIT
    @AFTER
    @answers(200, "A page.", _Conflicts)
    async def get_all(self, request: web.Request) -> web.Response:
        """List the conflicts found in this datacenter."""
        view = self._view
        database = await view.named(requests.segments(request)[0])
        listing = Listing(self._gateway, database, CONFLICTS, (), Paging.from_url(request.query))
        conflicts = []
        async for row in listing.rows():
            conflict = msgpack.decode(row.body or b"", type=ConflictRecord)
            database = await able_to_read(view, database, [conflict.loser])
            if conflict.loser.table in database.catalog.by_id:
                conflicts.append(Raw(compact_json(_described(database, row, conflict))))
                listing.spend(len(conflicts[-1]))
        return answer(_Conflicts(conflicts, listing.next))

    @route("DELETE /{database}/_conflicts/{id}", "dismissConflict", "write", problems=[504])
    @answers(204, "Dismissed.")
    async def delete(self, request: web.Request) -> web.Response:
        """Dismiss a conflict."""
        name, _, id = requests.segments(request)
        database = await self._view.named(name)
        match = _ID.fullmatch(id)
        if match is None or int(match[1]) >= database.partitions:
            raise NotFound(f"There is no conflict {id!r:.80}. GET /{name}/_conflicts lists them.")
        dismissal = RowOperation("dismiss", Row(CONFLICTS, bytes.fromhex(match[2]), 0, None, b""))
        (result,) = await self._gateway.write(database, int(match[1]), WriteBatch([dismissal]))
        return problem(result.problem) if result.problem else web.Response(status=204)


def _described(database: Database, row: Row, conflict: ConflictRecord) -> _Conflict:
    loser = conflict.loser
    table = database.catalog.by_id[loser.table]
    key = table.schemas.key.decode(loser.key)
    document = None if loser.body is None else table.schemas.read(loser.schema, loser.body)[0]
    return _Conflict(
        id=f"{partition_of(key[0], database.partitions)}-{row.key.hex()}",
        table=table.name,
        key=key,
        op="delete" if loser.body is None else "put",
        document=document,
        etag=etag_of(loser.version),
        origin=datacenter_of(origin_of(loser.version), database.record.datacenters),
        time=moment(time_of(loser.version)),
        winner_etag=etag_of(conflict.winner),
        found=moment(conflict.found),
    )
