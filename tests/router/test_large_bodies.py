"""Large bodies take turns, and a client that is slow to send one holds nobody up for long."""

import asyncio
from contextlib import AsyncExitStack

from espresso.router.http import admission
from tests.router.api.helpers import KIB, connection, head, status_of

LARGE = 600 * KIB


async def test_six_have_a_turn_and_the_next_waits_for_one_to_end(monkeypatch):
    monkeypatch.setattr(admission, "_LARGE_TURN_SECONDS", 3600)
    monkeypatch.setattr(admission, "_LARGE_WAIT_SECONDS", 3600)
    bodies = admission.LargeBodies()
    ends = [await bodies.take_turn() for _ in range(6)]
    seventh = asyncio.create_task(bodies.take_turn())
    await asyncio.sleep(0)
    assert not seventh.done()
    ends[0]()
    assert await seventh

    monkeypatch.setattr(admission, "_LARGE_WAIT_SECONDS", 0)
    assert await bodies.take_turn() is None


async def test_uploads_that_never_come_do_not_stop_others(server, http, db):
    async with AsyncExitStack() as stack:
        for number in range(8):
            reader, writer = await stack.enter_async_context(connection(server))
            lines = f"Content-Length: {LARGE}", "Expect: 100-continue"
            writer.write(head("PUT", f"/{db}/messages/silent/{number}", *lines))
            # The last two are asked for their bodies only once an earlier turn has lapsed.
            assert await status_of(reader) == 100
        puts = (http.put(f"/{db}/messages/bob/{n}", {"subject": "x" * LARGE}) for n in range(20))
        assert {answer.status for answer in await asyncio.gather(*puts)} == {201}
