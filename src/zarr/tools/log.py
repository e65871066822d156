"""The log and the counts of a copy."""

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


def check_choice(if_exists: str, choices: tuple[str, ...]) -> str:
    """`if_exists`, if it is among the choices. Raises ValueError."""
    if if_exists not in choices:
        raise ValueError(f"if_exists must be one of {choices}, got {if_exists!r}.")
    return if_exists


def conclude(say: Callable[[str], object], counts: Counts, dry_run: bool) -> Counts:
    """Log the last line, and return the result."""
    counts = counts._replace(n_bytes_copied=0) if dry_run else counts
    say(f"{'dry run' if dry_run else 'all done'}: {counts}")
    return counts
