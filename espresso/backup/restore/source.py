"""Chooses the database whose backups a restore reads.

Backups are filed by name, and a name may have been given to several databases: in turn, or in
clusters that share the location. A restore never guesses between them.
"""

import asyncio
from contextlib import suppress
from datetime import datetime

from msgspec import Struct, structs, to_builtins

from espresso.backup import backup_files
from espresso.backup.archive import definitions, objects
from espresso.backup.location import SUCCESS, Location
from espresso.backup.registry import BackedUpDefinition, ids_named
from espresso.cluster.metadata import compare_and_set, records
from espresso.cluster.metadata.records import DatabaseRecord
from espresso.cluster.metadata.view import View
from espresso.model.errors import BackupDamaged, Conflict, NotFound, SetupError
from espresso.model.times import microseconds, moment, time_text

_MOST_NAMED = 20
"""How many candidates an error's text names. Its `databases` has them all."""


class AmbiguousRestore(Conflict):
    code = "ambiguous_restore"


class Candidate(Struct, frozen=True):
    """A database that has had the name, as the user is shown it in order to choose."""

    id: str
    first: datetime | None = None
    last: datetime | None = None
    """The times of the first and the last that is stored of it. None if nothing is."""
    cluster: str | None = None
    datacenter: str | None = None
    """Both are unknown for another cluster's backups of format 1."""
    is_own: bool = False
    is_live: bool = False

    def __str__(self) -> str:
        own = f"{'live in' if self.is_live else 'deleted from'} this cluster"
        whose = own if self.is_own else "of another cluster"
        where = f" ({self.cluster}, datacenter {self.datacenter})" if self.cluster else ""
        if not (self.first and self.last):
            return f"{self.id}, {whose}{where}, with no backup"
        first, last = (time_text(microseconds(time)) for time in (self.first, self.last))
        return f"{self.id}, {whose}{where}, backed up from {first} to {last}"


async def choose(
    view: View,
    location: Location,
    name: str,
    before: datetime | None,
    id: str | None,
    *,
    only_own: bool,
) -> str:
    """The database's id. With `only_own`, another cluster's is taken only by its `id`."""
    stored = await asyncio.to_thread(_candidates, location, name)
    if not stored:
        raise await asyncio.to_thread(_no_backup, location, name)
    if id is not None and id in stored:
        return id
    own = ids_named(view, name)
    # With a time before them all, the restore itself says what is kept.
    begun = {c.id for c in stored.values() if before and c.first and c.first <= before} or {*stored}
    meant = await _own_choices(view, own, begun, before) if only_own else begun
    if id is None and len(meant) == 1 and meant <= stored.keys():
        return meant.pop()

    found = sorted(stored.values(), key=lambda each: (each.first, each.id), reverse=True)
    found[:0] = map(Candidate, meant - stored.keys())
    found = [_as_own(view, each) if each.id in own else each for each in found]
    listed, databases = "; ".join(map(str, found[:_MOST_NAMED])), to_builtins(found)
    if id is not None:
        raise NotFound(
            f"There is no backup of '{name}' with the id {id!r:.40}. There are: {listed}.",
            databases=databases,
        )
    raise AmbiguousRestore(
        f"'{name}' could mean several databases, or another cluster's, so nothing was restored. "
        f"Choose one with --id, or `id` in the request: {listed}.",
        databases=databases,
    )


async def _own_choices(
    view: View, own: set[str], backed_up: set[str], before: datetime | None
) -> set[str]:
    """Which of this cluster's databases may be meant.

    The live one counts even with no backup, unless another still had the name at `before`.
    """
    choices, deleted_later = own & backed_up, set()
    for id in choices & view.deleted.keys():
        path = records.database_path(id)
        record = await compare_and_set.read(view.coordinator, path, DatabaseRecord)
        if before and record and record.deleted_at > before.timestamp():
            deleted_later.add(id)
    live = own & view.databases.keys()
    return deleted_later | (choices & live) if deleted_later else choices | live


def _candidates(location: Location, name: str) -> dict[str, Candidate]:
    found = (_describe(location, name, id) for id in backup_files.database_ids(location, name))
    return {candidate.id: candidate for candidate in found if candidate}


def _describe(location: Location, name: str, id: str) -> Candidate | None:
    folders = backup_files.partition_folders(location, name, id)
    backups = [f"{f}/{backup}" for f in folders for backup in backup_files.backup_ids(location, f)]
    archived = filter(objects.is_object, location.names(objects.folder_of(name, id)))
    times = [objects.time_of(backup_files.id_in(path)) for path in (*backups, *archived)]
    definition = _definition(location, name, id, backups)
    if definition and definition.record.created_at:
        times += moment(definition.record.created_at), moment(definition.record.revised_at)
    if not times:
        return None
    where = (definition.cluster, definition.datacenter) if definition else (None, None)
    return Candidate(id, min(times), max(times), *where)


def _definition(
    location: Location, name: str, id: str, backups: list[str]
) -> BackedUpDefinition | None:
    """The newest that can be read."""
    folder = definitions.folder_of(name, id)
    for revision in reversed(definitions.revisions(location, folder)):
        with suppress(BackupDamaged, SetupError):
            return definitions.read(location, folder, revision).definition
    for backup in sorted(backups, key=backup_files.id_in, reverse=True):
        with suppress(BackupDamaged, SetupError):
            return BackedUpDefinition.in_manifest(backup_files.read_manifest(location, backup))
    return None


def _as_own(view: View, candidate: Candidate) -> Candidate:
    return structs.replace(
        candidate,
        cluster=view.cluster,
        datacenter=view.datacenter,
        is_own=True,
        is_live=candidate.id in view.databases,
    )


def _no_backup(location: Location, name: str) -> NotFound:
    if _has_only_snapshots(location, name):
        return NotFound(
            f"There is no backup of '{name}' in {location.shown}: its Avro snapshots are not "
            "backups. Those are in a cluster's --backups location, by default the folder 'backups' "
            "in its data folder. Restore from there, or load the files with `espresso import`."
        )
    held = _what_is_in(location, name)
    return NotFound(f"There is no backup of '{name}' in {location.shown}, {held}")


def _what_is_in(location: Location, name: str) -> str:
    root = backup_files.ROOT
    known = location.names(root)
    if name in known:
        return "which has its folder but nothing in it to restore. Give another --from."
    if known:
        listed = ", ".join(known)
        return f"which has backups of {listed:.300}. Check the name, or give another --from."
    state = "holds no backups at all" if location.exists() else "does not exist"
    return (
        f"which {state}. Give --from a cluster's --backups location: the folder that has "
        f"'{root}' in it, by default 'backups' in the data folder."
    )


def _has_only_snapshots(location: Location, name: str) -> bool:
    """Whether this is what `snapshot --to` made, or a database's or a snapshot's folder in it."""
    names = location.names("")
    return backup_files.ROOT not in names and (
        SUCCESS in names or any(map(backup_files.time_of, [*names, *location.names(name)]))
    )
