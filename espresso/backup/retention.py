"""Removes the images, entries and snapshots that `policy.py` lets go.

Other clusters may share the location, so only what is known to be this cluster's is removed.
Removing needs no room, and does not wait for a write to the coordinator, whose disk may be full.
"""

import asyncio
import logging
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from math import inf

from msgspec import structs

from espresso.backup import backup_files, policy
from espresso.backup.archive import definitions, objects
from espresso.backup.archive.flush import flush
from espresso.backup.archive.reader import Archive
from espresso.backup.archive.timeline import Timeline, start_of
from espresso.backup.archive.upkeep import Upkeep
from espresso.backup.backends import DRAFT_SUFFIX
from espresso.backup.location import Location, LocationError
from espresso.backup.registry import BackupRegistry, goes_on_from, ids_named, registries_of
from espresso.backup.window import MovingWindow
from espresso.cluster.clock import Clock
from espresso.cluster.metadata import compare_and_set, records
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import BackupRound, DatabaseRecord, PartitionBackups
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.coordination.interface import StepFailed
from espresso.model.errors import DatabaseNotFound, EspressoError
from espresso.model.partitions import Position
from espresso.model.times import moment
from espresso.worker import Worker

_LONGEST_PAUSE_SECONDS = 600.0
_BOOTSTRAP = ".bootstrap"

_log = logging.getLogger(__name__)


