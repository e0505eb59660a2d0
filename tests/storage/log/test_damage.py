"""What a power cut leaves is mended. Any other damage is named, and never read as data."""

import asyncio
import errno
import gc
import os
import shutil
import threading
from itertools import product

import pytest

from espresso.model.entries import Entry
from espresso.model.errors import SetupError
from espresso.model.scn import make_scn
from espresso.storage.files import log_folder
from espresso.storage.log import appender, compaction, recovery, stored_log
from espresso.storage.log.segment import Damaged
from tests.node.helpers import in_segments, segments
from tests.storage.log.helpers import OWNER, change, read, running, stored, write
from tests.support.waiting import until

FIRST = make_scn(1, 1)
ENTRIES = [Entry(FIRST, 0, 1), *(change(FIRST + n, FIRST + n - 1, f"#{n}") for n in range(1, 6))]
SECTOR = 512


@pytest.fixture
def file(tmp_path):
    return tmp_path / "file"


@pytest.fixture
async def three_segments(file):
    """Of two writes each. Returns where the last write begins and ends."""
    async with running(file, []) as log:
        for number, entry in enumerate(ENTRIES):
            while number in (2, 4) and not await log.seal_newest():
                pass
            began = log.index.segments[-1].size if number else 0
            await write(log, {1: [entry]})
        return began, log.index.segments[-1].size


def replace(segment, data):
    """To write a file anew would make ext4 flush it."""
    with segment.open("r+b") as file:
        file.write(data)
        file.truncate()


def after_a_start(file, replica=1, applied=0):
    """The entries, or None if the log is found to be damaged."""
    try:
        index = recovery.recover(log_folder(file), OWNER, [stored(replica, applied)], 99)
        return [
            entry
            for held, span in index.spans(replica)
            for run in held.read(held.places[replica] if held.places else span, 0, span.last, 2**20)
            for entry in run.entries(0)
        ]
    except Damaged:
        return None


def spoilt(data, end):
    for offset in range(end):
        flipped = bytes([data[offset] ^ 1 << offset % 8])
        yield "flip", offset, data[:offset] + flipped + data[offset + 1 :]
        yield "cut", offset, data[:offset]


@pytest.mark.usefixtures("three_segments")
def test_a_cut_or_a_flipped_bit_anywhere_in_a_sealed_segment_is_found(file):
    segment = segments(file)[1]
    whole = segment.read_bytes()
    assert after_a_start(file) == ENTRIES
    for kind, offset, data in spoilt(whole, len(whole)):
        replace(segment, data)
        assert after_a_start(file) is None, (kind, offset)


def test_the_newest_segment_loses_only_what_a_power_cut_could_have_taken(file, three_segments):
    (began, end), segment = three_segments, segments(file)[-1]
    for kind, offset, data in spoilt(segment.read_bytes()[: end + 100], end):
        replace(segment, data)
        assert after_a_start(file, applied=ENTRIES[-1].scn) is None, "the rows show the loss"
        assert segment.read_bytes() == data, "what is refused is left as it is"
        before_the_last = None if kind == "flip" else ENTRIES[:-2]
        assert after_a_start(file) == (ENTRIES[:-1] if offset >= began else before_the_last)


