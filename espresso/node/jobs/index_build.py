"""Brings older rows into a table's indexes, a page at a time, while the node serves."""

from msgspec import structs

from espresso.cluster.rpc.messages import IndexProgress
from espresso.concurrency import Pacer, wait
from espresso.model import limits
from espresso.node.database import HostedDatabase
from espresso.node.disk_space import DiskSpace
from espresso.node.replica import HostedReplica
from espresso.storage import scans, steps
from espresso.storage.reader import Build

_PAGE_ROWS = 250
_PAGE_BYTES = 256 * limits.KIB
_RETRY_SECONDS = 0.5


async def build_indexes(database: HostedDatabase, disk: DiskSpace, pacer: Pacer) -> None:
    while True:
        asked = database.needs_indexing.upcoming()
        is_done = True
        # Masters first: they answer the queries.
        for hosted in sorted(database.replicas.values(), key=lambda h: h.replica.master is None):
            for table, build in list(hosted.indexes.builds.items()):
                if build.position is not None:
                    is_done &= await _build(database, hosted, table, disk, pacer)
        await wait(asked, None if is_done else _RETRY_SECONDS)


def progress(database: HostedDatabase, table: int) -> IndexProgress:
    indexer = database.definition.indexers.get(table)
    ids = indexer.ids if indexer else frozenset()
    every = [hosted.indexes for hosted in database.replicas.values()]
    missing = [{id for id in ids if not indexes.is_ready(table, id)} for indexes in every]
    done = sum(
        i.progress.get(table, 0.0) if m else 1.0 for i, m in zip(every, missing, strict=True)
    )
    return IndexProgress(len(every), done, set().union(*missing))


async def _build(
    database: HostedDatabase, hosted: HostedReplica, table: int, disk: DiskSpace, pacer: Pacer
) -> bool:
    """False if it must wait: for room, or for this node to hear of a schema."""
    store, indexes = database.store, hosted.indexes
    build = indexes.builds[table]
    if _lacks_room(build, disk):
        return False
    # Applies from before the target was set must be in the file before it is read.
    await store.write([])
    passed = scans.by_key(table).over([hosted.id], (b"", build.position or b""))
    total = await store.reader.span(scans.rest_of(table, hosted.id, b""))
    done = await store.reader.span(passed)
    while build.position is not None:
        rest = scans.rest_of(table, hosted.id, build.position)
        page = await store.reader.page(rest, False, _PAGE_ROWS, _PAGE_BYTES)
        await pacer.turn()
        catalog, indexer = database.definition.catalog, database.definition.indexers.get(table)
        if hosted.is_closed or indexes.builds[table] is not build:
            return True
        if table not in catalog.by_id:
            return table in catalog.dropped
        rows = page.rows
        is_stale = (indexer.ids if indexer else frozenset()) != build.target
        if is_stale or any(map(catalog.predates, rows)) or _lacks_room(build, disk):
            return False
        work = await indexes.steps_for_page(indexer, rows)
        is_dropped = table not in database.definition.catalog.by_id
        if hosted.is_closed or indexes.builds[table] is not build or is_dropped:
            return True  # That came about while a thread had the page.
        ready = build.ready if page.has_more else build.target
        after = structs.replace(build, ready=ready, position=page.next_key)
        await store.write([*work, steps.set_build(hosted.id, table, after)])
        done += len(page.found)
        if not indexes.advance(table, build, after, done / max(total, 1)):
            return True
        build = after
    return True


def _lacks_room(build: Build, disk: DiskSpace) -> bool:
    """A build that only takes indexes away makes room."""
    disk.measure()
    return not (disk.has_spare or build.target <= build.ready)
