"""A section's rows as Markdown, which also reads well in a terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.results import Row, Series, Unit

_COLUMNS = ("what", "Espresso", "peer", "peer's", "ratio", "target", "met", "errors")


def render(rows: Sequence[Row], notes: Iterable[str]) -> str:
    cells = [_COLUMNS, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells]
    bullets = [
        textwrap.fill(note, 100, initial_indent="- ", subsequent_indent="  ")
        for note in (*_losses(rows), *notes)
    ]
    return "\n".join([*lines, "", *bullets])


def parse(block: str) -> list[dict[str, str]]:
    """The cells of a rendered block, by column."""
    lines = [line for line in block.splitlines() if line.startswith("|")]
    return [
        dict(zip(_COLUMNS, map(str.strip, line.strip("|").split("|")), strict=True))
        for line in lines[2:]
    ]


def _cells(row: Row) -> list[str]:
    return [
        row.what,
        _series(row.ours, row.unit),
        row.peer_name or "",
        _series(row.peer, row.unit) if row.peer else "",
        "" if row.ratio is None else f"{row.ratio:.2f}×",
        _target(row) if row.target else "",
        ("yes" if row.is_met else "**no**") if row.target else "",
        f"{row.ours.errors} / {row.peer.errors}" if row.peer else str(row.ours.errors),
    ]


def _series(series: Series, unit: Unit) -> str:
    median = _number(series.median) + unit.symbol
    if len(series.values) == 1:
        return median
    return f"{median} ({_number(min(series.values))}–{_number(max(series.values))})"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _target(row: Row) -> str:
    sign = "≥" if row.unit.more_is_better else "≤"
    return f"{sign} {row.target.bound:,g}{'×' if row.target.is_ratio else row.unit.symbol}"


def _losses(rows: Sequence[Row]) -> Iterator[str]:
    behind: dict[str, list[str]] = {}
    for row in rows:
        if row.is_behind_peer and not row.peer_name.startswith(("Espresso", "bare")):
            behind.setdefault(row.peer_name, []).append(row.what)
    for peer_name, losses in behind.items():
        yield f"**Behind {peer_name}:** {'; '.join(losses)}."
