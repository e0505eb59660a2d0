"""/_health and /_cluster: the state of this process and of its cluster."""

from collections.abc import Callable, Mapping
from typing import Any

from aiohttp import web

from espresso.cluster.database import Database
from espresso.cluster.gateway import Gateway
from espresso.cluster.requests import Report, Status
from espresso.model.errors import Unavailable
from espresso.router import parsing
from espresso.router.responses import answer


class Cluster:
    def __init__(self, gateway: Gateway, is_in_sync: Callable[[], bool]) -> None:
        self._gateway = gateway
        self._view = gateway.view
        self._is_in_sync = is_in_sync

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/_health", self.health), web.get("/_cluster", self.describe)]

    async def health(self, request: web.Request) -> web.Response:
        if (
            parsing.flag(parsing.parameters(request, ("ready",)), "ready")
            and not self._is_in_sync()
        ):
            raise Unavailable("Some of this node's replicas are not yet in sync. Wait and retry.")
        return answer({"status": "ok", "node": self._gateway.peers.name})

    async def describe(self, request: web.Request) -> web.Response:
        parsing.parameters(request)
        view = self._view
        reports = await self._gateway.ask_all(view.nodes, Report())
        nodes = [
            {
                "name": name,
                "url": node.url,
                "zone": node.zone or None,
                "live": name in view.live and name in reports,
                "roles": node.roles,
            }
            for name, node in sorted(view.nodes.items())
        ]
        databases = {
            database.name: {
                "partitions": [
                    self._partition(database, number, reports)
                    for number in range(database.partitions)
                ]
            }
            for database in sorted(view.databases.values(), key=lambda database: database.name)
        }
        return answer(
            {
                "datacenter": view.datacenter,
                "controller": view.controller.node if view.controller else None,
                "nodes": nodes,
                "databases": databases,
            }
        )

    def _partition(
        self, database: Database, number: int, reports: Mapping[str, Status]
    ) -> dict[str, Any]:
        record = self._view.partitions.get((database.id, number))
        in_sync = record.in_sync if record else ()
        scns = [
            held[1]
            for member in in_sync
            if member.node in reports
            and (held := reports[member.node].replicas.get(database.id, {}).get(number))
            and held[0] == member.replica
        ]
        return {
            "partition": number,
            "generation": record.generation if record else 0,
            "scn": max(scns, default=None),
            "master": self._view.master_of(database.id, number),
            "in_sync": sorted({member.node for member in in_sync}),
            "replicas": database.record.placement[number],
        }