@pytest.mark.parametrize("last_write", ["append", "seal"])
async def test_any_sectors_of_the_last_write_may_be_lost(file, last_write):
    early, large = ENTRIES[:2], [change(FIRST + 2, FIRST + 1, "x" * 700)]
    others = range(2, 6 if last_write == "append" else 22)
    async with running(file, []) as log:
        await write(log, dict.fromkeys([*others, 1], early))
        began = log.index.segments[0].size
        if last_write == "append":
            await write(log, {2: large, 1: large, 3: large})
        while last_write == "seal" and not await log.seal_newest():
            pass
        end = log.index.segments[0].size
    (segment,) = segments(file)
    new, sectors = segment.read_bytes(), range(began // SECTOR * SECTOR, end, SECTOR)
    old, outcomes = new[:began].ljust(len(new), b"\0"), set()
    assert len(sectors) >= 4
    for sources in product([old, new], repeat=len(sectors)):
        parts = (source[at : at + SECTOR] for source, at in zip(sources, sectors, strict=True))
        replace(segment, new[: sectors[0]] + b"".join(parts))
        async with running(file, [stored(1)]) as log:
            found = await read(log, 1)
            assert found in (early, early + large)
            found.append(change(make_scn(2, 1), found[-1].scn, "after the cut"))
            await write(log, {1: found[-1:]})
        assert after_a_start(file) == found
        outcomes.add(len(found))
    assert outcomes == ({3, 4} if last_write == "append" else {3})


@pytest.mark.usefixtures("three_segments")
@pytest.mark.parametrize("number", range(3))
async def test_a_missing_segment_is_named_and_can_be_put_back(file, tmp_path, number):
    segment, replicas = segments(file)[number], [stored(1, ENTRIES[-1].scn)]
    segment.rename(tmp_path / "away")
    with pytest.raises(SetupError, match=r"partition 1 lacks the entries after .* put back"):
        async with running(file, replicas):
            pass
    (tmp_path / "away").rename(segment)
    assert after_a_start(file) == ENTRIES


@pytest.mark.usefixtures("three_segments")
def test_a_segment_from_another_copy_of_the_log_is_refused(file):
    segment = segments(file)[0]
    shutil.copy(segment, segment.with_name(segment.name[:-8] + "0" * 8))
    assert after_a_start(file) is None


async def test_replaced_entries_stay_gone_when_what_replaced_them_is_trimmed(file):
    async with running(file, []) as log:
        await write(log, {1: [*ENTRIES[:2], Entry(make_scn(2, 1), FIRST + 1, 1)]})
        await until(log.seal_newest)
        await write(log, {1: ENTRIES[2:]})
        log.index.trim(1, last := ENTRIES[-1].scn)
        await until(log.seal_newest)
        await write(log, {2: ENTRIES})
    async with running(file, [stored(1, last, last)]) as log:
        assert await read(log, 1, last) == []


def failing(monkeypatch, module, name, number):
    """Returns the calls that have failed, and a function that ends the failures."""
    real, calls, mended = getattr(module, name), [], []

    def fail(*arguments):
        if mended:
            return real(*arguments)
        calls.append(arguments)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(module, name, fail)
    return calls, lambda: mended.append(True)


@pytest.mark.parametrize(("name", "number"), [("write_at", errno.ENOSPC), ("sync", errno.EMFILE)])
async def test_a_write_waits_for_room_or_a_descriptor(file, monkeypatch, name, number):
    _, mend = failing(monkeypatch, appender, name, number)
    async with running(file, []) as log:
        writing = asyncio.create_task(write(log, {1: ENTRIES}))
        await until(lambda: log.is_stalled)
        assert not writing.done()
        mend()
        await writing
        assert not log.is_stalled
    assert after_a_start(file) == ENTRIES


@pytest.mark.parametrize("number", [errno.EIO, errno.ENOSPC])
async def test_a_failed_sync_is_final_and_nothing_is_acknowledged(file, monkeypatch, number):
    calls, _ = failing(monkeypatch, appender, "sync_descriptor", number)
    with pytest.raises(SetupError, match="Cannot write to"):
        async with running(file, []) as log:
            await write(log, {1: ENTRIES})
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("module", "name"), [(appender, "write_at"), (compaction, "write_at"), (stored_log, "sync")]
)
async def test_an_erasure_on_a_full_disk_is_finished_later(file, monkeypatch, module, name):
    async with running(file, []) as log:
        await write(log, {1: ENTRIES, 2: [change(FIRST, 0, "secret")]})
        log.index.forget(2)
        _, mend = failing(monkeypatch, module, name, errno.ENOSPC)
        monkeypatch.setattr(stored_log, "_SEAL_SECONDS", 0.1)
        assert not await log.collect()
        assert await read(log, 1) == ENTRIES
        mend()
        await until(log.collect)
    assert list(log_folder(file).iterdir()) == segments(file)
    assert (in_segments(file, "secret"), after_a_start(file)) == (0, ENTRIES)


async def test_a_rewrite_that_is_cancelled_ends_before_the_log_is_closed(file):
    has_begun, may_go_on = threading.Event(), threading.Event()

    def slowly(entry):
        has_begun.set()
        may_go_on.wait()
        return change(entry.scn, entry.previous, "edited")

    async with running(file, []) as log:
        await write(log, {1: ENTRIES})
        await until(log.seal_newest)
        collecting = asyncio.create_task(log.collect({1: slowly}))
        await until(has_begun.is_set)
        collecting.cancel()
        asyncio.get_running_loop().call_later(0.05, may_go_on.set)
        await asyncio.wait([collecting])
        assert in_segments(file, "edited") == len(await read(log, 1)) == len(ENTRIES)


async def test_a_rewrite_that_fails_once_it_is_cancelled_leaves_no_stray_error(file, monkeypatch):
    has_begun, may_go_on, strays = threading.Event(), threading.Event(), []
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda _, context: strays.append(context))

    def fail_slowly(_):
        has_begun.set()
        may_go_on.wait()
        raise OSError(errno.EIO, "The disk has failed")

    async with running(file, []) as log:
        await write(log, {1: ENTRIES})
        await until(log.seal_newest)
        monkeypatch.setattr(stored_log, "sync", fail_slowly)
        collecting = asyncio.create_task(log.collect({1: lambda entry: entry}))
        await until(has_begun.is_set)
        collecting.cancel()
        loop.call_soon(loop.call_soon, may_go_on.set)
        await asyncio.wait([collecting])
    assert collecting.cancelled()
    del collecting
    gc.collect()
    assert not strays
