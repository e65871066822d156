"""The arguments of a copy, and their checks."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from zarr.metadata.creation import new_array_metadata
from zarr.metadata.meaning import ATTRIBUTES
from zarr.tools.copying.log import check_choice
from zarr.tools.tasks.runner import Runner

T = TypeVar("T")

IF_EXISTS = ("raise", "replace", "skip", "skip_initialized", "update")
_CHANGES = {*inspect.signature(new_array_metadata).parameters, "compressor", "config"}
# For an argument that another function has: the one that does its job, and how.
_INSTEAD = {
    "overwrite": ("if_exists", "Pass if_exists='replace'."),
    "if_exists": ("overwrite", "Pass overwrite=True, or use copy, which takes chunks too."),
    "dry_run": ("overwrite", "Use copy, which takes chunks too."),
    "path": ("name", "Pass name= for the copy's path."),
}


@dataclasses.dataclass
class Options:
    """The arguments of `zarr.copy`. `changes` are those that it shares with `create_array`."""

    runner: Runner
    changes: Mapping[str, Any]
    if_exists: str = "raise"
    shallow: bool = False
    without_attrs: bool = False
    temp_store: Any = None
    read_once: bool = False
    without_files: bool = False
    encoding: Mapping[str, Mapping[str, Any]] | None = None
    delete: bool = False

    def __post_init__(self) -> None:
        check_choice(self.if_exists, IF_EXISTS)
        if self.delete and (self.if_exists != "update" or self.shallow):
            raise ValueError("delete=True goes with if_exists='update', and not with shallow=True.")


def by_array(argument: str, values: Mapping[Any, T], arrays: Collection[str]) -> dict[str, T]:
    """The values of an argument by the paths of arrays. Raises ValueError for a name that is none."""
    found = {str(name).strip("/"): value for name, value in values.items()}
    for name in found.keys() - set(arrays):
        close = difflib.get_close_matches(name, arrays, 1)
        advice = f"Did you mean {close[0]!r}?" if close else f"It has {sorted(arrays)!s:.300}."
        advice = "It is a single array, so give the value without a name." if "" in arrays else advice
        raise ValueError(f"{argument} has {name!r}, but the source has no array of that name. {advice}")
    return found


def encoding_by_array(encoding: Any, arrays: Collection[str]) -> dict[str, dict[str, Any]]:
    """`encoding=` by path. Raises ValueError for an unknown name, and TypeError for an unknown option."""
    if not isinstance(encoding, Mapping) or not all(isinstance(each, Mapping) for each in encoding.values()):
        raise TypeError(
            "encoding has the options of each array by its name, as in {'heat': {'chunks': (1, 90)}}. "
            + ("Pass the advice's options." if hasattr(encoding, "options") else f"Got {encoding!r:.100}.")
        )
    found = by_array("encoding", encoding, arrays)
    for path, options in found.items():
        for name in options.keys() - (_CHANGES - {"config"}):
            close = difflib.get_close_matches(str(name), sorted(_CHANGES), 1)
            advice = f"Did you mean {close[0]!r}?" if close else "It takes the arguments of create_array."
            if name in ATTRIBUTES:
                advice = "It is for xarray's to_zarr. For a copy, tune the file or the store."
            raise TypeError(f"encoding[{path!r}] has no option {name!r}. {advice}")
    return {path: dict(options) for path, options in found.items()}


def check_changes(function: Callable[..., object], given: Mapping[str, Any]) -> None:
    """Raise TypeError for the first of a function's further keywords that describes no new array."""
    for name in sorted(given.keys() - _CHANGES):
        own = inspect.signature(function).parameters
        close = difflib.get_close_matches(name, [*own, *sorted(_CHANGES)], 1)
        other, advice = _INSTEAD.get(name, (None, ""))
        if other not in own:
            advice = f"Did you mean {close[0]!r}?" if close else "Leave it out."
        if isinstance(given[name], Mapping) and "chunks" in given[name]:
            advice = "Pass options by the names of arrays as encoding=."
        raise TypeError(f"{function.__name__} has no argument {name!r}. {advice}")
