"""Reads of a data file, through read-only connections.

Each read is one statement, fetched whole: it sees one state of the file, and leaves nothing open
that could hold back a checkpoint. Point reads take microseconds and run on the event loop.
"""

import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import aiosqlite
from msgspec import Struct, json, msgpack

from espresso.model.entries import ANSWERS, Entry, Row
from espresso.model.errors import NotReady, SetupError

_ROW = "tbl, rows.key, schema, body, version, expires"
_LOG_PAGE_ENTRIES = 500
_FROZEN_PAGE_ROWS = 32

# Sizes are summed before any body is loaded, so a page of large documents costs no more memory.
_PAGE = f"""
WITH found AS (
    SELECT id, key, length(body) AS size FROM rows
    WHERE replica IN (SELECT value FROM json_each(:replicas)) AND tbl = :table
        AND key >= :low AND key < :high AND size IS NOT NULL
    ORDER BY key {{direction}} LIMIT :limit + 1
), placed AS (
    SELECT id, row_number() OVER page AS number, sum(size) OVER page - size AS start FROM found
    WINDOW page AS (ORDER BY key {{direction}})
)
SELECT {_ROW}, (SELECT count(*) FROM found) FROM placed CROSS JOIN rows USING (id)
WHERE number <= :limit AND start < :bytes
"""
_LOG_PAGE = f"""
WITH found AS (
    SELECT id, scn, length(entry) AS size FROM log
    WHERE replica = :replica AND scn > :after AND scn <= :through
    ORDER BY scn LIMIT {_LOG_PAGE_ENTRIES}
), placed AS (
    SELECT id, sum(size) OVER (ORDER BY scn) - size AS start FROM found
)
SELECT entry FROM placed CROSS JOIN log USING (id) WHERE start < :bytes
"""
_IS_CHANGE = "scn & 0xFFFFFFFF != 1"
_TRIMMABLE = f"""
WITH allowed (replica, scn) AS (
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(:allowed)
), cut AS MATERIALIZED (
    SELECT replica, (
        SELECT max(scn) FROM (
            SELECT id, scn FROM log WHERE log.replica = allowed.replica AND log.scn <= allowed.scn
            ORDER BY scn LIMIT {_LOG_PAGE_ENTRIES}
        ) WHERE id <= :before
    ) AS through FROM allowed
    WHERE (SELECT id FROM log WHERE log.replica = allowed.replica ORDER BY scn LIMIT 1) <= :before
)
SELECT replica, through, (
    SELECT max(scn) FROM log WHERE log.replica = cut.replica AND scn <= through AND {_IS_CHANGE}
) FROM cut WHERE through IS NOT NULL
"""

_decode_entry = msgpack.Decoder(Entry).decode


@dataclass(frozen=True, slots=True)
class StoredReplica:
    id: int
    partition: int
    identity: int
    history: int
    generation: int = 0
    applied: int = 0
    time: int = 0
    trimmed: int = 0
    horizon: int = 0
    unapplied: Sequence[Entry] = ()
    holds: Sequence[tuple[int, int, int]] = ()
    """Each holder, its SCN, and the time until which it holds."""


class Page(Struct, array_like=True, frozen=True):
    rows: list[Row]
    has_more: bool


@dataclass(frozen=True, slots=True)
class Frozen:
    """A replica's rows as they stood at one SCN."""

    connection: aiosqlite.Connection
    replica: int
    scn: int
    time: int

    async def pages(self) -> AsyncIterator[list[Row]]:
        sql = f"SELECT {_ROW} FROM rows WHERE replica = ? ORDER BY tbl, key"
        async with self.connection.execute(sql, (self.replica,)) as cursor:
            while found := await cursor.fetchmany(_FROZEN_PAGE_ROWS):
                yield [Row(*values) for values in found]


