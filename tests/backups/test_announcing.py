"""A stuck master and its slave may both take a backup on demand, and announce them in any order."""

from msgspec import structs

from espresso.cluster.backups import announcing
from espresso.cluster.records import Backup, PartitionBackups

OF_A_ROUND = Backup("first", 1, 10, "monday", 0)
STATE = PartitionBackups(announced=(OF_A_ROUND,))


def on_demand(scn):
    return structs.replace(Backup("second", 1, scn, "tuesday", 0), is_on_demand=True)


def test_one_that_is_behind_the_newest_does_not_pass_for_it():
    edits = announcing(on_demand(9), STATE)
    assert (edits["announced"], edits["superseded"]) == ((OF_A_ROUND,), (on_demand(9),))


def test_one_that_is_ahead_stands_in_for_the_last_round_and_meets_no_new_one():
    newest, _ = announcing(on_demand(11), STATE)["announced"]
    assert (newest.id, newest.round) == ("second", "monday")
