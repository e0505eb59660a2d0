"""The scrub finds a replica that is wrong, and nothing else."""

import os
import sqlite3
from contextlib import closing

import pytest

from espresso.cluster.rpc.messages import UNREADABLE_REPLICA, Checksum
from espresso.model.errors import DocumentNotFound
from espresso.scrub.replicas import describe
from tests.backup.helpers import churning
from tests.cluster.helpers import data_files, espresso, fill, query, write
from tests.scrub.helpers import OFTEN, findings_after_a_pass, until_findings
from tests.support.clusters import Cluster
from tests.support.metrics import scrape
from tests.support.servers import MESSAGE
from tests.support.waiting import until

RIGHT = "FROM rows WHERE instr(body, 'right')"


async def test_a_changed_byte_is_reported_until_its_replica_is_refilled(tmp_path):
    async with Cluster(tmp_path, 3, OFTEN) as cluster:
        db, http, damaged = await cluster.create_database(partitions=1), cluster.http, cluster["n2"]
        await write(http, db, [1], subject="right")
        await until(lambda: query(*data_files(damaged), f"SELECT id {RIGHT}"))
        damaged.kill()
        with closing(sqlite3.connect(*data_files(damaged), isolation_level=None)) as file:
            ((id, body),) = file.execute(f"SELECT id, body {RIGHT}")
            body = body.replace(b"right", b"fight")
            file.execute("UPDATE rows SET body = ? WHERE id = ?", (body, id))
        await cluster.start(damaged)

        said = "The replica of partition 0 on n2 differs from the others."
        (finding,) = await until_findings(http, db, "replicas", said)
        assert (await scrape(http))("scrub_findings", database=db, of="replicas") == 1
        status = await espresso("status", f"--url={http.url}")
        assert f"{db}: {finding}" in " ".join(status.stdout.split())

        damaged.wipe()
        assert await findings_after_a_pass(http, db, "replicas") == [finding]
        await cluster.start(damaged)
        await until_findings(http, db, "replicas")


async def test_a_lone_replica_that_cannot_be_read_is_reported(tmp_path):
    async with Cluster(tmp_path, 1, OFTEN) as cluster:
        db, node = await cluster.create_database(partitions=1), cluster["n1"]
        await fill(cluster.http, db, 1, subject="right" * 8000)
        await until(lambda: query(*data_files(node), f"SELECT id {RIGHT}"))
        await node.terminate()
        (file,) = data_files(node)
        query(file, "PRAGMA wal_checkpoint(TRUNCATE)", mode="rw")
        # A page in the middle of the document begins with the number of the next.
        data, ((size,),) = file.read_bytes(), query(file, "PRAGMA page_size")
        pages = [at for at in range(0, len(data), size) if b"right" * 5 in data[at : at + 40]]
        with file.open("r+b") as opened:
            os.pwrite(opened.fileno(), b"\x7f" * 4, pages[len(pages) // 2])
        await cluster.start(node)

        (finding,) = await until_findings(cluster.http, db, "replicas", "on n1 cannot be read")
        assert "`espresso restore`" in finding
        assert not (await cluster.http.post("/_cluster/verify", {"database": db})).json["agree"]


@pytest.mark.long
async def test_writes_expiry_drops_and_failovers_are_no_damage(tmp_path):
    async with Cluster(tmp_path, 3, OFTEN, "--allow-schema-delete") as cluster:
        db = await cluster.create_database(partitions=2)
        await cluster.http.put(f"/_schemas/{db}/messages", {"ttl_seconds": 1})
        # A failover may delay a delete until its document has expired.
        async with churning(cluster.urls, db, excused=DocumentNotFound):
            for node in cluster:
                await cluster.http.create_table(db, "brief", ["mailbox", "id"], MESSAGE)
                assert (await cluster.http.put(f"/{db}/brief/a/1", {})).status == 201
                assert (await cluster.http.delete(f"/_schemas/{db}/brief")).status < 300
                await cluster.start(node)
                await cluster.settled(db)
                for kind in "replicas", "backups":
                    assert await findings_after_a_pass(cluster.http, db, kind) == []
        assert not any("has found damage" in node.log for node in cluster)


@pytest.mark.parametrize(
    ("digests", "said"),
    [
        ("aab", "on n3 differs from the others"),
        ("ab", "on n1 and n2 differ, and no majority"),
        ("aabb", "no majority"),
        ("a?", "on n2 cannot be read. Check the node's disk. Then stop it"),
    ],
)
def test_only_a_majority_names_the_wrong_replica(digests, said):
    sums = {
        f"n{number}": UNREADABLE_REPLICA if digest == "?" else Checksum(1, digest)
        for number, digest in enumerate(digests, start=1)
    }
    assert said in describe(0, sums)
