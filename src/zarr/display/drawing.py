"""SVG pictures of an array's grid. Their size does not depend on the number of chunks."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from zarr.display.text import escaped
from zarr.indexing.grid import ChunkGrid, Dimension
from zarr.typedefs import Shape

_COLOUR = "#3b8eea"
_LONGEST_SIDE, _SHORTEST_SIDE, _CLOSEST_LINES, _MARGIN = 130, 24, 4, 18
_MAP_PIXELS, _MOST_CELLS, _LARGEST_CELL = 200, 50, 16


def grid_picture(chunks: ChunkGrid, shards: ChunkGrid | None, labels: Sequence[str]) -> str:
    """The last three axes as a box, with thin lines between chunks and thick ones between shards."""
    extents = [dimension.extent for dimension in chunks.dimensions[-3:]]
    # The square root keeps a short axis visible beside a long one.
    sides = [max(_LONGEST_SIDE * math.sqrt(extent / max(extents)), _SHORTEST_SIDE) for extent in extents]
    depth, height, width = [0, _SHORTEST_SIDE, *sides] if len(sides) == 1 else [0, *sides][-3:]
    depth *= 0.45

    def across(x: float) -> str:
        return f"M{x:.1f} {height:.1f}V0l{depth:.1f} {-depth:.1f}"

    def down(y: float) -> str:
        return f"M0 {y:.1f}H{width:.1f}l{depth:.1f} {-depth:.1f}"

    def back(z: float) -> str:
        return f"M{z:.1f} {-z:.1f}h{width:.1f}v{height:.1f}"

    def lines(grid: ChunkGrid) -> str:
        axes = zip(reversed(grid.dimensions), (width, height, depth), (across, down, back))
        return "".join(line(at) for dimension, side, line in axes for at in _borders(dimension, side))

    front = f"M0 0h{width:.1f}v{height:.1f}H0z"
    top = f"M0 0l{depth:.1f} {-depth:.1f}h{width:.1f}L{width:.1f} 0z"
    right = f"M{width:.1f} 0l{depth:.1f} {-depth:.1f}v{height:.1f}L{width:.1f} {height:.1f}z"
    parts = [_fill(front, 0.3), _fill(top, 0.15), _fill(right, 0.5), _stroke(lines(chunks), 0.6, 0.45)]
    parts.append(_stroke(front + top + right + (lines(shards) if shards else ""), 1.3, 0.85))
    places = [
        (width / 2, height + 14, 0),
        (-6, height / 2, -90),
        (width + depth / 2 + 12, height - depth / 2 + 12, -45),
    ]
    parts += [_label(label, *place) for label, place in zip(reversed(labels), places)]
    return _svg("The grid of chunks", "".join(parts), width + depth + _MARGIN, height, above=depth)


def _borders(dimension: Dimension, side: float) -> list[float]:
    """Where chunks meet along a side of that many pixels: all places, or as many as can be told apart."""
    step = -(-dimension.nchunks // max(int(side / _CLOSEST_LINES), 1))
    chunks = range(step, dimension.nchunks, step)
    return [side * (dimension.chunk_offset(chunk) / dimension.extent) for chunk in chunks]


def stored_map(counts: Shape, stored: Sequence[Shape], names: Sequence[str]) -> str:
    """The grid seen along its two longest axes. The more of a cell's objects are stored, the bluer it is."""
    *others, across = sorted(sorted(range(len(counts)), key=lambda axis: -counts[axis])[:2])
    down = others[0] if others else None
    nrows, ncolumns = 1 if down is None else counts[down], counts[across]
    tall, wide = -(-nrows // _MOST_CELLS), -(-ncolumns // _MOST_CELLS)
    rows, columns = -(-nrows // tall), -(-ncolumns // wide)
    behind = math.prod(counts) // (nrows * ncolumns)
    dy, dx = (min(_MAP_PIXELS // cells, _LARGEST_CELL) for cells in (rows, columns))

    def cell(row: int, column: int) -> str:
        return f"M{column * dx} {row * dy}h{dx - 1}v{dy - 1}h{1 - dx}z"

    found = collections.Counter((0 if down is None else p[down] // tall, p[across] // wide) for p in stored)
    shades = collections.defaultdict(list)
    for row in range(rows):
        for column in range(columns):
            capacity = min(tall, nrows - row * tall) * min(wide, ncolumns - column * wide) * behind
            # Only an empty cell gets shade 0, and only a full one shade 4.
            shade = found[row, column] and 1 + 3 * found[row, column] // capacity
            shades[shade].append(cell(row, column))
    parts = [
        _fill("".join(cells), 0.2 + 0.2 * shade) if shade else _fill("".join(cells), 0.2, "gray")
        for shade, cells in shades.items()
    ]
    parts.append(_label(names[across], columns * dx / 2, rows * dy + 13, 0))
    if down is not None:
        parts.append(_label(names[down], -6, rows * dy / 2, -90))
    return _svg("What is stored", "".join(parts), columns * dx, rows * dy)


def _fill(path: str, opacity: float, colour: str = _COLOUR) -> str:
    return f'<path d="{path}" fill="{colour}" fill-opacity="{opacity:.2f}"/>'


def _stroke(path: str, width: float, opacity: float) -> str:
    return (
        f'<path d="{path}" fill="none" stroke="currentColor" stroke-width="{width}" '
        f'stroke-opacity="{opacity}" stroke-linejoin="round"/>'
    )


def _label(text: str, x: float, y: float, angle: int) -> str:
    return (
        f'<text transform="translate({x:.1f} {y:.1f}) rotate({angle})" text-anchor="middle" '
        f'fill="currentColor">{escaped(text, 24)}</text>'
    )


def _svg(title: str, body: str, width: float, height: float, above: float = 0) -> str:
    width, height = width + 2 * _MARGIN, height + above + _MARGIN + 4
    return (
        f'<svg role="img" aria-label="{title}" width="{width:.0f}" height="{height:.0f}" overflow="visible" '
        f'viewBox="{-_MARGIN} {-above - 2:.0f} {width:.0f} {height:.0f}">{body}</svg>'
    )
