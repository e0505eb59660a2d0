"""What is merged and what expires, with no server."""

from espresso.backup import policy
from espresso.backup.archive import objects
from espresso.backup.archive.objects import Run, Summary
from espresso.backup.archive.timeline import Image, Timeline, timelines_of
from espresso.backup.archive.upkeep import Upkeep
from espresso.backup.backup_files import new_id
from espresso.model.partitions import Position
from tests.backup.archive.helpers import HISTORY, at, empty_archive, entries_in, entry, store

LOG = [entry(scn, b"%d" % scn) for scn in range(1, 2001)]
SECOND = 10**6


class InProcess:
    async def call(self, function, *arguments):
        return function(*arguments)


def image(scn):
    return Image(f"at-{scn}", at(scn), HISTORY, scn, scn, 1000)


async def test_a_merge_keeps_every_entry_once_and_a_reader_goes_on_through_it(tmp_path):
    archive, reader = empty_archive(tmp_path), empty_archive(tmp_path)
    for start in range(0, 2000, 100):
        store(archive, {0: LOG[max(0, start - 10) : start + 100], 1: [LOG[start // 100]]})
    reader.refresh()
    await Upkeep(InProcess()).merge(archive)

    assert (entries_in(reader, 0), entries_in(reader, 1)) == (LOG, LOG[:20])
    ((name, header),) = reader.headers.items()
    assert [run.summary.through for run in header.runs] == [2000, 20]
    assert policy.merges([name]) == []


def test_a_week_of_small_objects_stays_few_and_is_copied_only_a_few_times():
    names, copied, most, size = [], 0, 0, 2000
    for minute in range(7 * 24 * 60 // 4):
        names += [f"{new_id(at(minute * 60 + n))}.{size}.log" for n in range(24)]
        for group in policy.merges(names):
            total = sum(map(objects.size_of, group))
            first = names.index(group[0])
            names[first : first + len(group)] = [f"{group[-1].split('.')[0]}.{total}.log"]
            copied += total
        most = max(most, len(names))
    assert most < 100
    assert copied < 8 * sum(map(objects.size_of, names))


async def test_the_last_image_before_the_window_stays_with_every_entry_after_it(tmp_path):
    archive = empty_archive(tmp_path)
    for start in range(0, 2000, 500):
        store(archive, {0: LOG[start : start + 500]})
    runs = [run for _, run in archive.runs(0)]
    timeline = Timeline(HISTORY, runs, map(image, (100, 900, 1600)))

    def expiry(now, retention, age=None):
        def position_at(history, time):
            return archive.last_stamped(0, history, time).scn

        window = policy.Window(at(now - retention), at(now), age)
        return policy.expiry_of([timeline], position_at, window)

    assert expiry(2000, 1950) == policy.Expiry(set(), {HISTORY: 0})
    assert expiry(2000, 1000) == policy.Expiry({"at-100"}, {HISTORY: 900})
    erasing = expiry(2000, 600, 600 * SECOND)
    assert erasing == policy.Expiry({"at-100", "at-900"}, {HISTORY: 1400}, wanted=1700)

    upkeep = Upkeep(InProcess())
    for floor in 900, 1400, 2000:
        await upkeep.expire(archive, {(0, HISTORY): floor}, at(floor), must_erase=True)
        archive.refresh()
        assert (archive.start(0, HISTORY), archive.end(0, HISTORY)) == (floor, 2000)
        assert entries_in(archive, 0, after=floor) == LOG[floor:]


async def test_the_time_that_a_partition_was_idle_before_a_gap_expires_with_the_window(tmp_path):
    archive, upkeep = empty_archive(tmp_path), Upkeep(InProcess())
    store(archive, {0: LOG[:100], 1: LOG[:600]})
    store(archive, {0: LOG[700:800], 1: LOG[600:800]})
    for start, floor, idle_until in (500, 500, at(600)), (650, 600, 0):
        floors = {(0, HISTORY): 100, (1, HISTORY): floor}
        await upkeep.expire(archive, floors, at(start), must_erase=True)
        archive.refresh()
        (timeline,) = archive.timelines(0)
        assert timeline.known_until(100) == idle_until


def test_an_image_is_due_once_the_entries_since_the_last_are_as_large(tmp_path):
    archive = empty_archive(tmp_path)
    store(archive, {0: LOG})
    ((_, run),) = archive.runs(0)
    timeline = Timeline(HISTORY, [run], ())
    due = [policy.is_image_due(timeline, scn, run.size // 4) for scn in (0, 1400, 1600, 2000)]
    assert due == [True, True, False, False]


def test_a_history_that_is_shorter_than_the_one_it_replaced_does_not_expire():
    lost, present = Run(0, 1, 0, at(50), Summary(0, 50)), Run(0, 2, at(60), at(61), Summary(0, 40))
    timelines = timelines_of([lost, present], [])
    assert [timeline.history for timeline in timelines] == [1, 2]
    expiry = policy.expiry_of(timelines, lambda history, time: None, policy.Window(at(0), at(70)))
    assert expiry.floors == {1: 0, 2: 0}


def test_an_image_from_before_a_drop_is_replaced_once_it_is_half_the_retention_old():
    runs = [Run(0, HISTORY, 0, at(30), Summary(0, 30, last_drop=20))]

    def wanted(now, *scns):
        timeline, window = Timeline(HISTORY, runs, map(image, scns)), (at(now - 100), at(now))
        return policy.expiry_of([timeline], None, policy.Window(*window)).wanted

    assert [wanted(59, 10), wanted(60, 10), wanted(999, 10, 20)] == [None, 20, None]


def test_entries_are_lacking_only_after_the_floor():
    runs = [Run(0, HISTORY, 0, 0, Summary(*ends)) for ends in ((0, 10), (20, 30))]

    def lacks_nothing(floor, head, runs=runs):
        timelines = timelines_of(runs, ())
        return policy.lacks_nothing(timelines, {HISTORY: floor}, Position(HISTORY, head))

    assert [lacks_nothing(floor, 30) for floor in (0, 15, 20, 30)] == [False, False, True, True]
    assert not lacks_nothing(20, 31)
    assert [lacks_nothing(0, head, ()) for head in (0, 1)] == [True, False]
