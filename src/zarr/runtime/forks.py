"""The one hook that resets this library's state in a forked child, where only the forking thread lives on."""

from __future__ import annotations

import os
from collections.abc import Callable

_resets: list[Callable[[], object]] = []


def after_fork(reset: Callable[[], object]) -> None:
    """Have a function called in each forked child, after those of the modules that were imported earlier."""
    _resets.append(reset)


def _reset_all() -> None:
    for reset in _resets:
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
