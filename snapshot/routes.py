"""/{database}/_snapshots and /_restore: snapshots as Avro files, and databases from backups."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from aiohttp import hdrs, web
from msgspec import UNSET, Meta, Struct, UnsetType, field

from espresso.backup import backup_files
from espresso.backup.archive.flush import flush
from espresso.backup.location import Location
from espresso.backup.registry import registries_of, start_round
from espresso.backup.restore.restorer import Restorer
from espresso.cluster.clock import Clock
from espresso.cluster.metadata import compare_and_set, records
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import BackupRound
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.model import limits
from espresso.model.errors import BackupDamaged, NotFound, Unavailable
from espresso.model.times import moment
from espresso.router.http import requests
from espresso.router.http.endpoints import Resource, answers, header, in_query, route, takes
from espresso.router.http.responses import answer
from espresso.router.http.shapes import Count, Name, Partition, Scn, Time, doc
from snapshot import layout

_PROBLEM_SECONDS = 3.0
"""A problem that is on record may be over, so the nodes get this long to try again."""
_CHUNK_BYTES = 1 * limits.MIB
_WHICH = """\
Which database of that name. If it could be several, 409 `ambiguous_restore` has `databases`, each \
with its `id`, `cluster`, `datacenter`, `is_own`, `is_live`, and the times of its `first` and \
`last` backup."""

_Location = Annotated[str | None, doc("A backup location. By default the cluster's own.")]


class _SnapshotFile(Struct):
    table: Name
    partition: Partition
    scn: Scn
    records: Count
    sha256: str
    url: Annotated[str, doc("Downloads the file.")]


class _Snapshot(Struct, kw_only=True):
    id: str
    time: Time | UnsetType | None = UNSET
    files: list[_SnapshotFile]
    error: Annotated[str, doc("In a list: why this one cannot be read.")] | UnsetType = UNSET


class _Snapshots(Struct):
    snapshots: list[_Snapshot]


class _Restore(Struct, forbid_unknown_fields=True):
    database: Name
    name: Annotated[Name, doc("A name that is not in use.")] = field(name="as")
    before: Annotated[Time | None, doc("The moment to restore. By default the last.")] = None
    url: _Location = field(name="from", default=None)
    replicas: Annotated[int, Meta(ge=1)] | None = None
    id: Annotated[str | None, doc(_WHICH)] = None
    no_expiry: Annotated[bool, doc("Turn expiry off, to keep what has expired since.")] = False


class _RestoredPartition(Struct):
    partition: Partition
    backup: Annotated[str | None, doc("The image that replay began from, if any.")]
    time: Annotated[Time | None, doc("Of the last change replayed, or else of that image.")]
    scn: Scn


class _Restored(Struct):
    name: Name
    id: Annotated[str, doc("Of the database that was backed up.")]
    partitions: list[_RestoredPartition]
    damaged: Annotated[list[str], doc("Damaged files, and silent masters, that it did without.")]
    time: Annotated[Time, doc("The moment that the new database shows.")]
    expired: Annotated[Count, doc("Documents of that moment whose time has come since.")]


class Snapshots(Resource, tag="Backups"):
    without_head = ("download",)

    def __init__(
        self, view: View, gateway: Gateway, clock: Clock, location: Location, restorer: Restorer
    ) -> None:
        self._gateway = gateway
        self._view = view
        self._clock = clock
        self._location = location
        self._restorer = restorer
        self._damaged: set[str] = set()
        """The files that failed their last download. A retry checks first, so it can hear why."""

    @route("POST /{database}/_snapshots", "takeSnapshot", "admin", problems=[409])
    @answers(201, "Written.", _Snapshot, {"Location": header(str, "Its path.")})
    async def take(self, request: web.Request) -> web.Response:
        """Back up every partition, and write Avro files from the backups."""
        database, arrived = await self._locate(request)
        # A round that was under way may lack writes made since. It is left to finish all the same.
        if not arrived.is_finished:
            with suppress(Unavailable):
                await self._wait_for(database, arrived)
        round = await start_round(self._view, database.id, arrived.id, self._clock.now())
        id = await self._wait_for(database, round)
        # Whoever copies the location next can then restore any moment up to the snapshot.
        await flush(self._view, self._gateway, database.id)
        described = await self._describe(request, database, id)
        return answer(described, 201, {hdrs.LOCATION: f"/{database.name}/_snapshots/{id}"})

    @route("GET /{database}/_snapshots", "listSnapshots", "read")
    @in_query("after", str, "Only those later than this id.")
    @answers(200, "Oldest first.", _Snapshots)
    async def get_all(self, request: web.Request) -> web.Response:
        """List the finished snapshots."""
        database, round = await self._locate(request)
        after = request.query.get("after", "")
        snapshots = []
        for id in round.snapshots_after(after):
            try:
                snapshots.append(await self._describe(request, database, id))
            except BackupDamaged as error:
                snapshots.append(_Snapshot(id=id, files=[], error=error.detail))
        return answer(_Snapshots(snapshots))

    @route("GET /{database}/_snapshots/{id}", "getSnapshot", "read", problems=[409])
    @answers(200, "The snapshot.", _Snapshot)
    async def get(self, request: web.Request) -> web.Response:
        """Describe a snapshot."""
        database, id = await self._finished(request)
        return answer(await self._describe(request, database, id))

    @route(
        "GET /{database}/_snapshots/{id}/{table}/{file}",
        "downloadSnapshotFile",
        "read",
        problems=[409],
        file="0.avro",
    )
    @answers(200, "An Avro container file.", Any, media="application/avro")
    async def download(self, request: web.Request) -> web.StreamResponse:
        """Download one partition of one table."""
        database, id = await self._finished(request)
        *_, table, name = requests.segments(request)
        folder, location = layout.folder_of(database.name, id), self._location
        # Only what the manifest lists is served, so no path of a user's reaches the location.
        files = await asyncio.to_thread(layout.files_of, location, folder)
        file = next((file for file in files if (file.table, file.name) == (table, name)), None)
        if file is None:
            raise NotFound("The snapshot has no such file. Its description lists them.")
        path = f"{folder}/{table}/{name}"
        response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: "application/avro"})
        try:
            response.content_length = size = await asyncio.to_thread(location.size, path)
            if path in self._damaged:
                async for _ in self._checked_chunks(path, size, file.sha256):
                    pass
            chunks = self._checked_chunks(path, size, file.sha256)
            first = await anext(chunks)
        except FileNotFoundError:
            raise BackupDamaged(f"The snapshot's file {path} is missing.") from None
        try:
            await response.prepare(request)
            await response.write(first)
            async for chunk in chunks:
                await response.write(chunk)
        except (OSError, Unavailable, BackupDamaged):
            # The status has gone out. A body that is cut short is the only way left to say so.
            response.force_close()
        return response

    @route("POST /_restore", "restore", "admin", problems=[404, 409, 504])
    @takes(_Restore, {"database": "mail", "as": "recovered"})
    @answers(201, "Restored.", _Restored)
    async def restore(self, request: web.Request) -> web.Response:
        """Make a new database that is an old one as it was at some moment."""
        asked = await requests.read_json(request, _Restore, 8 * limits.KIB, "This")
        id, seeds = await self._restorer.restore(
            asked.database,
            asked.name,
            before=asked.before,
            url=asked.url,
            replicas=asked.replicas,
            id=asked.id,
            ends_expiry=asked.no_expiry,
        )
        partitions = [
            _RestoredPartition(
                number, each.base, moment(each.time) if each.time else None, each.scn
            )
            for number, each in enumerate(seeds.partitions)
        ]
        time = moment(seeds.time)
        restored = _Restored(asked.name, id, partitions, seeds.damaged, time, seeds.expired)
        return answer(restored, 201)

    async def _checked_chunks(self, path: str, size: int, sha256: str) -> AsyncIterator[bytes]:
        """The last comes only if the file is whole, so a damaged one never arrives complete.

        To check a large file before its first byte would outlast the caller's patience.
        """
        digest, chunk = hashlib.sha256(), b""
        for start in range(0, size, _CHUNK_BYTES):
            if chunk:
                yield chunk
            chunk = await asyncio.to_thread(self._location.read, path, start, start + _CHUNK_BYTES)
            digest.update(chunk)
        if digest.hexdigest() != sha256:
            self._damaged.add(path)
            raise BackupDamaged(
                f"The snapshot's file {path} fails its checksum. Take a new snapshot."
            )
        self._damaged.discard(path)
        yield chunk

    async def _locate(self, request: web.Request) -> tuple[Database, BackupRound]:
        database = await self._view.named(requests.segments(request)[0])
        path = records.round_path(database.id)
        round = await compare_and_set.read(self._view.coordinator, path, BackupRound)
        return database, round or BackupRound("", 0.0)

    async def _finished(self, request: web.Request) -> tuple[Database, str]:
        database, round = await self._locate(request)
        id = requests.segments(request)[2]
        if id not in round.snapshots:
            raise NotFound(f"There is no snapshot {id!r:.80}. It may have passed its retention.")
        return database, id

    async def _wait_for(self, database: Database, awaited: BackupRound) -> str:
        """The snapshot of this round, or of one that replaced it."""
        troubled_since = None
        while True:
            if round := self._view.rounds.get(database.id):
                if awaited.id in round.snapshots:
                    return awaited.id
                if round.number > awaited.number and round.is_finished:
                    return round.id
            problem = await self._problem(database)
            troubled_since = (troubled_since or time.monotonic()) if problem else None
            if troubled_since and time.monotonic() - troubled_since >= _PROBLEM_SECONDS:
                raise Unavailable(f"The snapshot cannot be made. {problem}")
            await self._view.backups_changed.wait(0.5)

    async def _problem(self, database: Database) -> str | None:
        if not self._view.has_role("snapshot"):
            return "No process with the role 'snapshot' is running. Start one."
        every = registries_of(self._view, database)
        # This raises if a partition that is yet to be backed up cannot be served.
        await self._gateway.heads(
            self._view.current(database.id), [p for p, b in enumerate(every) if b.is_due()][:16]
        )
        return next((b.state.problem for b in every if b.state.problem), None)

    async def _describe(self, request: web.Request, database: Database, id: str) -> _Snapshot:
        folder = layout.folder_of(database.name, id)
        root = f"{requests.own_origin(request)}/{database.name}/_snapshots/{id}"
        files = [
            _SnapshotFile(
                f.table, f.partition, f.scn, f.records, f.sha256, f"{root}/{f.table}/{f.name}"
            )
            for f in await asyncio.to_thread(layout.files_of, self._location, folder)
        ]
        return _Snapshot(id=id, time=backup_files.time_of(id), files=files)
