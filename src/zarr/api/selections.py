"""`zarr.read_ahead` and its asynchronous twin. They are imported on first use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from zarr.loading.ahead import Awaited, Blocking
from zarr.loading.read_ahead import ReadAhead
from zarr.loading.readers import Reader
from zarr.nodes import array_io
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.views.selections import view_reader
from zarr.views.view import View

Readable: TypeAlias = Array[Any] | AsyncArray[Any] | View


def read_ahead(
    source: Readable | Mapping[Any, Readable],
    selections: Iterable[Any],
    max_mem: int | str = "256MiB",
    *,
    device: Any = None,
) -> Blocking:
    """`Array.read_ahead` for several arrays or views at once, such as an image and its labels.

    Args:
        source: An array or a view, or a dict of them. Each result is then a dict with the same keys.
        selections: Any iterable of what NumPy takes between brackets. Each applies to all the arrays, so
            start it with `...` if only some have channels. Or it is a dict, with a selection for each.
        max_mem: The memory for results that have not been given out yet.
        device: Where the results go, as for `Array.read`.

    Raises:
        TypeError: A source is no array or view.
        ValueError: `max_mem` is too small for one chunk.
        IndexError: At its turn, a selection is bad, or indexes axes whose lengths differ between the arrays.

    Examples:
        >>> pair = {"image": zarr.ones((3, 8, 8)), "labels": zarr.zeros((8, 8))}
        >>> for patch in zarr.read_ahead(pair, [np.s_[..., :4, 2:6]]):
        ...     patch["image"].shape, patch["labels"].shape
        ((3, 4, 4), (4, 4))
    """
    return Blocking(ReadAhead(_readers(source), selections, max_mem, device).steps)


def async_read_ahead(
    source: Readable | Mapping[Any, Readable],
    selections: Iterable[Any],
    max_mem: int | str = "256MiB",
    *,
    device: Any = None,
) -> Awaited:
    """`zarr.read_ahead` for `async for`. The iterator has `aclose` in place of `close`."""
    return Awaited(ReadAhead(_readers(source), selections, max_mem, device).steps)


def _readers(source: Any) -> Reader | dict[Any, Reader]:
    if not isinstance(source, Mapping):
        return _reader(source, "source")
    if not source:
        raise ValueError("source holds no array. Pass one, or a dict with at least one.")
    return {key: _reader(member, f"source[{key!r}]") for key, member in source.items()}


def _reader(source: Any, name: str) -> Reader:
    source = source.async_array if isinstance(source, Array) else source
    if not isinstance(source, AsyncArray | View):
        raise TypeError(f"{name} is a {type(source).__name__}. Pass an array or a view, or a dict of them.")
    return view_reader(source.mapped) if isinstance(source, View) else array_io.reader(source)
