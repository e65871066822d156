"""Memory stores that are found again by name."""

from __future__ import annotations

import itertools
import os
import weakref
from typing import Any, Self

from zarr.abc.buffer import Buffer
from zarr.abc.store import as_folder
from zarr.runtime.locks import NamedLock
from zarr.storage.key_tree import KeyTree
from zarr.storage.memory import MemoryStore
from zarr.storage.path import normalize_path

_named: weakref.WeakValueDictionary[str, KeyTree[Buffer]] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def split_url(url: str) -> tuple[str, str]:
    """The name and the path in "memory://name/path". Raises ValueError for any other kind of URL."""
    if not url.startswith("memory://"):
        raise ValueError(f"Expected a 'memory://' URL, got {url.partition('://')[0]!r}.")
    name, _, path = url.removeprefix("memory://").partition("/")
    return name, path


def is_in_use(name: str) -> bool:
    """Whether a ManagedMemoryStore of this name is alive."""
    return name in _named


class ManagedMemoryStore(MemoryStore):
    """A store in memory that "memory://name/path" leads to, for as long as any store of that name is alive.

    A pickle holds only the name, so it can be loaded only in this process.

    Args:
        name: Stores of one name share their data. By default a new name.
        path: The folder that this store's keys are in.
        read_only: Refuse every change with a ValueError.

    Raises:
        ValueError: The name has a slash.
    """

    def __init__(self, name: str | None = None, *, path: str = "", read_only: bool = False) -> None:
        if name is None:
            name = next(name for name in map(str, _numbers) if not is_in_use(name))
        if "/" in name:
            raise ValueError(f"The name {name!r} cannot contain '/'. Pass the rest as `path`.")
        self._name, self.path = name, normalize_path(path)
        self._folder = as_folder(self.path)
        # A WeakValueDictionary takes several steps for this, and two threads must get the same tree.
        with NamedLock(("managed memory", name)):
            tree = _named.setdefault(name, KeyTree())
        super().__init__(tree, read_only=read_only)

    @property
    def name(self) -> str:
        """What the data is found by."""
        return self._name

    @classmethod
    def from_url(cls, url: str, *, read_only: bool = False) -> Self:
        """The store at "memory://name/path". Raises ValueError if none of that name is alive."""
        name, path = split_url(url)
        if not is_in_use(name):
            raise ValueError(
                f"Memory store not found for {url!r}. Keep a reference to the store that has it."
            )
        return cls(name, path=path, read_only=read_only)

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self.name, path=self.path, read_only=read_only)

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_again, (type(self), str(self), self.read_only, os.getpid())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and self._store_dict is other._store_dict
            and (self.path, self.read_only) == (other.path, other.read_only)
        )

    def __str__(self) -> str:
        return f"memory://{self.name}/{self.path}".removesuffix("/")


def _find_again(cls: type[ManagedMemoryStore], url: str, read_only: bool, pid: int) -> ManagedMemoryStore:
    if pid != os.getpid():
        raise RuntimeError(f"{url} is in the memory of another process. Use a LocalStore to share data.")
    return cls.from_url(url, read_only=read_only)
