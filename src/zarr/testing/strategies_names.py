"""Strategies for names, keys and attributes. Import them from `zarr.testing.strategies`."""

from __future__ import annotations

import string
import sys
from typing import Any

from hypothesis import strategies as st

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.metadata.documents import ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA
from zarr.typedefs import Shape

_RESERVED = (ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA)
_DEEPEST = 5


def _is_node_name(name: str) -> bool:
    # Windows drops a dot at the end of a name.
    return not name.endswith(".") and not name.startswith("__") and name.lower() not in _RESERVED


zarr_key_chars = st.sampled_from(string.ascii_letters + string.digits + "-_.")
node_names = array_names = st.text(zarr_key_chars, min_size=1, max_size=24).filter(_is_node_name)
short_node_names = st.text(zarr_key_chars, min_size=1, max_size=3).filter(_is_node_name)

_text = st.text(max_size=8)
_json = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | _text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_text, inner, max_size=3),
    max_leaves=4,
)
attrs: st.SearchStrategy[dict[str, Any] | None] = st.none() | st.dictionaries(_text, _json, max_size=3)


def keys(*, max_num_nodes: int | None = None) -> st.SearchStrategy[str]:
    """Keys of one to `max_num_nodes` names."""
    return st.lists(node_names, min_size=1, max_size=max_num_nodes or _DEEPEST).map("/".join)


def paths(*, max_num_nodes: int | None = None) -> st.SearchStrategy[str]:
    """The paths of nodes: "/" for the root, or a key."""
    return st.just("/") | keys(max_num_nodes=max_num_nodes)


def dimension_names(*, ndim: int | None = None) -> st.SearchStrategy[list[str | None] | None]:
    """None, or a name or None for each axis. Names are not repeated."""
    name = st.none() | st.text(zarr_key_chars, max_size=8)
    names = st.lists(name, min_size=ndim or 0, max_size=ndim, unique_by=lambda n: n or object())
    return st.none() | names


def key_ranges(
    keys: st.SearchStrategy[str] = node_names, max_size: int = sys.maxsize
) -> st.SearchStrategy[list[tuple[str, ByteRequest | None]]]:
    """Arguments for `Store.get_partial_values`, with no offset or length above `max_size`."""
    offsets, lengths = st.integers(0, max_size), st.integers(min(1, max_size), max_size)
    bounded = st.tuples(offsets, offsets).map(lambda pair: RangeByteRequest(min(pair), max(pair)))
    ranges = st.none() | bounded | offsets.map(OffsetByteRequest) | lengths.map(SuffixByteRequest)
    return st.lists(st.tuples(keys, ranges), min_size=1, max_size=10)


@st.composite
def chunk_paths(draw: st.DrawFn, ndim: int, numblocks: Shape, subset: bool = True) -> str:
    """A chunk's coordinates, joined by "/". With `subset`, the last ones may be left off."""
    depth = draw(st.integers(min(1, ndim), ndim)) if subset else ndim
    return "/".join(str(draw(st.integers(0, max(count - 1, 0)))) for count in numblocks[:depth])
