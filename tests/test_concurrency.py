"""Tasks that callers outside a `background` block start in it, unaware that it is ending."""

import asyncio
from contextlib import nullcontext

import pytest

from espresso.concurrency import background


async def fail():
    raise OSError("The disk has failed.")


@pytest.mark.parametrize("fails", [False, True])
async def test_a_task_that_is_started_as_its_block_ends_is_cancelled_with_the_rest(fails):
    late, never = [], asyncio.Event()

    async def start_another_when_cancelled():
        try:
            await never.wait()
        finally:
            late.append(tasks.start(never.wait()))

    async with asyncio.timeout(10):
        with pytest.raises(OSError, match="disk") if fails else nullcontext():
            async with background() as tasks:
                tasks.start(start_another_when_cancelled())
                await asyncio.sleep(0)
                if fails:
                    tasks.start(fail())
                    await never.wait()
        await asyncio.wait(late)
    assert late[0].cancelled()


async def test_a_task_that_is_started_after_its_block_never_runs():
    async with background() as tasks:
        pass
    await asyncio.wait([late := tasks.start(fail())])
    assert late.cancelled()
