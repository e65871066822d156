"""How a lazy view looks in a notebook."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from zarr.display import drawing, markup
from zarr.display.text import counted, size
from zarr.indexing.grid import ChunkGrid
from zarr.typedefs import Shape

_MOST_LISTED = 10


def view_html(
    shape: Shape,
    dtype: np.dtype[Any],
    names: Sequence[str | None],
    chunks: Shape,
    steps: Sequence[str],
    places: Sequence[str],
) -> str:
    """The card of a view, given what is done to its arrays besides indexing, and where those are."""
    axes = ", ".join(f"{name}: {length}" if name else str(length) for name, length in zip(names, shape))
    rows = {"Shape": f"({axes})" if any(names) else shape, "Type": dtype}
    rows |= {"Size": size(math.prod(shape) * dtype.itemsize), "Chunks": chunks}
    if steps:
        rows["Steps"] = " → ".join(list(dict.fromkeys(steps))[:_MOST_LISTED])
    figure = ""
    if shape and 0 not in shape:
        labels = [f"{name or ''} {length}".strip() for name, length in zip(names, shape)]
        picture = drawing.grid_picture(ChunkGrid.from_sizes(shape, chunks), None, labels)
        figure = f'<div class="zarr-figure">{picture}</div>'
    places = list(dict.fromkeys(places))
    listing = markup.table({str(at): place for at, place in enumerate(places[:_MOST_LISTED])})
    listing += markup.dim(f"… {len(places) - _MOST_LISTED:,} more") * (len(places) > _MOST_LISTED)
    body = f'<div class="zarr-body">{markup.table(rows)}{figure}</div>'
    body += markup.section(f"From {counted(len(places), 'array')}", listing, is_open=len(places) == 1)
    return markup.card("View", "", "read on demand", body)
