"""Consumers that stop reading, and disks that fill."""

import asyncio
import subprocess
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

import pytest

from tests.api import promises
from tests.api.helpers import (
    KIB,
    MIB,
    connection,
    head,
    is_caught_up,
    load,
    of_type,
    put,
    read_until,
    refused,
    require_program,
    status_of,
)
from tests.node.helpers import wal_file
from tests.support.servers import Http, Server
from tests.support.waiting import until


async def write_mebibytes(http, db, count):
    for _ in range(count // 2):
        await load(http, db, (put(f"m{n}", 1, "x" * 64 * KIB) for n in range(32)))


async def test_bounded_memory_and_wal_beside_readers_that_have_stopped(server, http, db):
    await write_mebibytes(http, db, 30)
    await load(http, db, (put("large", id, "x" * MIB) for id in range(6)))
    async with AsyncExitStack() as stack:
        for target in ("_changes", "_changes?since=now", "_changes?follow=false") * 2 + (
            "messages",
        ):
            reader, writer = await stack.enter_async_context(connection(server))
            writer.write(head("GET", f"/{db}/{target}"))
            assert await status_of(reader) == 200
        await write_mebibytes(http, db, 20)
        before = server.memory()
        await write_mebibytes(http, db, 80)
        assert server.memory() - before < 30 * MIB
        assert wal_file(server).stat().st_size <= 40 * MIB
        assert await asyncio.to_thread(server.stop) == 0


async def test_a_consumer_that_pauses_past_the_buffer_misses_nothing(http, db):
    async with aclosing(http.follow(db)) as stream:
        lines = await read_until(stream, is_caught_up)
        await write_mebibytes(http, db, 24)
        while sum(len(line["changes"]) for line in of_type("transaction", lines)) < 24 * 16:
            lines += await read_until(stream, lambda line: line["type"] == "checkpoint")
    promises.ordered_stream(lines)
    promises.bootstrap(lines, await http.list_all(f"/{db}/messages"))


@pytest.fixture
def on_small_disk(tmp_path):
    """A server whose folder is a tmpfs of 40 MiB, mounted for it alone."""
    require_program("unshare")
    data = tmp_path / "data"
    data.mkdir()
    script = 'mount -t tmpfs -o size=40m tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(data)]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted here")
    with Server(data, prefix=prefix) as running:
        yield running


async def test_a_nearly_full_disk_refuses_puts_while_reads_and_deletes_go_on(on_small_disk):
    ballast = Path(f"/proc/{on_small_disk.process.pid}/root{on_small_disk.data}/ballast")
    ballast.write_bytes(bytes(14 * MIB))
    async with Http(on_small_disk.url) as http:
        db = await http.create_database()

        def put_one(id):
            return http.put(f"/{db}/messages/bob/{id}", {"subject": "x" * 256 * KIB})

        stored = 0
        while (answer := await put_one(stored)).status == 201:
            stored += 1
        refused(answer, 503, "disk_full")
        assert len(await http.list_all(f"/{db}/messages")) == stored > 10
        for id in range(stored):
            assert (await http.delete(f"/{db}/messages/bob/{id}")).status == 204
        assert len(await http.changes(db)) == 2 * stored

        async def is_accepted():
            return (await put_one(0)).status == 201

        ballast.unlink()
        await until(is_accepted)
