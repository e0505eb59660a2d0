"""Makes the *seeds* of a restore: an image of each partition as it was at the chosen moment.

They are filed as the new database's first backups, so its replicas load them as they would any
other, and it can itself be restored from the start. This runs in a worker process.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import json, structs

from espresso.backup import backup_files, images, tails
from espresso.backup.archive.objects import NEVER
from espresso.backup.archive.reader import Archive
from espresso.backup.archive.timeline import EMPTY, Image, start_of
from espresso.backup.images import ImageHeader
from espresso.backup.location import Location
from espresso.backup.registry import BackedUpDefinition
from espresso.backup.restore.cuts import Cut, Cutter, Unreachable
from espresso.backup.restore.definitions import DefinitionHistory
from espresso.backup.restore.transactions import make_whole
from espresso.cluster.catalog.tables import with_reprieves
from espresso.cluster.clock import TOLERANCE
from espresso.cluster.metadata.records import Backup, DatabaseRecord
from espresso.model.entries import NOT_RESTORED, Row, owning_table
from espresso.model.errors import BackupDamaged, NotFound, Unavailable
from espresso.model.partitions import Position, new_history
from espresso.model.scn import SEEDED
from espresso.model.times import time_text
from espresso.schema.catalog import Catalog

_MOST_ATTEMPTS = 20


@dataclass(frozen=True, slots=True)
class Order:
    """What to restore, and where the seeds go."""

    source: Location
    database: str
    id: str
    before: int | None
    heads: dict[int, Position]
    live: BackedUpDefinition | None
    """These two are what the cluster knows of a database that it still has."""
    ends_expiry: bool
    target: Location
    new_name: str
    new_id: str
    cluster: str
    datacenter: str
    now: int
    scratch: Path

    def renamed(self, old: DatabaseRecord) -> DatabaseRecord:
        """The new database's record, but for its replicas."""
        return structs.replace(
            old,
            name=self.new_name,
            is_restored=True,
            is_copy=old.is_copy or self.new_name != old.name,
            inbound=(),
            created_at=self.now,
            revised_at=self.now,
        )


@dataclass(frozen=True, slots=True)
class Seeded:
    """One partition."""

    seed: Backup
    base: str | None
    """The path of the image that replay began from."""
    scn: int
    time: int
    """The SCN that it reached, and the time of its last change; 0 if it has had none."""


@dataclass(slots=True)
class Seeds:
    definition: BackedUpDefinition
    time: int
    """The moment that they show."""
    partitions: list[Seeded] = field(default_factory=list)
    expired: int = 0
    """The documents that were there at that moment, and whose time has come since."""
    damaged: list[str] = field(default_factory=list)
    """What was found damaged or out of reach, and could be done without."""


class _TryAgain(Exception):
    """Something has been learned that changes the plan."""


def make_seeds(order: Order) -> Seeds:
    """Leaves no file behind if it fails."""
    try:
        return _Seeder(order).run()
    except Exception:
        with suppress(Unavailable):
            remove_seeds(order)
        raise


def remove_seeds(order: Order) -> None:
    order.target.remove(f"{backup_files.ROOT}/{order.new_name}/{order.new_id}")


