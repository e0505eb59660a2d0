"""Replaces objects with one that has the same entries, but for those that have expired.

The new object is written before the old ones are removed, so a crash leaves entries twice and never
loses any. It sorts right after them, so a listing that is under way finds them or it. This runs in
a worker process.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from msgspec import Raw, structs

from espresso.backup import backup_files
from espresso.backup.archive import objects
from espresso.backup.archive.objects import BLOCK_BYTES, NEVER, Run, Writer
from espresso.backup.archive.timeline import stretches_of
from espresso.backup.location import Location
from espresso.model.entries import Entry
from espresso.model.times import microseconds

Key = tuple[int, int]
"""A partition and a history."""


def merge(
    location: Location,
    folder: str,
    names: Sequence[str],
    floors: Mapping[Key, int],
    ends: Container[tuple[int, int, int]],
) -> None:
    """Leaves out the entries through each floor.

    A stretch that stops at one of `ends`, each a partition, a history and an SCN, is always kept,
    if only as an empty run. The next master goes on from there, or a restore needs its time.
    """
    runs: dict[Key, list[tuple[Run, bytes, str]]] = defaultdict(list)
    writer, revision = Writer(), 0
    for name in names:
        try:
            data = location.read(path := f"{folder}/{name}")
        except FileNotFoundError:
            return  # The last controller has merged it meanwhile.
        header = objects.header_in(data[objects.size_of(name) :], path)
        revision = max(revision, header.revision)
        for run in header.runs:
            runs[run.partition, run.history].append((run, data, path))
    for key, own in sorted(runs.items()):
        own.sort(key=lambda each: each[0].summary.after)
        floor = floors.get(key, 0)
        for stretch in stretches_of(run for run, _, _ in own):
            is_end = (*key, stretch.through) in ends and floor != NEVER
            if stretch.through > floor or is_end or not floor:
                reached = max(stretch.after, floor)
                for run, data, path in own:
                    if run.summary.after <= reached < run.summary.through <= stretch.through:
                        _copy(run, data, path, reached, writer)
                        reached = run.summary.through
                writer.end_run(*key, own[0][0].began, stretch.until, stretch.through)
    if writer.runs:
        id = backup_files.new_id(microseconds(objects.time_of(max(names))) + 1)
        writer.store(location, folder, id, revision)
    for name in names:
        location.remove(f"{folder}/{name}")


def _copy(run: Run, data: bytes, path: str, after: int, writer: Writer) -> None:
    """Small blocks are joined, which makes them compress better. Full ones are only checked."""
    blocks = objects.decode(data[slice(*run.index)], list[objects.Block], path)
    keys = objects.decode(data[slice(*run.keys)], bytes, path)
    for block, hashes in objects.with_keys(blocks, keys):
        if block.summary.through <= after:
            continue
        frame = data[slice(*block.extent)]
        if block.summary.after >= after and block.weight >= BLOCK_BYTES // 2:
            objects.decode(frame, Raw, path)
            writer.add_block(block, frame, hashes)
        else:
            entries = [e for e in objects.decode(frame, list[Entry], path) if e.scn > after]
            # One marker may stand for several.
            previous = max(after, entries[0].previous)
            writer.add([structs.replace(entries[0], previous=previous), *entries[1:]])
