"""Strategies for data types and values. Import them from `zarr.testing.strategies`."""

from __future__ import annotations

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.typing import NDArray

from zarr.dtype import VariableLengthBytes, VariableLengthUTF8, ZDType, parse_data_type
from zarr.typedefs import Shape

array_shapes: st.SearchStrategy[Shape] = npst.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def _fixed_size_dtypes(order: Any) -> st.SearchStrategy[np.dtype[Any]]:
    return st.one_of(
        npst.boolean_dtypes(),
        npst.integer_dtypes(endianness=order),
        npst.unsigned_integer_dtypes(endianness=order),
        npst.floating_dtypes(endianness=order),
        npst.complex_number_dtypes(endianness=order),
        npst.byte_string_dtypes(endianness=order),
        npst.unicode_string_dtypes(endianness=order),
        npst.datetime64_dtypes(endianness=order),
        npst.timedelta64_dtypes(endianness=order),
    )


def dtypes() -> st.SearchStrategy[np.dtype[Any]]:
    """Numbers, fixed-length strings and times, in the machine's byte order. Both formats take them."""
    return _fixed_size_dtypes("=")


def v2_dtypes() -> st.SearchStrategy[np.dtype[Any]]:
    """Like `dtypes`, in either byte order: format 2 keeps that."""
    return _fixed_size_dtypes("?")


def v3_dtypes() -> st.SearchStrategy[np.dtype[Any]]:
    """The same as `dtypes`."""
    return dtypes()


@st.composite
def structured_dtypes(draw: st.DrawFn, *, allow_extended: bool = False, max_depth: int = 3) -> np.dtype[Any]:
    """Packed structs, nested up to `max_depth` deep. With `allow_extended` they may also have padding."""
    members = dtypes()
    if max_depth > 1:
        members |= structured_dtypes(allow_extended=allow_extended, max_depth=max_depth - 1)
    fields = [(f"f{i}", dtype) for i, dtype in enumerate(draw(st.lists(members, min_size=1, max_size=3)))]
    return np.dtype(fields, align=allow_extended and draw(st.booleans()))


def zdtypes(*, max_leaves: int = 6) -> st.SearchStrategy[ZDType[Any, Any]]:
    """Zarr data types, with structs of up to `max_leaves` fields in all."""

    def struct(members: list[np.dtype[Any]]) -> np.dtype[Any]:
        return np.dtype([(f"f{i}", dtype) for i, dtype in enumerate(members)])

    natives = st.recursive(
        v2_dtypes(), lambda inner: st.lists(inner, min_size=1, max_size=3).map(struct), max_leaves=max_leaves
    )
    variable = st.sampled_from([VariableLengthUTF8(), VariableLengthBytes()])
    return natives.map(lambda dtype: parse_data_type(dtype, zarr_format=3)) | variable


def safe_unicode_for_dtype(dtype: np.dtype[Any]) -> st.SearchStrategy[str]:
    """Text that fits a `U` type and survives JSON: no surrogates and no NULs."""
    characters = st.characters(codec="utf-8", exclude_characters="\0")
    return st.text(characters, max_size=dtype.itemsize // 4)


def scalars(dtype: np.dtype[Any]) -> st.SearchStrategy[Any]:
    """Values of a NumPy type."""
    return safe_unicode_for_dtype(dtype) if dtype.kind == "U" else npst.from_dtype(dtype)


@st.composite
def numpy_arrays(
    draw: st.DrawFn, *, shapes: st.SearchStrategy[Shape] = array_shapes, dtype: np.dtype[Any] | None = None
) -> NDArray[Any]:
    """NumPy arrays of `dtype`, or of any of `dtypes`."""
    dtype = draw(dtypes()) if dtype is None else np.dtype(dtype)
    return draw(npst.arrays(dtype, shapes, elements=scalars(dtype)))
