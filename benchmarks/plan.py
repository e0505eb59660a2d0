"""How large a run is, and the order of its rounds."""

import sys
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from benchmarks.results import Figures, Series, by_figure

CONNECTIONS = 64

_SETTLE_SECONDS = 0.3
"""For a system to finish the requests that were in flight when its round ended."""


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: int
    warms_up: bool
    stored: int
    """Documents in each store before anything is measured."""
    imported: int
    backlog: int
    """Changes for a consumer to catch up on. They must fit in the relay's default buffer."""
    failovers: int
    idle_seconds: int

    @property
    def ten_times_stored(self) -> int:
        return 10 * self.stored

    def interleave(
        self,
        title: str,
        contenders: Mapping[Hashable, Callable[[], Figures]],
        rounds: int | None = None,
    ) -> list[dict[str, Series]]:
        """Runs the contenders in turns, so that a machine that drifts treats them alike.

        Returns each one's figures, in the order given.
        """
        progress(title)
        names = list(contenders)
        measured = {name: [] for name in names}
        for number in range(rounds or self.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                time.sleep(_SETTLE_SECONDS)
                measured[name].append(contenders[name]())
        return [by_figure(measured[name]) for name in names]


FULL = Plan(
    rounds=3,
    seconds=3,
    warms_up=True,
    stored=100_000,
    imported=50_000,
    backlog=10_000,
    failovers=5,
    idle_seconds=5,
)
QUICK = Plan(
    rounds=1,
    seconds=1,
    warms_up=False,
    stored=500,
    imported=500,
    backlog=200,
    failovers=1,
    idle_seconds=1,
)


def progress(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr, flush=True)
