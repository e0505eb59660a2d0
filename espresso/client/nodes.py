"""One URL of a cluster, and whether it answers.

A slow answer does not show that a node hangs: it may be holding the request through a failover.
So a node that keeps a request waiting is asked for its health, and given up only if that is
unanswered too.
"""

import asyncio
import time

import msgspec

from espresso.client.connections import Connections, NoAnswer
from espresso.client.messages import Answer, Request

HEALTH_SECONDS = 1.5
_SLOW_SECONDS = 0.5


class _Health(msgspec.Struct):
    status: str
    node: str
    cluster: str


class Node:
    def __init__(self, url: str, connections: Connections) -> None:
        self.url = url
        self.name: str | None = None
        """None until it has shown itself to be an Espresso node."""
        self.cluster: str | None = None
        self.is_up = False
        self.fault = f"{url}: no answer"
        """Why the last health check failed."""
        self._connections = connections
        self._waiting_since: dict[asyncio.Timeout, float] = {}

    async def exchange(self, request: Request, seconds: float) -> Answer:
        attempt = asyncio.timeout(seconds)
        self._waiting_since[attempt] = time.monotonic()
        try:
            async with attempt:
                return await self._connections.exchange(self.url, request)
        except TimeoutError:
            raise NoAnswer(self.url, "no answer in time") from None
        finally:
            del self._waiting_since[attempt]

    async def check(self, seconds: float = HEALTH_SECONDS) -> None:
        try:
            health = await self._ask_health(seconds)
            self.name, self.cluster, self.is_up = health.node, health.cluster, True
        except NoAnswer as failure:
            self.fault, self.is_up = str(failure), False

    async def watch(self) -> None:
        """For as long as requests wait here, ends their wait if the node hangs."""
        while True:
            await asyncio.sleep(_SLOW_SECONDS / 2)
            if not self._waiting_since:
                return
            oldest = next(iter(self._waiting_since.values()))
            if time.monotonic() - oldest >= _SLOW_SECONDS and await self._hangs():
                for attempt in self._waiting_since:
                    if not attempt.expired():
                        attempt.reschedule(0)

    async def _hangs(self) -> bool:
        started = time.monotonic()
        await self.check()
        # One that refuses connections at once is shutting down, and may yet answer those it has.
        return not self.is_up and time.monotonic() - started >= HEALTH_SECONDS / 2

    async def _ask_health(self, seconds: float) -> _Health:
        try:
            async with asyncio.timeout(seconds):
                answer = await self._connections.ask_health(self.url)
            return msgspec.json.decode(answer.body, type=_Health)
        except TimeoutError:
            raise NoAnswer(self.url, f"no answer within {seconds:g} s") from None
        except ValueError:
            problem = answer.problem()
            stranger = f"something else answers there, with HTTP {answer.response.status}"
            raise NoAnswer(self.url, problem.detail.rstrip(".") if problem else stranger) from None
