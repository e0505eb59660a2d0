"""Reads of a data file, through read-only connections.

Each read is one statement, fetched whole: it sees one state of the file, and leaves nothing open
that could hold back a checkpoint. A point read takes microseconds and runs on the event loop. Half
of that would go on locks, so point reads share a transaction from one commit to the next.
They see all that a `Store` has reported as written, but may be a commit behind the other reads.
"""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, chain
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any

import aiosqlite
from msgspec import Struct, json, msgpack

from espresso.model import limits
from espresso.model.entries import ANSWERS, OF_A_TABLE, Entry, Row, RowId, table_key
from espresso.model.errors import EspressoError, NotReady, SetupError
from espresso.storage import layout
from espresso.storage.scans import IndexEntry, Keys, RowSource

_ROW = "tbl, rows.key, schema, body, version, expires"
_TOMBSTONE = "tbl, tombstones.key, 0, NULL, version, expires"
_SMALL_BYTES = 16 * limits.KIB
_PAGES_AHEAD = 4
_FROZEN_PAGE_ROWS = 32

# Sizes are summed before any body is loaded, so a page of large documents costs no more memory.
# The running sum is slow, and is taken only if the total is too much.
_PAGE = f"""
WITH found AS MATERIALIZED (
    {{select}} ORDER BY {{order}} LIMIT :limit + 1
), sized AS NOT MATERIALIZED (
    SELECT found.*, ifnull(length(body), 0) AS size FROM found CROSS JOIN rows USING (id)
), placed AS (
    SELECT term, key, sum(size) OVER (ORDER BY {{order}}) - size AS start FROM sized
)
SELECT term, {_ROW}, (SELECT count(*) FROM found) FROM found CROSS JOIN rows USING (id)
WHERE (SELECT total(size) FROM sized) < :bytes
OR (term, found.key) IN (SELECT term, key FROM placed WHERE start < :bytes)
"""
_OUTLINE = """
SELECT tbl, rows.key, schema, iif(length(body) IS NULL, NULL, x''), version, expires
FROM ({select} ORDER BY {order} LIMIT :limit + 1) CROSS JOIN rows USING (id)
"""
# The stretch ends where the first replica has had its share of rows. No row is read, only keys.
_COUNT = """
WITH edge (edge) AS MATERIALIZED (
    SELECT {nearest}((
        SELECT key FROM rows WHERE replica = value AND tbl = :table AND key >= :low AND key < :high
        ORDER BY key {direction} LIMIT 1 OFFSET :share
    )) FROM json_each(:replicas)
)
SELECT (
    SELECT count(*) FROM rows WHERE replica IN (SELECT value FROM json_each(:replicas))
    AND tbl = :table AND {stretch}
), edge, EXISTS (SELECT 1 FROM {expiring} AND expires <= :now AND tbl = :table) FROM edge
"""
_TRACE = f"""
SELECT 1 FROM rows WHERE replica = :replica AND tbl = :table
UNION ALL SELECT 1 FROM tombstones WHERE replica = :replica AND tbl = :table
UNION ALL SELECT 1 FROM rows
    WHERE replica = :replica AND tbl IN {OF_A_TABLE} AND key > :low AND key < :high
LIMIT 1
"""
_ANSWERS = f"SELECT replica, {_ROW} FROM rows WHERE tbl = {ANSWERS} AND key = ?"
_LAST_ANSWER = f"""
SELECT ifnull((SELECT max(key) FROM rows INDEXED BY answers WHERE tbl = {ANSWERS}), x'')
"""
_ONE = f"""
SELECT {_ROW} FROM rows WHERE replica = ?1 AND tbl = ?2 AND key = ?3
UNION ALL
SELECT {_TOMBSTONE} FROM tombstones WHERE replica = ?1 AND tbl = ?2 AND key = ?3
LIMIT 1
"""
_SEVERAL = f"""
SELECT column1, column2, ifnull(schema, 0), iif(length(body) > {_SMALL_BYTES}, NULL, body),
    ifnull(r.version, t.version), ifnull(r.expires, t.expires), length(body) > {_SMALL_BYTES}
FROM (VALUES {{asked}})
LEFT JOIN rows AS r ON r.replica = ?1 AND r.tbl = column1 AND r.key = column2
LEFT JOIN tombstones AS t ON t.replica = ?1 AND t.tbl = column1 AND t.key = column2
WHERE r.id NOT NULL OR t.id NOT NULL
"""
_ALL = f"""
SELECT {_ROW} FROM rows WHERE replica = :replica
UNION ALL
SELECT {_TOMBSTONE} FROM tombstones WHERE replica = :replica
ORDER BY 1, 2
"""
# JSON cannot carry bytes, so each key is a slice of one blob. The last row tells the SCN.
_MANY = f"""
WITH asked (number, its_table, its_key) AS MATERIALIZED (
    SELECT key, json_extract(value, '$[0]'),
        substr(:keys, json_extract(value, '$[1]'), json_extract(value, '$[2]'))
    FROM json_each(:slices)
), found AS MATERIALIZED (
    SELECT number, id, ifnull(length(body), 0) AS size
    FROM asked CROSS JOIN rows ON replica = :replica AND tbl = its_table AND key = its_key
)
SELECT number, {_ROW} FROM found CROSS JOIN rows USING (id)
WHERE (SELECT sum(size) FROM found) <= :bytes
UNION ALL
SELECT number, {_TOMBSTONE}
FROM asked CROSS JOIN tombstones ON replica = :replica AND tbl = its_table AND key = its_key
UNION ALL
SELECT applied, (SELECT total(size) FROM found) > :bytes, 0, 0, 0, 0, 0
FROM replicas WHERE id = :replica AND partition NOT NULL
"""
_WEIGHT = """
SELECT (SELECT total(length(key) + ifnull(length(body), 0)) FROM rows WHERE replica = :replica)
    + (SELECT total(length(key)) FROM tombstones WHERE replica = :replica)
"""
_EXPIRING = "rows INDEXED BY expiring WHERE schema != 0 AND expires IS NOT NULL"


