"""Which node to ask.

Any node takes any request, so the map of masters only saves a hop and may be stale. It is learned
in the background, where nodes are checked too: no request is spent on finding out that an
advertised URL cannot be reached from here.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Sequence
from typing import Any

from msgspec import Struct

from espresso.client.connections import Connections, NoAnswer, base_url
from espresso.client.messages import Answer, Request, Route
from espresso.client.nodes import HEALTH_SECONDS, Node
from espresso.client.results import Cluster, NodeState
from espresso.concurrency import gather
from espresso.model.backoff import backoff
from espresso.model.errors import EspressoError, Forbidden, SetupError, Unavailable
from espresso.model.keys import partition_of

_FIRST_CONTACT_SECONDS = 5.0
_MAP_SECONDS = 10.0
_SOONEST_REFRESH_SECONDS, _LATEST_REFRESH_SECONDS = 0.25, 20.0

_log = logging.getLogger(__name__)


class NoServer(Unavailable):
    """None of the client's URLs has ever answered as Espresso."""

    code = "no_server"


class _Scope(Struct):
    database: str


class Routing:
    def __init__(self, urls: Sequence[str], connections: Connections) -> None:
        if not urls:
            raise SetupError("Give at least one URL, such as http://127.0.0.1:7400.")
        self._connections = connections
        self._given = {url: Node(url, self._connections) for url in map(base_url, urls)}
        self._learned: dict[str, Node] = {}
        self._masters: dict[str, list[str | None]] = {}
        self._map_path = "/_cluster"
        self._refresh_at = 0.0
        self._refresh_delays = backoff(_SOONEST_REFRESH_SECONDS, _LATEST_REFRESH_SECONDS)
        self._chores: dict[Hashable, asyncio.Task[None]] = {}
        self._is_closed = False

    async def choose(self, route: Route | None, tries: Counter[Node]) -> Node:
        """The master if it is worth a try, or else the least tried of the nodes that are up."""
        self._require_open()
        nodes = self._known() or await self._first_contact()
        if time.monotonic() >= self._refresh_at:
            self._start("refresh", self._refresh)
        master = self._master(route)
        return min(nodes, key=lambda node: (not node.is_up, tries[node], node.name != master))

    async def exchange(self, node: Node, request: Request, seconds: float) -> Answer:
        # With nowhere else to go, it is best to keep waiting.
        if len(self._given) + len(self._learned) > 1:
            self._start(("watch", node), node.watch)
        try:
            answer = await node.exchange(request, seconds)
        except NoAnswer:
            self.avoid(node)
            raise
        node.is_up = True
        return answer

    async def exchange_patiently(self, node: Node, request: Request) -> Answer:
        """Waits for as long as the connection lasts, however slow the node is meanwhile."""
        return await self._connections.exchange(node.url, request)

    def avoid(self, node: Node) -> None:
        """Prefers other nodes, until this one has passed a health check."""
        node.is_up = False
        self._refresh_delays = backoff(_SOONEST_REFRESH_SECONDS, _LATEST_REFRESH_SECONDS)
        self._refresh_at = min(self._refresh_at, time.monotonic() + next(self._refresh_delays))

    async def close(self) -> None:
        self._is_closed = True
        if chores := list(self._chores.values()):
            for chore in chores:
                chore.cancel()
            await asyncio.wait(chores)
        await self._connections.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("The client is closed. Use it inside its `async with` block.")

    def _known(self) -> list[Node]:
        # Advertised URLs come first, since a given one may be a load balancer's.
        return [node for node in (*self._learned.values(), *self._given.values()) if node.name]

    def _master(self, route: Route | None) -> str | None:
        if route and (masters := self._masters.get(route.database)):
            return masters[partition_of(route.first_part, len(masters))]
        return None

    async def _first_contact(self) -> list[Node]:
        """Returns as soon as one of the given URLs answers."""
        checks = {self._check(node, _FIRST_CONTACT_SECONDS) for node in self._given.values()}
        while checks:
            _, checks = await asyncio.wait(checks, return_when=asyncio.FIRST_COMPLETED)
            self._require_open()
            if nodes := self._known():
                return nodes
        faults = "; nor at ".join(node.fault for node in self._given.values())
        raise NoServer(
            f"No Espresso server at {faults}. Check the URL, or start one with `espresso up`."
        )

    def _check(self, node: Node, seconds: float) -> asyncio.Task[None]:
        return self._start(("check", node), lambda: node.check(seconds))

    async def _refresh(self) -> None:
        for node in (*self._given.values(), *self._learned.values()):
            if not node.is_up:
                self._check(node, HEALTH_SECONDS)
        node = min(self._known(), key=lambda node: not node.is_up)
        try:
            await self._learn(await self._ask_for_map(node))
        except (NoAnswer, EspressoError) as error:
            _log.debug("Keeping the last map of masters: %s", error)
        self._refresh_at = time.monotonic() + next(self._refresh_delays)

    async def _ask_for_map(self, node: Node) -> Cluster:
        answer = await self.exchange(node, Request("GET", self._map_path), _MAP_SECONDS)
        if answer.response.status == Forbidden.status:
            # The token is for one database, and may see the map of that one.
            scope = await self.exchange(node, Request("GET", "/_whoami"), _MAP_SECONDS)
            self._map_path = f"/_cluster?database={scope.decode(_Scope).database}"
            answer = await self.exchange(node, Request("GET", self._map_path), _MAP_SECONDS)
        return answer.decode(Cluster)

    async def _learn(self, cluster: Cluster) -> None:
        self._masters = {
            name: [partition.master for partition in database.partitions]
            for name, database in cluster.databases.items()
        }
        # A lone node is already reached, by the way that the user chose.
        states = cluster.nodes if len(cluster.nodes) > 1 else []
        advertised = {state.url: state for state in states if self._may_use(state)}
        self._learned = {url: node for url, node in self._learned.items() if url in advertised}
        await gather(
            self._meet(advertised[url], cluster) for url in advertised.keys() - self._learned
        )

    def _may_use(self, state: NodeState) -> bool:
        needs_tls = all(url.startswith("https:") for url in self._given)
        return (
            "router" in state.roles
            and state.url not in self._given
            and (state.url.startswith("https:") or not needs_tls)
        )

    async def _meet(self, state: NodeState, cluster: Cluster) -> None:
        """Through a tunnel, an advertised URL may lead to another cluster's node of that name."""
        node = Node(state.url, self._connections)
        await node.check()
        if (node.cluster, node.name) == (cluster.cluster, state.name):
            self._learned[node.url] = node

    def _start(
        self, name: Hashable, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None]:
        """Runs a chore unless it is running. A task group would tie the client to one task."""
        if name not in self._chores or self._chores[name].done():
            self._chores = {key: task for key, task in self._chores.items() if not task.done()}
            self._chores[name] = asyncio.create_task(work())
        return self._chores[name]