class Reader:
    def __init__(
        self, path: Path, uri: str, points: sqlite3.Connection, scans: aiosqlite.Connection
    ) -> None:
        self._path = path
        self._uri = uri
        self._points = points
        self._scans = scans
        self.is_closed = False

    def row(self, replica: int, table: int, key: bytes) -> Row | None:
        sql = f"SELECT {_ROW} FROM rows WHERE replica = ? AND tbl = ? AND key = ?"
        found = self._fetch_now(sql, replica, table, key)
        return Row(*found[0]) if found else None

    def answers(self, key: bytes) -> list[Row]:
        sql = f"SELECT {_ROW} FROM rows WHERE tbl = {ANSWERS} AND key = ?"
        return [Row(*values) for values in self._fetch_now(sql, key)]

    async def page(
        self,
        replicas: Sequence[int],
        table: int,
        keys: tuple[bytes, bytes],
        *,
        reverse: bool,
        limit: int,
        most_bytes: int,
    ) -> Page:
        """Documents from the first of `keys` up to the second, merged across the replicas."""
        found = await self._fetch(
            _PAGE.format(direction="DESC" if reverse else "ASC"),
            replicas=json.encode(replicas).decode(),
            table=table,
            low=keys[0],
            high=keys[1],
            limit=limit,
            bytes=most_bytes,
        )
        rows = sorted((Row(*row[:-1]) for row in found), key=attrgetter("key"), reverse=reverse)
        return Page(rows, has_more=bool(found) and found[0][-1] > len(rows))

    async def log(self, replica: int, after: int, through: int, most_bytes: int) -> list[Entry]:
        """The next entries, up to the one that reaches `most_bytes`."""
        found = await self._fetch(
            _LOG_PAGE, replica=replica, after=after, through=through, bytes=most_bytes
        )
        return sorted((_decode_entry(entry) for (entry,) in found), key=attrgetter("scn"))

    async def log_extent(self) -> tuple[int, int]:
        """Where the logs start and end, in bytes ever logged."""
        sql = "SELECT (SELECT min(id) FROM log), (SELECT max(id) FROM log)"
        ((start, end),) = await self._fetch(sql)
        return start or 0, end or 0

    async def trimmable(
        self, allowed: Sequence[tuple[int, int]], before: int
    ) -> list[tuple[int, int, int | None]]:
        """Given each replica's limit, how far a page of its log that lies `before` a place goes,
        and the last change in that page."""
        return await self._fetch(_TRIMMABLE, allowed=json.encode(allowed).decode(), before=before)

    async def count_changes(self, replica: int, after: int, through: int) -> int:
        ((count,),) = await self._fetch(
            "SELECT count(*) FROM log WHERE replica = :replica AND scn > :after "
            f"AND scn <= :through AND {_IS_CHANGE}",
            replica=replica,
            after=after,
            through=through,
        )
        return int(count)

    @asynccontextmanager
    async def frozen(self, replica: int) -> AsyncIterator[Frozen]:
        """Holds checkpoints back while it lasts, so it must never wait on a client."""
        async with aiosqlite.connect(self._uri, uri=True, isolation_level=None) as connection:
            await connection.execute("BEGIN")
            found = await connection.execute_fetchall(
                "SELECT applied, time FROM replicas WHERE id = ? AND partition NOT NULL", (replica,)
            )
            if not found:
                raise NotReady("is moving to another node")
            ((scn, time),) = found
            yield Frozen(connection, replica, scn, time)

    async def replicas(self) -> list[StoredReplica]:
        unapplied: dict[int, list[Entry]] = {}
        for replica, entry in await self._fetch(
            "SELECT replica, entry FROM replicas CROSS JOIN log "
            "ON replica = replicas.id AND scn > applied ORDER BY replica, scn"
        ):
            unapplied.setdefault(replica, []).append(_decode_entry(entry))
        found = await self._fetch(
            "SELECT id, partition, identity, history, generation, applied, time, trimmed, horizon "
            "FROM replicas WHERE partition IS NOT NULL"
        )
        holds: dict[int, list[tuple[int, int, int]]] = {}
        for replica, holder, scn, until in await self._fetch("SELECT * FROM holds"):
            holds.setdefault(replica, []).append((holder, scn, until))
        return [
            replace(
                StoredReplica(*row),
                unapplied=unapplied.get(row[0], ()),
                holds=holds.get(row[0], ()),
            )
            for row in found
        ]

    async def discarded_replicas(self) -> list[int]:
        found = await self._fetch("SELECT id FROM replicas WHERE partition IS NULL")
        return [replica for (replica,) in found]

    async def erased_tables(self, replica: int) -> set[int]:
        found = await self._fetch("SELECT tbl FROM erased WHERE replica = :id", id=replica)
        return {table for (table,) in found}

    async def _fetch(self, sql: str, **parameters: object) -> list[Any]:
        if self.is_closed:
            raise NotReady("is on a node that is closing the database")
        try:
            return list(await self._scans.execute_fetchall(sql, parameters))
        except sqlite3.DatabaseError as error:
            raise self._unreadable(error) from error

    def _fetch_now(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return self._points.execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: sqlite3.DatabaseError) -> SetupError:
        return SetupError(
            f"Cannot read the data file {self._path}: {error}. Check the disk; if the file is "
            "damaged, stop the node and move it away. Other replicas then refill the node; with "
            "none, use `espresso restore`."
        )
