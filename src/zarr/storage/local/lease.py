"""A lease on a file, for mounts where `flock` does not reach every writer. See `zarr.storage.lease`.

The claim is the draft of the file's next value. That is the fence: once the claim is broken, its holder has
nothing to rename. A renewal renames an empty folder beside the claim, so a listing shows it. Times would not
do: some mounts cannot set them, and others cache them.
"""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
import threading
import time
import weakref
from collections.abc import Hashable, Iterator

from zarr.abc.atomic import LeaseLostError
from zarr.runtime.forks import after_fork
from zarr.storage.lease import PARTIAL_SUFFIX, RENEWALS_PER_LIFETIME, Watch, is_claim, lifetime, new_claim
from zarr.storage.local import posix
from zarr.storage.local.retry import retrying

_GONE = frozenset({errno.ENOENT, errno.ENOTDIR, errno.ESTALE})
# A waiter tries `mkdir` often, and lists the claims only this many times in the lifetime of a lease.
_CHECKS_PER_LIFETIME = 20
# The name of the claim if `K.zarr-partial` is a file, not a folder: that of a writer on the file server, who
# uses `flock`.
_PLAIN_FILE = ""
_LONGEST_SLEEP = 0.05


class FileLease:
    """One writer's attempts at the lease on `path`, and then the lease."""

    def __init__(self, path: str) -> None:
        self._path, self._folder = path, path + PARTIAL_SUFFIX
        self.seconds, self.watch = lifetime(), Watch()
        self._next_check: float | None = None
        self._was_empty = False
        self.claim: str | None = None
        self.renewed = time.monotonic()
        self._renewals = 0

    def try_take(self) -> io.FileIO | None:
        """The claim, open for writing, if the lease is now held. FileNotFoundError if no folder is above."""
        try:
            posix.when_allowed(os.mkdir, self._folder)
        except FileExistsError:
            if not self._is_abandoned():
                return None
        name = new_claim(self.seconds)
        self.claim, self.renewed = self._inside(name), time.monotonic()
        try:
            file = posix.when_allowed(io.FileIO, self.claim, "x")
        except OSError as error:
            self.release()
            if error.errno in _GONE:
                return None
            raise
        # Making the folder is not enough: a writer that was paused can still remove it, or enter it.
        is_alone = False
        try:
            is_alone = _claims_among(self._names()) == [name]
        finally:
            if not is_alone:
                file.close()
                self.release()
        if not is_alone:
            return None
        _renewer.add(self)
        return file

    def _names(self) -> list[str]:
        try:
            return posix.when_allowed(os.listdir, self._folder)
        except NotADirectoryError:
            return [_PLAIN_FILE]
        except OSError as error:
            if error.errno in _GONE:
                return []
            raise

    def _is_abandoned(self) -> bool:
        """Break the claims that have expired, and return whether that leaves none."""
        asked, due = time.monotonic(), self._next_check
        if due is None or asked >= due:
            self._next_check = asked + self.seconds / _CHECKS_PER_LIFETIME
        if due is None or asked < due:
            return False
        names = self._names()
        claims = {name: self._state(name, names) for name in _claims_among(names)}
        expired = self.watch.expired(claims, asked)
        for name in names:
            if (owner := name.partition(".")[0]) in expired or (is_claim(owner) and owner not in claims):
                _remove(self._inside(name))
        # An empty folder is most often that of a writer who is about to put its claim there.
        was_empty, self._was_empty = self._was_empty, not claims
        return len(expired) == len(claims) if claims else was_empty

    def _state(self, claim: str, names: list[str]) -> Hashable:
        if claim != _PLAIN_FILE:
            return frozenset(name for name in names if name.startswith(claim))
        with contextlib.suppress(OSError):
            status = os.lstat(self._folder)
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _inside(self, name: str) -> str:
        return self._folder if name == _PLAIN_FILE else self._folder + os.sep + name

    @contextlib.contextmanager
    def fenced(self) -> Iterator[None]:
        """Turn the error of a call that did not find the claim into LeaseLostError."""
        try:
            yield
        except OSError as error:
            if error.errno in _GONE:
                raise LeaseLostError.at(self._path) from None
            raise

    def renew(self) -> None:
        """Show waiters that the holder lives."""
        claim, self.renewed = self.claim, time.monotonic()
        if claim is None:
            return
        last, mark = f"{claim}.{self._renewals}", f"{claim}.{self._renewals + 1}"
        try:
            os.rename(last, mark) if self._renewals else os.mkdir(mark)
        except (FileNotFoundError, FileExistsError):
            _make_own_folder(mark)
        self._renewals += 1
        if self.claim is None:
            # It was released meanwhile.
            os.rmdir(mark)
            os.rmdir(self._folder)

    def check(self) -> None:
        """Raise LeaseLostError if the claim has been broken."""
        if self.claim is None or os.path.basename(self.claim) not in retrying(self._names):
            raise LeaseLostError.at(self._path)

    def remove_file(self) -> None:
        """Delete the file, by moving it into a second claim: nothing could stop a late `unlink`."""
        second = self._inside(new_claim(self.seconds))
        old = os.path.join(second, "old")
        try:
            with self.fenced():
                _make_own_folder(second)
            self.check()
            with self.fenced():
                posix.when_not_in_use(os.replace, self._path, old)
        except LeaseLostError:
            # NFS can rename a file and yet report that it is absent.
            if not os.path.lexists(old):
                raise
        finally:
            with contextlib.suppress(OSError):
                os.unlink(old)
            with contextlib.suppress(OSError):
                os.rmdir(second)

    def release(self, *, renamed: bool = False) -> None:
        """Remove the claim, unless it has been `renamed`, and the folder, unless another claim is in it."""
        _renewer.discard(self)
        claim, self.claim = self.claim, None
        if claim is not None and not renamed:
            # No call comes before the unlink, so Ctrl-C cannot leave the claim to expire.
            try:  # noqa: SIM105
                os.unlink(claim)
            except OSError:
                pass
        for folder in [f"{claim}.{self._renewals}"] * bool(self._renewals) + [self._folder]:
            with contextlib.suppress(OSError):
                posix.when_allowed(os.rmdir, folder)


