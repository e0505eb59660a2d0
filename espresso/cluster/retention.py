"""Removes the backups and snapshots that are too old, or that nobody can use any more."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from msgspec import structs

from espresso.cluster import editing, records
from espresso.cluster.backups import Backups, backups_of, goes_on_from
from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.cluster.records import BackupRound, DatabaseRecord, PartitionBackups
from espresso.coordination import StepFailed
from espresso.model.errors import DatabaseNotFound, EspressoError
from espresso.model.partitions import Position
from espresso.storage import archive
from espresso.storage.location import Location, LocationError

_ALWAYS_KEPT = 2

_log = logging.getLogger(__name__)


class Retention:
    def __init__(self, gateway: Gateway, location: Location, seconds: float) -> None:
        self._gateway = gateway
        self._view = gateway.view
        self._location = location
        self._seconds = seconds

    async def expire(self) -> None:
        before = datetime.now(UTC) - timedelta(seconds=self._seconds)
        for database in list(self._view.databases.values()):
            with left_for_later():
                await self._expire_database(database, before)
        await self._expire_deleted(before)

    async def _expire_database(self, database: Database, before: datetime) -> None:
        location = self._location
        for backups in backups_of(self._view, database):
            kept = {backup.id for backup in backups.state.announced}
            await asyncio.to_thread(_expire_backups, location, backups.folder, before, kept)
            await _forget_damage(backups, before)
        await self._expire_snapshots(database, before)

    async def _expire_deleted(self, before: datetime) -> None:
        """Counts from the deletion: an idle database's newest backups may be of any age."""
        location, deleted = self._location, dict(self._view.deleted)
        spared = {database.name for database in self._view.databases.values()}
        for id, name in deleted.items():
            path = records.database_path(id)
            record = await editing.read(self._view.coordinator, path, DatabaseRecord)
            if record and record.deleted_at < before.timestamp():
                with left_for_later():
                    await asyncio.to_thread(_expire_partitions, location, name, id, before)
            else:
                spared.add(name)
        for name in set(deleted.values()) - spared:
            with left_for_later():
                await asyncio.to_thread(archive.expire, location, name, before, ())

    async def remove_superseded(self) -> None:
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
            location = self._location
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
            await asyncio.to_thread(archive.expire, self._location, database.name, before, kept)


@contextmanager
def left_for_later() -> Iterator[None]:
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
