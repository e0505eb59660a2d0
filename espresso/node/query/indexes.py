"""One replica's indexes: changed along with its rows, and built in the background.

Changes are always indexed for the table's present set of indexes, the *target*. When that set
changes, a *build* goes over the older rows, and an index is *ready* once a whole build has had it.

The words in a search index also depend on this node's own software: its Unicode tables, its
stemmer. A build notes their signature, and an index with another is no longer ready.

A long array or text takes seconds to index, so heavy rows go to a thread. Their steps keep their
place in the store's queue meanwhile.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from time import monotonic

from msgspec import structs

from espresso.cluster.metadata.database import Database
from espresso.concurrency import Background, Pacer
from espresso.model.entries import Entry, Row
from espresso.query.indexer import Indexer
from espresso.query.work import by_weight, is_heavy
from espresso.storage import steps
from espresso.storage.reader import Build
from espresso.storage.steps import Step
from espresso.storage.store import Store, Work

_NONE = Build(frozenset(), frozenset(), None)


class ReplicaIndexes:
    """Which indexes a replica has, and the steps that keep them in line with its rows."""

    def __init__(
        self,
        replica: int,
        builds: Iterable[tuple[int, Build]],
        store: Store,
        wake: Callable[[], None],
        pacer: Pacer,
        tasks: Background,
    ) -> None:
        self.builds = dict(builds)
        """By table, as they will be once what has been submitted is written."""
        self.progress: dict[int, float] = {}
        self._replica = replica
        self._store = store
        self._wake = wake
        self._pacer, self._tasks = pacer, tasks

    def is_ready(self, table: int, index: int) -> bool:
        return index in self.builds.get(table, _NONE).ready

    def retarget(self, database: Database, unapplied: Sequence[Entry] | None = None) -> list[Step]:
        """A table needs no build if it has no row, in the file or among all `unapplied` entries."""
        work = []
        for table in database.indexers.keys() | self.builds.keys():
            indexer, build = database.indexers.get(table), self.builds.get(table, _NONE)
            target = indexer.ids if indexer else frozenset()
            analyzer = indexer.analyzer.signature if indexer and indexer.table.search else ""
            is_current = target == build.target and analyzer == build.analyzer
            if is_current or table not in database.catalog.by_id:
                continue
            ready = build.ready & target
            if indexer and analyzer != build.analyzer:
                ready -= {indexer.table.search_index}
            if unapplied is not None and self._is_empty(table, unapplied):
                work.append(self._set(table, Build(target, target, None, analyzer)))
            else:
                work.append(self._set(table, Build(target, ready, b"", analyzer)))
        return work

    def _is_empty(self, table: int, unapplied: Sequence[Entry]) -> bool:
        is_coming = any(c.row.table == table for entry in unapplied for c in entry.changes)
        return not is_coming and not self._store.reader.has_rows(self._replica, table)

    def _set(self, table: int, build: Build) -> Step:
        self.builds[table] = build
        if build.position == b"":
            self.progress[table] = 0.0
            self._wake()
        return steps.set_build(self._replica, table, build)

    def advance(self, table: int, before: Build, after: Build, progress: float) -> bool:
        """Notes a page of a build. False if a new build has taken its place meanwhile."""
        if self.builds[table] is not before:
            return False
        self.builds[table], self.progress[table] = after, min(1.0, progress)
        return True

    def steps_for(self, database: Database, entries: Sequence[Entry], applying: list[Step]) -> Work:
        """The steps that apply the entries, and then those that index them."""
        work, rows = applying + self.retarget(database), []
        newest = {
            (change.row.table, change.row.key): change.row
            for entry in entries
            for change in entry.changes
            if change.row.table in self.builds
        }
        for row in newest.values():
            if database.catalog.predates(row):
                # This node cannot read the row yet, so no index is whole until another build.
                build = structs.replace(self.builds[row.table], ready=frozenset(), position=b"")
                work.append(self._set(row.table, build))
            elif row.body is not None and (indexer := database.indexers.get(row.table)):
                rows.append((indexer, row))
        return self._with_index_steps(work, rows) if rows else work

    def _with_index_steps(self, work: list[Step], rows: list[tuple[Indexer, Row]]) -> Work:
        pacer, started = self._pacer, monotonic()
        make = partial(_index_steps, self._replica, rows)

        async def in_thread() -> list[Step]:
            return work + await pacer.in_second_thread(make)

        if pacer.is_turn_spent or is_heavy(_weight(rows)):
            return self._tasks.start(in_thread())
        work += make()
        pacer.worked_since(started)
        return work

    async def steps_for_page(self, indexer: Indexer | None, page: list[Row]) -> list[Step]:
        """For a build. With no indexer, the table has no index left."""
        if indexer is None:
            return [steps.unindex_row(self._replica, row) for row in page]
        rows = [(indexer, row) for row in page]
        make = partial(_index_steps, self._replica, rows)
        return await by_weight(self._pacer, _weight(rows), make)


def _weight(rows: list[tuple[Indexer, Row]]) -> int:
    return sum(indexer.passes * len(row.body or b"") for indexer, row in rows)


def _index_steps(replica: int, rows: list[tuple[Indexer, Row]]) -> list[Step]:
    return [index_step(replica, indexer, row) for indexer, row in rows]


def index_step(replica: int, indexer: Indexer, row: Row) -> Step:
    document, version = indexer.table.schemas.read(row.schema, row.body or b"")
    terms, words = indexer.terms(document, version), indexer.words(document, version)
    return steps.index_row(replica, row, terms, words)
