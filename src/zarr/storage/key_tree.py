"""A dict of keys that can list one folder without looking at the others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self, TypeVar

from zarr.runtime.cancel import brief_lock

V = TypeVar("V")

_lock = brief_lock()


def _parent(path: str) -> str:
    """The folder, with its slash, of a key or of another folder."""
    return path[: path.rfind("/", 0, -1) + 1]


class KeyTree(dict[str, V]):
    """A dict that keeps an index of its keys by folder, however it is changed.

    A key enters the index first and leaves it last, so that Ctrl-C can never hide one from a listing.
    """

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        super().__init__(items)
        # The whole paths directly in each folder. Those of folders end in a slash.
        self._folders: dict[str, dict[str, None]] = {"": {}}
        for key in self:
            self._folder(_parent(key))[key] = None

    def _folder(self, path: str) -> dict[str, None]:
        if path not in self._folders:
            self._folder(_parent(path))[path] = None
            self._folders[path] = {}
        return self._folders[path]

    def __setitem__(self, key: str, value: V) -> None:
        with _lock:
            if key not in self:
                self._folder(_parent(key))[key] = None
            super().__setitem__(key, value)

    def pop(self, key: str, *default: Any) -> Any:
        with _lock:
            if key not in self:
                return super().pop(key, *default)
            value, path = super().pop(key), key
            while path and path not in self and not self._folders.get(path):
                self._folders.pop(path, None)
                del self._folders[_parent(path)][path]
                path = _parent(path)
            return value

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def popitem(self) -> tuple[str, V]:
        with _lock:
            key = next(reversed(self), "")
            return key, self.pop(key)

    def clear(self) -> None:
        with _lock:
            super().clear()
            self._folders = {"": {}}

    # dict's own would pass `__setitem__` by.
    update = MutableMapping.update
    setdefault = MutableMapping.setdefault

    def __ior__(self, other: Any) -> Self:  # type: ignore[override, misc]
        MutableMapping.update(self, other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def _paths_in(self, folder: str) -> list[str]:
        with _lock:
            return [*self._folders.get(folder, ())]

    def starting_with(self, prefix: str) -> Iterator[str]:
        """The keys that start with `prefix`."""
        if prefix in self:
            yield prefix
        for path in self._paths_in(prefix[: prefix.rfind("/") + 1]):
            if path.endswith("/"):
                if path.startswith(prefix):
                    yield from self.starting_with(path)
            elif path != prefix and path.startswith(prefix) and path in self:
                yield path

    def children(self, folder: str) -> list[str]:
        """The bare names directly in a folder, which is given with its slash."""
        paths = self._paths_in(folder)
        present = (p for p in paths if p in self or (p.endswith("/") and any(self.starting_with(p))))
        return [*dict.fromkeys(path[len(folder) :].removesuffix("/") for path in present)]
