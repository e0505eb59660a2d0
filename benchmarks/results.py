"""What a section produces: rows of figures, each with its target."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

Figures = dict[str, float]
"""What one round measured, by name. `errors` counts its failed requests."""


@dataclass(frozen=True)
class Series:
    """One figure, over all rounds."""

    values: Sequence[float]
    errors: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.values)


def by_figure(rounds: Sequence[Figures]) -> dict[str, Series]:
    errors = int(sum(figures.get("errors", 0) for figures in rounds))
    return {name: Series([figures[name] for figures in rounds], errors) for name in rounds[0]}


@dataclass(frozen=True)
class Target:
    """Ours must be this good or better. The row's unit says which way is better."""

    bound: float
    is_ratio: bool


def times_peer(ratio: float) -> Target:
    return Target(ratio, is_ratio=True)


def absolute(bound: float) -> Target:
    return Target(bound, is_ratio=False)


@dataclass(frozen=True)
class Unit:
    symbol: str
    more_is_better: bool


PER_SECOND = Unit("/s", more_is_better=True)
PERCENT_DONE = Unit("%", more_is_better=True)
MILLISECONDS = Unit(" ms", more_is_better=False)
MICROSECONDS = Unit(" µs", more_is_better=False)
MEGABYTES = Unit(" MB", more_is_better=False)
PERCENT_OF_CORE = Unit("% of a core", more_is_better=False)


@dataclass(frozen=True)
class Row:
    what: str
    unit: Unit
    ours: Series
    peer_name: str | None = None
    peer: Series | None = None
    target: Target | None = None

    @property
    def ratio(self) -> float | None:
        if self.peer is None or self.peer.median <= 0:
            return None
        return self.ours.median / self.peer.median

    @property
    def errors(self) -> int:
        return self.ours.errors + (self.peer.errors if self.peer else 0)

    @property
    def is_met(self) -> bool:
        """Never with errors: a failure on either side spoils the comparison."""
        scale = self.peer.median if self.target.is_ratio else 1
        return not self.errors and self._is_as_good_as(self.target.bound * scale)

    @property
    def is_behind_peer(self) -> bool:
        return self.peer is not None and not self._is_as_good_as(self.peer.median)

    def _is_as_good_as(self, value: float) -> bool:
        ours = self.ours.median
        return ours >= value if self.unit.more_is_better else ours <= value


def percentile(values: Sequence[float], percent: float) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def fastest(*rates: Series) -> Series:
    """A peer that was measured twice is judged at its best."""
    return max(rates, key=lambda series: series.median)
