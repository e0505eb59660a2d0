"""Finds one page of a list or query in this node's share of the partitions.

Whichever way the candidates are found, they come in the query's order and are each checked against
it. A page looks at a bounded number of them, all read in one state of the file.
"""

import heapq
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from espresso.cluster.database import Database
from espresso.cluster.requests import Scan, Scanned
from espresso.model import limits
from espresso.model.entries import Row
from espresso.model.errors import NotReady
from espresso.model.keys import prefix_end
from espresso.node.hosted import HostedReplica
from espresso.query import Filter, Query
from espresso.query.filters import EVERY_TERM
from espresso.query.indexer import term_prefix
from espresso.query.terms import INDEXED_LENGTH
from espresso.storage import sources
from espresso.storage.sources import Keys, Source

_PAGE_BYTES = 4 * limits.MIB
_MOST_EXAMINED, _MOST_EXAMINED_BYTES = 10_000, 16 * limits.MIB
_MOST_SORTED = 50_000
"""Past this many, matches lie close enough together for a plain scan to fill a page sooner."""
_FEW = 2000
_BYTES_PER_TURN = 256 * limits.KIB

Found = list[tuple[bytes, Row]]
"""Each row after its place in the order: its key, or its term, a space and its key."""


@dataclass(frozen=True, slots=True)
class _Way:
    source: Source
    index: str | None = None
    index_id: int = 0


