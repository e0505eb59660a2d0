"""Reads a database's archive, on any node and with no coordinator.

    archive = Archive.of(location, database.name, database.id)
    await asyncio.to_thread(archive.refresh)
    entries = await asyncio.to_thread(archive.entries_after, partition, position)

Every method blocks, and any thread may call it. Each goes by what the last `refresh` listed, and
refreshes by itself only if a merge has replaced an object since. Besides the errors that they name,
all may raise `LocationError`, and `BackupDamaged` with the name of a file.

The archive ends up to an interval before the log does. What follows `end` is in the master's log,
which is pinned there; or `flush.py` has it archived at once. Entries are as they were logged, with
system rows and with the rows of tables that have been dropped since.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from msgspec import structs

from espresso.backup import backup_files
from espresso.backup.archive import definitions, objects
from espresso.backup.archive.objects import NEVER, Block, Header, Run, Summary
from espresso.backup.archive.timeline import Image, Timeline, timelines_of
from espresso.backup.location import Location
from espresso.model.entries import Change, Entry, RowId
from espresso.model.errors import BackupDamaged, SetupError, Unavailable, history_gone
from espresso.model.partitions import Position
from espresso.model.times import microseconds

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_READERS = 4
_ATTEMPTS = 5


class StoredRun(NamedTuple):
    path: str
    run: Run


def _despite_merges(
    read: Callable[Concatenate["Archive", Arguments], T],
) -> Callable[Concatenate["Archive", Arguments], T]:
    """A merge writes its object before it removes any, so a new listing has the entries again."""

    @wraps(read)
    def retrying(archive: "Archive", /, *given: Arguments.args, **named: Arguments.kwargs) -> T:
        for _ in range(_ATTEMPTS):
            try:
                return read(archive, *given, **named)
            except FileNotFoundError:
                archive.refresh()
        raise Unavailable(f"The objects in {archive.folder} keep changing. Try again.")

    return retrying


class Archive:
    """One database's archive and images, as they were last listed."""

    def __init__(self, location: Location, database: str, id: str) -> None:
        self.location, self.database, self.id = location, database, id
        self.folder = objects.folder_of(database, id)
        self.definitions_folder = definitions.folder_of(database, id)
        self.headers: dict[str, Header] = {}
        """By the objects' names, oldest first."""
        self.unreadable: dict[str, BackupDamaged] = {}
        """The objects whose headers are damaged. Their entries count as missing."""
        self._runs: dict[int, list[StoredRun]] = {}
        self._images: dict[int, dict[str, Image]] = {}
        self._refreshing = threading.Lock()

    @staticmethod
    def of(location: Location, database: str, id: str) -> "Archive":
        """The one that this process shares, which has read most headers already."""
        return _shared(location.url, database, id)

    def refresh(self) -> None:
        """Lists the objects, and reads the headers of those that are new."""
        with self._refreshing:
            # Attempts share what they read, or a large archive would change during each of them.
            known = dict(self.headers)
            if any(self._try_to_list(known) for _ in range(_ATTEMPTS)):
                return
        raise Unavailable(f"The objects in {self.folder} keep changing. Try again.")

    # What is kept

    def runs(self, partition: int, history: int | None = None) -> list[StoredRun]:
        """In order of their first SCNs. They may overlap."""
        every = self._runs.get(partition, ())
        return [each for each in every if history in (None, each.run.history)]

    def end(self, partition: int, history: int) -> int:
        """The SCN of the last archived entry; 0 if there is none."""
        return max((run.summary.through for _, run in self.runs(partition, history)), default=0)

    def images(self, partition: int, damaged: list[str] | None = None) -> list[Image]:
        """Lists them afresh. Those whose manifests cannot be read are named in `damaged`."""
        known, found = self._images.get(partition, {}), {}
        folder = backup_files.folder_of(self.database, self.id, partition)
        for id in backup_files.backup_ids(self.location, folder):
            try:
                found[id] = known.get(id) or _image(self.location, folder, id)
            except BackupDamaged as error:
                if damaged is not None:
                    damaged.append(error.detail)
        self._images[partition] = found
        return list(found.values())

    def timelines(self, partition: int, damaged: list[str] | None = None) -> list[Timeline]:
        """One for each history that the partition has had, oldest first, with its images."""
        runs = (run for _, run in self.runs(partition))
        return timelines_of(runs, self.images(partition, damaged))

    # Entries

    @_despite_merges
    def entries_after(self, partition: int, after: Position) -> list[Entry]:
        """The next page, of about 256 KiB. The first entry's `previous` is `after.scn`.

        It is empty from `end` on. Raises `HistoryGone` if the next entry is not kept.
        """
        if after.scn >= self.end(partition, after.history):
            return []
        entries = self._block_with(partition, after.history, after.scn + 1)
        if entries is None:
            raise history_gone(partition)
        first, *rest = (entry for entry in entries if entry.scn > after.scn)
        # One marker may stand for several.
        return [first if first.changes else structs.replace(first, previous=after.scn), *rest]

    @_despite_merges
    def last_stamped(self, partition: int, history: int, time: int, after: int = 0) -> Entry | None:
        """The last archived entry with changes that is stamped after `after`, through `time`."""

        def may_have_it(summary: Summary) -> bool:
            return summary.earliest <= time and summary.latest > after

        for path, block in self.blocks_before(partition, history, NEVER, may_have_it):
            for entry in reversed(objects.read_block(self.location, path, block)):
                if entry.changes and after < entry.stamp <= time:
                    return entry
        return None

    def start(self, partition: int, history: int) -> int:
        """The SCN after which the archive holds every entry, through `end`."""
        stretches = Timeline(history, [r for _, r in self.runs(partition, history)], ()).stretches
        return stretches[-1].after if stretches else 0

    @_despite_merges
    def changes_of(
        self, partition: int, through: Position, row: RowId, limit: int
    ) -> list[tuple[Entry, Change]]:
        """A row's last changes at or before `through`, newest first, one for each entry.

        Fewer than `limit` means that the archive has no more. It passes over gaps, so compare the
        SCNs with `start` where a missing change would matter. To go on, give the last one's SCN
        minus 1. It reads 4 bytes for each change of any row, and only the blocks with this one.
        """
        found: list[tuple[Entry, Change]] = []
        wanted, (table, key), scn = objects.key_hash(*row), row, through.scn
        for path, run in self._newest_first(partition, through.history, scn):
            places = objects.places_of(wanted, objects.read_keys(self.location, path, run))
            index = objects.read_index(self.location, path, run) if places else []
            for block in reversed(objects.blocks_at(places, index)):
                if block.summary.after >= scn:
                    continue
                changes = {
                    entry.scn: (entry, change)
                    for entry in objects.read_block(self.location, path, block)
                    for change in entry.changes
                    if change.row.key == key and change.row.table == table and entry.scn <= scn
                }
                found += reversed(changes.values())
                if len(found) >= limit:
                    return found[:limit]
                scn = block.summary.after
        return found

    def blocks_before(
        self, partition: int, history: int, scn: int, is_wanted: Callable[[Summary], bool]
    ) -> Iterator[tuple[str, Block]]:
        """The wanted blocks that start before an SCN, newest first, each with its object's path.

        A run that is not wanted is not read. After a merge, this raises `FileNotFoundError`.
        """
        for path, run in self._newest_first(partition, history, scn):
            if is_wanted(run.summary):
                for block in reversed(objects.read_index(self.location, path, run)):
                    if block.summary.after < scn and is_wanted(block.summary):
                        yield path, block

    def _newest_first(self, partition: int, history: int, scn: int) -> Iterator[StoredRun]:
        """Runs that between them have all that is archived through an SCN."""
        runs = sorted(self.runs(partition, history), key=lambda each: -each.run.summary.through)
        for each in runs:
            if each.run.size and each.run.summary.after < scn:
                yield each
                scn = each.run.summary.after

    def _block_with(self, partition: int, history: int, scn: int) -> list[Entry] | None:
        """Where runs overlap, a whole copy makes up for a damaged one."""
        failure = None
        for path, run in self.runs(partition, history):
            if run.summary.after < scn <= run.summary.through:
                try:
                    blocks = _cached_index(self.location.url, path, run)
                    block = next(block for block in blocks if block.summary.through >= scn)
                    return objects.read_block(self.location, path, block)
                except BackupDamaged as error:
                    failure = error
        if failure:
            raise failure
        return None

    def _try_to_list(self, known: dict[str, Header]) -> bool:
        """False if an object went meanwhile, since the one that replaced it may not be listed."""
        names = list(filter(objects.is_object, self.location.names(self.folder)))
        unreadable, gone = {}, []

        def read(name: str) -> None:
            try:
                known[name] = objects.read_header(self.location, f"{self.folder}/{name}")
            except FileNotFoundError:
                gone.append(name)
            except BackupDamaged as error:
                unreadable[name] = error
            except SetupError as error:
                # A format that is too new may be one flipped bit, and must not stop all readers.
                unreadable[name] = BackupDamaged(error.detail)

        with ThreadPoolExecutor(_READERS) as readers:
            list(readers.map(read, [name for name in names if name not in known]))
        if gone:
            return False
        headers = {name: known[name] for name in names if name in known}
        runs = defaultdict(list)
        for name, header in headers.items():
            for run in header.runs:
                runs[run.partition].append(StoredRun(f"{self.folder}/{name}", run))
        for own in runs.values():
            own.sort(key=lambda each: (each.run.summary.after, each.run.summary.through))
        self.headers, self.unreadable, self._runs = headers, unreadable, runs
        return True


@lru_cache(maxsize=64)
def _shared(url: str, database: str, id: str) -> Archive:
    return Archive(Location(url), database, id)


@lru_cache(maxsize=32)
def _cached_index(url: str, path: str, run: Run) -> list[Block]:
    """A reader that pages through a run needs its index for every page."""
    return objects.read_index(Location(url), path, run)


def _image(location: Location, folder: str, id: str) -> Image:
    manifest, taken = backup_files.read_manifest(location, f"{folder}/{id}"), objects.time_of(id)
    about = manifest.about
    facts = about.history, about.changed, about.scn, manifest.size
    return Image(id, microseconds(taken), *facts, manifest.partners, manifest.locked_for)