@cache
def _several(count: int) -> str:
    return _SEVERAL.format(asked=", ".join(f"(?{2 * n + 2}, ?{2 * n + 3})" for n in range(count)))


class Build(Struct, frozen=True):
    """The state of one table's indexes in one replica."""

    target: frozenset[int]
    ready: frozenset[int]
    position: bytes | None
    """The key at which the pass goes on; None when it is over."""
    analyzer: str = ""
    """The signature of what has cut the search index's words. Format 1 has none."""


@dataclass(frozen=True, slots=True)
class StoredReplica:
    """What a replica starts from."""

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
    pins: Sequence[tuple[int, int, int]] = ()
    """Each holder, its SCN, and the time at which the pin lapses."""
    builds: Sequence[tuple[int, Build]] = ()

    @property
    def last(self) -> int:
        return self.unapplied[-1].scn if self.unapplied else self.applied


@dataclass(frozen=True, slots=True)
class Page:
    found: list[tuple[str, Row]]
    """Each row with its term, if the source is in order of terms."""
    has_more: bool

    @property
    def rows(self) -> list[Row]:
        return [row for _, row in self.found]

    @property
    def next_key(self) -> bytes | None:
        """Where a pass in rising key order goes on. None at its end."""
        return self.found[-1][1].key + b"\x00" if self.has_more else None


