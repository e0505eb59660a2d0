"""Which states of a partition can be made again from its images and its archived entries. No I/O.

A state is an SCN of one history. It can be made from a *base*, which is an image or the empty
partition, if the archive holds every entry from the base to there.

    entries    0 ------------------ 40          55 ------------------------ 90
    images                 20                       60            80
    can be     0 ------------------ 40     gap      60 -------------------- 90
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from espresso.backup.archive.objects import Run
from espresso.transactions.parts import BatchName, Partners


@dataclass(frozen=True, slots=True)
class Image:
    """What a manifest says of its image."""

    id: str
    time: int
    """When it was taken."""
    history: int
    changed: int
    scn: int
    """The partition's rows were the same at every SCN from `changed` to this one."""
    size: int = 0
    """As it is stored; 0 in format 1, which had no archive."""
    partners: Partners = field(default_factory=dict, compare=False)
    locked_for: BatchName | None = None


EMPTY = Image("", 0, 0, 0, 0)
"""Stands for a partition before its first entry."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """Entries that the archive holds without a gap, in however many runs."""

    after: int
    through: int
    until: int
    """The partition had no later entry at this time."""


def stretches_of(runs: Iterable[Run]) -> list[Stretch]:
    """In order. Runs may overlap, since an old master and a new one may archive the same."""
    found: list[Stretch] = []
    for run in sorted(runs, key=lambda run: run.summary.after):
        after, through, until = run.summary.after, run.summary.through, run.until
        if found and after <= found[-1].through:
            last = found.pop()
            after = last.after
            through, until = max((through, until), (last.through, last.until))
        found.append(Stretch(after, through, until))
    return found


class Timeline:
    """One history of one partition."""

    def __init__(self, history: int, runs: Sequence[Run], images: Iterable[Image]) -> None:
        self.history = history
        self.runs = runs
        self.stretches = stretches_of(runs)
        self.images = sorted(images, key=lambda image: (image.scn, image.id))
        self.end = max([0, *(s.through for s in self.stretches), *(i.scn for i in self.images)])
        self.began = runs[0].began if runs else min((i.time for i in self.images), default=0)
        """When it took the place of another history."""

    def stretch_at(self, scn: int) -> Stretch | None:
        return next((s for s in self.stretches if s.after <= scn <= s.through), None)

    def reach_of(self, base: Image) -> int:
        """The last SCN that the archive leads to from a base."""
        stretch = self.stretch_at(base.scn)
        return stretch.through if stretch else base.scn

    def bases_for(self, scn: int) -> list[Image]:
        """Those from which the state at `scn` can be made. The first needs the least replay."""
        bases = [*reversed(self.images), EMPTY]
        return [base for base in bases if base.changed <= scn <= self.reach_of(base)]

    def bases_before(self, image: Image) -> list[Image]:
        return [base for base in (EMPTY, *self.images) if base.scn < image.changed]

    def known_until(self, scn: int) -> int:
        """The latest time at which the partition is known to have had no change after `scn`."""
        images = [image for image in self.images if image.changed <= scn <= image.scn]
        # An image may end in markers that the archive never got.
        changed = min([scn, *(image.changed for image in images)])
        stretches = (each.until for each in self.stretches if changed <= each.through <= scn)
        return max([0, *stretches, *(image.time for image in images)])

    def start(self, created: int) -> int | None:
        """The earliest time that can be made again; None if there is none."""
        if self.stretch_at(0):
            return max(created, self.began)
        return min((image.time for image in self.images), default=None)


def timelines_of(runs: Iterable[Run], images: Iterable[Image]) -> list[Timeline]:
    """Those of one partition, oldest first.

    A new history may end before the one that it replaced, so the ends only settle ties. Those come
    from format 1, which did not note when a history began.
    """
    runs, images = list(runs), list(images)
    timelines = [
        Timeline(
            history,
            [run for run in runs if run.history == history],
            (image for image in images if image.history == history),
        )
        for history in {run.history for run in runs} | {image.history for image in images}
    ]

    def age(timeline: Timeline) -> tuple[int, int]:
        is_dated = timeline.runs or any(image.size for image in timeline.images)
        return timeline.began if is_dated else 0, timeline.end

    return sorted(timelines, key=age)


def start_of(partitions: Iterable[Sequence[Timeline]], created: int) -> int:
    """The earliest time that is kept of every partition, given the timelines of each."""
    return max(
        next((start for each in own if (start := each.start(created)) is not None), created)
        for own in partitions
    )


def timeline_at(timelines: Sequence[Timeline], time: int) -> Timeline:
    """The history that was the partition's at that time."""
    return next((each for each in reversed(timelines) if each.began <= time), timelines[0])
