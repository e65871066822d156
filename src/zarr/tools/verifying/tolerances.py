"""`tolerance=`: the largest error that each array of a source may have."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

from zarr.codecs.casts import number_kind
from zarr.tools.copying.options import by_array
from zarr.tools.sources.opening import Source, SourceGroup


def tolerances_of(
    tolerance: Any, sources: Mapping[str, Source], coordinates: Collection[str]
) -> dict[str, float]:
    """By path, for the arrays that need not be exact. Coordinates never are among them.

    One number holds for each array of floats. Raises ValueError for an unknown name or a bad number.
    """
    arrays = {path: source for path, source in sources.items() if not isinstance(source, SourceGroup)}
    if tolerance is None:
        return {}
    named = by_array("tolerance", tolerance, arrays) if isinstance(tolerance, Mapping) else None
    for value in [tolerance] if named is None else named.values():
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
            raise ValueError(f"A tolerance is the largest absolute error, a number from 0 up. Got {value!r}.")
    if named is None:
        named = {
            path: tolerance
            for path, array in arrays.items()
            if number_kind(array.native_dtype) in ("f", "c") or not path
        }
    return {path: float(value) for path, value in named.items() if value and path not in coordinates}