@dataclass(frozen=True, slots=True)
class Frozen:
    """A replica's rows as they stood at one SCN."""

    connection: aiosqlite.Connection
    replica: int
    scn: int
    time: int

    async def pages(self) -> AsyncIterator[list[Row]]:
        async with self.connection.execute(_ALL, {"replica": self.replica}) as cursor:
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
        self._pages_ahead = asyncio.Semaphore(_PAGES_AHEAD)
        """Without a limit, the thread would pile up pages while a busy event loop lags behind."""
        self._last_answer: bytes | None = None
        self.is_closed = False

    def renew(self, *, keeps_locks: bool = True) -> None:
        """Point reads see what has been committed since. Locks that they keep stop a checkpoint."""
        self._points.rollback()
        self._last_answer = None
        if keeps_locks:
            self._points.execute("BEGIN")

    def row(self, replica: int, table: int, key: bytes) -> Row | None:
        found = self._fetch_now(_ONE, replica, table, key)
        return Row(*found[0]) if found else None

    def small_rows(self, replica: int, ids: Sequence[RowId]) -> dict[RowId, Row | None]:
        """As `row` for each, in one statement. It leaves out those that are large."""
        rows: dict[RowId, Row | None] = dict.fromkeys(ids)
        found = self._fetch_now(_several(len(rows)), replica, *chain.from_iterable(rows))
        for table, key, *values, is_large in found:
            if is_large:
                del rows[table, key]
            else:
                rows[table, key] = Row(table, key, *values)
        return rows

    def answers(self, key: bytes) -> dict[int, Row]:
        """By replica, those that are kept under an idempotency key."""
        if self._is_past_all_answers(key):
            return {}
        return {replica: Row(*values) for replica, *values in self._fetch_now(_ANSWERS, key)}

    def size(self) -> tuple[int, int]:
        """The bytes in all of the file's pages, and in the free ones."""
        ((size, free),) = self._fetch_now(layout.SIZE)
        return size, free

    def has_rows(self, replica: int, table: int) -> bool:
        sql = "SELECT 1 FROM rows WHERE replica = ? AND tbl = ? LIMIT 1"
        return bool(self._fetch_now(sql, replica, table))

    def has_trace_of(self, replica: int, table: int) -> bool:
        """Whether any row, tombstone or hidden row of the table is left."""
        low, high = table_key(table), table_key(table + 1)
        return bool(self._fetch_now(_TRACE, replica=replica, table=table, low=low, high=high))

    def has_any(self, source: RowSource) -> bool:
        """Only for a source that takes a few seeks, since this runs on the event loop."""
        self._require_open()
        # The query's scans may have seen a commit that the event loop has yet to hear of.
        self.renew(keeps_locks=self._points.in_transaction)
        return bool(self._fetch_now(f"{source.span or source.select} LIMIT 1", **source.parameters))

    def has_expired(self, now: int) -> bool:
        return bool(self._fetch_now(f"SELECT 1 FROM {_EXPIRING} AND expires <= ? LIMIT 1", now))

    async def rows(
        self, replica: int, keys: Sequence[tuple[int, bytes]], most_bytes: int
    ) -> tuple[int, list[Row | None]]:
        """The SCN that the replica's rows have reached, and those of the keys at that moment."""
        starts = accumulate((len(key) for _, key in keys), initial=1)
        slices = [(table, at, len(key)) for (table, key), at in zip(keys, starts, strict=False)]
        found = await self._fetch(
            _MANY,
            replica=replica,
            slices=json.encode(slices).decode(),
            keys=b"".join(key for _, key in keys),
            bytes=most_bytes,
        )
        if not found or found[-1][2] != 0:
            raise NotReady("is moving to another node")
        scn, is_too_much, *_ = found.pop()
        if is_too_much:
            raise limits.too_many_documents()
        rows = {number: Row(*values) for number, *values in found}
        return scn, [rows.get(number) for number in range(len(keys))]

    async def weight(self, replica: int) -> int:
        """The bytes in a replica's rows. It reads them all."""
        async with self.apart() as reader:
            ((weight,),) = await reader._fetch(_WEIGHT, replica=replica)
        return int(weight)

    async def expired(
        self, replicas: list[int], since: int, now: int, most: int
    ) -> list[tuple[int, Row]]:
        """Each row after its replica, in the order that they fell due, with its body left empty."""
        found = await self._fetch(
            f"SELECT replica, tbl, key, schema, x'', version, expires FROM {_EXPIRING} "
            "AND expires BETWEEN :since AND :now "
            "AND +replica IN (SELECT value FROM json_each(:replicas)) ORDER BY expires LIMIT :most",
            replicas=json.encode(replicas).decode(),
            since=since,
            now=now,
            most=most,
        )
        return [(replica, Row(*values)) for replica, *values in found]

    async def page(self, source: RowSource, reverse: bool, limit: int, most_bytes: int) -> Page:
        """The source's first rows, up to the one that reaches `most_bytes`."""
        sql = _PAGE.format(select=source.select, order=source.order_by(reverse))
        async with self._pages_ahead:
            found = await self._fetch(sql, limit=limit, bytes=most_bytes, **source.parameters)
        found.sort(key=itemgetter(0, 2), reverse=reverse)
        rows = [(values[0], Row(*values[1:-1])) for values in found[:limit]]
        return Page(rows, has_more=bool(found) and found[0][-1] > len(rows))

    async def outline(self, source: RowSource, reverse: bool, limit: int) -> Page:
        """The first rows of a source in key order, with their bodies left empty."""
        sql = _OUTLINE.format(select=source.select, order=source.order_by(reverse))
        rows = [Row(*values) for values in await self._fetch(sql, limit=limit, **source.parameters)]
        rows.sort(key=attrgetter("key"), reverse=reverse)
        return Page([("", row) for row in rows[:limit]], has_more=len(rows) > limit)

    async def count(
        self, replicas: list[int], table: int, keys: Keys, reverse: bool, most: int, now: int
    ) -> tuple[int, bytes | None] | None:
        """Counts about `most` rows, and gives the last key among them unless that was all.

        None if the table has rows whose time has come.
        """
        sql = _COUNT.format(
            nearest="max" if reverse else "min",
            direction="DESC" if reverse else "ASC",
            stretch="key >= ifnull(edge, :low) AND key < :high"
            if reverse
            else "key >= :low AND key <= ifnull(edge, :high)",
            expiring=_EXPIRING,
        )
        ((count, edge, has_expired),) = await self._fetch(
            sql,
            replicas=json.encode(replicas).decode(),
            table=table,
            low=keys[0],
            high=keys[1],
            share=most // len(replicas),
            now=now,
        )
        return None if has_expired else (count, edge)

    async def span(self, source: RowSource, most: int = -1) -> int:
        """How many entries it takes to go through the source, counted up to `most`."""
        sql = f"SELECT count(*) FROM ({source.span or source.select} LIMIT :most)"
        ((count,),) = await self._fetch(sql, most=most, **source.parameters)
        return int(count)

    async def entry_after(
        self, source: RowSource, reverse: bool, skipped: int
    ) -> IndexEntry | None:
        """What lies that far into the span of a source in term order."""
        sql = f"{source.span} ORDER BY {source.order_by(reverse)} LIMIT 1 OFFSET :skipped"
        found = await self._fetch(sql, skipped=skipped, **source.parameters)
        return found[0] if found else None

    @asynccontextmanager
    async def apart(self) -> AsyncIterator["Reader"]:
        """A reader on a thread of its own, which neither waits for queries nor holds them up."""
        self._require_open()
        try:
            async with aiosqlite.connect(self._uri, uri=True, isolation_level=None) as scans:
                yield Reader(self._path, self._uri, self._points, scans)
        except sqlite3.DatabaseError as error:
            raise self._unreadable(error) from error

    @asynccontextmanager
    async def frozen(self, replica: int) -> AsyncIterator[Frozen]:
        """Holds checkpoints back while it lasts, so it must never wait on a client."""
        async with self.apart() as reader:
            connection = reader._scans
            await connection.execute("BEGIN")
            found = await connection.execute_fetchall(
                "SELECT applied, time FROM replicas WHERE id = ? AND partition NOT NULL", (replica,)
            )
            if not found:
                raise NotReady("is moving to another node")
            ((scn, time),) = found
            yield Frozen(connection, replica, scn, time)

    async def replicas(self) -> list[StoredReplica]:
        """Without their unapplied entries, which `Store.replicas` adds."""
        pins = await self._by_replica("SELECT replica, holder, scn, until FROM holds")
        builds = await self._by_replica("SELECT replica, tbl, build FROM builds")
        found = await self._fetch(
            "SELECT id, partition, identity, history, generation, applied, time, trimmed, horizon "
            "FROM replicas WHERE partition IS NOT NULL"
        )
        return [
            replace(
                StoredReplica(*row),
                pins=pins[row[0]],
                builds=[
                    (table, msgpack.decode(data, type=Build)) for table, data in builds[row[0]]
                ],
            )
            for row in found
        ]

    async def discarded_replicas(self) -> list[int]:
        found = await self._fetch("SELECT id FROM replicas WHERE partition IS NULL")
        return [replica for (replica,) in found]

    async def erased_tables(self, replica: int) -> set[int]:
        found = await self._fetch("SELECT tbl FROM erased WHERE replica = :id", id=replica)
        return {table for (table,) in found}

    def _is_past_all_answers(self, key: bytes) -> bool:
        """Our clients' idempotency keys rise with time, so a new one seldom needs a search."""
        if self._last_answer is None:
            ((self._last_answer,),) = self._fetch_now(_LAST_ANSWER)
        return key > (self._last_answer or b"")

    async def _by_replica(self, sql: str) -> defaultdict[int, list[Any]]:
        grouped = defaultdict[int, list[Any]](list)
        for row in await self._fetch(sql):
            grouped[row[0]].append(row[1:])
        return grouped

    def _require_open(self) -> None:
        if self.is_closed:
            raise NotReady("is on a node that is closing the database")

    async def _fetch(self, sql: str, **parameters: object) -> list[Any]:
        self._require_open()
        try:
            return list(await self._scans.execute_fetchall(sql, parameters))
        except sqlite3.DatabaseError as error:
            raise self._unreadable(error) from error

    def _fetch_now(self, sql: str, *parameters: object, **named: object) -> list[Any]:
        self._require_open()
        try:
            return self._points.execute(sql, named or parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: sqlite3.DatabaseError) -> EspressoError:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_CANTOPEN:
            return NotReady("is on a node that has too many files open")
        return SetupError(
            f"Cannot read the data file {self._path}: {error}. Check the disk; if the file is "
            "damaged, stop the node and move it away. Other replicas then refill the node; with "
            "none, use `espresso restore`."
        )
