"""Where a restore cuts each log, on archives that are made by hand."""

import pytest

from espresso.backup.archive.objects import NEVER, Writer
from espresso.backup.archive.timeline import Image
from espresso.backup.backup_files import new_id
from espresso.backup.restore.cuts import Cutter, Unreachable
from espresso.backup.restore.transactions import make_whole
from espresso.model.entries import LOCKS, Change, Entry, Row
from espresso.model.partitions import Position
from espresso.transactions import parts
from tests.backup.archive.helpers import HISTORY, at, empty_archive, entry, store

RELEASE = Row(LOCKS, b"", 0, None, b"")


def span(batch, *partitions):
    return parts.Span((1, batch, 0), partitions, partitions, at(batch))


def lock(batch):
    return [parts.lock_row(parts.Lock((1, batch), frozenset()))]


def part(of):
    return [RELEASE, parts.serial_row(of)]


def decision(of):
    share = parts.Share(of.serial[:2], [parts.Part(of, 0, ())])
    return [parts.share_row(partition, share) for partition in of.partitions]


def whole_cuts(tmp_path, *logs, images=None, trimmed=0, began=None):
    """The logs start after the SCN `trimmed`. `began` has the times of losses, by partition."""
    archive, writer = empty_archive(tmp_path), Writer()
    for partition, log in enumerate(logs):
        writer.add(
            Entry(scn, scn - 1, at(scn), changes=tuple(map(Change, rows)))
            for scn, rows in enumerate(log, start=trimmed + 1)
        )
        end = trimmed + len(log)
        writer.end_run(partition, HISTORY, (began or {}).get(partition, 0), at(end), end)
    writer.store(archive.location, archive.folder, new_id(at(98)), 0)
    archive.refresh()
    cutter = Cutter(archive, images or [[] for _ in logs], {}, at(0), at(99))
    cuts = [cutter.cut(partition, None, ()) for partition in range(len(logs))]
    make_whole(archive, cuts)
    return cuts


def cuts_of(tmp_path, *logs, **kept):
    """Each partition's SCN, and the batches that it is completed with."""
    cuts = whole_cuts(tmp_path, *logs, **kept)
    return [(cut.scn, [part.span.serial[1] for part in cut.parts]) for cut in cuts]


PLAIN = [entry(1).changes[0].row]
FIRST, SECOND = span(1, 1, 2), span(2, 1, 3)


def test_a_locked_partition_is_completed_from_partition_0(tmp_path):
    logs = [decision(FIRST)], [lock(1), part(FIRST), PLAIN], [lock(1)]
    assert cuts_of(tmp_path, *logs) == [(1, []), (3, []), (1, [1])]


def test_without_the_decision_the_others_are_cut_back(tmp_path):
    logs = [PLAIN], [lock(1), part(FIRST), PLAIN], [lock(1)]
    assert cuts_of(tmp_path, *logs) == [(1, []), (1, []), (1, [])]


def test_a_partition_that_ends_before_its_lock_is_not_completed_and_the_cut_spreads(tmp_path):
    logs = (
        [decision(FIRST), decision(SECOND)],
        [lock(1), part(FIRST), lock(2), part(SECOND)],
        [PLAIN],
        [PLAIN, lock(2), part(SECOND), PLAIN],
    )
    assert cuts_of(tmp_path, *logs) == [(2, []), (1, []), (1, []), (2, [])]


def test_a_log_that_is_cut_back_shows_the_time_before_the_first_entry_that_it_loses(tmp_path):
    logs = (
        [PLAIN],
        [lock(1), part(FIRST), lock(2), part(SECOND), PLAIN],
        [PLAIN],
        [PLAIN, lock(2), part(SECOND), PLAIN],
    )
    times = [cut.whole_until for cut in whole_cuts(tmp_path, *logs)]
    assert times == [NEVER, at(2) - 1, NEVER, at(3) - 1]


def test_a_decision_is_not_completed_in_part(tmp_path):
    earlier = span(0, 0)
    logs = [part(earlier), decision(FIRST)], [lock(1)], [PLAIN]
    assert cuts_of(tmp_path, *logs) == [(2, []), (1, []), (1, [])]


def image(scn, *spans, locked_for=None):
    partners = {p: (each.serial, each.time) for each in spans for p in each.partitions}
    return Image(new_id(at(scn)), at(scn), HISTORY, scn, scn, 1, partners, locked_for)


def test_an_image_ahead_of_the_archive_is_left_out_if_any_of_its_parts_is_split(tmp_path):
    logs = [PLAIN], [PLAIN], [lock(1)], [lock(2), part(SECOND)]
    images = [], [image(5, FIRST, SECOND)], [], []
    assert cuts_of(tmp_path, *logs, images=images) == [(1, []), (1, []), (1, []), (1, [])]