def _make_own_folder(path: str) -> None:
    """Make a folder that no other writer would. NFS can do that and yet report that it exists."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)


def _claims_among(names: list[str]) -> list[str]:
    return [name for name in names if name == _PLAIN_FILE or is_claim(name)]


def _remove(entry: str) -> None:
    try:
        if entry.endswith(PARTIAL_SUFFIX) or not os.path.isdir(entry):
            posix.when_not_in_use(os.unlink, entry)
        else:
            shutil.rmtree(entry)
    except OSError as error:
        # Another waiter came first, or the holder has moved on.
        if error.errno not in (*_GONE, errno.EISDIR, errno.ENOTEMPTY):
            raise


class _Renewer:
    """The thread that renews this process's leases. It ends when none is held."""

    def __init__(self) -> None:
        # Weak, so that a lease whose holder was interrupted before it could release it still expires.
        self._held: dict[int, weakref.ref[FileLease]] = {}
        # By process id. A dict, for its atomic `setdefault`.
        self._threads: dict[int, threading.Thread] = {}

    def add(self, lease: FileLease) -> None:
        self._held[id(lease)] = weakref.ref(lease)
        pid = os.getpid()
        if pid not in self._threads or not self._threads[pid].is_alive():
            self._threads[pid] = thread = threading.Thread(target=self._run, name="zarr-leases", daemon=True)
            # An exiting interpreter starts no thread. A write that then outlasts its lease is still fenced.
            with contextlib.suppress(RuntimeError):
                thread.start()

    def discard(self, lease: FileLease) -> None:
        self._held.pop(id(lease), None)

    def reset_in_child(self) -> None:
        self._held.clear()

    def _run(self) -> None:
        me = threading.current_thread()
        while self._threads.get(os.getpid()) is me:
            time.sleep(_LONGEST_SLEEP)
            if not self._held:
                # Unregister before checking `_held` again, so that whoever takes a lease from here on starts
                # another thread.
                self._threads.pop(os.getpid(), None)
                if self._held:
                    self._threads.setdefault(os.getpid(), me)
            self._renew_those_due()

    def _renew_those_due(self) -> None:
        for key, reference in self._held.copy().items():
            if (lease := reference()) is None:
                if self._held.get(key) is reference:
                    self._held.pop(key, None)
            elif time.monotonic() - lease.renewed > lease.seconds / RENEWALS_PER_LIFETIME:
                with contextlib.suppress(OSError):
                    lease.renew()


_renewer = _Renewer()
after_fork(_renewer.reset_in_child)
