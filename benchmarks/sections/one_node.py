"""One node beside one etcd member."""

import signal
import time
from collections.abc import Iterator
from functools import partial

from benchmarks import programs
from benchmarks.load import http, rounds
from benchmarks.plan import Plan
from benchmarks.results import (
    MEGABYTES,
    MILLISECONDS,
    PER_SECOND,
    Figures,
    Row,
    absolute,
    fastest,
    times_peer,
)
from benchmarks.systems.espresso import COMMAND, Espresso
from benchmarks.systems.etcd import Etcd
from benchmarks.workspace import Workspace, free_port

NEEDS = [programs.WRK, programs.ETCD]

_IDLE_SECONDS = 1


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    yield from _throughput(workspace, plan)
    starts = {start: partial(start, workspace) for start in (_start_serve, _start_up, _start_etcd)}
    serve, up, etcd = plan.interleave("starts", starts)
    for command, ours in (("serve", serve), ("up", up)):
        what = f"`espresso {command}`, start to ready"
        yield Row(what, MILLISECONDS, ours["ms"], "etcd", etcd["ms"], absolute(1000))
    yield Row("idle memory", MEGABYTES, serve["idle"], "etcd", etcd["idle"], absolute(100))


def _throughput(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    with workspace.nested() as nested:
        stores = espresso, etcd = Espresso(nested, nodes=1).create_table(), Etcd(nested, members=1)
        for store in stores:
            store.fill(plan.stored)

        ours, peer = rounds.reads(plan, stores)
        what = "linearizable reads"
        yield Row(what, PER_SECOND, ours["rate"], "etcd", peer["rate"], times_peer(1.2))

        ours, peer = rounds.writes(plan, stores)
        yield Row("single writes", PER_SECOND, ours["rate"], "etcd", peer["rate"], times_peer(0.7))
        yield Row("single writes, p99", MILLISECONDS, ours["p99_ms"], "etcd", peer["p99_ms"])

        ours, again = rounds.imports(plan, [espresso], beside_writes_to=etcd)
        rate = fastest(peer["rate"], again["rate"])
        what, peer_name = "`espresso import`", "etcd, single writes"
        yield Row(what, PER_SECOND, ours["rate"], peer_name, rate, times_peer(2))

        for store in stores:
            store.read_back()


def _start_serve(workspace: Workspace) -> Figures:
    with workspace.nested() as nested:
        started = time.perf_counter()
        espresso = Espresso(nested, nodes=1)
        milliseconds = _milliseconds_since(started)
        espresso.create_table().write_for(seconds=1, connections=1)
        time.sleep(_IDLE_SECONDS)
        return {"ms": milliseconds, "idle": espresso.nodes["node-1"].megabytes()}


def _start_up(workspace: Workspace) -> Figures:
    with workspace.nested() as nested:
        port, started = free_port(), time.perf_counter()
        command = [*COMMAND, "up", f"--data={nested.path('data')}", f"--port={port}"]
        up = nested.start("espresso-up", command, stop_signal=signal.SIGTERM)
        up.wait_until("ready", partial(http.is_ok, port, "/_health"))
        return {"ms": _milliseconds_since(started)}


def _start_etcd(workspace: Workspace) -> Figures:
    with workspace.nested() as nested:
        started = time.perf_counter()
        etcd = Etcd(nested, members=1)
        milliseconds = _milliseconds_since(started)
        etcd.write_for(seconds=1, connections=1)
        time.sleep(_IDLE_SECONDS)
        return {"ms": milliseconds, "idle": etcd.members[etcd.port].megabytes()}


def _milliseconds_since(started: float) -> float:
    return 1000 * (time.perf_counter() - started)
