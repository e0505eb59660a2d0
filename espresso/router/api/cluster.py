"""/_health and /_cluster: the state of this process and of its cluster."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Struct

from espresso.backup.registry import all_backed_up_at, registries_of
from espresso.cluster.controller.admin import Admin, require_partition
from espresso.cluster.controller.comparison import compare
from espresso.cluster.health import ClusterHealth
from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.records import EVERY_DATABASE, Scrub
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.cluster.rpc.messages import Checksum, GetStatus, Health, NodeStatus
from espresso.model import limits
from espresso.model.errors import DiskFull, Unavailable
from espresso.model.formats import API
from espresso.model.times import moment
from espresso.router.http import requests
from espresso.router.http.auth import GRANT, needs
from espresso.router.http.endpoints import Resource, answers, in_query, route, takes
from espresso.router.http.responses import answer
from espresso.router.http.shapes import Count, Name, Partition, Scn, Time, doc

_REPORT_SECONDS = 0.5
_COUNTED = "Documents since the node started. With `database`, only those of that one."


class _Health(Struct):
    status: Literal["ok"]
    node: Name
    cluster: str
    api: Annotated[int, doc("Rises when the API grows. Version 0.1 leaves it out.")]


class _Node(Struct):
    name: Name
    url: str
    zone: str | None
    live: bool
    roles: Sequence[str]
    draining: bool
    leaving: bool
    reads: Annotated[Count | None, doc(_COUNTED)]
    writes: Annotated[Count | None, doc(_COUNTED)]
    disk_free: Annotated[Count | None, doc("Bytes left on its data folder's disk.")]
    disk_size: Count | None
    room_needed: Annotated[Count | None, doc("Bytes to free before it takes writes again.")]
    short_of_room: Annotated[bool | None, doc("Its backups, index builds and new replicas wait.")]
    clock_error: Annotated[int | None, doc("Seconds ahead of its peers, or 0 if they agree.")]


class _Partition(Struct):
    partition: Partition
    generation: Count
    scn: Scn | None
    master: Name | None
    in_sync: list[Name]
    replicas: Annotated[Sequence[Name], doc("The preferred master comes first.")]
    refusal: Annotated[str | None, doc("Why it takes no writes, or null if it does.")]


class _Backups(Struct):
    time: Annotated[Time | None, doc("Every partition has a backup at least this new.")]
    error: str | None
    damaged: list[str]


class _Gap(Struct):
    partition: Partition
    since: Time
    until: Time


class _Archive(Struct):
    lag_seconds: Annotated[
        float | None,
        doc("How long the oldest unarchived write has waited. Null if nobody can tell."),
    ]
    error: str | None
    gaps: Annotated[list[_Gap], doc("Entries from these times were trimmed before they got there.")]


class _Scrub(Struct):
    time: Annotated[Time | None, doc("When the last whole pass ended.")]
    findings: Annotated[list[str], doc("Each says what is damaged, and the fix.")]


class _Scrubs(Struct):
    replicas: _Scrub
    backups: _Scrub


class _DatabaseState(Struct):
    partitions: list[_Partition]
    backups: _Backups
    archive: _Archive
    scrub: Annotated[_Scrubs, doc("The background checks.")]


class _Cluster(Struct):
    cluster: str
    datacenter: Name
    controller: Name | None
    nodes: list[_Node]
    databases: dict[str, _DatabaseState]


class _Failover(Struct, forbid_unknown_fields=True):
    database: Name
    partition: Partition
    to: Name | None = None
    accept_data_loss: Annotated[bool, doc("Promote `to` although it is not in sync.")] = False


class _Promoted(Struct):
    partition: Partition
    master: Name | None
    generation: Count


class _Drain(Struct, forbid_unknown_fields=True):
    node: Name
    draining: bool = True


class _Drained(Struct):
    still_master_of: dict[str, list[Partition]]


class _Verify(Struct, forbid_unknown_fields=True):
    database: Name
    partition: Partition | None = None


class _Compared(Struct):
    partition: Partition
    scn: Scn
    agree: bool
    replicas: dict[str, Checksum | None]


class _Verified(Struct):
    agree: bool
    partitions: list[_Compared]


class Cluster(Resource, tag="Cluster"):
    def __init__(
        self, view: View, gateway: Gateway, health: ClusterHealth, is_in_sync: Callable[[], bool]
    ) -> None:
        self._gateway = gateway
        self._view = view
        self._health = health
        self._admin = Admin(view, gateway, health.clock)
        self._is_in_sync = is_in_sync

    @route("GET /_health", "checkHealth", "nothing", problems=[503])
    @in_query("ready", bool, "And whether its replicas are in sync, and take writes.")
    @answers(200, "It can.", _Health)
    async def health(self, request: web.Request) -> web.Response:
        """Ask whether this process can serve."""
        if requests.flag(requests.parameters(request, ("ready",)), "ready"):
            await self._require_ready()
        return answer(_Health("ok", self._gateway.node, self._view.cluster, API))

    @needs("any token")  # The role is checked below, once the query has named the database.
    @route("GET /_cluster", "describeCluster", "read")
    @in_query("database", Name, "Only this one.")
    @answers(200, "The cluster as this node sees it.", _Cluster)
    async def describe(self, request: web.Request) -> web.Response:
        """Show the nodes, and each partition's master and in-sync set.

        With `database`, a token for that one is enough.
        """
        only = request.query.get("database", EVERY_DATABASE)
        request[GRANT].require("read", only)
        view = self._view
        reports = await self._gateway.ask_all(view.nodes, GetStatus(), _REPORT_SECONDS)
        health = {name: report.health for name, report in reports.items()}
        shown = [db for db in view.databases.values() if only in (db.name, EVERY_DATABASE)]

        def total(counts: Mapping[str, int]) -> int:
            # The count of all keeps those of deleted databases, so that it never falls.
            ids = counts if only == EVERY_DATABASE else [database.id for database in shown]
            return sum(counts.get(id, 0) for id in ids)

        def node_of(name: str) -> _Node:
            node, report = view.nodes[name], reports.get(name)
            return _Node(
                name,
                node.url,
                node.zone or None,
                live=name in view.live and report is not None,
                roles=node.roles,
                draining=name in view.live and view.live[name].is_draining,
                leaving=node.is_leaving,
                reads=total(report.reads) if report else None,
                writes=total(report.writes) if report else None,
                disk_free=report.disk_free if report else None,
                disk_size=report.disk_size if report else None,
                room_needed=_room_needed(report.health) if report else None,
                short_of_room=not report.health.has_spare if report else None,
                clock_error=report.health.clock_error if report else None,
            )

        nodes = list(map(node_of, sorted(view.nodes)))
        databases = {
            database.name: _DatabaseState(
                [self._partition(database, p, reports, health) for p in range(database.partitions)],
                self._backups(database),
                self._archive(database, reports),
                self._scrubs(database),
            )
            for database in sorted(shown, key=lambda database: database.name)
        }
        controller = view.controller.node if view.controller else None
        return answer(_Cluster(view.cluster, view.datacenter, controller, nodes, databases))

    @route("POST /_cluster/failover", "failOver", "admin", problems=[404, 409, 504])
    @takes(_Failover, {"database": "mail", "partition": 0})
    @answers(200, "The new master serves.", _Promoted)
    async def fail_over(self, request: web.Request) -> web.Response:
        """Hand a partition to another master."""
        asked = await requests.read_json(request, _Failover, limits.KIB, "This request")
        record = await self._admin.fail_over(
            asked.database, asked.partition, asked.to, asked.accept_data_loss
        )
        master = record.master.node if record.master else None
        return answer(_Promoted(asked.partition, master, record.generation))

    @route("POST /_cluster/drain", "drain", "admin", problems=[404, 409, 504])
    @takes(_Drain, {"node": "n1"})
    @answers(200, "By database, the partitions that have no successor.", _Drained)
    async def drain(self, request: web.Request) -> web.Response:
        """Move a node's masters away, or let them come back."""
        asked = await requests.read_json(request, _Drain, limits.KIB, "This request")
        return answer(_Drained(await self._admin.drain(asked.node, asked.draining)))

    @route("POST /_cluster/verify", "verify", "admin", problems=[404])
    @takes(_Verify, {"database": "mail"})
    @answers(200, "A replica that gave none is null.", _Verified)
    async def verify(self, request: web.Request) -> web.Response:
        """Compare the checksums of the in-sync replicas."""
        asked = await requests.read_json(request, _Verify, limits.KIB, "This request")
        database = await self._view.fresh(asked.database)
        numbers = range(database.partitions) if asked.partition is None else [asked.partition]
        require_partition(database, numbers[0])
        partitions = [await self._compare(database, number) for number in numbers]
        return answer(_Verified(all(p.agree for p in partitions), partitions))

    @route("DELETE /_cluster/nodes/{name}", "removeNode", "admin", problems=[409, 504], name="n4")
    @answers(202, "Its replicas move away, and then it is forgotten.")
    async def remove(self, request: web.Request) -> web.Response:
        """Remove a node."""
        await self._admin.remove(requests.segments(request)[-1])
        return web.Response(status=202)

    async def _require_ready(self) -> None:
        """Anybody may ask, so this names no database and calls no other node."""
        name = self._gateway.node
        own: Health = (await self._gateway.call(name, GetStatus())).health
        if own.room != "enough":
            raise DiskFull(
                f"This node takes no writes: it {self._health.for_want_of_room([name])}."
            )
        for database in self._view.databases.values():
            for number, nodes in enumerate(database.record.placement):
                if name in nodes and (why := self._health.refusal(database, number, {name: own})):
                    raise Unavailable(f"Writes are refused: a partition of this node {why}.")
        if not self._is_in_sync():
            raise Unavailable("Some of this node's replicas are not yet in sync. Wait and retry.")

    async def _compare(self, database: Database, partition: int) -> _Compared:
        found = await compare(self._view, self._gateway, database, partition)
        replicas = {node: found.sums.get(node) for node in sorted({*found.sums, *found.silent})}
        return _Compared(partition, found.scn, found.agree, replicas)

    def _backups(self, database: Database) -> _Backups:
        every = registries_of(self._view, database)
        states = [backups.state for backups in every]
        error = next((state.problem for state in states if state.problem), None)
        damaged = [named for state in states for named in state.damaged]
        return _Backups(all_backed_up_at(every), error, damaged)

    def _scrubs(self, database: Database) -> _Scrubs:
        stored = self._view.scrubs_of(database.id)
        return _Scrubs(_scrub(stored.get("replicas")), _scrub(stored.get("backups")))

    def _archive(self, database: Database, reports: Mapping[str, NodeStatus]) -> _Archive:
        states = {
            n: r.archiving[database.id] for n, r in reports.items() if database.id in r.archiving
        }
        errors = (f"{node}: {state.error}" for node, state in states.items() if state.error)
        gaps = [
            _Gap(partition, moment(gap.since), moment(gap.until))
            for partition, backups in enumerate(registries_of(self._view, database))
            for gap in backups.state.gaps
        ]
        lag = max((state.lag for state in states.values()), default=0.0)
        masters = {self._view.master_of(database.id, p) for p in range(database.partitions)}
        is_known = lag > 0 or masters <= reports.keys()
        return _Archive(round(lag, 3) if is_known else None, next(errors, None), gaps)

    def _partition(
        self,
        database: Database,
        number: int,
        reports: Mapping[str, NodeStatus],
        health: Mapping[str, Health],
    ) -> _Partition:
        record = self._view.partitions.get((database.id, number))
        in_sync, scns = set(), []
        for member in record.in_sync if record else ():
            report = reports.get(member.node)
            replica = report.replicas.get(database.id, {}).get(number) if report else None
            if replica and replica[0] == member.replica:
                scns.append(replica[1])
            elif report and database.id in report.replicas:
                continue  # The node has been wiped, and the record is yet to say so.
            in_sync.add(member.node)
        return _Partition(
            partition=number,
            generation=record.generation if record else 0,
            scn=max(scns, default=None),
            master=self._view.master_of(database.id, number),
            in_sync=sorted(in_sync),
            replicas=database.record.placement[number],
            refusal=self._health.refusal(database, number, health, reports),
        )


def _scrub(stored: Scrub | None) -> _Scrub:
    if stored is None:
        return _Scrub(None, [])
    time = datetime.fromtimestamp(stored.since, UTC) if stored.has_finished else None
    return _Scrub(time, [text for _, text in sorted(stored.findings.items())])


def _room_needed(health: Health) -> int:
    return 0 if health.room == "enough" else max(1, health.lacking)
