"""How long writes stop when a master is killed, and what watching for that costs at rest."""

import asyncio
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

import uvloop

from benchmarks import BenchmarkError, programs
from benchmarks.load.writer import Writer
from benchmarks.plan import Plan
from benchmarks.processes import Process
from benchmarks.results import (
    MEGABYTES,
    MILLISECONDS,
    PERCENT_OF_CORE,
    Figures,
    Row,
    absolute,
    times_peer,
)
from benchmarks.systems.espresso import Espresso
from benchmarks.systems.etcd import Etcd
from benchmarks.systems.store import HttpStore
from benchmarks.systems.zookeeper import ZooKeeper
from benchmarks.workspace import Workspace
from espresso.concurrency import background

NEEDS = [programs.ETCD, programs.JAVA, programs.ZOOKEEPER]

_WRITES_PER_SECOND = 100
_GIVE_UP_SECONDS = 30
_MANY_PARTITIONS = 1024


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    zookeeper = ZooKeeper(workspace)
    kill = partial(_kill_master, workspace)
    kills = {
        "a master, on ZooKeeper": partial(kill, zookeeper, is_controller=False),
        "a master and controller, on ZooKeeper": partial(kill, zookeeper, is_controller=True),
        "a master, embedded": partial(kill, None, is_controller=False),
        "a master and controller, embedded": partial(kill, None, is_controller=True),
    }
    contenders = kills | {"etcd": partial(_kill_leader, workspace)}
    *outages, etcd = plan.interleave("failovers", contenders, plan.failovers)
    for victim, ours in zip(kills, outages, strict=True):
        what = f"writable after killing {victim}"
        yield Row(what, MILLISECONDS, ours["ms"], "etcd", etcd["ms"], times_peer(0.5))

    espresso = Espresso(workspace, nodes=3, zookeeper=zookeeper.new_chroot())
    espresso.create_table(_MANY_PARTITIONS)
    time.sleep(plan.idle_seconds)
    (idle,) = plan.interleave("idling", {espresso: partial(_idle, espresso, plan.idle_seconds)})
    what = f"an idle node with {_MANY_PARTITIONS:,} partitions"
    yield Row(f"{what}, CPU", PERCENT_OF_CORE, idle["cpu"], target=absolute(3))
    yield Row(f"{what}, memory", MEGABYTES, idle["megabytes"], target=absolute(150))


def _kill_master(workspace: Workspace, zookeeper: ZooKeeper | None, is_controller: bool) -> Figures:
    with workspace.nested() as nested:
        address = zookeeper.new_chroot() if zookeeper else None
        espresso = Espresso(nested, nodes=3, zookeeper=address).create_table()
        return _outage(espresso, *espresso.choose_victim(is_controller=is_controller))


def _kill_leader(workspace: Workspace) -> Figures:
    with workspace.nested() as nested:
        etcd = Etcd(nested, members=3)
        return _outage(etcd, *etcd.choose_victim())


def _outage(store: HttpStore, victim: Process, numbers: Iterator[int]) -> Figures:
    async def measure() -> Figures:
        with Writer(store) as before:
            await before.write_paced(islice(numbers, _WRITES_PER_SECOND), _WRITES_PER_SECOND)
        killed_at = time.perf_counter()
        victim.kill()
        writable_at = await _first_success(store, numbers)
        return {"ms": 1000 * (writable_at - killed_at), "errors": before.errors}

    figures = uvloop.run(measure())
    store.read_back()
    return figures


async def _first_success(store: HttpStore, numbers: Iterator[int]) -> float:
    """Attempts overlap, since etcd leaves one that it sent to a dead leader hanging for seconds."""
    most_attempts = _GIVE_UP_SECONDS * _WRITES_PER_SECOND
    with Writer(store, connections=most_attempts) as writer:
        async with background() as attempts:
            for number in islice(numbers, most_attempts):
                attempts.start(writer.write(number))
                await asyncio.sleep(1 / _WRITES_PER_SECOND)
                if writer.answered_at:
                    return min(writer.answered_at.values())
    raise BenchmarkError(f"{store.name} took no write within {_GIVE_UP_SECONDS} s of the kill.")


def _idle(espresso: Espresso, seconds: int) -> Figures:
    """Of the busiest node, and of the largest."""
    before = {node: node.cpu_seconds() for node in espresso.nodes.values()}
    time.sleep(seconds)
    return {
        "cpu": 100 * max(node.cpu_seconds() - used for node, used in before.items()) / seconds,
        "megabytes": max(node.megabytes() for node in before),
    }
