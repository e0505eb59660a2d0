"""Turns a time into a *cut*: the place in a partition's log up to which a restore replays.

A time means the last entry that is stamped at or before it, but see `archive/clock_falls.py`. If
entries that may be such are missing, the time cannot be restored: nothing is ever passed over.
Every method here blocks.
"""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from espresso.backup.archive import clock_falls, objects
from espresso.backup.archive.clock_falls import Mark
from espresso.backup.archive.objects import NEVER
from espresso.backup.archive.reader import Archive
from espresso.backup.archive.timeline import EMPTY, Image, Timeline, timeline_at, timelines_of
from espresso.model.entries import Entry
from espresso.model.errors import BackupDamaged
from espresso.model.partitions import Position
from espresso.model.scn import describe_scn
from espresso.model.times import microseconds
from espresso.transactions.parts import Part


class Unreachable(Exception):
    """A time that cannot be restored. `limit` is the latest before it that may be, or 0."""

    def __init__(self, cause: str, limit: int) -> None:
        self.cause, self.limit = cause, limit


@dataclass(slots=True)
class Cut:
    partition: int
    timeline: Timeline
    scn: int
    parts: list[Part] = field(default_factory=list)
    """Those of decided transactions that the log is yet to get at `scn`."""
    whole_until: int = NEVER
    """The time that it shows, if that is before the one asked for."""

    @property
    def position(self) -> Position:
        return Position(self.timeline.history, self.scn)

    @property
    def base(self) -> Image:
        return self.timeline.bases_for(self.scn)[0]


class Cutter:
    """Finds the cuts of one database."""

    def __init__(
        self,
        archive: Archive,
        images: list[list[Image]],
        heads: Mapping[int, Position],
        created: int,
        now: int,
    ) -> None:
        """`images` are by partition. `heads` are positions that partitions are known to reach."""
        self._archive, self._images, self._heads = archive, images, heads
        self._created, self._now = created, now

    def timelines(self, partition: int, without: Container[str] = ()) -> list[Timeline]:
        runs = (run for _, run in self._archive.runs(partition))
        images = (image for image in self._images[partition] if image.id not in without)
        return timelines_of(runs, images) or [Timeline(0, (), ())]

    def cut(self, partition: int, time: int | None, without: Container[str]) -> Cut:
        """With no time, all that is archived. `without` names the images that are damaged."""
        timelines = self.timelines(partition, without)
        timeline = timelines[-1] if time is None else timeline_at(timelines, time)
        scn = timeline.end if time is None else self._position(partition, timeline, time)
        if not (bases := timeline.bases_for(scn)):
            raise self.missing(partition, timeline, scn)
        reach = timeline.reach_of(bases[0])
        until = timeline.known_until(reach)
        is_past_reach = time is None or time > until
        if is_past_reach and self._goes_on(partition, timeline, reach, until):
            # Format 1 had nothing but its images, so the one before a time stands in for it.
            if bases[0] is not EMPTY and not bases[0].size and not timeline.stretch_at(scn):
                return Cut(partition, timeline, scn, whole_until=until)
            raise self.missing(partition, timeline, reach + 1)
        return Cut(partition, timeline, scn)

    def may_lack_writes(self, cut: Cut, time: int | None) -> bool:
        """Whether only its master, which has not answered, could say that none came by the time."""
        until = cut.timeline.known_until(cut.timeline.end)
        return cut.partition not in self._heads and (time is None or time > until)

    def before_last_expiries(self, cut: Cut, last_write: int) -> None:
        """Leaves out the expiries since the database's last write, so that those can be kept."""
        timeline = cut.timeline
        if stretch := timeline.stretch_at(cut.base.changed if cut.base.scn == cut.scn else cut.scn):
            written = (run.summary.last_write[0] for run in timeline.runs)
            scn = max(stretch.after, self._position(cut.partition, timeline, last_write), *written)
            if scn < cut.scn and timeline.bases_for(scn):
                cut.scn = scn

    def missing(self, partition: int, timeline: Timeline, scn: int) -> Unreachable:
        """For an SCN that no base leads to."""
        reach = max(r for base in (EMPTY, *timeline.images) if (r := timeline.reach_of(base)) < scn)
        cause = (
            f"The archive lacks the entries of partition {partition} after {describe_scn(reach)}"
        )
        if later := [each.after for each in timeline.stretches if each.after > reach]:
            cause += f" through {describe_scn(later[0])}"
        damage = [error.detail for error in self._archive.unreadable.values()]
        return Unreachable(" ".join([f"{cause}.", *damage]), timeline.known_until(reach))

    def unreadable(self, cut: Cut, after: int, error: BackupDamaged) -> Unreachable:
        """For damage to the entries that follow an SCN."""
        limit = NEVER
        for path, run in self._archive.runs(cut.partition, cut.timeline.history):
            if run.summary.through > after:
                summaries = [run.summary]
                if run.summary.after < after:
                    with suppress(BackupDamaged):
                        blocks = objects.read_index(self._archive.location, path, run)
                        summaries = [b.summary for b in blocks if b.summary.through > after]
                limit = min(limit, *(summary.earliest - 1 for summary in summaries))
        return Unreachable(error.detail, limit)

    def _position(self, partition: int, timeline: Timeline, time: int) -> int:
        try:
            last = self._archive.last_stamped(partition, timeline.history, time)
            scn = last.scn if last else 0
            if last and (earlier := self._before_a_fall(partition, timeline, last, time)) < scn:
                return earlier
        except BackupDamaged as error:
            # It was in the last run that began by then. An image may still bridge that one.
            begun = (run.summary for run in timeline.runs if run.summary.earliest <= time)
            held = max(begun, key=lambda summary: summary.through)
            if not any(i.scn >= held.through and i.time <= time for i in timeline.images):
                raise Unreachable(error.detail, held.earliest - 1) from None
            return max(image.scn for image in timeline.images if image.time <= time)
        # An image's time counts only where the archive cannot tell.
        reach = stretch.through if (stretch := timeline.stretch_at(scn)) else scn
        beyond = (i.scn for i in timeline.images if i.time <= time and i.changed > reach)
        if timeline.bases_for(scn):
            return max(beyond, default=scn)
        return max([scn, *(image.scn for image in timeline.images if image.time <= time)])

    def _before_a_fall(self, partition: int, timeline: Timeline, last: Entry, time: int) -> int:
        if (after := clock_falls.rivals_after(last.stamp, last.time, time, self._now)) is None:
            return last.scn
        rivals = [Mark(0, self._created), *(Mark(i.scn, i.time) for i in timeline.images)]
        if entry := self._archive.last_stamped(partition, timeline.history, time, after):
            rivals.append(Mark(entry.scn, entry.stamp))
        return clock_falls.preferred(last.scn, rivals, after, time)

    def _goes_on(self, partition: int, timeline: Timeline, scn: int, until: int) -> bool:
        """Whether anything shows that the partition changed after an SCN."""
        head, history = self._heads.get(partition), timeline.history
        is_latest = history in (0, self.timelines(partition)[-1].history)
        return (
            any(stretch.after > scn for stretch in timeline.stretches)
            or any(i.history == history and i.changed > scn for i in self._images[partition])
            or bool(head and is_latest and head.scn > scn)
            or any(microseconds(objects.time_of(n)) >= until for n in self._archive.unreadable)
        )
