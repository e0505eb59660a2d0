"""The cluster as this node sees it, and the node's disk, as metrics."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from prometheus_client.core import Metric

from espresso.cluster.backups import Backups
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.model.partitions import PartitionRecord
from espresso.router.metrics import Samples, counter, gauge
from espresso.storage import archive


async def cluster_metrics(gateway: Gateway, data: Path) -> list[Metric]:
    view, peers = gateway.view, gateway.peers
    up = view.live.keys() - peers.down
    disk = shutil.disk_usage(data)

    def each(measure: Callable[[Database, list[PartitionRecord]], float]) -> Samples:
        for database in view.databases.values():
            found = (view.partitions.get((database.id, p)) for p in range(database.partitions))
            yield [database.name], measure(database, [record for record in found if record])

    def copies(record: PartitionRecord) -> int:
        return len({member.node for member in record.in_sync} & up)

    def is_served(database: Database, record: PartitionRecord) -> bool:
        return (
            bool(record.master and record.master.node in up)
            and copies(record) >= database.min_in_sync
        )

    def backups(database: Database) -> list[Backups]:
        return [Backups(view, database, partition) for partition in range(database.partitions)]

    def backup_age(database: Database) -> float:
        """Before the first backup, the database's own age."""
        round = view.rounds.get(database.id)
        newest = [b.state.announced[0].id if b.state.announced else "" for b in backups(database)]
        oldest = archive.time_of(min(newest))
        return time.time() - (
            oldest.timestamp() if oldest else round.started if round else time.time()
        )

    by_database = ["database"]
    return [
        gauge(
            "node_up",
            "Whether a node is registered and in reach.",
            ["node"],
            (([name], name in up) for name in view.nodes),
        ),
        gauge(
            "controller",
            "Whether this node is the controller.",
            [],
            [([], bool(view.controller and view.controller.node == peers.name))],
        ),
        gauge("partitions", "Partitions.", by_database, each(lambda db, _: db.partitions)),
        gauge(
            "masters",
            "Partitions that this node is master of.",
            by_database,
            each(lambda _, rs: sum(bool(r.master and r.master.node == peers.name) for r in rs)),
        ),
        gauge(
            "in_sync_replicas",
            "Live, in-sync replicas of the partition that has fewest.",
            by_database,
            each(lambda _, rs: min(map(copies, rs), default=0)),
        ),
        gauge(
            "partitions_under_replicated",
            "Partitions with fewer such replicas than wanted.",
            by_database,
            each(lambda db, rs: sum(copies(r) < db.record.replicas for r in rs)),
        ),
        gauge(
            "partitions_unavailable",
            "Partitions that can take no write.",
            by_database,
            each(lambda db, rs: db.partitions - sum(is_served(db, r) for r in rs)),
        ),
        counter(
            "failovers",
            "Masterships after each partition's first, planned ones too.",
            by_database,
            each(lambda _, rs: sum(max(0, r.generation - 1) for r in rs)),
        ),
        gauge(
            "backup_age_seconds",
            "Age of the newest backup of the partition that has waited longest.",
            by_database,
            each(lambda db, _: backup_age(db)),
        ),
        gauge(
            "backups_due",
            "Partitions whose backup has been called for and not yet taken.",
            by_database,
            each(lambda db, _: sum(b.is_due() for b in backups(db))),
        ),
        gauge(
            "backups_failing",
            "Partitions whose last backup or snapshot failed.",
            by_database,
            each(lambda db, _: sum(bool(b.state.problem) for b in backups(db))),
        ),
        gauge("disk_free_bytes", "Room left on the data folder's disk.", [], [([], disk.free)]),
        gauge("disk_size_bytes", "Size of the data folder's disk.", [], [([], disk.total)]),
    ]
