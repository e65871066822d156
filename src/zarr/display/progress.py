"""A progress bar for long work."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any, Self

# Work that is over sooner shows nothing, and does not pay for importing tqdm.
DELAY_SECONDS = 1.0


def _is_watched() -> bool:
    """Whether standard error leads to a terminal or a notebook."""
    stream = sys.stderr
    return stream is not None and (type(stream).__module__.startswith("ipykernel") or stream.isatty())


class Progress:
    """Counts bytes on standard error, inside a `with` block.

    Args:
        total: The bytes of all the work.
        label: What the work is.
        show: By default the bar appears after a second, and only in a terminal or a notebook.
    """

    def __init__(self, total: int, label: str, show: bool | None = None) -> None:
        self._total, self._label, self._done = total, label, 0
        self._wanted = _is_watched() if show is None else show
        self._show_at = time.monotonic() + (0 if show else DELAY_SECONDS)
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, size: int) -> None:
        """Count `size` more bytes as done. Any thread may call it."""
        with self._lock:
            self._advance(size)

    def _advance(self, size: int) -> None:
        self._done += size
        if self._bar is not None:
            self._bar.update(size)
        elif self._wanted and time.monotonic() >= self._show_at:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self._label,
                total=self._total,
                initial=self._done,
                unit="B",
                unit_scale=True,
                unit_divisor=1024,
                dynamic_ncols=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
