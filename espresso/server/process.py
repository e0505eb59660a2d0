"""One server process: it joins its cluster, serves, and leaves in good order."""

import asyncio
import logging
import secrets
import socket
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

from espresso.backup.location import Location, LocationError
from espresso.cluster.metadata.records import Identity, NodeRecord
from espresso.cluster.metadata.registration import Registration, find_cluster, found_cluster
from espresso.cluster.metadata.view import View
from espresso.concurrency import Pacer, background
from espresso.coordination.embedded.coordinator import open_embedded
from espresso.coordination.interface import Coordinator, CoordinatorUnavailable
from espresso.model import tls
from espresso.model.errors import SetupError
from espresso.model.partitions import random_id
from espresso.node.data_folder import DataFolder, FolderOwner, lock_folder
from espresso.node.jobs.archive import ArchiveSettings
from espresso.node.node import Node
from espresso.node.rollback import count_use, require_all_uses_known
from espresso.server import cluster_folder, heap
from espresso.server.exposure import require_safe
from espresso.server.listener import listen, own_url, serving
from espresso.server.settings import REMOVED_FILE, Settings, Stopping
from espresso.server.wiring import start_roles
from espresso.transport.peers import Peers, open_session

_LAST_NOTES_SECONDS = 2.0
_LAST_ARCHIVE_SECONDS = 5.0
_LINGER_SECONDS = 0.25
"""For the other nodes to hear of the new masters, and stop forwarding to this one."""

_log = logging.getLogger(__name__)


async def serve(settings: Settings, stopping: Stopping) -> None:
    heap.share_among_threads()
    require_safe(settings)
    trust = tls.trusting(settings.tls_ca)
    certificate = (
        tls.presenting(settings.tls_cert, settings.tls_key)
        if settings.tls_cert and settings.tls_key
        else None
    )
    async with AsyncExitStack() as stack:
        # The port and the folder come first: if either is taken, nothing has been touched.
        listener = stack.enter_context(listen(settings))
        folder = stack.enter_context(lock_folder(cluster_folder.node_folder(settings.data)))
        url, backups = own_url(settings, listener), Location(settings.backup_url)
        # A node with data must be able to start while the backup location is out of reach.
        if settings.backups and folder.owner() is None:
            await _require_writable(backups)
        # Opening the file would create it, and the next start would take that one for the real one.
        if folder.owner() and not (settings.zookeeper or settings.coordinator_file.exists()):
            raise _coordinator_lost(settings, folder)
        coordinator = await stack.enter_async_context(_open_coordinator(settings))
        identity, owner = await _identify(settings, folder, coordinator)
        await require_all_uses_known(coordinator, owner)
        session = await stack.enter_async_context(open_session(settings.token, trust))
        tasks = await stack.enter_async_context(background())
        tasks.start(heap.keep_trimmed())

        view = View(coordinator, identity)
        await view.follow(tasks)
        record = NodeRecord(url, settings.zone or socket.gethostname(), settings.roles)
        registration = Registration(view, owner.node, record, owner.folder, settings.token)
        await registration.claim(patience=1.5 * coordinator.expiry_seconds)
        if folder.owner() is None:
            folder.set_owner(owner)
        tasks.start(_stay_registered(registration, folder, stopping))

        peers = Peers(identity.cluster, owner.node, session, tasks)
        archive = ArchiveSettings(
            backups, settings.archive_interval, settings.log_retention, settings.log_age
        )
        pacer, retention, age = Pacer(), settings.log_retention, settings.log_age
        node = Node(folder, view, peers, registration, pacer, archive, retention, age, tasks)
        await node.start()
        await count_use(coordinator, folder, owner)
        app, relay = start_roles(
            settings, url, view, peers, pacer, node, registration, folder, trust, tasks
        )
        await stack.enter_async_context(serving(app, listener, certificate, settings.cors_origin))
        stack.callback(relay.hang_up)
        stack.callback(peers.hang_up)
        print(f"{owner.node} is ready at {url}", flush=True)
        await stopping.wait()
        if len(view.live) > 1 and not stopping.with_the_whole_cluster:
            await node.drain()
            await asyncio.sleep(_LINGER_SECONDS)
        await _leave_notes(node, coordinator, folder, owner)
        with suppress(TimeoutError):  # What is left is archived after the next start.
            async with asyncio.timeout(_LAST_ARCHIVE_SECONDS):
                await node.flush_archives()


async def _leave_notes(
    node: Node, coordinator: Coordinator, folder: DataFolder, owner: FolderOwner
) -> None:
    try:
        async with asyncio.timeout(_LAST_NOTES_SECONDS):
            await node.raise_watermarks()
            await count_use(coordinator, folder, owner)
    except (TimeoutError, CoordinatorUnavailable):
        _log.warning(
            "Stopping without the coordinator. A copy of the data folder that lacks only the "
            "latest writes may not be detected as older"
        )


async def _stay_registered(
    registration: Registration, folder: DataFolder, stopping: Stopping
) -> None:
    (folder.path / REMOVED_FILE).unlink(missing_ok=True)
    await registration.keep()
    (folder.path / REMOVED_FILE).touch()
    _log.info("%s has been removed from its cluster, and stops", registration.name)
    stopping.set()


async def _require_writable(backups: Location) -> None:
    try:
        await asyncio.to_thread(backups.require_writable)
    except LocationError as error:
        raise SetupError(f"The backup location (--backups) is of no use. {error}") from None


def _open_coordinator(settings: Settings) -> AbstractAsyncContextManager[Coordinator]:
    if settings.zookeeper:
        # kazoo is slow to load.
        from espresso.coordination.zookeeper.coordinator import open_zookeeper

        return open_zookeeper(
            settings.zookeeper,
            credentials=settings.zookeeper_auth,
            tls=tls.calling(settings.tls_ca, settings.tls_cert, settings.tls_key)
            if settings.zookeeper_tls
            else None,
        )
    return open_embedded(settings.coordinator_file)


def _coordinator_lost(settings: Settings, folder: DataFolder) -> SetupError:
    if settings.zookeeper:
        cause = f"ZooKeeper has no cluster at {settings.zookeeper}"
    else:
        state = "empty" if settings.coordinator_file.exists() else "missing"
        cause = f"{settings.coordinator_file} is {state}"
    if not settings.supervised:
        cause += ". If the folder was used with another --zookeeper or --coordinator, give that one"
    return cluster_folder.coordinator_lost(folder.path, cause, settings.backup_url)


async def _identify(
    settings: Settings, folder: DataFolder, coordinator: Coordinator
) -> tuple[Identity, FolderOwner]:
    owner, identity = folder.owner(), await find_cluster(coordinator)
    if owner and identity is None:
        raise _coordinator_lost(settings, folder)
    if owner and identity and identity.cluster != owner.cluster:
        raise SetupError(
            f"The data folder {folder.path} belongs to another cluster than this coordinator's. "
            "Give the --zookeeper or --coordinator that it was used with, or an empty --data. "
            f"{cluster_folder.how_to_restore(settings.backup_url)}"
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
