"""Chooses the definition, with its tables and schemas, that a database had at a time."""

from collections.abc import Iterable

from espresso.backup.archive import clock_falls, definitions
from espresso.backup.archive.clock_falls import Mark
from espresso.backup.archive.reader import Archive
from espresso.backup.registry import BackedUpDefinition
from espresso.backup.restore.cuts import Unreachable
from espresso.model.errors import BackupDamaged


class DefinitionHistory:
    """All of a database's archived definitions, and the revisions that are lost."""

    def __init__(self, archive: Archive, live: BackedUpDefinition | None, now: int) -> None:
        self.known = {live.revision: live} if live else {}
        self.lost: dict[int, str] = {}
        self._archive, self._now = archive, now
        self._upgraded = now
        """A time by which format 1's last definition had been made."""
        location, folder = archive.location, archive.definitions_folder
        wanted = set(definitions.revisions(location, folder))
        wanted |= {header.revision for header in archive.headers.values()}
        while wanted:
            wanted.remove(revision := max(wanted))
            try:
                archived = definitions.read(location, folder, revision)
            except BackupDamaged as error:
                self.lost[revision] = error.detail
            else:
                self.known[revision] = archived.definition
                if not archived.definition.record.revised_at:
                    self._upgraded = min(self._upgraded, archived.time)
                wanted.update(() if archived.previous is None else [archived.previous])

    def since(
        self, time: int, of_bases: Iterable[tuple[int, BackedUpDefinition]]
    ) -> list[BackedUpDefinition]:
        """The one of that time, and then the later ones.

        Clocks differ, so a row from just before the time may need one of those. `of_bases` has
        those in the images' manifests, each with the image's time. Format 1 did not say when a
        definition was made, so one of those goes by its image, or else by the upgrade.
        """
        dated = [(each.record.revised_at or taken, each) for taken, each in of_bases]
        dated += [(each.record.revised_at or self._upgraded, each) for each in self.known.values()]
        every = {each.revision: each for _, each in dated} | self.known
        marks = [Mark(each.revision, made) for made, each in dated]
        current = self._revision_at(marks, time, first=min(every, default=-1))
        later = sorted(revision for revision in every if revision > current)
        for revision, cause in self.lost.items():
            may_be_current = current < revision and not (later and later[0] <= revision)
            if may_be_current and (limit := self._last_seen_with(revision - 1)) < time:
                raise Unreachable(cause, limit)
        return [every[revision] for revision in (current, *later)]

    def dropped_by_the_upgrade(self, time: int) -> dict[int, str]:
        """The tables that format 1 dropped, at unknown times. None for a time after the upgrade."""
        undated = (each.record for each in self.known.values() if not each.record.revised_at)
        dropped = {id: name for record in undated for id, name in record.dropped.items()}
        return dropped if time < self._upgraded else {}

    def _revision_at(self, marks: list[Mark], time: int, first: int) -> int:
        if (last := max((mark for mark in marks if mark.time <= time), default=None)) is None:
            return first
        shown = max(self._last_seen_with(last.number - 1), *(m.time for m in marks if m <= last))
        after = clock_falls.rivals_after(last.time, shown, time, self._now)
        return clock_falls.preferred(last.number, marks, after, time) if after else last.number

    def _last_seen_with(self, revision: int) -> int:
        """The last time at which a node is known to have had no later revision."""
        headers = (each for each in self._archive.headers.values() if each.revision <= revision)
        return max((run.until for header in headers for run in header.runs), default=0)
