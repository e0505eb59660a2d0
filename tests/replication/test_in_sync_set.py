from espresso.model.partitions import Member, PartitionRecord
from espresso.replication.membership import Wanted
from espresso.replication.timing import OVERDUE, REMIND, RESEND, TICK
from tests.replication.stage import Stage


def test_a_dead_slave_is_counted_until_the_record_says_otherwise():
    a, b = stage = Stage("AB")
    stage.delay(a, b)
    write = a.put("waits")
    stage.delays_proposals = True
    b.kill()
    stage.wait(1)
    assert write.outcome is None

    stage.release()
    assert (stage.in_sync, write.outcome) == ("A", True)


def test_a_silent_slave_is_dropped_and_joins_again():
    a, b = stage = Stage("AB")
    stage.cut.add(("A", "B"))
    write = a.put("waits")
    stage.wait(OVERDUE + 2 * TICK)
    assert (stage.in_sync, write.outcome) == ("A", True)

    stage.cut.clear()
    stage.wait(1)
    assert (stage.in_sync, b.value) == ("AB", "waits")


def test_the_set_stops_at_its_minimum_and_says_whom_it_waits_for():
    a, b, c = stage = Stage("ABC", min_in_sync=2)
    c.kill()
    b.kill()
    assert stage.in_sync == "AB"
    assert a.master.obstacle() == "waits for B"

    c.start()
    assert stage.in_sync == "AC"
    assert a.put("served").outcome is True


def test_a_joiner_is_counted_while_the_coordinator_is_silent():
    a, b = stage = Stage("AB")
    b.kill()
    stage.delays_proposals = True
    b.start()
    stage.delay(a, b)
    write = a.put("B may be in the set by now")
    stage.wait(2 * OVERDUE)
    assert (stage.in_sync, write.outcome) == ("A", None)

    stage.release()
    assert write.outcome is True


def test_a_slave_joins_though_the_master_applies_more_in_every_round_trip():
    a, b = stage = Stage("AB")
    b.kill()
    stage.delay(b, a)
    b.start()
    for number in range(5):
        a.put(f"write {number}")
        stage.release_once()

    assert stage.in_sync == "AB"


def test_a_slave_joins_though_the_master_applies_more_in_every_read_of_its_log():
    a, b = stage = Stage("AB")
    b.kill()
    a.put("missed")
    a.fetch_seconds = 3 * TICK
    b.start()
    for number in range(10):
        a.put(f"write {number}")
        stage.wait(TICK)

    assert (stage.in_sync, b.log.last) == ("AB", a.log.last)


def test_a_wiped_slave_joins_as_another_replica():
    a, b = stage = Stage("AB", min_in_sync=2)
    a.put("kept")
    before = b.me
    b.wipe()
    stage.wait(1)

    assert before not in stage.record.in_sync
    assert stage.record.in_sync == (a.me, b.me)
    assert b.value == "kept"


def test_an_idle_master_hears_of_a_slave_that_was_replaced_without_a_restart():
    a, b = stage = Stage("AB")
    stage.cut.add(("B", "A"))
    b.replace()
    stage.cut.clear()
    stage.wait(REMIND + TICK)
    assert stage.record.in_sync == (a.me, b.me)

    stage.wait(REMIND)
    assert a.alarm_at is b.alarm_at is None


def test_an_unwanted_slave_stays_until_its_successor_is_in_sync():
    a, _, c = stage = Stage("ABC")
    stage.place_on("AB")
    stage.delay(a, c)
    stage.place_on("AC")
    assert stage.in_sync == "AB"

    stage.release()
    assert stage.in_sync == "AC"


def test_a_reply_from_before_a_slave_was_placed_anew_is_not_taken_for_the_latest():
    a, b = stage = Stage("AB")
    for _ in range(100):
        a.put("one message more")
    stage.delay(b, a)
    a.put("answered late")
    stage.place_on("A")
    stage.wait(0.01)
    stage.place_on("AB")
    stage.release()
    stage.wait(1)

    assert stage.in_sync == "AB"
    assert a.alarm_at is None


def test_a_copy_is_discarded_only_when_the_set_is_just_those_that_are_wanted():
    a, b, c = Member("A", 1), Member("B", 2), Member("C", 3)
    wanted, unclaimed = Wanted(("A", "B"), 1), PartitionRecord(history=1)

    assert wanted.keeps(c, unclaimed), "its own claim may yet land"
    assert wanted.keeps(c, unclaimed.changed(in_sync=(a,))), "it may be joining"
    assert wanted.keeps(c, unclaimed.changed(in_sync=(a, b, c)))
    assert not wanted.keeps(c, unclaimed.changed(in_sync=(a, b)))


def test_an_idle_partition_has_no_timer():
    a, b, c = stage = Stage("ABC")
    a.put("x")
    a.read()
    assert a.alarm_at is not None

    stage.wait(3 * TICK)
    assert [host.alarm_at for host in stage] == [None, None, None]
    assert b.value == c.value == "x"


def test_a_slave_that_is_down_keeps_no_timer_running():
    a, _, c = stage = Stage("ABC")
    c.kill()
    a.put("x")
    stage.wait(3 * TICK)
    assert a.alarm_at is None


def test_a_partition_is_not_idle_until_its_slaves_know_what_is_committed():
    a, b = stage = Stage("AB")
    a.put("x")
    stage.cut.add(("A", "B"))
    stage.wait(3 * TICK)
    assert b.value is None

    stage.cut.clear()
    stage.wait(RESEND + 2 * TICK)
    assert (b.value, a.alarm_at) == ("x", None)
