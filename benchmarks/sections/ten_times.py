"""A cluster beside one that holds a tenth as much."""

from collections.abc import Iterator

from benchmarks import programs
from benchmarks.load import rounds
from benchmarks.plan import Plan
from benchmarks.results import MEGABYTES, PER_SECOND, Row, Series, absolute, times_peer
from benchmarks.systems.espresso import Espresso
from benchmarks.workspace import Workspace

NEEDS = [programs.WRK]


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    clusters = large, small = [Espresso(workspace, nodes=3).create_table() for _ in range(2)]
    large.fill(plan.ten_times_stored)
    small.fill(plan.stored)
    size, peer_name = f"at {plan.ten_times_stored:,}", f"Espresso at {plan.stored:,}"

    for what, workload, figure in (
        ("linearizable reads", rounds.reads, "rate"),
        ("single writes", rounds.writes, "rate"),
        ("catching up from the buffer", rounds.catch_ups, "second_rate"),
        ("`espresso import`", rounds.imports, "rate"),
    ):
        ours, peer = (figures[figure] for figures in workload(plan, clusters))
        yield Row(f"{what} {size}", PER_SECOND, ours, peer_name, peer, times_peer(0.8))
        for cluster in clusters:
            cluster.require_all_in_sync()

    for cluster in clusters:
        cluster.read_back()
    ours, peer = (Series([cluster.peak_megabytes()]) for cluster in clusters)
    yield Row(f"a node's peak memory {size}", MEGABYTES, ours, peer_name, peer, absolute(300))
