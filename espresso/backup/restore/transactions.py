"""Rule 9: moves the cuts of a restore until they split no transaction across partitions.

Each partition is archived by its own master and stamped by its own clock, so a cut may hold one
part of a transaction while another lacks its own. A partition that is locked at its cut has its
rows just as the decision saw them, so it is *completed* with its share from partition 0. Where that
cannot be done, the partitions that have a part are *cut back* to before it. That may split earlier
transactions, so it is repeated until nothing moves.

Serials rise in every partition, so a cut has a transaction's part if its last serial is no lower.
"""

from collections.abc import Iterator

from msgspec import structs

from espresso.backup.archive import objects
from espresso.backup.archive.objects import Summary
from espresso.backup.archive.reader import Archive
from espresso.backup.restore.cuts import Cut, Unreachable
from espresso.model.entries import LOCKS, SERIALS, SHARES, Row, RowId
from espresso.model.partitions import Position
from espresso.transactions import parts
from espresso.transactions.parts import Part, Serial, Span
from espresso.transactions.sequencer import SEQUENCER

_PAGE = 16


def make_whole(archive: Archive, cuts: list[Cut]) -> None:
    if not any(map(_has_met_a_transaction, cuts)):
        return
    decided = cuts[SEQUENCER].position
    logged = [_last_serial(archive, cut) for cut in cuts]
    for cut in cuts:
        share = _share_for_lock(archive, cut, decided)
        cut.parts = [part for part in share if part.span.serial > logged[cut.partition]]
    while True:
        reached = [
            cut.parts[-1].span.serial if cut.parts else logged[cut.partition] for cut in cuts
        ]
        moved = [cut for cut in cuts if _cut_back(archive, cut, reached)]
        if not moved:
            return
        for cut in moved:
            logged[cut.partition] = _last_serial(archive, cut)


def _has_met_a_transaction(cut: Cut) -> bool:
    timeline = cut.timeline
    return any(run.summary.partners for run in timeline.runs) or any(
        image.partners for image in timeline.images
    )


def _cut_back(archive: Archive, cut: Cut, reached: list[Serial]) -> bool:
    """To before the first part that another partition lacks. Says whether there was one."""

    def is_split(span: Span) -> bool:
        return any(reached[partition] < span.serial for partition in span.partitions)

    def may_be_split(summary: Summary) -> bool:
        return any(reached[partition] < summary.serial for partition in summary.partners)

    timeline, scn = cut.timeline, cut.scn
    for path, block in archive.blocks_before(cut.partition, timeline.history, scn, may_be_split):
        for entry in objects.read_block(archive.location, path, block):
            if entry.scn <= scn and (span := parts.span_of(entry)) and is_split(span):
                scn = entry.previous
    if scn == cut.scn:
        # An image may have parts that the archive lacks: it is newer, or it follows a gap.
        base = cut.base
        if any(reached[partition] < serial for partition, serial in base.partners.items()):
            reaches = (timeline.reach_of(older) for older in timeline.bases_before(base))
            scn = min(max(reaches, default=-1), base.changed - 1)
    if scn == cut.scn:
        whole = next((n for n, part in enumerate(cut.parts) if is_split(part.span)), None)
        cut.parts = cut.parts[:whole]
        return whole is not None
    if not timeline.bases_for(scn):
        cause = f"Nothing is kept of partition {cut.partition} from before a transaction"
        raise Unreachable(f"{cause} whose other parts are missing.", cut.base.time - 1)
    cut.scn, cut.parts = scn, []
    return True


def _last_serial(archive: Archive, cut: Cut) -> Serial:
    archived = next(_versions(archive, cut.partition, cut.position, (SERIALS, b"")), None)
    return max([parts.span_in(archived).serial, *cut.base.partners.values()])


def _share_for_lock(archive: Archive, cut: Cut, decided: Position) -> list[Part]:
    """The parts that the partition is locked for, if partition 0 has them by its own cut.

    The lock may have been released in entries that the archive lacks, but only after those parts.
    """
    archived = next(_versions(archive, cut.partition, cut.position, (LOCKS, b"")), None)
    if (lock := parts.lock_in(archived)) is None:
        return []
    for row in _versions(archive, SEQUENCER, decided, (SHARES, parts.share_key(cut.partition))):
        if (share := parts.share_in(row)) and share.batch <= lock.batch:
            return share.parts if share.batch == lock.batch else []
    return []


def _versions(archive: Archive, partition: int, through: Position, row: RowId) -> Iterator[Row]:
    """Newest first. Most callers want only that one."""
    limit = 1
    while found := archive.changes_of(partition, through, row, limit):
        yield from (change.row for _, change in found)
        through, limit = structs.replace(through, scn=found[-1][0].scn - 1), _PAGE
