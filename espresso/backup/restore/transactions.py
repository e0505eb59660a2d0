"""Rule 9: moves the cuts of a restore until they split no transaction across partitions.

Each partition is archived by its own master and stamped by its own clock, so a cut may hold one
part of a transaction while another lacks its own. A partition that is locked at its cut has its
rows just as the decision saw them, so it is *completed* with its share from partition 0. Where that
cannot be done, the partitions that have a part are *cut back* to before it. That may split earlier
transactions, so it is repeated until nothing moves.

Serials rise in every partition, so a cut has a transaction's part if its last serial is no lower.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import structs

from espresso.backup.archive import objects
from espresso.backup.archive.objects import NEVER, Summary
from espresso.backup.archive.reader import Archive
from espresso.backup.archive.timeline import EMPTY, Timeline
from espresso.backup.restore.cuts import Cut, Unreachable
from espresso.model.entries import LOCKS, SERIALS, SHARES, Row, RowId
from espresso.model.partitions import Position
from espresso.transactions import parts
from espresso.transactions.parts import NO_SERIAL, Part, Serial, Span
from espresso.transactions.sequencer import SEQUENCER

_PAGE = 16


def make_whole(archive: Archive, cuts: list[Cut]) -> None:
    if not any(map(_has_met_a_transaction, cuts)):
        return
    decided, logged = cuts[SEQUENCER].position, [NO_SERIAL] * len(cuts)
    losses = [_last_loss(cut.timeline, cuts[SEQUENCER].timeline) for cut in cuts]

    def complete(cut: Cut) -> None:
        last = logged[cut.partition] = _last_serial(archive, cut)
        share = _share_for_lock(archive, cut, decided)
        cut.parts = [part for part in share if part.span.serial > last]

    moved, has_changed = cuts, True
    while has_changed:
        for cut in moved:
            complete(cut)
        reached = [
            cut.parts[-1].span.serial if cut.parts else logged[cut.partition] for cut in cuts
        ]
        held = _Held(reached, losses)
        moved = [cut for cut in cuts if _cut_back(archive, cut, held)]
        shortened = [cut for cut in cuts if _drop_split_parts(cut, held)]
        has_changed = bool(moved or shortened)


@dataclass(frozen=True, slots=True)
class _Held:
    """The transactions that the cuts hold, by partition."""

    serials: list[Serial]
    losses: list[int]
    """A part from before `--accept-data-loss` may be gone for good, and no cut brings it back."""

    def lacks(self, partition: int, serial: Serial, time: int) -> bool:
        return self.serials[partition] < serial and time >= self.losses[partition]

    def splits(self, span: Span) -> bool:
        return any(self.lacks(partition, span.serial, span.time) for partition in span.partitions)

    def may_split(self, summary: Summary) -> bool:
        return any(self.serials[partition] < summary.serial for partition in summary.partners)


def _has_met_a_transaction(cut: Cut) -> bool:
    timeline = cut.timeline
    return any(run.summary.partners for run in timeline.runs) or any(
        image.partners or image.locked_for for image in timeline.images
    )


def _last_loss(own: Timeline, of_sequencer: Timeline) -> int:
    """A lost decision explains a missing part only in a log that goes on past the loss."""
    decisions = _forced_at(of_sequencer)
    return max(_forced_at(own), decisions if decisions <= own.known_until(own.end) else 0)


def _forced_at(timeline: Timeline) -> int:
    """No later than the archive's end, since it may not have come as far as the loss.

    Its first runs hold the old log again, so they date nothing. Images alone cannot tell.
    """
    archived = max((run.until for run in timeline.runs), default=0)
    return min(timeline.began, archived)


def _cut_back(archive: Archive, cut: Cut, held: _Held) -> bool:
    """To before the first logged part that another partition lacks. Says whether there was one."""
    timeline, scn, base = cut.timeline, cut.scn, cut.base
    for path, block in archive.blocks_before(cut.partition, timeline.history, scn, held.may_split):
        for entry in objects.read_block(archive.location, path, block):
            if entry.scn <= scn and (span := parts.span_of(entry)) and held.splits(span):
                scn, cut.whole_until = entry.previous, min(cut.whole_until, entry.stamp - 1)
    if scn == cut.scn:
        # An image may have parts that the archive lacks: it is newer, or it follows a gap.
        if not any(held.lacks(partner, *last) for partner, last in base.partners.items()):
            return False
        # The empty partition is no earlier state to fall back on, unless the log leads on from it.
        older = [b for b in timeline.bases_before(base) if b is not EMPTY or timeline.stretch_at(0)]
        scn = min(max(map(timeline.reach_of, older), default=-1), base.changed - 1)
        cut.whole_until = min(cut.whole_until, timeline.known_until(scn) or NEVER)
    if not timeline.bases_for(scn):
        raise Unreachable(
            f"Nothing is kept of partition {cut.partition} from before a transaction whose other "
            "parts are missing. A later time may have them.",
            base.time - 1,
        )
    cut.scn, cut.parts = scn, []
    return True


def _drop_split_parts(cut: Cut, held: _Held) -> bool:
    whole = next((n for n, part in enumerate(cut.parts) if held.splits(part.span)), None)
    cut.parts = cut.parts[:whole]
    return whole is not None


def _last_serial(archive: Archive, cut: Cut) -> Serial:
    archived = next(_versions(archive, cut.partition, cut.position, (SERIALS, b"")), None)
    in_base = (serial for serial, _ in cut.base.partners.values())
    return max([parts.span_in(archived).serial, *in_base])


def _share_for_lock(archive: Archive, cut: Cut, decided: Position) -> list[Part]:
    """The parts that the partition is locked for, if partition 0 has them by its own cut."""
    batch = cut.base.locked_for
    for entry, change in archive.changes_of(cut.partition, cut.position, (LOCKS, b""), 1):
        if entry.scn > cut.base.scn:
            batch = lock.batch if (lock := parts.lock_in(change.row)) else None
    if batch is None:
        return []
    for row in _versions(archive, SEQUENCER, decided, (SHARES, parts.share_key(cut.partition))):
        if (share := parts.share_in(row)) and share.batch <= batch:
            return share.parts if share.batch == batch else []
    return []


def _versions(archive: Archive, partition: int, through: Position, row: RowId) -> Iterator[Row]:
    """Newest first. Most callers want only that one."""
    limit = 1
    while found := archive.changes_of(partition, through, row, limit):
        yield from (change.row for _, change in found)
        through, limit = structs.replace(through, scn=found[-1][0].scn - 1), _PAGE
