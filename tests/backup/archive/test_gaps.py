"""Entries that were trimmed before they were archived, and the times that this costs."""

import json
import sys
from contextlib import asynccontextmanager

from tests.backup.archive.helpers import archive_of, objects_in
from tests.backup.helpers import (
    SMALL,
    Mount,
    outrun,
    pieces,
    restore,
    table_of,
    take_snapshot,
    until,
)
from tests.cli.conftest import Commands
from tests.cluster.helpers import mailbox_in, write
from tests.formats.helpers import sql
from tests.support.servers import Http, Server

# A server with short pins, which leaves a file in `folder` whenever a pass of an archiver ends.
PROGRAM = """
import asyncio, pathlib, sys
from espresso.cli import main
from espresso.node.jobs import archive, log_retention
log_retention._PINNED_BYTES = -1
folder, one_pass = pathlib.Path({folder!r}), archive.Archiver._pass
async def pass_and_say_so(self, masters):
    try:
        await one_pass(self, masters)
    finally:
        (folder / (self._archive.database + ".passed")).touch()
archive.Archiver._pass = pass_and_say_so
{patch}
main(sys.argv[1:])
"""
LATE_REPORTS = """
from espresso.backup.registry import BackupRegistry
from espresso.model.errors import Unavailable
note_gap = BackupRegistry.note_gap
async def note_gap_once_allowed(*arguments):
    if not (folder / "allowed").exists():
        raise Unavailable("The coordinator does not answer.")
    await note_gap(*arguments)
BackupRegistry.note_gap = note_gap_once_allowed
"""
OVERTAKEN_COPY = """
archive._PAGE_BYTES = 1
entries_after, copied = archive._entries_after, None
async def entries_after_a_trim(hosted, scn):
    global copied
    if scn == copied:
        (folder / "held").touch()
        while hosted.horizon <= scn:
            await asyncio.sleep(0.05)
    elif copied is None and (folder / "armed").exists():
        copied = scn + 1
    return await entries_after(hosted, scn)
archive._entries_after = entries_after_a_trim
"""


@asynccontextmanager
async def serving(mount, patch=""):
    flags = f"--backups={mount.location}", *SMALL
    program = [sys.executable, "-c", PROGRAM.format(folder=str(mount.folder), patch=patch)]
    with Server(mount.folder / "data", *flags, program=program) as node:
        async with Http(node.url) as http:
            yield node, http


async def lose_entries(http, db, mount, partitions=1):
    mount.lose()
    await write(http, db, [2])
    await outrun(http, db, partitions)
    await mend_after_a_pass(mount, db)


async def mend_after_a_pass(mount, db):
    """One that is under way may have copied the entries before their trim, and would save them."""
    (passed := mount.folder / f"{db}.passed").unlink(missing_ok=True)
    await until(passed.exists)
    mount.mend()


async def archiving(http, db):
    return (await http.get("/_cluster")).json["databases"][db]["archive"]


async def caught_up(http, db):
    async def has_no_lag():
        return (await archiving(http, db))["lag_seconds"] == 0

    await until(has_no_lag)


async def gaps_of(http, db, count=1):
    async def gaps():
        found = (await archiving(http, db))["gaps"]
        return len(found) >= count and found

    return await until(gaps)


async def test_a_gap_is_shown_and_brings_an_image(tmp_path):
    mount = Mount(tmp_path)
    async with serving(mount) as (node, http):
        db = await http.create_database(partitions=1)
        await write(http, db, [1])
        await until(lambda: objects_in(mount.location, db))
        # A restore asks for a pass. That stores nothing, so the gap must begin before it.
        await restore(http, db, "first")
        await lose_entries(http, db, mount)
        gap, *_ = await gaps_of(http, db)
        assert "the archive has a gap" in Commands(node.url, tmp_path)("status").stdout
        await until(lambda: pieces(mount.location, db, 0, ".json"))
        await restore(http, db, "copy")
        assert await table_of(http, "copy") == await table_of(http, db)
        await restore(http, db, "early", before=gap["since"])
        assert list(await table_of(http, "early")) == [("bob", 1)]


async def test_an_idle_partitions_image_costs_no_time_before_a_gap(tmp_path):
    mount, (idle, busy) = Mount(tmp_path), (mailbox_in(p, 2) for p in range(2))
    async with serving(mount) as (_, http):
        db = await http.create_database(partitions=2)
        await write(http, db, [1], idle)
        await until(lambda: objects_in(mount.location, db))
    # The restart logs a marker, which the image has and the archive does not.
    async with serving(mount) as (_, http):
        await take_snapshot(http, db)
        # No pass may still run that saw the idle partition before the next write.
        await restore(http, db, "settled")
        await write(http, db, [1], busy)
        await restore(http, db, "first")
        await lose_entries(http, db, mount, partitions=2)
        since = min(gap["since"] for gap in await gaps_of(http, db, count=2))
        await restore(http, db, "early", before=since)
        assert set(await table_of(http, "early")) == {(idle, 1), (busy, 1)}


async def test_a_gap_is_shown_for_a_database_that_format_1_made_and_never_wrote(tmp_path):
    mount = Mount(tmp_path)
    async with serving(mount) as (node, http):
        db = await http.create_database(partitions=1)
    file = node.data / "coordinator.sqlite"
    ((path, data),) = sql(file, "SELECT path, data FROM records WHERE path GLOB 'databases/*'")
    del (stored := json.loads(data))["record"]["created_at"]
    sql(file, "UPDATE records SET data = ? WHERE path = ?", json.dumps(stored).encode(), path)
    async with serving(mount) as (_, http):
        await caught_up(http, db)
        await lose_entries(http, db, mount)
        gap, *_ = await gaps_of(http, db)
        assert gap["since"] < gap["until"]


async def test_a_gap_that_is_not_yet_reported_is_joined_to_the_next(tmp_path):
    mount = Mount(tmp_path)
    async with serving(mount, LATE_REPORTS) as (_, http):
        db = await http.create_database(partitions=1)
        await write(http, db, [1])
        await restore(http, db, "first")

        def stretches():
            return len(archive_of(mount.location, db).timelines(0)[0].stretches)

        for count in 2, 3:
            await lose_entries(http, db, mount)
            await until(lambda count=count: stretches() >= count)
        (tmp_path / "allowed").touch()
        gap, *_ = await gaps_of(http, db)
        await restore(http, db, "early", before=gap["since"])
        assert list(await table_of(http, "early")) == [("bob", 1)]


async def test_a_gap_begins_before_entries_that_were_copied_but_never_stored(tmp_path):
    mount = Mount(tmp_path)
    async with serving(mount, OVERTAKEN_COPY) as (_, http):
        db = await http.create_database(partitions=1)
        await write(http, db, [1])
        await until(lambda: objects_in(mount.location, db))
        await caught_up(http, db)
        mount.lose()
        (tmp_path / "armed").touch()
        for id in 2, 3:
            await write(http, db, [id])
        await until((tmp_path / "held").exists)
        await outrun(http, db, 1)
        await mend_after_a_pass(mount, db)
        gap, *_ = await gaps_of(http, db)
        await restore(http, db, "early", before=gap["since"])
        assert list(await table_of(http, "early")) == [("bob", 1)]
