from collections import Counter

import pytest

from tests.simulation.checkers import Violation
from tests.simulation.simulators import SEEDED, SIMULATORS
from tests.simulation.transactions.world import World

SIMULATOR = SIMULATORS["transactions"]
OUTCOMES = [
    "done",
    "done on a retry",
    "answered 404",
    "answered 409",
    "answered 412",
    "answered 413",
    "unavailable",
    "unknown",
    "atomic reads",
    "read as master",
    "read as slave",
    "list shop",
    "barriers",
    "streamed",
    "asks",
    "handed to the sequencer",
    "writes that waited",
    "rows without room",
    "postponed",
    "paused batches",
    "reloads",
    "forced_promotion",
]


def test_every_promise_holds():
    totals = Counter()
    for seed in range(60):
        verdict = SIMULATOR.simulate(seed)
        assert not verdict.broken, str(verdict)
        totals.update(verdict.counts)
    assert [name for name in (*OUTCOMES, *SIMULATOR.headline) if totals[name] < 2] == []


def test_the_final_rows_count_on_every_replica_but_one_that_is_being_erased():
    world = World(71933, None)
    world.run()
    partition, process = 1, world.nodes["A"].process
    process.replicas[partition].stored.rows.clear()
    with pytest.raises(Violation, match="p1 ends with"):
        world.checkers.on_rest()
    process.partitions[partition].discard()
    assert partition in process.node.disk
    world.checkers.on_rest()


def test_a_seed_catches_a_mutant_of_every_rule():
    rules = {mutant.rule for name, mutant in SIMULATOR.mutants.items() if name in SEEDED}
    assert rules == {*range(1, 10), "claims"}
