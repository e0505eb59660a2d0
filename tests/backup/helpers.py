import asyncio
import json
import os
import random
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from avro.datafile import DataFileReader
from avro.io import DatumReader

from espresso import Client, Delete, Put
from espresso.concurrency import background
from tests.cluster.helpers import mailbox_in
from tests.router.api.helpers import KIB, cursor_now, load, put
from tests.support import waiting
from tests.support.archive import is_trimmed, lose_archive
from tests.support.clusters import PATIENCE

SMALL = ("--relay-buffer=256KB", "--log-retention=1MB")
FILLER = -1
"""The id of the documents that `push` writes."""


def until(condition):
    return waiting.until(condition, PATIENCE)


def noise(size):
    """Text that does not compress to nothing."""
    return random.randbytes(size // 2).hex()


# The log


async def is_gone(node, http, db, cursor, partition):
    """Whether a stream is refused, once the archive has lost what it had."""
    lose_archive(node, db)
    asked = {"since": cursor, "partitions": [partition]}
    async with http.session.post(f"{http.url}/{db}/_changes", json=asked) as response:
        assert response.status in (200, 410), await response.text()
        return response.status == 410


async def push(http, db, partitions=2):
    """Writes more than the log keeps, and leaves one small document in each partition."""
    for subject in ["x" * (200 * KIB // partitions)] * 9 + [""]:
        mailboxes = [mailbox_in(p, partitions) for p in range(partitions)]
        await load(http, db, [put(mailbox, FILLER, subject) for mailbox in mailboxes])


async def outrun(http, db, partitions=2):
    """Returns once no partition's log goes back to the time of the call."""
    cursors = [await cursor_now(http, db, partitions=[p]) for p in range(partitions)]
    await push(http, db, partitions)
    for cursor in cursors:
        await until(lambda cursor=cursor: is_trimmed(http, db, cursor))


async def outrun_the_archive(node, http, db, partitions=2):
    """Returns once no stream can go on from the time of the call."""
    cursor = await cursor_now(http, db)
    await push(http, db, partitions)
    for partition in range(partitions):
        await until(lambda p=partition: is_gone(node, http, db, cursor, p))


@asynccontextmanager
async def churning(urls, db, excused=()):
    """Constant puts and deletes, none of which may fail but with an `excused` kind of error.

    A subject starts with a rising number.
    """
    is_over, rounds = False, 0

    async def write(client):
        nonlocal rounds
        held = []
        while not is_over:
            keys = [(f"box{n % 24}", n) for n in random.sample(range(120), 10)]
            document = {"subject": f"{rounds:08}".ljust(4 * KIB)}
            puts = [Put("messages", key, document) for key in keys]
            deletes = [Delete("messages", key) for key in held if key not in keys]
            errors = (await client.bulk(db, puts + deletes)).errors
            assert all(isinstance(error, excused) for error in errors.values()), errors
            held, rounds = keys[:2], rounds + 1
            await asyncio.sleep(0.01)  # paces the load, which has two cores to share

    async with Client(urls, timeout=PATIENCE) as client, background() as tasks:
        writing = tasks.start(write(client))
        await until(lambda: rounds)
        yield
        last = rounds
        await until(lambda: rounds > last + 1)
        is_over = True
        await writing


# Consumers


async def table_of(http, db, table="messages"):
    listed = await http.list_all(f"/{db}/{table}")
    return {tuple(item["key"]): (item["etag"], item["document"]) for item in listed}


class Copy:
    """A consumer that applies lines as their checkpoint arrives, and checks their order."""

    def __init__(self, db):
        self.db, self.cursor = db, "start"
        self.lines = []
        self._partitions, self._scns = {}, {}

    @property
    def table(self):
        return {key: row for rows in self._partitions.values() for key, row in rows.items()}

    def ids(self, kind):
        return [line["id"] for line in self.lines if line["type"] == kind]

    async def read(self, http, until=lambda: False, **options):
        """To the end, or to the first checkpoint at which `until` holds. Returns any error line."""
        async with self.reading(http, **options) as checkpoints:
            async for error in checkpoints:
                if error or until():
                    return error
        return None

    @asynccontextmanager
    async def reading(self, http, **options):
        """Through a small socket buffer, so that to stop reading soon stops the server."""
        asked = {"since": self.cursor, "follow": False, **options}
        connector = aiohttp.TCPConnector(socket_factory=_narrow_socket)
        async with (
            aiohttp.ClientSession(connector=connector, read_bufsize=64 * KIB) as session,
            session.post(f"{http.url}/{self.db}/_changes", json=asked) as response,
        ):
            assert response.status == 200, await response.text()
            yield self._checkpoints(response)

    async def _checkpoints(self, response):
        pending, rest = [], b""
        async for chunk in response.content.iter_any():
            *whole, rest = (rest + chunk).split(b"\n")
            for line in map(json.loads, whole):
                if line["type"] == "error":
                    yield line
                elif line["type"] == "checkpoint":
                    for covered in pending:
                        self._apply(covered)
                    pending, self.cursor = [], line["cursor"]
                    yield None
                else:
                    pending.append(line)

    def _apply(self, line):
        self.lines.append(line)
        partition, scn = line["partition"], line["scn"]
        if line["type"] == "snapshot_begin":
            self._partitions[partition] = {}
        elif line["type"] in ("snapshot", "snapshot_end"):
            assert scn == self._scns[partition], line
        else:
            assert scn > self._scns[partition], line
        self._scns[partition], rows = scn, self._partitions[partition]
        for change in line.get("changes", ()):
            key = tuple(change["key"])
            assert line["type"] != "snapshot" or key not in rows, f"{key} came twice"
            if change["op"] == "delete":
                del rows[key]
            else:
                rows[key] = change["etag"], change["document"]


def _narrow_socket(address):
    narrow = socket.socket(*address[:3])
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * KIB)
    return narrow


# Backups


async def take_snapshot(http, db):
    answer = await http.post(f"/{db}/_snapshots")
    assert answer.status == 201, answer
    return answer.json


async def restore(http, db, name, **options):
    answer = await http.post("/_restore", {"database": db, "as": name, **options})
    assert answer.status == 201, answer
    return answer.json


async def backup_state(http, db):
    return (await http.get("/_cluster")).json["databases"][db]["backups"]


def pieces(location, db, partition, suffix):
    """One piece of each of a partition's backups, oldest first."""
    return sorted(location.glob(f"_backups/{db}/*/{partition}/*{suffix}"))


def files_in(folder):
    """Unlike `rglob`, it goes on when a folder is removed meanwhile."""
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


class Mount:
    """A location that can be taken away and put back, each in one step that no node can split."""

    def __init__(self, folder):
        self.folder = folder
        self._link, self.location = folder / "mount", folder / "mount" / "backups"
        (folder / "volume").mkdir()
        (folder / "no-folder").touch()
        self.mend()

    def lose(self):
        self._point_at("no-folder")

    def mend(self):
        self._point_at("volume")

    def _point_at(self, name):
        (draft := self._link.with_suffix(".new")).symlink_to(name)
        draft.replace(self._link)


def id_of(piece):
    return piece.name.partition(".")[0]


def flip_byte(file, at=None):
    data = bytearray(file.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    file.write_bytes(data)


def avro_rows(*files):
    """As Apache's own library reads them."""
    rows = []
    for file in files:
        with DataFileReader(file.open("rb"), DatumReader()) as reader:
            rows += reader
    return rows
