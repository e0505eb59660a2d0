import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from espresso.transport.link import Link
from tests.support.clusters import reserve_ports
from tests.support.waiting import until


@pytest.mark.parametrize("turns", range(10))
async def test_a_link_ends_when_it_is_cancelled_just_as_its_connection_does(turns):
    """When nodes stop together, one that missed its cancellation would never exit."""
    connections = []

    async def accept(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for _heartbeat in socket:
            connections.append(request.transport)
        return socket

    app = web.Application()
    app.router.add_get("/", accept)
    async with AsyncExitStack() as stack:
        runner, port = web.AppRunner(app), reserve_ports(stack)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", port).start()
        session = await stack.enter_async_context(aiohttp.ClientSession())
        link = Link("other", f"http://127.0.0.1:{port}/", {}, session, lambda *_: None)
        running = asyncio.create_task(link.run())
        stack.callback(running.cancel)

        await until(lambda: connections)
        connections[0].close()
        for _ in range(turns):
            await asyncio.sleep(0)
        running.cancel()
        await until(running.cancelled)
