"""How writers exclude each other, and how readers tell versions apart.

`Store.update` reads a key, computes a new value and writes it, as one atomic step. It does so with
the store's ordinary `get`, `set` and `delete`, so a subclass or wrapper that overrides them is always
called. The store at the bottom, which really holds the data, learns from `current_update()` that those
calls belong together, and protects them in one of two ways:

- **A lock.** `get` takes a lock or a lease on the key and records it in `Update.claims`; `set` or `delete`
  writes under it; `Update.cleanup` releases it. `zarr.storage.local.files` has the protocol on disk.
- **A condition.** `get` records the version it saw in `Update.claims` and sets `Update.optimistic`; `set`
  succeeds only if that version is still stored, and otherwise raises WriteConflictError, upon which the
  update reads the key again. If its deletes cannot be conditional, it also clears `Update.can_delete`.
  An update that is `exclusive` writes other keys too, so the store also takes a lease for it.

A lease can be lost, unlike a lock. The store adds a check of it to `Update.leases`, and calls
`check_leases()` before each write, so that nothing is written under a lease that another now holds.

A store that does neither still has the in-process lock that `Store.update` always holds.

Readers take no locks. One that needs several ranges of a key wraps each `get` in `watch_version()`, and
starts again if the versions that the bottom store reported differ.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Self

from zarr.errors import WriteConflictError
from zarr.typedefs import BytesLike

_MOST_LEASES_LOST = 8


class LeaseLostError(WriteConflictError):
    """A writer stood still for so long that another may have taken its lease. It has stored nothing since."""

    @classmethod
    def at(cls, where: str) -> Self:
        """The error for the key or file `where`."""
        return cls(
            f"The write to {where} was not stored: it stood still for longer than its lease lasts, or its "
            "folder was removed. Repeat it; if that keeps happening, raise the setting storage.lease_seconds."
        )


class Attempt:
    """One of the `attempts` at a write, which is made in its `with` block."""

    def __init__(self, leases_lost: int) -> None:
        self.leases_lost = leases_lost

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if not isinstance(error, LeaseLostError):
            return False
        # The lease may be that of an update which this write is part of, and which must start again itself.
        check_leases()
        return self.leases_lost < _MOST_LEASES_LOST


def attempts() -> Iterator[Attempt]:
    """Attempts at a write that starts again when it has lost its lease. The caller returns from the last."""
    return map(Attempt, itertools.count())


class Update:
    """One attempt at an atomic read-modify-write. It lasts through conflicts, and ends if a lease is lost."""

    def __init__(self, *, exclusive: bool = False, leases_lost: int = 0) -> None:
        self.exclusive = exclusive
        # How many earlier attempts ended with a lost lease. A store may ask for a longer lease then.
        self.leases_lost = leases_lost
        # What each bottom store noted in `get`, under a name for the object that is unique across stores.
        self.claims: dict[Hashable, Any] = {}
        # For each lease that is held, a function that raises LeaseLostError once it is not.
        self.leases: list[Callable[[], None]] = []
        self.cleanup = AsyncExitStack()
        # While this is set, a store with conditions may answer `get` with None, without asking.
        self.assumes_absent = False
        self.optimistic = False
        self.can_delete = True
        # Set once the store has confirmed the write, which it may do after the caller was cancelled.
        self.stored = False

    def must_keep(self, old: object) -> bool:
        """Whether a value that ends up empty must be stored: a plain delete could undo another's change."""
        return old is not None and not self.can_delete


class VersionWatch:
    """The version of the object that a `get` was answered from, if the store can tell."""

    def __init__(self) -> None:
        self.version: Hashable | None = None
        # Whether equal versions prove equal bytes, so that what was read may be cached.
        self.strong = False
        # The size of the whole object, and its bytes if they had to be fetched for a range.
        self.size: int | None = None
        self.whole: BytesLike | None = None


_observer: ContextVar[Update | VersionWatch | None] = ContextVar("zarr_observer", default=None)
_leases: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("zarr_leases", default=())


@contextmanager
def observed_by(observer: Update | VersionWatch | None) -> Iterator[None]:
    """Make the store calls in this block part of `observer`. None hides them, as a cache's own must be."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        # After Ctrl-C, the garbage collector may end this block, in another context.
        with suppress(ValueError):
            _observer.reset(token)


def current_update() -> Update | None:
    """The atomic update that the running `get`, `set` or `delete` is part of, if any."""
    observer = _observer.get()
    return observer if isinstance(observer, Update) else None


@contextmanager
def fenced_by(update: Update | None) -> Iterator[None]:
    """Make the writes in this block depend on the leases that `update` holds too. With None, on no lease."""
    token = _leases.set(() if update is None else (*_leases.get(), *update.leases))
    try:
        yield
    finally:
        with suppress(ValueError):
            _leases.reset(token)


def under_lease() -> bool:
    """Whether the running write is part of an update of another key, which holds a lease."""
    return bool(_leases.get())


def check_leases() -> None:
    """Raise LeaseLostError if a lease that the running write depends on has been lost."""
    for check in _leases.get():
        check()


@contextmanager
def watch_version() -> Iterator[VersionWatch]:
    """Learn which version answered the one `get` in this block, or was made by the one `set`."""
    watch = VersionWatch()
    with observed_by(watch):
        yield watch


def report_version(
    version: Hashable | None, *, strong: bool = True, size: int | None = None
) -> VersionWatch | None:
    """Called by a store's `get` with the version of the object that it answered from, such as its ETag,
    and with its size. A `set` may call it with the ETag or the signature of what it stored.

    Returns the watch, if there is one. A reader keeps it for as long as it compares others with it.
    """
    observer = _observer.get()
    if not isinstance(observer, VersionWatch):
        return None
    observer.version, observer.strong = version, strong and version is not None
    observer.size = size
    return observer


def is_watched() -> bool:
    """Whether the caller of the running `get` or `set` has asked for the version."""
    return isinstance(_observer.get(), VersionWatch)


def report_whole(data: BytesLike) -> None:
    """Called by a store's `get` that was asked for a range and got the whole value, to pass that on."""
    if isinstance(observer := _observer.get(), VersionWatch):
        observer.whole = data
