"""The tools as coroutines. Each runs on a worker, and stops after its current chunks when it is cancelled."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

from zarr.nodes.array import Array
from zarr.nodes.group import Group
from zarr.runtime.driver import offload
from zarr.tools import exports

P = ParamSpec("P")


def _awaitable(function: Callable[P, Any]) -> Callable[P, Coroutine[Any, Any, Any]]:
    async def twin(*args: P.args, **kwargs: P.kwargs) -> Any:
        result = await offload(functools.partial(function, *args, **kwargs))
        if isinstance(result, Group):
            return result._async_group
        return result.async_array if isinstance(result, Array) else result

    twin.__name__ = twin.__qualname__ = function.__name__
    twin.__doc__ = function.__doc__
    twin.__dict__["__signature__"] = inspect.signature(function)
    return twin


copy = _awaitable(exports.copy)
copy_all = _awaitable(exports.copy_all)
copy_store = _awaitable(exports.copy_store)
pyramid = _awaitable(exports.pyramid)
rechunk = _awaitable(exports.rechunk)
serve = _awaitable(exports.serve)
tune = _awaitable(exports.tune)
verify = _awaitable(exports.verify)
