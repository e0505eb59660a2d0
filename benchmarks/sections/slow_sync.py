"""A cluster whose every sync is delayed, beside one on the disk as it is."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import BenchmarkError, load, programs
from benchmarks.load import rounds
from benchmarks.plan import Plan
from benchmarks.results import MILLISECONDS, PER_SECOND, Row, times_peer
from benchmarks.systems.espresso import Espresso
from benchmarks.workspace import Workspace

NEEDS = [programs.WRK, programs.GCC]

_DELAY_MS = 5
_PEER_NAME = "Espresso, no delay"


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    slow = Espresso(workspace, nodes=3, environment={"LD_PRELOAD": str(_build_shim(workspace))})
    clusters = slow.create_table(), Espresso(workspace, nodes=3).create_table()
    for cluster in clusters:
        cluster.fill(plan.stored)
    delayed = f"with {_DELAY_MS} ms added to a sync"

    ours, peer = (figures["rate"] for figures in rounds.writes(plan, clusters))
    yield Row(f"single writes {delayed}", PER_SECOND, ours, _PEER_NAME, peer, times_peer(0.5))

    ours, peer = (figures["mean_ms"] for figures in rounds.writes(plan, clusters, connections=1))
    if min(ours.values) < _DELAY_MS:
        raise BenchmarkError("A write took less than one sync: it has none, or the shim missed it.")
    yield Row(f"one write at a time {delayed}, mean", MILLISECONDS, ours, _PEER_NAME, peer)

    for cluster in clusters:
        cluster.require_all_in_sync()
        cluster.read_back()


def _build_shim(workspace: Workspace) -> Path:
    source, shim = Path(load.__file__).with_name("slow_sync.c"), workspace.path("slow_sync.so")
    delay = f"-DDELAY_MICROSECONDS={1000 * _DELAY_MS}"
    workspace.run("gcc", ["gcc", "-shared", "-fPIC", delay, "-o", shim, source])
    return shim