class Retention:
    """The controller's. `seconds` is --backup-retention, and `age` is --log-age."""

    def __init__(
        self,
        view: View,
        gateway: Gateway,
        clock: Clock,
        location: Location,
        seconds: float,
        age: float | None,
    ) -> None:
        self._gateway = gateway
        self._view = view
        self._clock = clock
        self._location = location
        self.window = MovingWindow(view.coordinator, clock, seconds, age)
        self.pause = min(seconds / 2, age / 8 if age else inf, _LONGEST_PAUSE_SECONDS)
        self.worker = Worker()
        self._upkeep, self._rewriting = Upkeep(self.worker), asyncio.Lock()
        self._merged_at: dict[str, object] = {}

    async def expire(self) -> None:
        if not self._clock.is_checked():
            return
        window = await self.window.advance()
        before = moment(window.start)
        for database in list(self._view.databases.values()):
            with left_for_later():
                await self._expire_snapshots(database, window)
            with left_for_later():
                await self._expire_history(database, window)
            with left_for_later():
                for backups in registries_of(self._view, database):
                    await _forget_damage(backups, before)
        await self._expire_deleted(before)

    async def merge(self) -> None:
        """Only where something has been committed, so an idle database costs no call."""
        for database in list(self._view.databases.values()):
            with left_for_later():
                every = range(database.partitions)
                heads = await self._gateway.heads(database, every, needs_lease=False)
                if heads != self._merged_at.get(database.id):
                    async with self._rewriting:
                        await self._upkeep.merge(await self._archive_of(database))
                    self._merged_at[database.id] = heads

    async def _archive_of(self, database: Database) -> Archive:
        archive = Archive.of(self._location, database.name, database.id)
        await asyncio.to_thread(archive.refresh)
        return archive

    async def _expire_history(self, database: Database, window: policy.Window) -> None:
        """Images go before entries, so none is left that the archive no longer goes on from."""
        timelines: dict[int, list[Timeline]] = {}
        floors: dict[int, dict[int, int]] = {}
        async with self._rewriting:
            archive = await self._archive_of(database)
            heads = await self._heads_if_damaged(archive, window)
            for p, backups in enumerate(registries_of(self._view, database)):
                with left_for_later():
                    timelines[p] = await asyncio.to_thread(archive.timelines, p)
                    floors[p] = await self._expire_images(archive, p, timelines[p], backups, window)
            every = {(p, history): scn for p in floors for history, scn in floors[p].items()}
            await self._upkeep.expire(archive, every, window.start, must_erase=bool(window.age))
            await asyncio.to_thread(_expire_drafts, archive, moment(window.start))
            if len(floors) == database.partitions:
                is_whole = all(
                    p in heads and policy.lacks_nothing(timelines[p], floors[p], heads[p])
                    for p in floors
                )
                await asyncio.to_thread(_expire_unreadable, archive, window, is_whole)
                start = min(window.start, start_of(timelines.values(), database.record.created_at))
                folder = archive.definitions_folder
                await asyncio.to_thread(definitions.expire, self._location, folder, start)

    async def _heads_if_damaged(
        self, archive: Archive, window: policy.Window
    ) -> dict[int, Position]:
        """Only the masters know whether an unreadable object held a partition's last entries."""
        if not any(backup_files.is_older(n, moment(window.start)) for n in archive.unreadable):
            return {}
        heads = await flush(self._view, self._gateway, archive.id)
        await asyncio.to_thread(archive.refresh)
        return heads

    async def _expire_images(
        self,
        archive: Archive,
        partition: int,
        timelines: list[Timeline],
        backups: BackupRegistry,
        window: policy.Window,
    ) -> dict[int, int]:
        """Returns, by history, the SCN through which entries may go now."""

        def position_at(history: int, time: int) -> int | None:
            entry = archive.last_stamped(partition, history, time)
            return entry.scn if entry else None

        scrub = self._view.scrubs_of(archive.id).get("backups")
        said = [*backups.state.damaged, *(scrub.findings if scrub else ())]
        damaged = set(map(backup_files.id_in, said))
        expiry = await asyncio.to_thread(policy.expiry_of, timelines, position_at, window, damaged)
        before = moment(window.start)
        whole = {image.id for timeline in timelines for image in timeline.images}

        def remove(state: PartitionBackups) -> None:
            announced = {backup.id for backup in state.announced}
            read = (b.id for b in (*state.announced, *state.superseded) if b.has_bootstrap)
            streamed = {*read, *(backup.id for backup in state.announced[:2])}

            def is_expired(id: str) -> bool:
                is_remnant = id not in whole and backup_files.is_older(id, before)
                return id not in announced and (id in expiry.images or is_remnant)

            backup_files.remove(self._location, backups.folder, is_expired)
            for name in self._location.names(backups.folder):
                id = name.removesuffix(_BOOTSTRAP)
                if id != name and id in whole and id not in streamed:
                    self._location.remove(f"{backups.folder}/{name}")

        def struck(state: PartitionBackups) -> dict[str, object]:
            return {"announced": tuple(b for b in state.announced if b.id not in expiry.images)}

        await asyncio.to_thread(remove, backups.state)
        if any(backup.id in expiry.images for backup in backups.state.announced):
            await backups.edit(struck)
            await asyncio.to_thread(remove, backups.state)
        if expiry.wanted:
            await backups.ask_for(Position(timelines[-1].history, expiry.wanted))
        return expiry.floors

    async def _expire_deleted(self, before: datetime) -> None:
        """Age counts from the deletion, as an idle database's newest backups may be of any age."""
        location, deleted = self._location, dict(self._view.deleted)
        spared = {database.name for database in self._view.databases.values()}
        for id, name in deleted.items():
            path = records.database_path(id)
            record = await compare_and_set.read(self._view.coordinator, path, DatabaseRecord)
            if record and record.deleted_at < before.timestamp():
                with left_for_later():
                    await asyncio.to_thread(_expire_claimed, location, name, id, before, ())
                    await asyncio.to_thread(_expire_deleted, location, name, id)
            else:
                spared.add(name)
        for name in set(deleted.values()) - spared:
            with left_for_later():
                own = ids_named(self._view, name)
                await asyncio.to_thread(_expire_unclaimed, location, name, own, before, ())

    async def remove_superseded(self) -> None:
        for database in list(self._view.databases.values()):
            for partition in range(database.partitions):
                with suppress(EspressoError):  # One partition must not delay the others.
                    await self._remove_unusable(database, partition)

    async def _remove_unusable(self, database: Database, partition: int) -> None:
        """Readers of a backup pin the log after it, so if that log is gone, it has no reader."""
        backups = BackupRegistry(self._view, database, partition)
        if not (superseded := backups.state.superseded):
            return
        head = (await self._gateway.heads(database, [partition]))[partition]
        oldest = Position(head.history, head.horizon)
        if ids := {backup.id for backup in superseded if not goes_on_from(backup, oldest)}:
            # One that bridges a gap in the archive is left to the retention.
            archive = await self._archive_of(database)
            shortcuts = {
                image.id
                for timeline in await asyncio.to_thread(archive.timelines, partition)
                for image in timeline.images
                if image.id in ids and policy.is_shortcut(timeline, image)
            }
            await asyncio.to_thread(
                backup_files.remove, self._location, backups.folder, shortcuts.__contains__
            )
            await backups.edit(
                lambda state: {"superseded": tuple(b for b in state.superseded if b.id not in ids)}
            )

    async def _expire_snapshots(self, database: Database, window: policy.Window) -> None:
        before = moment(window.start)

        def without_old(round: BackupRound | None) -> BackupRound:
            if round is None:
                raise DatabaseNotFound("The database has just been deleted.")
            is_old = partial(backup_files.is_older, moment=before)
            kept = policy.kept_snapshots(round.snapshots, round.unasked, is_old)
            if window.age:
                erased = moment(window.now - window.age)
                kept = tuple(id for id in kept if not backup_files.is_older(id, erased))
            return structs.replace(
                round,
                snapshots=kept,
                is_erased=bool(round.id) and round.is_finished and round.id not in kept,
            )

        if (seen := self._view.rounds.get(database.id)) is None:
            return
        location, name, id = self._location, database.name, database.id
        path, round = records.round_path(id), None
        with left_for_later():
            round = await compare_and_set.edit(
                self._view.coordinator, path, BackupRound, without_old
            )
        if expired := set(seen.snapshots) - set(without_old(seen).snapshots):
            await asyncio.to_thread(backup_files.remove, location, name, expired.__contains__)
            claims = backup_files.claims_folder(name, id)
            await asyncio.to_thread(backup_files.remove, location, claims, expired.__contains__)
        if round is None:
            return
        kept, own = {round.id, *round.snapshots}, ids_named(self._view, name)
        await asyncio.to_thread(_expire_claimed, location, name, id, before, kept)
        await asyncio.to_thread(_expire_unclaimed, location, name, own, before, kept)
        await asyncio.to_thread(_claim_listed, location, name, id, round.snapshots)


