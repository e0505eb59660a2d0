"""The hardware and the versions that a section ran on."""

import os
import platform
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from benchmarks import BenchmarkError
from benchmarks.programs import Program


def describe(folder: Path, programs: Iterable[Program]) -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    hardware = [
        f"{len(os.sched_getaffinity(0))} cores ({_processor()})",
        f"{memory / 2**30:.0f} GiB",
        f"{_file_system(folder)} with a sync of {_sync_milliseconds(folder):.2f} ms",
        f"Linux {platform.release().partition('-')[0]}",
    ]
    versions = [
        f"Espresso {version('espresso-store')} at {_commit()}",
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
        f"aiohttp {version('aiohttp')}",
        *(f"{program.name} {program.version()}" for program in programs),
    ]
    return f"Measured {time.strftime('%Y-%m-%d')} on {', '.join(hardware)}. {', '.join(versions)}."


def _processor() -> str:
    for line in _output("lscpu").splitlines():
        label, _, model = line.partition(":")
        if label.strip() == "Model name" and model.strip(" -"):
            return f"{platform.machine()}, {model.strip()}"
    return platform.machine()


def _file_system(folder: Path) -> str:
    kind = _output("df", "--output=fstype", str(folder)).rpartition("\n")[2]
    if kind in ("tmpfs", "ramfs"):
        raise BenchmarkError(f"{folder.parent} is in memory. Set TMPDIR to a folder on a disk.")
    return kind


def _sync_milliseconds(folder: Path) -> float:
    durations = []
    with (folder / "sync-probe").open("wb", buffering=0) as file:
        for _ in range(50):
            file.write(bytes(4096))
            started = time.perf_counter()
            os.fdatasync(file)
            durations.append(time.perf_counter() - started)
    return 1000 * statistics.median(durations)


def _commit() -> str:
    git = ("git", "-C", str(Path(__file__).parents[2]))
    commit = _output(*git, "rev-parse", "--short", "HEAD") or "an unknown commit"
    is_changed = _output(*git, "status", "--porcelain", "--", "*.py")
    return f"{commit} with changes" if is_changed else commit


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""
