"""The tools that `zarr` exports."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from zarr.tools import copying, store_copy
from zarr.tools.copying import rechunk
from zarr.tools.verification import verify

__all__ = ["copy", "copy_all", "copy_store", "rechunk", "verify"]

P = ParamSpec("P")
T = TypeVar("T")


def _variadic(function: Callable[P, T]) -> Callable[P, T]:
    """zarr-python declares these as `(*args, **kwargs)`. The real parameters head the docstring."""

    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return function(*args, **kwargs)

    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    twin.__name__ = twin.__qualname__ = function.__name__
    twin.__doc__ = f"{function.__name__}{bare}\n\n{inspect.getdoc(function)}"
    return twin


copy = _variadic(copying.copy)
copy_all = _variadic(copying.copy_all)
copy_store = _variadic(store_copy.copy_store)
