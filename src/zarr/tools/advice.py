"""What `tune` returns, as options, as text and in a notebook."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from zarr.abc.codec import BaseCodec
from zarr.display import markup
from zarr.display.scatter import Point, scatter_plot
from zarr.display.text import aligned, escaped, printable, size
from zarr.tuning.trials import Trial

# Of a dataset, the trials of so many of the largest arrays are shown.
_MOST_SHOWN = 3


class ArrayAdvice(NamedTuple):
    """The `options` for one array of `nbytes`, its `trials`, the one that was `chosen`, and `notes` on it."""

    options: dict[str, Any]
    nbytes: int
    trials: list[Trial]
    chosen: Trial | None
    notes: list[str]


class Advice:
    """The result of `zarr.tune`. Print it for the trials and the code to paste."""

    def __init__(self, arrays: Mapping[str, ArrayAdvice], goal: str, *, for_xarray: bool) -> None:
        self._arrays, self._goal, self._for_xarray = arrays, goal, for_xarray

    @property
    def options(self) -> dict[str, Any]:
        """For an array, the arguments for `create_array`, `copy` or `rechunk`.

        For a group or a dataset, those of each array by its name: the `encoding=` of `copy`, `rechunk` and
        xarray's `to_zarr`.
        """
        encoding = {path: dict(array.options) for path, array in self._arrays.items()}
        return encoding.get("", encoding)

    @property
    def trials(self) -> Any:
        """For an array, the `name`, `ratio`, `write_speed`, `read_speed` and `options` of each trial.

        Speeds are bytes in a second on one core. For a group or a dataset, such lists by name.
        """
        trials = {path: list(array.trials) for path, array in self._arrays.items()}
        return trials.get("", trials)

    def to_dict(self) -> dict[str, Any]:
        """The options as JSON, by name, as `--encoding` takes them. A single array has the name ""."""
        return {path: _as_json(array.options) for path, array in self._arrays.items()}

    @property
    def _code(self) -> str:
        codecs = {type(codec) for array in self._arrays.values() for codec in _codecs_in(array.options)}
        lines = []
        for module, is_numcodec in (("zarr.codecs", False), ("zarr.codecs.numcodecs", True)):
            if names := sorted(
                kind.__name__ for kind in codecs if ("numcodecs" in kind.__module__) == is_numcodec
            ):
                lines.append(f"from {module} import {', '.join(names)}")
        entries = [f"    {name!r}: {_as_code(value)}," for name, value in self.options.items()]
        if "" in self._arrays:
            return "\n".join([*lines, "", "options = {", *entries, "}", "zarr.copy(source, dest, **options)"])
        call = (
            "dataset.to_zarr(dest, encoding=encoding, align_chunks=True)"
            if self._for_xarray
            else "zarr.copy(source, dest, encoding=encoding)"
        )
        return "\n".join([*lines, "", "encoding = {", *entries, "}", call])

    def _summary(self) -> list[list[str]]:
        rows = [["array", "chunks", "shards", "codecs", "values", "stored", "with the default"]]
        for path, (options, nbytes, trials, chosen, _) in self._arrays.items():
            stored = (
                [size(round(nbytes / trial.ratio)) for trial in (chosen, trials[0])] if chosen else ["", ""]
            )
            codecs = chosen.name if chosen else "the default"
            rows.append(
                [
                    path or "/",
                    str(options["chunks"]),
                    str(options.get("shards") or ""),
                    codecs,
                    size(nbytes),
                    *stored,
                ]
            )
        return rows

    def _notes(self) -> list[str]:
        return [
            f"{path}: " * bool(path) + note for path, array in self._arrays.items() for note in array.notes
        ]

    def _shown(self) -> list[tuple[str, ArrayAdvice]]:
        tried = [
            (f"Trials on {path or 'the array'}", array)
            for path, array in self._arrays.items()
            if array.trials
        ]
        return sorted(tried, key=lambda pair: -pair[1].nbytes)[:_MOST_SHOWN]

    def __repr__(self) -> str:
        lines = [
            f"Advice for the goal {self._goal!r}. Stored sizes are estimates for an array that is full.",
            "",
        ]
        lines += [*aligned(self._summary(), left=4), *map(printable, self._notes())]
        for title, array in self._shown():
            lines += ["", f"{printable(title)}, on one core:", *aligned(_trial_rows(array), left=2)]
        return "\n".join([*lines, "", *map(printable, self._code.splitlines())])

    def _repr_html_(self) -> str:
        body = markup.grid(self._summary(), left=4) + "".join(
            f"<div>{markup.dim(note)}</div>" for note in self._notes()
        )
        for position, (title, array) in enumerate(self._shown()):
            points = [
                Point(trial.read_speed / 1e6, 100 / trial.ratio, str(number), trial is array.chosen)
                for number, trial in enumerate(array.trials, 1)
            ]
            plot = scatter_plot(points, "reading, MB/s on one core", "size, % of the values")
            rows = [[str(number or ""), *row] for number, row in enumerate(_trial_rows(array))]
            content = f'<div class="zarr-body">{markup.grid(rows, left=3)}<div>{plot}</div></div>'
            body += markup.section(escaped(title), content, is_open=not position)
        code = "\n".join(escaped(line, 1 << 20) for line in self._code.splitlines())
        return markup.card(
            "Advice",
            self._goal,
            "stored sizes are estimates",
            body + markup.section("Code", f"<pre>{code}</pre>"),
        )


def _trial_rows(array: ArrayAdvice) -> list[list[str]]:
    rows = [["", "codecs", "size", "write MB/s", "read MB/s"]]
    for trial in array.trials:
        name = trial.name + " (not portable)" * (not trial.is_portable)
        speeds = [f"{speed / 1e6:,.0f}" for speed in (trial.write_speed, trial.read_speed)]
        rows.append(["*" * (trial is array.chosen), name, f"{1 / trial.ratio:.1%}", *speeds])
    return rows


def _codecs_in(options: Mapping[str, Any]) -> Iterator[Any]:
    for value in options.values():
        yield from (
            item for item in (value if isinstance(value, list) else [value]) if isinstance(item, BaseCodec)
        )


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseCodec):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_json, value)]
    return (
        str(value) if isinstance(value, np.dtype) else value.tolist() if hasattr(value, "tolist") else value
    )


def _as_code(value: Any) -> str:
    if isinstance(value, BaseCodec):
        described: Any = value.to_dict()
        arguments = (f"{name}={_as_code(item)}" for name, item in described.get("configuration", {}).items())
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{name!r}: {_as_code(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_code, value))}]"
    value = value if isinstance(value, tuple) else _as_json(value)
    return f"float('{value}')" if isinstance(value, float) and not np.isfinite(value) else repr(value)
