"""What all the replicas on a node share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from espresso.cluster.updates import RecordUpdates
from espresso.cluster.view import View
from espresso.concurrency import Pacer
from espresso.transport import Peers


@dataclass(frozen=True, slots=True)
class Resources:
    view: View
    peers: Peers
    updates: RecordUpdates
    fail: Callable[[Exception], None]
    """Stops the process, for an error in a callback that has no caller to raise it to."""
    pacer: Pacer = field(default_factory=Pacer)
    catching_up: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    """Throttles the moves and repairs that this node feeds, however many the controller starts."""
