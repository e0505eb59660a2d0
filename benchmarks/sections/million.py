"""Peak memory while a million documents go into one node, and out again."""

import os
import select
import time
from collections.abc import Iterator

from benchmarks.load.streams import ChangeCounter
from benchmarks.plan import Plan, progress
from benchmarks.processes import Process
from benchmarks.results import MEGABYTES, PER_SECOND, Figures, Row, Series, absolute
from benchmarks.systems.espresso import DATABASE, TABLE, Espresso
from benchmarks.workspace import Workspace

NEEDS = []

_SILENCE_SECONDS = 60


def run(workspace: Workspace, plan: Plan) -> Iterator[Row]:
    count = plan.ten_times_stored
    espresso = Espresso(workspace, nodes=1).create_table()
    yield from _rows("import", count, espresso.fill(count))
    yield _memory_row("server, peak while importing", espresso.peak_megabytes())

    yield from _rows("tail", count, _tail(espresso, count))
    yield from _rows("export", count, _export(espresso, count))
    espresso.read_back()
    yield _memory_row("server, peak over all of it", espresso.peak_megabytes())


def _rows(command: str, count: int, figures: Figures) -> Iterator[Row]:
    name = f"`espresso {command}`"
    yield Row(f"{name} of {count:,} documents", PER_SECOND, Series([figures["rate"]]))
    yield _memory_row(f"{name}, peak memory", figures["peak_megabytes"])


def _memory_row(what: str, megabytes: float) -> Row:
    return Row(what, MEGABYTES, Series([megabytes]), target=absolute(300))


def _tail(espresso: Espresso, count: int) -> Figures:
    progress("streaming them")
    counter, started = ChangeCounter(), time.perf_counter()
    tail = espresso.start_command("tail", DATABASE, "--since=start", pipe_output=True)
    for data in _output(tail):
        counter.feed(data)
        if counter.count >= count:
            break
    figures = _figures(tail, counter.count, count, started)
    tail.stop()
    return figures


def _export(espresso: Espresso, count: int) -> Figures:
    progress("exporting them")
    started = time.perf_counter()
    export = espresso.start_command("export", DATABASE, TABLE, pipe_output=True)
    lines = sum(data.count(b"\n") for data in _output(export))
    export.finish()
    return _figures(export, lines, count, started)


def _output(command: Process) -> Iterator[bytes]:
    while select.select([command.output], [], [], _SILENCE_SECONDS)[0]:
        command.peak_megabytes()  # it cannot be asked once the command has ended
        if not (data := os.read(command.output.fileno(), 1 << 20)):
            return
        yield data


def _figures(command: Process, printed: int, expected: int, started: float) -> Figures:
    if printed != expected:
        raise command.failure(f"printed {printed:,} of {expected:,} documents")
    rate = printed / (time.perf_counter() - started)
    return {"rate": rate, "peak_megabytes": command.peak_megabytes()}
