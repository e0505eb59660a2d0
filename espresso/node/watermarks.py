"""Tells a data file that has gone back in time, by a note in the coordinator of what is committed.

An in-sync replica holds all that is committed, so one that ends below its watermark is an older
copy. It gets a new id, which takes it out of the in-sync set and leaves it its data.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from espresso.cluster import editing, records
from espresso.cluster.database import Database
from espresso.cluster.records import Watermarks
from espresso.cluster.view import View
from espresso.coordination import CoordinatorUnavailable
from espresso.model.partitions import Member, Position, random_id
from espresso.model.scn import describe_scn
from espresso.node.database import HostedDatabase
from espresso.node.resources import Resources
from espresso.storage import Store, StoredReplica, steps

_RAISE_SECONDS = 10.0
_RETRY_SECONDS = 0.5

_log = logging.getLogger(__name__)


async def keep_watermarks(here: HostedDatabase, view: View) -> None:
    while True:
        await asyncio.sleep(_RAISE_SECONDS)
        committed = here.shelf.committed.upcoming()
        with suppress(CoordinatorUnavailable):
            await raise_watermarks(here, view)
            await committed.wait()


async def raise_watermarks(here: HostedDatabase, view: View) -> None:
    def raised(before: Watermarks | None) -> Watermarks:
        marks = dict(before.committed) if before else {}
        for partition, hosted in here.replicas.items():
            history, scn = hosted.replica.history, hosted.log.committed
            mark = marks.get(partition)
            if hosted.replica.is_in_sync() and (
                mark is None or mark.history != history or mark.scn < scn
            ):
                marks[partition] = Position(history, scn)
        return Watermarks(marks)

    path = records.watermarks_path(here.shelf.database)
    await editing.edit(view.coordinator, path, Watermarks, raised)


async def vetted_replicas(
    store: Store, database: Database, resources: Resources
) -> list[StoredReplica]:
    """Those in the file, with new ids for the ones that the in-sync set must no longer count."""
    replicas = await store.reader.replicas()
    marks = await _read(resources.view, database) if replicas else {}
    for index, stored in enumerate(replicas):
        mark = marks.get(stored.partition)
        record = resources.view.partitions.get((database.id, stored.partition))
        me = Member(resources.peers.name, stored.identity)
        if not (mark and record and mark.history == record.history):
            continue
        if me in record.in_sync and stored.last < mark.scn:
            _log.warning(
                "Partition %d of '%s' is an older copy here: it ends at %s, and %s was committed. "
                "It serves again once another replica has brought it up to date; if there is "
                "none, put the newer folder back or see `espresso failover --accept-data-loss`",
                stored.partition,
                database.name,
                describe_scn(stored.last),
                describe_scn(mark.scn),
            )
            # Without its id, a copy from before it was promoted by force would be discarded.
            replicas[index] = renamed = replace(stored, identity=random_id(), history=mark.history)
            await store.write([steps.set_identity(stored.id, renamed.identity, renamed.history)])
    return replicas


async def _read(view: View, database: Database) -> dict[int, Position]:
    path = records.watermarks_path(database.id)
    while True:
        with suppress(CoordinatorUnavailable):
            found = await editing.read(view.coordinator, path, Watermarks)
            return found.committed if found else {}
        await asyncio.sleep(_RETRY_SECONDS)
