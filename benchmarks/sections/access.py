"""What tokens and metrics cost a request, and a cluster under far too many writers."""

import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import programs
from benchmarks.plan import CONNECTIONS, Plan, progress
from benchmarks.results import (
    MEGABYTES,
    MICROSECONDS,
    PER_SECOND,
    Figures,
    Row,
    Series,
    Unit,
    absolute,
    times_peer,
)
from benchmarks.systems.espresso import Espresso
from benchmarks.workspace import Workspace

NEEDS = [programs.WRK]

_UNCOUNTED = [sys.executable, "-P", Path(programs.__file__).with_name("uncounted.py")]
_PEER_NAME = "Espresso, with neither"
_CROWD = 2000
_COUNT = Unit("", more_is_better=False)


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    for rows in (_costs, _crowd):
        with workspace.nested() as own:
            yield from rows(own, plan)


def _costs(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    stores = (
        Espresso(workspace, nodes=1, secret="benchmark").create_table().use_scoped_token(),
        Espresso(workspace, nodes=1, command=_UNCOUNTED).create_table(),
    )
    for store in stores:
        store.fill(plan.backlog)
    for what, load in (("read", Espresso.read_for), ("write", Espresso.write_for)):
        contenders = {store: partial(_cpu_of, store, load, plan.seconds) for store in stores}
        ours, peer = (figures["cpu"] for figures in plan.interleave(f"{what}s", contenders))
        what = f"CPU time of a {what}, with a token and metrics"
        yield Row(what, MICROSECONDS, ours, _PEER_NAME, peer, times_peer(1.1))
    for store in stores:
        store.read_back()


def _cpu_of(store: Espresso, load: Callable[..., Figures], seconds: int) -> Figures:
    (node,) = store.nodes.values()
    before = node.cpu_seconds()
    figures = load(store, seconds, CONNECTIONS)
    return figures | {"cpu": 1e6 * (node.cpu_seconds() - before) / figures["succeeded"]}


def _crowd(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * _CROWD)), hard))
    cluster = Espresso(workspace, nodes=3, secret="benchmark").create_table().use_scoped_token()
    title = f"{_CROWD:,} connections writing"
    progress(title)
    before = cluster.generations()
    figures = cluster.write_for(5 * plan.seconds, _CROWD)
    failovers = sum(old != new for old, new in zip(before, cluster.generations(), strict=True))
    broken = int(figures["errors"] - figures["refused"])  # To refuse is what overload calls for.
    for what, unit, value, target in (
        ("peak memory of a node", MEGABYTES, cluster.peak_megabytes(), absolute(300)),
        ("partitions that failed over", _COUNT, failovers, absolute(0)),
        ("writes", PER_SECOND, figures["rate"], None),
    ):
        yield Row(f"{title}: {what}", unit, Series([value], broken), target=target)
    cluster.require_all_in_sync()
    cluster.read_back()
