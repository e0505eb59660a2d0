"""Snapshots, bootstraps and writes during a backup, as one table grows to ten times its size."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection

import msgspec

from benchmarks import BenchmarkError, programs
from benchmarks.load import rounds
from benchmarks.plan import CONNECTIONS, Plan, progress
from benchmarks.results import (
    MEGABYTES,
    PER_SECOND,
    Figures,
    Row,
    Series,
    absolute,
    by_figure,
    times_peer,
)
from benchmarks.systems.espresso import DATABASE, TABLE, Espresso
from benchmarks.workspace import Workspace

NEEDS = [programs.WRK]

_LOG_BYTES_PER_DOCUMENT = 128
"""A log that went back to the start would be served instead of a snapshot."""
_LINEAR = times_peer(0.7)
_PATIENCE_SECONDS = 120


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    retention = {"ESPRESSO_LOG_RETENTION": str(plan.stored * _LOG_BYTES_PER_DOCUMENT)}
    espresso = Espresso(workspace, nodes=1, environment=retention).create_table()
    espresso.fill(plan.stored)
    small = yield from _rows_at(espresso, plan, plan.stored, plan.rounds)

    progress(f"growing it to {plan.ten_times_stored:,} documents")
    espresso.import_new(9 * plan.stored)
    large = yield from _rows_at(espresso, plan, plan.ten_times_stored, 1)
    for what in large:
        peer = f"Espresso at {plan.stored:,}"
        yield Row(
            f"{what}, ten times the data", PER_SECOND, large[what], peer, small[what], _LINEAR
        )
    espresso.read_back()


def _rows_at(espresso: Espresso, plan: Plan, size: int, count: int) -> Iterator[Row]:
    """Returns the rates that must not fall as the table grows."""
    at = f"at {size:,}"
    progress("taking a snapshot")
    snapshot = by_figure([_snapshot(espresso)])
    yield Row(f"documents backed up and exported, {at}", PER_SECOND, snapshot["rate"])

    readers = {read: partial(read, espresso, size) for read in (_bootstrap, _list)}
    streamed, listed = plan.interleave("bootstrapping and listing", readers, count)
    rates = streamed["rate"], "Espresso, pages of 100", listed["rate"]
    yield Row(f"bootstrap, {at}", PER_SECOND, *rates, times_peer(2))

    (idle,) = rounds.writes(replace(plan, seconds=1), [espresso])
    busy = _writes_during_backup(espresso, plan, waits_for_it=size < plan.ten_times_stored)
    rates = busy["rate"], "Espresso, no backup", idle["rate"]
    yield Row(f"writes during a backup, {at}", PER_SECOND, *rates, times_peer(0.7))

    peaks = {"server": Series([espresso.peak_megabytes()]), "worker": snapshot["worker_megabytes"]}
    for process, peak in peaks.items():
        yield Row(f"{process}, peak memory {at}", MEGABYTES, peak, target=absolute(300))
    return {"snapshot": snapshot["rate"], "bootstrap": streamed["rate"]}


def _snapshot(espresso: Espresso) -> Figures:
    started, worker_megabytes = time.perf_counter(), 0.0
    command = espresso.start_command("snapshot", DATABASE, "--json")
    while command.is_running:
        worker_megabytes = max(worker_megabytes, espresso.nodes["node-1"].children_megabytes())
        time.sleep(0.02)
    files = msgspec.json.decode(command.finish())["files"]
    rate = sum(file["records"] for file in files) / (time.perf_counter() - started)
    return {"rate": rate, "worker_megabytes": worker_megabytes}


def _writes_during_backup(espresso: Espresso, plan: Plan, waits_for_it: bool) -> dict[str, Series]:
    """Rounds of a second, from when a worker starts. One that outlasts the work does not count."""
    progress("writes during a backup")
    node = espresso.nodes["node-1"]
    node.wait_until("rid of its idle workers", lambda: not node.children_megabytes())
    command = espresso.start_command("snapshot", DATABASE)
    node.wait_until("backing up", node.children_megabytes)
    measured = [espresso.write_for(1, CONNECTIONS)]
    while len(measured) < 2 * plan.rounds and command.is_running:
        figures = espresso.write_for(1, CONNECTIONS)
        if command.is_running:
            measured.append(figures)
    if waits_for_it:
        command.finish()
    return by_figure(measured)


def _bootstrap(espresso: Espresso, least: int) -> Figures:
    started, counts = time.perf_counter(), Counter()
    with closing(_connect(espresso)) as connection:
        connection.request("GET", f"/{DATABASE}/_changes?follow=false")
        response, rest = connection.getresponse(), b""
        while data := response.read1(1 << 20):
            *lines, rest = (rest + data).split(b"\n")
            for line in map(msgspec.json.decode, lines):
                counts[line["type"]] += len(line.get("changes", ()))
    if counts["snapshot"] <= counts["transaction"]:
        raise BenchmarkError(f"The bootstrap came from the log, not from the snapshot: {counts}")
    return _rate("The bootstrap", counts.total(), least, started)


def _list(espresso: Espresso, least: int) -> Figures:
    started, count, after = time.perf_counter(), 0, ""
    with closing(_connect(espresso)) as connection:
        while after is not None:
            connection.request("GET", f"/{DATABASE}/{TABLE}?limit=100{after}")
            page = msgspec.json.decode(connection.getresponse().read())
            count += len(page["documents"])
            after = page["next"] and f"&after={page['next']}"
    return _rate("The listing", count, least, started)


def _connect(espresso: Espresso) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", espresso.port, timeout=_PATIENCE_SECONDS)


def _rate(what: str, count: int, least: int, started: float) -> Figures:
    if count < least:
        raise BenchmarkError(f"{what} gave {count:,} of at least {least:,} documents.")
    return {"rate": count / (time.perf_counter() - started)}