class Finder:
    def __init__(self, database: Database, replicas: Sequence[HostedReplica], scan: Scan) -> None:
        self._catalog = database.catalog
        self._replicas, self._ids = replicas, [hosted.id for hosted in replicas]
        self._reader = replicas[0].shelf.store.reader
        self._pacer = replicas[0].resources.pacer
        self._scan = scan
        self._keys = scan.prefix, prefix_end(scan.prefix)
        self._now = time.time_ns() // 1000
        self._filter = None
        if scan.query != Query():
            self._table = database.catalog.numbered(scan.table)
            self._filter = Filter(self._table, scan.query)

    async def page(self, scn: int) -> Scanned:
        filter = self._filter
        if filter and filter.matches_nothing:
            return Scanned(scn, [], None, None)
        if filter and filter.order:
            way, is_in_order = await self._way_in_term_order(filter, filter.order.name)
        else:
            way, is_in_order = await self._way_in_key_order(self._rest_of_keys()), True
        found, reached = await (self._walk(way.source) if is_in_order else self._sort(way.source))
        if way.index_id and not self._is_ready(way.index_id):
            raise NotReady("has just had its indexes changed")
        if self._scan.places_only:
            found = [(place, Row(0, b"", 0, None, b"")) for place, _ in found]
        return Scanned(scn, found, reached, way.index)

    # Choosing a way

    async def _way_in_key_order(self, keys: Keys) -> _Way:
        ways = self._indexed_ways(keys)
        if len(ways) == 1 and ways[0][1]:
            return ways[0][0]
        sizes = [await self._reader.count(way.source, _MOST_SORTED) for way, _ in ways]
        usable = [
            (size, way)
            for (way, is_one_term), size in zip(ways, sizes, strict=True)
            if is_one_term or size < _MOST_SORTED
        ]
        if usable:
            return min(usable, key=itemgetter(0))[1]
        return _Way(sources.by_key(self._scan.table).over(self._ids, keys))

    def _indexed_ways(self, keys: Keys) -> list[tuple[_Way, bool]]:
        """Each with whether it is a single term, whose entries are in key order already."""
        if self._filter is None:
            return []
        table, ways = self._table, []
        for field, wanted in self._filter.ranges().items():
            if self._is_ready(id := table.indexes.get(field, 0)):
                terms = wanted.in_index(term_prefix(table, field))
                only = terms.only
                source = sources.by_term(only) if only else sources.by_terms(terms.low, terms.end)
                ways.append((_Way(source.over(self._ids, keys), field, id), bool(only)))
        if (match := self._filter.for_fts()) and self._is_ready(table.search_index):
            source = sources.by_words(match).over(self._ids, keys)
            ways.append((_Way(source, "search", table.search_index), False))
        return ways

    async def _way_in_term_order(self, filter: Filter, field: str) -> tuple[_Way, bool]:
        """Walks the field's index, unless it is long and the candidates are few enough to sort."""
        id, prefix = self._table.indexes[field], term_prefix(self._table, field)
        if not self._is_ready(id):
            return await self._way_in_key_order(self._keys), False
        terms = filter.ranges().get(field, EVERY_TERM).in_index(prefix)
        first, end = (terms.low, b""), (terms.end, b"")
        if self._scan.after is not None:
            term, _, key = self._scan.after.partition(b" ")
            at = prefix + term.decode(errors="replace")
            if self._scan.reverse:
                end = min(end, (at, key))
            else:
                first = max(first, (at, key + b"\x00"))
        walk = sources.in_term_order(first, end)
        if self._scan.prefix or self._indexed_ways(self._keys):
            whole = walk.over(self._ids, (b"", prefix_end(b"")))
            if await self._reader.count(whole, _MOST_EXAMINED) >= _MOST_EXAMINED:
                other = await self._way_in_key_order(self._keys)
                if await self._reader.count(other.source, _FEW) < _FEW:
                    return other, False
        return _Way(walk.over(self._ids, self._keys), field, id), True

    def _is_ready(self, index: int) -> bool:
        return all(hosted.indexes.is_ready(self._scan.table, index) for hosted in self._replicas)

    def _rest_of_keys(self) -> Keys:
        (low, high), after = self._keys, self._scan.after
        if after is None:
            return low, high
        return (low, min(high, after)) if self._scan.reverse else (max(low, after + b"\x00"), high)

    # Following it

    async def _walk(self, source: Source) -> tuple[Found, bytes | None]:
        """Most pages fill from their first few candidates, so those are tried first."""
        scan = self._scan
        attempts = [(scan.limit, _PAGE_BYTES)]
        if self._filter or scan.places_only:
            attempts = [(2 * scan.limit, _PAGE_BYTES)] * (4 * scan.limit < _MOST_EXAMINED)
            attempts.append((_MOST_EXAMINED, _MOST_EXAMINED_BYTES))
        for count, most_bytes in attempts:
            page = await self._reader.page(source, scan.reverse, count, most_bytes)
            found, size = [], 0
            async for place, row in self._matching([row for _, row in page.found]):
                found.append((place, row))
                size += 0 if scan.places_only else row.size
                if len(found) == scan.limit or size >= _PAGE_BYTES:
                    return found, place if page.has_more or row is not page.found[-1][1] else None
            if not page.has_more:
                return found, None
        term, last = page.found[-1]
        return found, f"{term.split('.', 2)[-1]} ".encode() + last.key if term else last.key

    async def _sort(self, source: Source) -> tuple[Found, bytes | None]:
        """Reads every candidate, and keeps the best page. Long only while an index is built."""
        scan, best = self._scan, list[tuple[bytes, Row]]()
        select = heapq.nlargest if scan.reverse else heapq.nsmallest
        after, passed_over = scan.after, None
        while True:
            page = await self._reader.page(source, False, _MOST_EXAMINED, _MOST_EXAMINED_BYTES)
            async for place, row in self._matching([row for _, row in page.found]):
                # Nothing at or past a row that was passed over may come into this page.
                if self._precedes(after, place) and self._precedes(place, passed_over):
                    best.append((place, row))
            ranked = select(scan.limit + 1, best, key=itemgetter(0))
            best = _within(ranked[: scan.limit], _PAGE_BYTES)
            passed_over = ranked[len(best)][0] if len(best) < len(ranked) else passed_over
            if not page.has_more:
                return best, best[-1][0] if passed_over else None
            source = source.over(self._ids, (page.found[-1][1].key + b"\x00", self._keys[1]))

    def _precedes(self, one: bytes | None, other: bytes | None) -> bool:
        return one is None or other is None or (one > other if self._scan.reverse else one < other)

    async def _matching(self, rows: list[Row]) -> AsyncIterator[tuple[bytes, Row]]:
        filter, size = self._filter, 0
        for row in rows:
            if row.table > 0 and not row.is_live(self._now):
                continue
            if filter is None:
                yield row.key, row
                continue
            if self._catalog.predates(row):
                raise NotReady("waits for its master to hear of the newest schema")
            document, _ = self._table.schemas.read(row.schema, row.body or b"")
            if filter.matches(document):
                term = (
                    filter.order.terms(document)[0][:INDEXED_LENGTH] + " " if filter.order else ""
                )
                yield term.encode() + row.key, row
            size += row.size
            if size >= _BYTES_PER_TURN:
                size = 0
                await self._pacer.turn()


def _within(found: Found, most_bytes: int) -> Found:
    for count, (_, row) in enumerate(found, start=1):
        most_bytes -= row.size
        if most_bytes <= 0:
            return found[:count]
    return found
