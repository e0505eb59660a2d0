"""The one place where roles are wired together: starts them, and mounts their routes."""

import ssl
from functools import partial

from aiohttp import web
from yarl import URL

from databus.relay import Relay
from databus.relay.buffer import Buffer
from databus.relay.groups import Groups
from databus.relay.tickets import Tickets
from espresso.backup.location import Location
from espresso.backup.restore.restorer import Restorer
from espresso.backup.retention import Retention
from espresso.backup.scheduler import BackupScheduler
from espresso.cluster.catalog.definitions import Definitions
from espresso.cluster.controller import assignment
from espresso.cluster.controller.controller import Controller
from espresso.cluster.metadata.registration import Registration
from espresso.cluster.metadata.view import View
from espresso.concurrency import Background, Pacer
from espresso.files.routes import Imports
from espresso.history.past import History
from espresso.node.data_folder import DataFolder
from espresso.node.node import Node
from espresso.router.api.aggregates import Aggregates
from espresso.router.api.batches import Batches
from espresso.router.api.cluster import Cluster
from espresso.router.api.cluster_metrics import cluster_metrics
from espresso.router.api.console import Console
from espresso.router.api.documents import Documents
from espresso.router.api.duplicates import Duplicates
from espresso.router.api.history import PastDocuments
from espresso.router.api.many import Many
from espresso.router.api.metrics import Metrics
from espresso.router.api.migrations import Migrations
from espresso.router.api.multi_gets import MultiGets
from espresso.router.api.queries import Queries
from espresso.router.api.schemas import Schemas
from espresso.router.api.tokens import Tokens
from espresso.router.api.updates import Updates
from espresso.router.http.admission import Connections
from espresso.router.http.auth import Access, needs
from espresso.router.http.pipeline import Pipeline
from espresso.router.http.routes import Routes
from espresso.router.openapi import Description
from espresso.scrub.backups import BackupCheck
from espresso.scrub.replicas import ReplicaCheck
from espresso.scrub.scrubber import Check, Scrubber
from espresso.server.settings import Settings
from espresso.transport.peers import PATH, Peers
from espresso.undo.routes import Undo
from espresso.worker import Worker
from replicator.api.conflicts import Conflicts
from replicator.api.links import Links
from replicator.api.sinks import Sinks
from replicator.inbound.receiver import Receiver
from replicator.service import Replicator
from snapshot.routes import Snapshots
from snapshot.service import SnapshotService


def start_roles(
    settings: Settings,
    url: str,
    view: View,
    peers: Peers,
    pacer: Pacer,
    node: Node,
    registration: Registration,
    folder: DataFolder,
    trust: ssl.SSLContext | bool,
    tasks: Background,
) -> tuple[Pipeline, Relay]:
    gateway, health, clock, name = node.gateway, node.health, node.health.clock, peers.name
    backups = Location(settings.backup_url)
    definitions = Definitions(view, gateway, health, is_embedded=not settings.zookeeper)
    history = History(view, gateway, clock, backups, folder.scratch)
    buffer = Buffer(settings.relay_buffer, clock, settings.log_age)
    relay = Relay(history, buffer, settings.client_timeout, tasks)
    groups = Groups(view, gateway)
    links = Links(view, gateway, definitions, trust)
    sinks = Sinks(relay, trust)
    tasks.start(assignment.remove_stale_members(view, name))
    if "controller" in settings.roles:
        controller = Controller(
            view, gateway, registration, node.peers_changed, settings.replace_after
        )
        retention = Retention(
            view, gateway, clock, backups, settings.backup_retention, settings.log_age
        )
        scheduler = BackupScheduler(
            view, gateway, clock, settings.backup_interval, controller.is_elected
        )
        checks: list[Check] = [
            ReplicaCheck(view, gateway, health),
            BackupCheck(view, gateway, clock, backups),
        ]
        scrubber = Scrubber(view, clock, checks, settings.scrub_interval, controller.is_elected)
        tasks.start(controller.run())
        tasks.start(scrubber.run())
        tasks.start(scheduler.run(retention))
    if "snapshot" in settings.roles:
        tasks.start(SnapshotService(view, gateway, clock, backups, folder.scratch).run())
    if "replicator" in settings.roles:
        replicator = Replicator(view, relay, definitions, trust)
        node.report_sinks_by(replicator.states)
        tasks.start(replicator.run())

    metrics, connections = Metrics(), Connections(settings.client_timeout, node.open_files)
    metrics.sources += [
        partial(cluster_metrics, view, gateway, health, folder.path),
        relay.metrics,
        groups.metrics,
        links.metrics,
        sinks.metrics,
    ]
    tasks.start(metrics.watch_loop())

    @needs("secret")
    async def accept_peer(request: web.Request) -> web.StreamResponse:
        return await peers.accept(request)

    restorer = Restorer(
        view, gateway, clock, definitions, node.uniqueness, backups, Worker(), folder.scratch
    )
    tasks.start(restorer.worker.run())
    duplicates = Duplicates(view, gateway, node.uniqueness)
    access = Access(view, settings.token, URL(url).raw_host or "", settings.cors_origin)
    resources = [
        Documents(view, gateway, pacer, PastDocuments(history, pacer)),
        Undo(history, pacer, folder.scratch),
        Batches(view, gateway),
        MultiGets(view, gateway, pacer),
        Queries(view, gateway, pacer),
        Updates(view, gateway, pacer),
        Many(view, gateway, pacer),
        Aggregates(view, gateway, pacer),
        Imports(view, gateway, definitions, pacer, folder.scratch, tasks),
        Schemas(view, gateway, definitions, duplicates, allow_delete=settings.allow_schema_delete),
        duplicates,
        Migrations(view, gateway, definitions),
        relay,
        groups,
        Tickets(relay, access, clock, pacer, connections),
        Snapshots(view, gateway, clock, backups, restorer),
        links,
        sinks,
        Conflicts(view, gateway),
        Cluster(view, gateway, health, node.is_in_sync),
        Tokens(view, gateway, access),
        metrics,
        Console(),
    ]
    resources.append(Description(resources))
    routes = [
        *(route for resource in resources for route in resource.routes()),
        # Only other nodes and datacenters call these, so they are not described.
        *Receiver(view, gateway, pacer, definitions).routes(),
        web.get(PATH, accept_peer, allow_head=False),
    ]
    return Pipeline(Routes(routes), access, connections, metrics.count), relay