class _Seeder:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._archive = archive = Archive(order.source, order.database, order.id)
        archive.refresh()
        self._definitions = DefinitionHistory(archive, order.live, order.now)
        self._damaged = [error.detail for error in archive.unreadable.values()]
        self._bad_images: set[tuple[int, str]] = set()
        self._least_revision = 0
        known = max(self._definitions.known.values(), key=lambda d: d.revision, default=None)
        folders = backup_files.partition_folders(order.source, order.database, order.id)
        found = {p: archive.images(p, self._damaged) for p in map(_partition_in, folders)}
        of_images = (self._definition_of(p, image) for p in found for image in found[p])
        if (known := known or next(of_images, None)) is None:
            raise self._refusal(" ".join(self._definitions.lost.values()), None)
        self._newest = known.record
        self._images = [found.get(p, []) for p in range(len(known.record.placement))]
        self._cutter = Cutter(
            archive, self._images, order.heads, known.record.created_at, order.now
        )
        runs = [run for header in archive.headers.values() for run in header.runs]
        first = min((run.summary.earliest for run in runs if run.size), default=0)
        created = known.record.created_at or first
        if created > order.now:  # It was made by a clock that has been set back since.
            created = min(created, first or order.now)
        self._start = start_of(map(self._cutter.timelines, range(len(self._images))), created)
        taken = (image.time for own in self._images for image in own)
        ends = (max(run.until, run.summary.latest) for run in runs)
        self._end = max([self._start, self._newest.revised_at, *taken, *ends])
        if len(order.heads) == len(self._images):
            self._end = max(self._end, order.now)

    def run(self) -> Seeds:
        before = self._order.before
        if before is not None:
            self._require_kept(before)
        try:
            return self._seeds(before, is_trial=False)
        except Unreachable as failure:
            raise self._refusal(failure.cause, self._furthest(failure.limit)) from None

    def _require_kept(self, time: int) -> None:
        if not self._start <= time <= max(self._end, self._order.now + TOLERANCE):
            advice = "a later --before" if time < self._start else "no --before for all of it"
            first, last = time_text(self._start), time_text(self._end)
            raise NotFound(
                f"'{self._order.database}' cannot be restored to {time_text(max(time, 0))}: what "
                f"is kept runs from {first} to {last}. Give {advice}.",
                first=first,
                last=last,
            )

    def _furthest(self, limit: int) -> int | None:
        """The latest time up to a limit that can be restored. It is tried, so as to be sure."""
        time = min(limit, self._order.before or NEVER, self._end)
        for _ in range(_MOST_ATTEMPTS):
            if time < self._start:
                break
            try:
                self._seeds(time, is_trial=True)
            except Unreachable as failure:
                time = min(failure.limit, time - 1)
            else:
                return time
        return None

    def _refusal(self, cause: str, furthest: int | None) -> BackupDamaged:
        named = [cause, *(damage for damage in self._damaged if damage not in cause)]
        advice = "No earlier time can be restored either."
        if furthest is not None:
            advice = f"A restore can go as far as --before {time_text(furthest)}."
        return BackupDamaged(
            " ".join(["Nothing was restored.", *named, advice]),
            damaged=named,
            last=furthest and time_text(furthest),
        )

    def _seeds(self, time: int | None, *, is_trial: bool) -> Seeds:
        self._least_revision = 0
        while True:
            try:
                return self._attempt(time, is_trial)
            except FileNotFoundError:
                self._archive.refresh()  # A merge has replaced an object.
            except _TryAgain:
                pass
            remove_seeds(self._order)

    def _attempt(self, time: int | None, is_trial: bool) -> Seeds:
        cuts = [self._cut(partition, time) for partition in range(len(self._images))]
        try:
            make_whole(self._archive, cuts)
        except BackupDamaged as error:
            raise Unreachable(error.detail, self._before_damage(error)) from None
        shown = self._end if time is None else min(time, self._end)
        judged_at = shown if time is None else time
        if time is None and any(table.has_expiry for table in self._newest.tables.values()):
            writes = (run.summary.last_write[1] for cut in cuts for run in cut.timeline.runs)
            completed = (part.span.time for cut in cuts for part in cut.parts)
            judged_at = max([self._start, *writes, *completed])
            for cut in cuts:
                self._cutter.before_last_expiries(cut, judged_at)
        whole_until = min(shown, *(cut.whole_until for cut in cuts))
        seeds = Seeds(self._definition(cuts, time), whole_until, damaged=[*self._damaged])
        seeds.damaged += self._dropped_in_format_1(cuts, seeds.definition, time)
        seeds.damaged += [
            f"The master of partition {cut.partition} did not answer, so its last writes may not "
            "have been archived. To be sure of them, restore again once it is back."
            for cut in cuts
            if self._order.live and self._cutter.may_lack_writes(cut, time)
        ]
        catalog = seeds.definition.compiled().catalog
        if self._order.ends_expiry:
            record = _without_expiry(seeds.definition.record, judged_at)
            seeds.definition = structs.replace(seeds.definition, record=record)
        for cut in cuts:
            with backup_files.workspace(self._order.scratch) as folder:
                image, latest, stamp = self._replay(cut, folder)
                if not is_trial:
                    rows = self._rows(
                        tails.rows_after(image, folder / "tail"), seeds, catalog, judged_at
                    )
                    seed = self._store(cut.partition, rows, latest, seeds.definition, folder)
                    base = self._path(cut.partition, cut.base) if image else None
                    seeds.partitions.append(Seeded(seed, base, cut.scn, stamp))
        return seeds

    def _cut(self, partition: int, time: int | None) -> Cut:
        without = {id for number, id in self._bad_images if number == partition}
        cut = self._cutter.cut(partition, time, without)
        # With no entry and no image it is empty, unless its files are known to be lost.
        is_lost = not self._definitions.known or any(
            self._folder(partition) + "/" in d for d in self._damaged
        )
        if cut.base is EMPTY and not cut.timeline.runs and (is_lost or self._newest.is_restored):
            raise Unreachable(f"No whole backup is left of partition {partition}.", 0)
        return cut

    def _before_damage(self, error: BackupDamaged) -> int:
        headers = (h for name, h in self._archive.headers.items() if name in error.detail)
        return min((run.summary.earliest for h in headers for run in h.runs), default=1) - 1

    def _definition(self, cuts: list[Cut], time: int | None) -> BackedUpDefinition:
        for each in self._definitions.since(NEVER if time is None else time, self._of_bases(cuts)):
            if each.revision >= self._least_revision:
                return each
        cause = "The archive lacks the definition that its last entries were written under."
        raise Unreachable(
            " ".join([cause, *self._definitions.lost.values()]), self._newest.revised_at
        )

    def _of_bases(self, cuts: list[Cut]) -> list[tuple[int, BackedUpDefinition]]:
        bases = ((cut.partition, cut.base) for cut in cuts if cut.base is not EMPTY)
        return [(base.time, self._definition_of(partition, base)) for partition, base in bases]

    def _dropped_in_format_1(
        self, cuts: list[Cut], chosen: BackedUpDefinition, time: int | None
    ) -> list[str]:
        """Names the images' tables that may have had more by the time: a drop erased their log."""
        if time is None or not (dropped := self._definitions.dropped_by_the_upgrade(time)):
            return []
        of_bases, notes = self._of_bases(cuts), []
        backed_up = {table.id for _, each in of_bases for table in each.record.tables.values()}
        for id in sorted(backed_up & dropped.keys()):
            name = dropped[id]
            if id in chosen.record.dropped:
                taken = time_text(max(taken for taken, _ in of_bases))
                notes.append(
                    f"The table '{name}' was dropped under version 0.1, perhaps after this time. "
                    f"--before {taken} has it as of its last backup."
                )
            elif any(cut.scn > cut.base.scn for cut in cuts):
                notes.append(
                    f"The table '{name}' may lack the writes since its last backup, which version "
                    "0.1 erased when it was dropped."
                )
        return notes

    def _replay(self, cut: Cut, folder: Path) -> tuple[Path | None, int, int]:
        """Fetches the base and writes the tail. Also gives the last hybrid time, and stamp."""
        base, image, latest, stamp = cut.base, None, 0, cut.base.time
        if base is not EMPTY:
            path, image = self._path(cut.partition, base), folder / "base"
            try:
                latest = backup_files.fetch(self._order.source, path, image).about.time
            except BackupDamaged as error:
                self._damaged.append(error.detail)
                self._bad_images.add((cut.partition, base.id))
                raise _TryAgain from None
        scn = base.scn
        while scn < cut.scn:
            try:
                page = self._archive.entries_after(
                    cut.partition, Position(cut.timeline.history, scn)
                )
            except BackupDamaged as error:
                raise self._cutter.unreadable(cut, scn, error) from None
            if not page:
                raise self._cutter.missing(cut.partition, cut.timeline, scn + 1)
            entries = [entry for entry in page if entry.scn <= cut.scn and entry.changes]
            tails.add(folder / "tail", [c.row for entry in entries for c in entry.changes])
            latest = max([latest, *(entry.time for entry in entries)])
            scn, stamp = page[-1].scn, entries[-1].stamp if entries else stamp
        tails.add(folder / "tail", [change.row for part in cut.parts for change in part.changes])
        return image, max([latest, *(part.time for part in cut.parts)]), stamp

    def _rows(
        self, rows: Iterator[Row], seeds: Seeds, catalog: Catalog, then: int
    ) -> Iterator[Row]:
        """Those that the new database starts with. It counts the expired ones on the way."""
        now = self._order.now
        for row in rows:
            if row.table in NOT_RESTORED or owning_table(row) in catalog.dropped:
                continue
            if row.table < 0 and row.body is None:
                continue
            if catalog.predates(row):
                self._least_revision = seeds.definition.revision + 1
                raise _TryAgain
            if row.table > 0 and row.is_due(now) and not catalog.is_live(row, now):
                seeds.expired += catalog.is_live(row, then)
            yield row

    def _store(
        self, partition: int, rows: Iterator[Row], time: int, old: BackedUpDefinition, folder: Path
    ) -> Backup:
        order, image = self._order, folder / "seed"
        history, id = new_history(order.datacenter), backup_files.new_id(order.now)
        images.write(image, ImageHeader(history, SEEDED, SEEDED, time, 0), rows)
        record = order.renamed(old.record)
        new = BackedUpDefinition(0, record, old.schemas, order.cluster, order.datacenter)
        path = f"{backup_files.folder_of(order.new_name, order.new_id, partition)}/{id}"
        size = backup_files.store(order.target, path, image, json.encode(new))
        return Backup(id, history, SEEDED, "", 0, size=size)

    def _definition_of(self, partition: int, image: Image) -> BackedUpDefinition:
        manifest = backup_files.read_manifest(self._order.source, self._path(partition, image))
        return BackedUpDefinition.in_manifest(manifest)

    def _folder(self, partition: int) -> str:
        return backup_files.folder_of(self._order.database, self._order.id, partition)

    def _path(self, partition: int, image: Image) -> str:
        return f"{self._folder(partition)}/{image.id}"


def _partition_in(folder: str) -> int:
    return int(folder.rpartition("/")[2])


def _without_expiry(record: DatabaseRecord, time: int) -> DatabaseRecord:
    """As if every table's expiry had been turned off at that time."""
    tables = {
        name: with_reprieves(
            table, structs.replace(table, ttl_seconds=None, expires_field=None), time
        )
        for name, table in record.tables.items()
    }
    return structs.replace(record, tables=tables)
