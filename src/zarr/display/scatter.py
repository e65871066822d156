"""An SVG scatter plot with two logarithmic axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from zarr.display.text import escaped

_WIDTH, _HEIGHT, _LEFT, _BELOW, _RADIUS = 300, 220, 48, 34, 8
_COLOUR, _CHOSEN_COLOUR = "#3b8eea", "#e8710a"


class Point(NamedTuple):
    """A point with positive coordinates, and a `label` of one or two characters."""

    x: float
    y: float
    label: str
    is_chosen: bool


def _axis(values: Sequence[float], length: int) -> tuple[Callable[[float], float], list[float]]:
    """Where each value lies along an axis, and the round values to mark on it."""
    low, high = math.log10(min(values)) - 0.06, math.log10(max(values)) + 0.06
    powers = range(math.floor(low), math.ceil(high))
    for factors in ((1,), (1, 2, 5), (1, 1.5, 2, 3, 5, 7), [n / 2 for n in range(2, 20)]):
        ticks = [
            tick for power in powers for n in factors if low <= math.log10(tick := n * 10.0**power) <= high
        ]
        if len(ticks) >= 3:
            break
    return lambda value: (math.log10(value) - low) / (high - low) * length, ticks


def scatter_plot(points: Sequence[Point], x_title: str, y_title: str) -> str:
    """The plot of at least one point. The chosen one stands out, and lies on top."""
    across, x_ticks = _axis([point.x for point in points], _WIDTH)
    up, y_ticks = _axis([point.y for point in points], _HEIGHT)
    lines = [f"M{across(x):.1f} 0V{_HEIGHT}" for x in x_ticks] + [
        f"M0 {_HEIGHT - up(y):.1f}H{_WIDTH}" for y in y_ticks
    ]
    parts = [
        f'<path d="M0 0H{_WIDTH}V{_HEIGHT}H0z{"".join(lines)}" '
        'fill="none" stroke="currentColor" opacity=".2"/>',
        *(f'<text x="{across(x):.1f}" y="{_HEIGHT + 13}">{x:,g}</text>' for x in x_ticks),
        *(f'<text x="-4" y="{_HEIGHT - up(y) + 4:.1f}" text-anchor="end">{y:,g}</text>' for y in y_ticks),
        f'<text x="{_WIDTH // 2}" y="{_HEIGHT + _BELOW - 5}">{escaped(x_title)}</text>',
        f'<text transform="translate({12 - _LEFT} {_HEIGHT // 2}) rotate(-90)">{escaped(y_title)}</text>',
    ]
    for point in sorted(points, key=lambda point: point.is_chosen):
        x, y, colour = across(point.x), _HEIGHT - up(point.y), _CHOSEN_COLOUR if point.is_chosen else _COLOUR
        parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{_RADIUS}" fill="{colour}" stroke="white"/>')
        parts.append(
            f'<text x="{x:.1f}" y="{y + 3.5:.1f}" fill="white" font-size="10">{escaped(point.label)}</text>'
        )
    width, height = _LEFT + _WIDTH + 16, _HEIGHT + _BELOW + _RADIUS
    return (
        f'<svg role="img" aria-label="{escaped(y_title)}, by {escaped(x_title)}" width="{width}" '
        f'height="{height}" viewBox="{-_LEFT} {-_RADIUS} {width} {height}" '
        f'fill="currentColor" text-anchor="middle">{"".join(parts)}</svg>'
    )
