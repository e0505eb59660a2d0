"""One SVG of every ratio that has a target, on a scale where right is better."""

import math
from collections.abc import Iterator, Mapping
from html import escape

_WIDTH, _LINE_HEIGHT, _TOP = 960, 22, 56
_PARITY_X, _PIXELS_PER_DOUBLING, _DOUBLINGS = 680, 55, 4
_MET, _MISSED = "#2a7f62", "#c8553d"


def render(sections: Mapping[str, list[dict[str, str]]]) -> str:
    """Takes the cells of each section's table."""
    shapes, y = [], _TOP
    for name, rows in sections.items():
        if charted := [row for row in rows if row["ratio"] and row["target"].endswith("×")]:
            shapes.append(f'<text x="10" y="{y}" font-weight="bold">{escape(name)}</text>')
            for row in charted:
                y += _LINE_HEIGHT
                shapes += _bar(row, y)
            y += _LINE_HEIGHT
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y}" '
            'font-family="sans-serif" font-size="12">',
            f'<rect width="{_WIDTH}" height="{y}" fill="white"/>',
            '<text x="10" y="18">How many times better than the peer. '
            "The black mark is the target; a red bar misses it.</text>",
            *_grid(bottom=y - _LINE_HEIGHT // 2),
            *shapes,
            "</svg>\n",
        ]
    )


def _grid(bottom: int) -> Iterator[str]:
    for doubling in range(-_DOUBLINGS, _DOUBLINGS + 1):
        x, colour = _x(2**doubling), "#ddd" if doubling else "#666"
        label = f"{2**doubling}×" if doubling >= 0 else f"1/{2**-doubling}"
        yield f'<text x="{x}" y="{_TOP - 16}" text-anchor="middle">{label}</text>'
        yield f'<path d="M{x} {_TOP - 10}V{bottom}" stroke="{colour}"/>'


def _bar(row: dict[str, str], y: int) -> Iterator[str]:
    sign, bound = row["target"].split()
    power = 1 if sign == "≥" else -1
    advantage, target = (
        max(float(text.removesuffix("×")), 0.01) ** power for text in (row["ratio"], bound)
    )
    left, right = sorted((_PARITY_X, _x(advantage)))
    colour = _MET if row["met"] == "yes" else _MISSED
    yield f'<text x="22" y="{y}">{escape(row["what"].replace("`", ""))}</text>'
    yield f'<rect x="{left}" y="{y - 11}" width="{right - left or 1}" height="14" fill="{colour}"/>'
    yield f'<path d="M{_x(target)} {y - 13}v18" stroke="black" stroke-width="2"/>'
    yield f'<text x="{_WIDTH - 8}" y="{y}" text-anchor="end">{advantage:.2f}×</text>'


def _x(advantage: float) -> int:
    doublings = max(-_DOUBLINGS, min(math.log2(advantage), _DOUBLINGS))
    return round(_PARITY_X + _PIXELS_PER_DOUBLING * doublings)
