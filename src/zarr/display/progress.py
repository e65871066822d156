"""A progress bar for long work, in a terminal or a notebook."""

from __future__ import annotations

import importlib
import sys
import threading
import time
from typing import Any, Self

from zarr.display.text import escaped

# Work that is over sooner shows nothing, and does not pay for importing tqdm.
DELAY_SECONDS = 1.0
_REDRAW_SECONDS = 0.25
_UNITS: dict[str, Any] = {"unit": "B", "unit_scale": True, "unit_divisor": 1024}


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


class Progress:
    """Counts bytes inside a `with` block. A thread draws the bar, so it appears even during a long task.

    Args:
        total: The bytes of all the work.
        label: What the work is.
        show: By default the bar appears after a second, and only in a terminal or a notebook.
    """

    def __init__(self, total: int, label: str, show: bool | None = None) -> None:
        self._total, self._label, self._done = total, label, 0
        is_watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
        self._wanted = is_watched if show is None else show
        self._delay = 0 if show else DELAY_SECONDS
        self._counting, self._ended = threading.Lock(), threading.Event()
        self._drawer = threading.Thread(target=self._keep_drawing, name="zarr-progress", daemon=True)
        self._output: Any = None
        self._width = 0

    def advance(self, size: int) -> None:
        """Count `size` more bytes as done. Any thread may call it."""
        with self._counting:
            self._done += size

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        if self._wanted:
            self._drawer.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._wanted:
            self._ended.set()
            self._drawer.join()
            if time.monotonic() - self._began >= self._delay:
                self._draw("\n")

    def _keep_drawing(self) -> None:
        pause = self._delay
        while not self._ended.wait(pause):
            self._draw("")
            pause = _REDRAW_SECONDS

    def _draw(self, end: str) -> None:
        from tqdm import tqdm

        def meter(**options: Any) -> str:
            seconds = time.monotonic() - self._began
            return tqdm.format_meter(
                self._done, self._total, seconds, prefix=self._label, **_UNITS, **options
            )

        if not _in_notebook():
            is_plain = "utf" not in (getattr(sys.stderr, "encoding", None) or "").lower()
            line = meter(ascii=is_plain)
            self._width = max(self._width, len(line))
            print(f"\r{line:{self._width}}", end=end, file=sys.stderr, flush=True)
            return
        # One output that is replaced. Text on standard error would show as an error, and pile up in the file.
        figures = escaped(meter(bar_format="{l_bar} {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}]"))
        bar = f'<progress value="{self._done}" max="{self._total or 1}"></progress>'
        bundle = {"text/plain": meter(), "text/html": f"<div>{bar} <code>{figures}</code></div>"}
        if self._output is None:
            self._output = importlib.import_module("IPython.display").display(
                bundle, raw=True, display_id=True
            )
        else:
            self._output.update(bundle, raw=True)
