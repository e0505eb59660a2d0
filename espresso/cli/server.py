"""One server process: the only place where the roles are wired together."""

import asyncio
import errno
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from databus.relay import Relay
from espresso import transport
from espresso.cli.settings import REMOVED_FILE, Address, Settings, Stopping
from espresso.cluster import sharing
from espresso.cluster.controller import Controller
from espresso.cluster.definitions import Definitions
from espresso.cluster.housekeeping import BackupPolicy, Housekeeping
from espresso.cluster.records import Identity, NodeRecord
from espresso.cluster.registration import Registration, find_cluster, found_cluster
from espresso.cluster.restoring import Restorer
from espresso.cluster.view import View
from espresso.concurrency import background
from espresso.coordination import Coordinator
from espresso.coordination.embedded import open_embedded
from espresso.model import limits
from espresso.model.errors import SetupError
from espresso.model.partitions import random_id
from espresso.node import DataFolder, FolderOwner, Node, lock_folder
from espresso.router import make_app
from espresso.router.guards import is_loopback
from espresso.storage.location import Location
from replicator import Conflicts, Links, Receiver, Replicator
from snapshot import Snapshots, SnapshotService

_SESSION_SECONDS = 4.0
_LINGER_SECONDS = 0.25
"""For the other nodes to hear of the new masters, and stop forwarding to this one."""
_SHUTDOWN_SECONDS = 3.0
_URL_BYTES = 64 * limits.KIB
"""Has room for a cursor of 1,024 partitions."""

_log = logging.getLogger(__name__)


async def serve(settings: Settings, stopping: Stopping) -> None:
    async with AsyncExitStack() as stack:
        # The port and the folder come first: if either is taken, nothing has been touched.
        listener = stack.enter_context(_listen(settings.listen))
        folder = stack.enter_context(lock_folder(settings.data))
        port = listener.getsockname()[1]
        url = settings.advertise or f"http://{Address(settings.listen.host, port)}"
        backups = Location(settings.backup_url)
        # A node with data must be able to start while the backup location is out of reach.
        if settings.backups and folder.owner() is None:
            await asyncio.to_thread(backups.require_writable)
        coordinator = await stack.enter_async_context(_open_coordinator(settings))
        identity, owner = await _identify(settings, folder, coordinator)
        connector = aiohttp.TCPConnector(limit=0)
        session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        tasks = await stack.enter_async_context(background())

        view = View(coordinator, identity)
        await view.follow(tasks)
        record = NodeRecord(url, settings.zone, settings.roles)
        registration = Registration(view, owner.node, record, owner.folder)
        await registration.claim(patience=1.5 * _SESSION_SECONDS if settings.zookeeper else 0.3)
        if folder.owner() is None:
            folder.set_owner(owner)
        tasks.start(_stay_registered(registration, folder, stopping))

        peers = transport.Peers(identity.cluster, owner.node, session, tasks)
        node = Node(folder, view, peers, registration, backups, settings.log_retention)
        await node.start(tasks)
        gateway = node.gateway
        definitions = Definitions(gateway, is_embedded=not settings.zookeeper)
        relay = Relay(gateway, settings.relay_buffer, backups, tasks)
        restorer = Restorer(definitions, backups, node.worker, folder.scratch)
        tasks.start(sharing.vacate_seats(view, owner.node))
        if "controller" in settings.roles:
            controller = Controller(
                gateway, registration, node.peers_changed, settings.replace_after
            )
            policy = BackupPolicy(backups, settings.backup_interval, settings.backup_retention)
            tasks.start(controller.run())
            tasks.start(Housekeeping(gateway, policy, controller.is_elected).run())
        if "snapshot" in settings.roles:
            tasks.start(SnapshotService(view, owner.node, backups, folder.scratch).run())
        if "replicator" in settings.roles:
            replicator = Replicator(relay, definitions)
            node.link_states = replicator.states
            tasks.start(replicator.run())
        app = make_app(
            gateway,
            definitions,
            is_in_sync=node.is_in_sync,
            advertised_host=URL(url).raw_host or "",
            allow_schema_delete=settings.allow_schema_delete,
            other_routes=[
                *relay.routes(),
                *Snapshots(gateway, backups, restorer).routes(),
                *Receiver(gateway, definitions).routes(),
                *Conflicts(gateway).routes(),
                *Links(gateway, definitions).routes(),
                web.get(transport.PATH, peers.accept),
            ],
        )
        await stack.enter_async_context(_serving(app, listener))
        stack.callback(relay.hang_up)
        stack.callback(peers.hang_up)
        print(f"{owner.node} is ready at {url}", flush=True)
        await stopping.wait()
        if len(view.live) > 1 and not stopping.with_the_whole_cluster:
            await node.drain()
            await asyncio.sleep(_LINGER_SECONDS)


async def _stay_registered(
    registration: Registration, folder: DataFolder, stopping: Stopping
) -> None:
    (folder.path / REMOVED_FILE).unlink(missing_ok=True)
    await registration.keep()
    (folder.path / REMOVED_FILE).touch()
    _log.info("%s has been removed from its cluster, and stops", registration.name)
    stopping.set()


def _listen(address: Address) -> socket.socket:
    if not is_loopback(address.host):
        raise SetupError(
            f"Espresso has no access control, so it listens on loopback only, not on "
            f"{address.host}. Use --listen 127.0.0.1:{address.port}."
        )
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise SetupError(
            f"Cannot listen on {address}: {cause}. Stop what is using it, or choose another port."
        ) from error


def _open_coordinator(settings: Settings) -> AbstractAsyncContextManager[Coordinator]:
    if settings.zookeeper:
        from espresso.coordination.zookeeper import open_zookeeper  # kazoo is slow to load

        return open_zookeeper(settings.zookeeper, session_timeout=_SESSION_SECONDS)
    return open_embedded(settings.coordinator_file)


async def _identify(
    settings: Settings, folder: DataFolder, coordinator: Coordinator
) -> tuple[Identity, FolderOwner]:
    owner, identity = folder.owner(), await find_cluster(coordinator)
    if owner and not (identity and identity.cluster == owner.cluster):
        raise SetupError(
            f"The data folder {folder.path} belongs to another cluster than this coordinator's. "
            "Give the --zookeeper or --coordinator that it was used with, or an empty --data."
        )
    if owner and settings.node not in (None, owner.node):
        raise SetupError(
            f"The data folder {folder.path} belongs to the node '{owner.node}', not "
            f"'{settings.node}'. Leave --node out, or give an empty --data."
        )
    identity = identity or await found_cluster(coordinator, settings.datacenter)
    if settings.datacenter not in (None, identity.datacenter):
        raise SetupError(
            f"This cluster is the datacenter '{identity.datacenter}', not "
            f"'{settings.datacenter}'. Leave --datacenter out, or give another coordinator."
        )
    is_alone = not (settings.coordinator or settings.zookeeper)
    name = settings.node or ("node-1" if is_alone else f"node-{secrets.token_hex(3)}")
    return identity, owner or FolderOwner(identity.cluster, name, random_id())


@asynccontextmanager
async def _serving(app: web.Application, listener: socket.socket) -> AsyncIterator[None]:
    logging.getLogger("aiohttp.server").addFilter(_is_not_bad_http)
    runner = web.AppRunner(
        app,
        access_log=None,
        auto_decompress=False,
        max_line_size=_URL_BYTES,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=4096).start()
        yield
    finally:
        await runner.cleanup()


def _is_not_bad_http(record: logging.LogRecord) -> bool:
    """A client that speaks broken HTTP has had its 400, and is no cause for a traceback here."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
