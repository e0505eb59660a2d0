"""Holds back the answer to a drop until no master can serve what was dropped.

A master needs no coordinator to serve, so one that is cut from it goes by the old definition.
Each function takes the database as it was just before the drop.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

from espresso.cluster.metadata.database import Database
from espresso.cluster.metadata.view import View
from espresso.cluster.rpc.gateway import Gateway
from espresso.cluster.rpc.messages import Records
from espresso.concurrency import gather
from espresso.model import limits
from espresso.model.errors import DatabaseNotFound, EspressoError, OutcomeUnknown
from espresso.replication import timing

_ASK_SECONDS = 2.0
_PAUSE_SECONDS = 0.25


async def await_table_drop(view: View, gateway: Gateway, database: Database, table: str) -> None:
    """A master that does not hear is replaced, if it can be."""
    partitions = range(database.partitions)
    with suppress(EspressoError):
        dropped = await view.at_least(database.id, database.revision + 1)
        await gateway.heads(dropped, partitions, needs_lease=False)
        return
    # A master may have heard and yet give no head, as when it cannot open its data file.
    masters = {master for p in partitions if (master := view.master_of(database.id, p))}
    if unaware := await _unaware(gateway, database, masters):
        raise _unconfirmed(f"The table '{table}'", unaware)


def in_sync_sets(view: View, database: Database) -> list[set[str]]:
    records = (view.partitions.get((database.id, p)) for p in range(database.partitions))
    return [{member.node for member in record.in_sync} for record in records if record]


async def await_database_drop(
    gateway: Gateway, database: Database, in_sync: list[set[str]]
) -> None:
    """No master is replaced any more. But one slave that has heard is enough to end its lease."""
    deadline = monotonic() + limits.MASTER_WAIT_SECONDS
    unaware = {node for nodes in in_sync for node in nodes}
    while unaware := await _unaware(gateway, database, unaware):
        serving = {node for nodes in in_sync if nodes <= unaware for node in nodes}
        if not serving:
            await asyncio.sleep(timing.QUIET)
            return
        if monotonic() >= deadline:
            raise _unconfirmed(f"The database '{database.name}'", serving)
        await asyncio.sleep(_PAUSE_SECONDS)


async def _unaware(gateway: Gateway, database: Database, nodes: Iterable[str]) -> set[str]:
    """Those that cannot show that they have heard."""
    unaware = set()

    async def ask(node: str) -> None:
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                with suppress(DatabaseNotFound):
                    await gateway.call(node, Records(database.id, database.revision + 1))
        except (EspressoError, TimeoutError):
            unaware.add(node)

    await gather(map(ask, nodes))
    return unaware


def _unconfirmed(dropped: str, nodes: set[str]) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{dropped} is deleted for good, but {' and '.join(sorted(nodes))} could not be told. "
        "A node that is running may serve it until it reaches the coordinator. "
        "`espresso status` shows which nodes are down."
    )
