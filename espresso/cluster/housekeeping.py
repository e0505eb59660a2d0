"""The controller's slow chores: starting backups on time, expiring old ones, tidying records."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec import structs

from espresso.cluster import editing, records
from espresso.cluster.backups import Backups, goes_on_from, start_round
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.cluster.records import BackupRound, DatabaseRecord, PartitionBackups
from espresso.concurrency import background
from espresso.coordination import Delete, StepFailed
from espresso.model.errors import DatabaseNotFound, EspressoError
from espresso.model.partitions import Position
from espresso.storage import archive
from espresso.storage.location import Location, LocationError

_ROUND_SECONDS = 600.0
"""A round that has not finished may be replaced after this long."""
_ALWAYS_KEPT = 2
_DELETES_PER_COMMIT = 1000

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class BackupPolicy:
    location: Location
    interval: float
    retention: float


class Housekeeping:
    def __init__(
        self, gateway: Gateway, policy: BackupPolicy, is_controller: Callable[[], bool]
    ) -> None:
        self._gateway = gateway
        self._view = gateway.view
        self._policy = policy
        self._is_controller = is_controller
        self._tidied: set[str] = set()

    async def run(self) -> None:
        policy = self._policy
        async with background() as tasks:
            tasks.start(self._every(min(policy.retention / 2, 600.0), self._expire))
            tasks.start(self._every(5.0, self._tidy))
            tasks.start(self._every(2.0, self._remove_superseded))
            await self._every(min(policy.interval / 4, 10.0), self._start_rounds)

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(seconds)
            if self._is_controller():
                with _left_for_later():
                    await chore()

    async def _start_rounds(self) -> None:
        for database in list(self._view.databases.values()):
            round = self._view.rounds.get(database.id)
            if round and self._is_time(database, round) and await self._has_changed(database):
                await start_round(self._view, database.id, round.id)

    def _is_time(self, database: Database, round: BackupRound) -> bool:
        age = time.time() - round.started
        if age < self._policy.interval:
            return False
        if round.is_finished or age >= _ROUND_SECONDS:
            return True
        return not self._view.has_role("snapshot") and not any(
            Backups(self._view, database, partition).is_due()
            for partition in range(database.partitions)
        )

    async def _has_changed(self, database: Database) -> bool:
        """A partition that cannot say counts as changed: it must not hold up the others."""
        round = self._view.rounds[database.id]
        try:
            heads = await self._gateway.heads(database, range(database.partitions))
        except EspressoError:
            return True
        for partition, head in heads.items():
            backups = Backups(self._view, database, partition)
            export = backups.state.export
            if not any(b.revision == database.revision for b in backups.usable(head.position)):
                return True
            if self._view.has_role("snapshot") and not (
                export and export.round == round.id and export.scn == head.scn
            ):
                return True
        return False

    async def _expire(self) -> None:
        before = datetime.now(UTC) - timedelta(seconds=self._policy.retention)
        for database in list(self._view.databases.values()):
            with _left_for_later():
                await self._expire_database(database, before)
        await self._expire_deleted(before)

    async def _expire_database(self, database: Database, before: datetime) -> None:
        location = self._policy.location
        for partition in range(database.partitions):
            backups = Backups(self._view, database, partition)
            kept = {backup.id for backup in backups.state.announced}
            await asyncio.to_thread(_expire_backups, location, backups.folder, before, kept)
            await _forget_damage(backups, before)
        await self._expire_snapshots(database, before)

    async def _expire_deleted(self, before: datetime) -> None:
        """Counts from the deletion: an idle database's newest backups may be of any age."""
        location, deleted = self._policy.location, dict(self._view.deleted)
        spared = {database.name for database in self._view.databases.values()}
        for id, name in deleted.items():
            path = records.database_path(id)
            record = await editing.read(self._view.coordinator, path, DatabaseRecord)
            if record and record.deleted_at < before.timestamp():
                with _left_for_later():
                    await asyncio.to_thread(_expire_partitions, location, name, id, before)
            else:
                spared.add(name)
        for name in set(deleted.values()) - spared:
            with _left_for_later():
                await asyncio.to_thread(archive.expire, location, name, before, ())

    async def _remove_superseded(self) -> None:
        for database in list(self._view.databases.values()):
            for partition in range(database.partitions):
                if Backups(self._view, database, partition).state.superseded:
                    with suppress(EspressoError):  # One partition must not hold up the others.
                        await self._remove_unusable(database, partition)

    async def _remove_unusable(self, database: Database, partition: int) -> None:
        """Whoever reads a backup holds the log after it, so one that the log has left is unread."""
        backups = Backups(self._view, database, partition)
        superseded = backups.state.superseded
        head = (await self._gateway.heads(database, [partition]))[partition]
        oldest = Position(head.history, head.horizon)
        if ids := {backup.id for backup in superseded if not goes_on_from(backup, oldest)}:
            location = self._policy.location
            await asyncio.to_thread(archive.remove, location, backups.folder, ids.__contains__)
            await backups.edit(
                lambda state: {"superseded": tuple(b for b in state.superseded if b.id not in ids)}
            )

    async def _expire_snapshots(self, database: Database, before: datetime) -> None:
        def without_old(round: BackupRound | None) -> BackupRound:
            if round is None:
                raise DatabaseNotFound("The database has just been deleted.")
            *older, newest = round.snapshots or ("",)
            recent = [id for id in older if not archive.is_older(id, before)]
            return structs.replace(round, snapshots=(*recent, newest) if newest else ())

        path = records.round_path(database.id)
        if database.id in self._view.rounds:
            round = await editing.edit(self._view.coordinator, path, BackupRound, without_old)
            kept = {round.id, *round.snapshots}
            await asyncio.to_thread(
                archive.expire, self._policy.location, database.name, before, kept
            )

    async def _tidy(self) -> None:
        """Removes what deleted databases and links have left in the coordinator."""
        deleted = self._view.deleted.keys() - self._tidied
        for folder in records.PER_DATABASE if deleted else ():
            names = await self._view.coordinator.list(folder)
            steps = [Delete(f"{folder}/{n}") for n in names if n.partition("-")[0] in deleted]
            for start in range(0, len(steps), _DELETES_PER_COMMIT):
                await self._view.coordinator.commit(steps[start : start + _DELETES_PER_COMMIT])
        self._tidied |= deleted
        links = {link.id for link in self._view.links.values()}
        for job, assignment in list(self._view.assignments.items()):
            _, kind, name = job.split("-", 2)
            if kind == "link" and name not in links and not assignment.members:
                await self._forget_link_job(job, name)

    async def _forget_link_job(self, job: str, id: str) -> None:
        coordinator = self._view.coordinator
        stored = await coordinator.list(records.LINKS)
        if all(records.unpack(s.data, records.LinkRecord).id != id for s in stored.values()):
            for folder in (records.CHECKPOINTS, records.ASSIGNMENTS):
                with suppress(StepFailed):
                    await coordinator.commit([Delete(f"{folder}/{job}")])


@contextmanager
def _left_for_later() -> Iterator[None]:
    """What fails is tried again in the next pass, and does not hold up the rest of this one."""
    try:
        yield
    except LocationError as error:
        _log.warning("Old backups are left for later: %s", error)
    except (EspressoError, StepFailed) as error:
        _log.debug("A chore is left for later: %s", error)


async def _forget_damage(backups: Backups, before: datetime) -> None:
    """A damaged backup is reported for as long as it would have been kept."""

    def recent(state: PartitionBackups) -> tuple[str, ...]:
        return tuple(d for d in state.damaged if not archive.is_older(archive.id_in(d), before))

    if recent(backups.state) != backups.state.damaged:
        await backups.edit(lambda state: {"damaged": recent(state)})


def _expire_backups(location: Location, folder: str, before: datetime, announced: set[str]) -> None:
    kept = {*announced, *archive.backup_ids(location, folder)[-_ALWAYS_KEPT:]}
    archive.expire(location, folder, before, kept)


def _expire_partitions(location: Location, name: str, id: str, before: datetime) -> None:
    folder = f"{archive.ROOT}/{name}/{id}"
    for partition in location.names(folder):
        archive.expire(location, f"{folder}/{partition}", before, ())
