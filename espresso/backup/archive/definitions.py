"""The archive's definitions: a file for each revision that changed a database's tables or settings.

    _backups/{database}/{database id}/definitions/{revision}

Any node may write one, since a revision has only one definition. Every function here blocks.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct, json

from espresso.backup import backup_files
from espresso.backup.archive import objects
from espresso.backup.location import Location
from espresso.backup.registry import BackedUpDefinition
from espresso.model.errors import BackupDamaged


class Archived(Struct, frozen=True):
    definition: BackedUpDefinition
    previous: int | None
    """The revision that was archived before it, so that the loss of that one shows."""
    time: int
    """When it was archived. Only this dates a definition of format 1."""


def folder_of(database: str, id: str) -> str:
    return f"{backup_files.ROOT}/{database}/{id}/definitions"


def revisions(location: Location, folder: str) -> list[int]:
    """Oldest first."""
    return sorted(int(name) for name in location.names(folder) if name.isdecimal())


def read(location: Location, folder: str, revision: int) -> Archived:
    path = f"{folder}/{revision}"
    try:
        return json.decode(objects.unseal(location.read(path), path), type=Archived)
    except FileNotFoundError:
        raise BackupDamaged(f"The archive's file {path} is missing.") from None


def store(
    location: Location, folder: str, definitions: Iterable[BackedUpDefinition], now: int
) -> int:
    """Writes those that say something new. Returns the revision that stands for the last."""
    stored, standing = revisions(location, folder), 0
    for definition in definitions:
        previous = max((r for r in stored if r <= definition.revision), default=None)
        if previous is not None and _says_the_same(location, folder, previous, definition):
            standing = previous
            continue
        standing = definition.revision
        archived = Archived(definition, None if previous == standing else previous, now)
        location.write(f"{folder}/{standing}", objects.seal(json.encode(archived)))
        stored.append(standing)
    return standing


def expire(location: Location, folder: str, time: int) -> None:
    """Removes those that had been replaced by a time, oldest first."""
    stored, standing = revisions(location, folder), 0
    for place, revision in enumerate(stored[1:], start=1):
        with suppress(BackupDamaged):
            if read(location, folder, revision).definition.record.revised_at > time:
                break
            standing = place
    for revision in stored[:standing]:
        location.remove(f"{folder}/{revision}")


def _says_the_same(
    location: Location, folder: str, revision: int, definition: BackedUpDefinition
) -> bool:
    """Most revisions only move replicas, which a definition here does not show."""
    try:
        return read(location, folder, revision).definition.record == definition.record
    except BackupDamaged:
        return False
