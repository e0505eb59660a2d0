"""Reads back what a database has in the backup location, and asks for an image past any damage.

No file can be made again once it is damaged. But a new image makes the present restorable without
it, and the finding stays until the retention has passed that image.
"""

import asyncio

from espresso.backup import backup_files
from espresso.backup.archive import definitions, objects
from espresso.backup.archive.flush import flush
from espresso.backup.archive.reader import Archive
from espresso.backup.archive.timeline import Timeline
from espresso.backup.location import Location
from espresso.backup.registry import BackedUpDefinition, BackupRegistry, registries_of
from espresso.backup.window import stored_record
from espresso.cluster.clock import Clock
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import ScrubKind
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.cluster.rpc.messages import GetStatus
from espresso.model.errors import BackupDamaged, SetupError
from espresso.model.partitions import Position
from espresso.model.scn import describe_scn
from espresso.scrub import files
from espresso.scrub.continuity import Hole, first_needed, holes_in

_PUT_BACK = "Check the backup location, and put back a whole copy if you have one."
_WITHOUT_IMAGE = "If not, remove the image and its manifest."
_WITHOUT_PIECE = "Without it, the moments from there to the next image cannot be restored."


class BackupCheck:
    """Its subjects: `definitions`, `entries PARTITION`, `image PARTITION ID`, `object NAME`."""

    kind: ScrubKind = "backups"

    def __init__(self, view: View, gateway: Gateway, clock: Clock, location: Location) -> None:
        self._view, self._gateway, self._clock, self._location = view, gateway, clock, location

    async def subjects(self, database: Database) -> list[str]:
        names = await asyncio.to_thread(self._location.names, self._archive(database).folder)
        found = ["definitions", *(f"object {name}" for name in names if objects.is_object(name))]
        for partition, backups in enumerate(registries_of(self._view, database)):
            ids = await asyncio.to_thread(backup_files.backup_ids, self._location, backups.folder)
            ids += [backup.id for backup in backups.state.announced]
            found += [f"entries {partition}", *(f"image {partition} {id}" for id in set(ids))]
        return found

    async def examine(self, database: Database, subject: str) -> str | None:
        archive = self._archive(database)
        try:
            match subject.split():
                case ["definitions"]:
                    await asyncio.to_thread(files.check_definitions, archive)
                case ["entries", partition]:
                    if holes := await self._holes(database, int(partition)):
                        raise _missing(archive, int(partition), holes)
                case ["image", partition, id]:
                    backups = BackupRegistry(self._view, database, int(partition))
                    is_announced = any(backup.id == id for backup in backups.state.announced)
                    path = backups.path(id)
                    await asyncio.to_thread(files.check_image, self._location, path, is_announced)
                case ["object", name]:
                    await asyncio.to_thread(files.check_object, archive, name)
        except (BackupDamaged, SetupError) as error:  # One changed bit can make a newer format.
            cost = _WITHOUT_IMAGE if subject.startswith("image") else _WITHOUT_PIECE
            return f"{error.detail} {_PUT_BACK} {cost}"
        return None

    async def mend(self, database: Database, subject: str) -> None:
        archive = self._archive(database)
        match subject.split():
            case ["definitions"]:
                present = [BackedUpDefinition.of(database, self._view)]
                folder = archive.definitions_folder
                await asyncio.to_thread(
                    definitions.store, self._location, folder, present, self._clock.now()
                )
            case ["entries", partition]:
                history = self._view.current_partition(database.id, int(partition)).history
                for hole in (await self._holes(database, int(partition)))[-1:]:
                    await self._ask(database, int(partition), Position(history, hole.through))
            case ["image", partition, id]:
                await self._replace(database, int(partition), id)
            case ["object", name]:
                # With a header that was never read, it is a hole, and is mended as one.
                await asyncio.to_thread(archive.refresh)
                for run in header.runs if (header := archive.headers.get(name)) else ():
                    end = Position(run.history, run.summary.through)
                    await self._ask(database, run.partition, end)

    async def _holes(self, database: Database, partition: int) -> list[Hole]:
        record = self._view.current_partition(database.id, partition)
        archive, end = self._archive(database), await self._archived_through(database, partition)
        await asyncio.to_thread(archive.refresh)
        timelines = {t.history: t for t in await asyncio.to_thread(archive.timelines, partition)}
        timeline = timelines.get(record.history) or Timeline(record.history, (), ())
        # Not today's setting: a shorter retention may have removed more.
        window_start = (await stored_record(self._view.coordinator)).expired_before
        is_from_empty = database.record.created_at > window_start and not (
            database.record.is_restored or record.began_at
        )
        if (start := first_needed(timeline, window_start, is_from_empty=is_from_empty)) is None:
            return []
        gaps = BackupRegistry(self._view, database, partition).state.gaps
        through = end.scn if end and end.history == record.history else 0
        return list(holes_in(timeline, start, through, gaps))

    async def _archived_through(self, database: Database, partition: int) -> Position | None:
        """The loss of a last object shows only to its master. If that is busy, the next will."""
        master = self._view.master_of(database.id, partition)
        state = (await self._gateway.call(master, GetStatus())).archiving.get(database.id)
        if state is None or state.lag or state.error:
            return None
        return (await flush(self._view, self._gateway, database.id)).get(partition)

    async def _replace(self, database: Database, partition: int, id: str) -> None:
        """An image that is no longer announced has newer ones already."""
        backups = BackupRegistry(self._view, database, partition)
        for backup in backups.state.announced:
            if backup.id == id:
                await self._ask(database, partition, Position(backup.history, backup.scn))
                await backups.edit(
                    lambda state: {"announced": tuple(b for b in state.announced if b.id != id)}
                )

    async def _ask(self, database: Database, partition: int, oldest: Position) -> None:
        if oldest.history == self._view.current_partition(database.id, partition).history:
            await BackupRegistry(self._view, database, partition).ask_for(oldest)

    def _archive(self, database: Database) -> Archive:
        return Archive.of(self._location, database.name, database.id)


def _missing(archive: Archive, partition: int, holes: list[Hole]) -> BackupDamaged:
    after, through = map(describe_scn, holes[0])
    more = f", and in {len(holes) - 1} more places" if holes[1:] else ""
    return BackupDamaged(
        f"A file of {archive.folder} is missing, with the entries of partition {partition} after "
        f"{after} through {through}{more}."
    )