@pytest.mark.parametrize(
    ("archived", "ahead", "completed_with"),
    [(PLAIN, image(5, locked_for=(1, 1)), [1]), (lock(1), image(5, FIRST), [])],
    ids=["locked", "released"],
)
def test_an_image_ahead_of_the_archive_goes_by_its_own_lock(
    tmp_path, archived, ahead, completed_with
):
    logs = [decision(FIRST)], [lock(1), part(FIRST), PLAIN], [archived]
    cuts = cuts_of(tmp_path, *logs, images=[[], [], [ahead]])
    assert cuts == [(1, []), (3, []), (5, completed_with)]


def test_a_partition_that_falls_back_to_a_lock_is_completed(tmp_path):
    logs = [decision(FIRST)], [lock(1)], [lock(1), part(FIRST), PLAIN], [PLAIN]
    images = [], [image(5, FIRST, SECOND)], [], []
    assert cuts_of(tmp_path, *logs, images=images) == [(1, []), (1, [1]), (3, []), (1, [])]


def oldest_images_without_a_part():
    return [image(50)], [image(50, FIRST, SECOND)], [image(50)], [image(50, SECOND)]


def test_a_split_in_the_oldest_image_is_refused_and_leaves_no_partition_empty(tmp_path):
    with pytest.raises(Unreachable, match="Nothing is kept of partition 1"):
        cuts_of(tmp_path, *[[PLAIN]] * 4, images=oldest_images_without_a_part(), trimmed=50)


@pytest.mark.parametrize("loser", [0, 2], ids=["decision", "part"])
def test_what_was_lost_for_good_cuts_nothing_back(tmp_path, loser):
    loss = {loser: at(1.5)}
    logs = [PLAIN] * 2, [lock(1), part(FIRST), PLAIN], [PLAIN] * 2
    assert cuts_of(tmp_path / "archived", *logs, began=loss) == [(2, []), (3, []), (2, [])]
    images = oldest_images_without_a_part()
    cuts = cuts_of(tmp_path / "aged", *[[PLAIN]] * 4, images=images, trimmed=50, began=loss)
    assert cuts == [(51, [])] * 4


@pytest.mark.parametrize(
    "loss",
    [{2: at(0.5)}, {0: at(1.5)}, {2: at(9999)}],
    ids=["earlier", "beyond the partner's archive", "by a clock that was ahead"],
)
def test_a_loss_that_cannot_explain_a_missing_part_splits_nothing(tmp_path, loss):
    logs = [PLAIN] * 2, [lock(1), part(FIRST), PLAIN], [PLAIN]
    assert cuts_of(tmp_path, *logs, began=loss) == [(2, []), (1, []), (1, [])]


def test_a_time_goes_by_the_history_that_the_partition_had_then(tmp_path):
    archive, writer = empty_archive(tmp_path), Writer()
    store(archive, {0: [entry(1), entry(2), entry(3)]})
    writer.add([entry(1), Entry(1 << 32, 1, 0)])  # A forced promotion has lost two entries.
    writer.end_run(0, HISTORY + 1, at(10), at(11), 0)
    writer.store(archive.location, archive.folder, new_id(at(11)), 0)
    archive.refresh()
    cutter = Cutter(archive, [[]], {}, at(0), at(99))
    cuts = [cutter.cut(0, time, ()).position for time in (at(9), at(10), None)]
    assert [(cut.history - HISTORY, cut.scn) for cut in cuts] == [(0, 3), (1, 1), (1, 1 << 32)]


def test_no_time_in_or_after_a_gap_is_restored_without_an_image(tmp_path):
    archive = empty_archive(tmp_path)
    store(archive, {0: [entry(1), entry(2)]}, until=at(2.5))
    store(archive, {0: [entry(5), entry(6)]})
    cutter = Cutter(archive, [[]], {}, at(0), at(99))
    assert cutter.cut(0, at(2.5), ()).scn == 2
    for time in at(3), at(5), None:
        with pytest.raises(Unreachable) as refusal:
            cutter.cut(0, time, ())
        assert refusal.value.limit == at(2.5)


def test_a_partition_whose_master_is_silent_may_lack_writes_after_its_archive(tmp_path):
    archive = empty_archive(tmp_path)
    store(archive, {0: [entry(1)], 1: [entry(1)]}, until=at(5))
    cutter = Cutter(archive, [[], []], {0: Position(HISTORY, 1)}, at(0), at(99))
    for time, expected in (at(4), [False, False]), (at(6), [False, True]), (None, [False, True]):
        assert [cutter.may_lack_writes(cutter.cut(p, time, ()), time) for p in (0, 1)] == expected
