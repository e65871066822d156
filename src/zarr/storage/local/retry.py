"""Repeating an operation on files after a fault that passes.

`EMFILE` and `ENFILE` mean that no descriptor is free. `ESTALE` means, on NFS, that another machine has
replaced an open file. Either way the whole operation starts again, having closed its files. So no thread
holds one descriptor while it waits for another, and no read mixes two versions of a file.
"""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from threading import get_ident
from typing import Any, TypeVar

from zarr.runtime.cancel import checkpoint
from zarr.runtime.forks import after_fork
from zarr.runtime.locks import pauses

T = TypeVar("T")

_NO_DESCRIPTOR = "Too few files can be opened. Close some, or raise the limit, as with `ulimit -n`."
# For each fault that passes, what to say if it does not.
TRANSIENT = {
    errno.EMFILE: _NO_DESCRIPTOR,
    errno.ENFILE: _NO_DESCRIPTOR,
    errno.ESTALE: "The file was replaced each time that it was read, or its mount is gone. Try again.",
}
# About half a second's worth of tries, and a minute's while other threads will give descriptors back.
_MOST_TRIES, _MOST_TRIES_AMONG_OTHERS = 40, 4000
# The threads that are in an operation.
_running: set[int] = set()

after_fork(_running.clear)


def retrying(operation: Callable[..., T], *args: Any) -> T:
    """Call an operation that can be repeated, and that closes its files when it fails, until it succeeds.

    Within another such operation it is called once, since only the outer one can close all of the files.
    Raises OSError for a fault that is not transient, or that lasts.
    """
    return operation(*args) if get_ident() in _running else repeat(operation, *args)


def repeat(operation: Callable[..., T], *args: Any) -> T:
    """Like `retrying`, but also within another operation: for its last step, once its change is made."""
    me, tries, tries_among_others, waits = get_ident(), 0, 0, None
    while True:
        try:
            _running.add(me)
            return operation(*args)
        except OSError as error:
            if error.errno not in TRANSIENT:
                raise
            if error.errno != errno.ESTALE and len(_running) > 1:
                tries_among_others += 1
            else:
                tries += 1
            if tries == _MOST_TRIES or tries_among_others == _MOST_TRIES_AMONG_OTHERS:
                error.add_note(TRANSIENT[error.errno])
                raise
        finally:
            _running.discard(me)
        checkpoint()
        time.sleep(next(waits := waits or pauses()))
