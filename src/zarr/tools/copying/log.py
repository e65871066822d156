"""What the ways to copy share: the log, the counts, and the checks of their arguments."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple


class Counts(NamedTuple):
    """What a copy did, or in a dry run would do. A dry run counts no bytes."""

    n_copied: int
    n_skipped: int
    n_bytes_copied: int

    def __str__(self) -> str:
        return f"{self.n_copied:,} copied, {self.n_skipped:,} skipped, {self.n_bytes_copied:,} bytes"


@contextlib.contextmanager
def logging_to(log: Any) -> Iterator[Callable[[str], object]]:
    """A function that logs a line: to a function, an open file, a path, or for None nowhere."""
    if log is None:
        yield len
    elif callable(log):
        yield log
    elif hasattr(log, "write"):
        yield partial(print, file=log, flush=True)
    elif isinstance(log, str | os.PathLike):
        with open(log, "w", encoding="utf-8", buffering=1) as file:
            yield partial(print, file=file)
    else:
        raise TypeError(f"log must be a function, an open file or a path, got {log!r}.")


def check_call(source: object, dest: object, surplus: tuple[object, ...]) -> None:
    """Raise TypeError for too few arguments or too many.

    zarr-python declares the copying functions as `(*args, **kwargs)`, so any call must bind to ours too.
    """
    if source is ... or dest is ...:
        raise TypeError("A copy needs a source and a dest.")
    if surplus:
        raise TypeError(f"Too many positional arguments. Pass {surplus[0]!r:.50} by keyword.")


def check_choice(if_exists: str, choices: tuple[str, ...]) -> str:
    """`if_exists`, if it is among the choices. Raises ValueError."""
    if if_exists not in choices:
        raise ValueError(f"if_exists must be one of {choices}, got {if_exists!r}.")
    return if_exists


def conclude(say: Callable[[str], object], counts: Counts, dry_run: bool, n_deleted: int = 0) -> Counts:
    """Log the last line, and return the result."""
    deleted = f", {n_deleted:,} deleted" if n_deleted else ""
    if dry_run:
        say(f"dry run: {counts.n_copied:,} copied, {counts.n_skipped:,} skipped{deleted}")
        return counts._replace(n_bytes_copied=0)
    say(f"all done: {counts}{deleted}")
    return counts