@contextmanager
def left_for_later() -> Iterator[None]:
    """What fails is tried again in the next pass, and does not stop the rest of this one."""
    try:
        yield
    except LocationError as error:
        _log.warning("Old backups are left for later: %s", error)
    except (EspressoError, StepFailed) as error:
        _log.debug("A chore is left for later: %s", error)


async def _forget_damage(backups: BackupRegistry, before: datetime) -> None:
    """A damaged backup or a gap is reported for as long as it lies within the retention."""

    def recent(state: PartitionBackups) -> dict[str, object]:
        is_old = partial(backup_files.is_older, moment=before)
        return {
            "damaged": tuple(d for d in state.damaged if not is_old(backup_files.id_in(d))),
            "gaps": tuple(gap for gap in state.gaps if moment(gap.until) >= before),
        }

    if recent(backups.state) != {"damaged": backups.state.damaged, "gaps": backups.state.gaps}:
        await backups.edit(recent)


def _expire_unreadable(archive: Archive, window: policy.Window, is_whole: bool) -> None:
    """While entries are missing, such an object may have them, and stays to be named or mended."""
    if is_whole:
        before = window.start
    elif window.age:
        before = window.now - window.age
    else:
        return
    for name in archive.unreadable:
        if backup_files.is_older(name, moment(before)):
            archive.location.remove(f"{archive.folder}/{name}")


def _expire_drafts(archive: Archive, before: datetime) -> None:
    """They are left by writers that were killed."""
    for name in archive.location.names(archive.folder):
        if name.endswith(DRAFT_SUFFIX) and backup_files.is_older(name, before):
            archive.location.remove(f"{archive.folder}/{name}")


def _expire_deleted(location: Location, name: str, id: str) -> None:
    for folder in backup_files.partition_folders(location, name, id):
        backup_files.remove(location, folder, lambda _: True)
    location.remove(objects.folder_of(name, id))
    location.remove(definitions.folder_of(name, id))


def _expire_claimed(
    location: Location, name: str, id: str, before: datetime, kept: Container[str]
) -> None:
    """The claim is removed last, so that a crash never leaves a snapshot that nobody owns."""
    claims = backup_files.claims_folder(name, id)
    for snapshot in location.names(claims):
        if snapshot not in kept and backup_files.is_older(snapshot, before):
            location.remove(f"{name}/{snapshot}")
            location.remove(f"{claims}/{snapshot}")


def _expire_unclaimed(
    location: Location, name: str, own: set[str], before: datetime, kept: Iterable[str]
) -> None:
    """Snapshots of format 1 have no claim. They are ours if no other cluster has used the name."""
    # Snapshots are listed first, so the backups and the claim that came before one are seen too.
    old = {id for id in location.names(name) if backup_files.is_older(id, before)}.difference(kept)
    if old and own.issuperset(ids := backup_files.database_ids(location, name)):
        claims = (location.names(backup_files.claims_folder(name, id)) for id in ids)
        for snapshot in old.difference(*claims):
            location.remove(f"{name}/{snapshot}")


def _claim_listed(location: Location, name: str, id: str, listed: Iterable[str]) -> None:
    """Claims snapshots of format 1, so that they still expire once the coordinator forgets them."""
    for snapshot in set(listed).difference(location.names(backup_files.claims_folder(name, id))):
        backup_files.claim(location, name, id, snapshot)
