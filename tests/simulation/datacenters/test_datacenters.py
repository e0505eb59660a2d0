from collections import Counter

from tests.simulation.datacenters.scenario import SHAPES
from tests.simulation.simulators import SIMULATORS

OUTCOMES = [
    "expiries",
    "lost answers",
    "probes",
    "refused calls",
    "replays",
    "snapshots",
    "snapshots after expiry",
]


def test_every_promise_holds():
    simulator, totals = SIMULATORS["datacenters"], Counter()
    for seed in range(150):
        verdict = simulator.simulate(seed)
        assert not verdict.broken, str(verdict)
        totals.update(verdict.counts)
    expected = [*OUTCOMES, *SHAPES, *simulator.headline, *simulator.faults]
    assert [name for name in expected if totals[name] < 20] == []
