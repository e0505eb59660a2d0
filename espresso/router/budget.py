"""The memory that the bodies of all requests under way may take.

Bytes count once they have arrived, so a request that is slow, or of unstated length, keeps
nobody out with room that it does not use.
"""

from dataclasses import dataclass

from aiohttp import web

from espresso.model import limits
from espresso.model.errors import Overloaded


@dataclass(slots=True)
class Budget:
    seconds: float
    """How long a body may take to arrive."""
    free: int = 4 * limits.BULK_BYTES


@dataclass(slots=True)
class Share:
    """What one request has taken."""

    budget: Budget
    size: int = 0

    def take(self, size: int) -> None:
        if size > self.budget.free:
            raise Overloaded("The node is busy with other large requests. Retry shortly.")
        self.budget.free -= size
        self.size += size

    def give_back(self) -> None:
        self.budget.free += self.size


SHARE = web.RequestKey("share", Share)
