"""Reads of the log overlap, and no file goes from under one."""

import asyncio
import threading

from espresso.model.scn import make_scn
from espresso.storage.log import stored_log
from tests.storage.log.helpers import change, read, running, write
from tests.support.waiting import until

ENTRY = change(make_scn(1, 1), 0, "kept")


async def test_slow_reads_hold_up_a_removal_but_not_each_other(tmp_path, monkeypatch):
    read_runs, begun, may_go_on = stored_log._read, [], threading.Event()

    def slowly(*arguments):
        begun.append(arguments)
        may_go_on.wait(30)
        return read_runs(*arguments)

    monkeypatch.setattr(stored_log, "_read", slowly)
    async with running(tmp_path / "file", []) as log:
        await write(log, {1: [ENTRY]})
        assert await log.seal_newest()
        (segment,) = log.index.segments
        reads = asyncio.gather(*(read(log, 1, through=ENTRY.scn) for _ in range(2)))
        await until(lambda: len(begun) == 2, 10)

        log.index.forget(1)
        collecting = asyncio.ensure_future(log.collect())
        await until(lambda: collecting.done() or log._files._gate.locked())
        assert segment.path.exists()

        may_go_on.set()
        assert await reads == [[ENTRY], [ENTRY]]
        assert await collecting
        assert not segment.path.exists()
