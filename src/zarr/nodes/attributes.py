"""The attributes of an array or a group, as a mapping."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Protocol

from zarr.metadata.group import NodeMetadata
from zarr.typedefs import JSON


class _Node(Protocol):
    @property
    def metadata(self) -> NodeMetadata: ...

    def change_attributes(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> object: ...


class Attributes(MutableMapping[str, JSON]):
    """A node's attributes.

    Reading gives what the handle saw last. Each change is one atomic write that starts from what is
    stored, so it keeps what others have set meanwhile. NumPy values are stored as plain JSON. A list or
    dict that is changed in place is stored only by assigning it again.

    A change raises TypeError for a value that is not JSON, ValueError on a read-only store, and
    NodeNotFoundError if the node has been removed.
    """

    def __init__(self, node: _Node) -> None:
        self._node = node

    def __getitem__(self, key: str) -> JSON:
        value: JSON = self._node.metadata.attributes[key]
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._node.metadata.attributes)

    def __len__(self) -> int:
        return len(self._node.metadata.attributes)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        def without_key(stored: dict[str, Any]) -> dict[str, Any]:
            if key not in stored and key not in self:
                raise KeyError(key)
            return {name: value for name, value in stored.items() if name != key}

        self._node.change_attributes(without_key)

    def update(self, other: Any = (), /, **values: Any) -> None:
        """Set several attributes in one write, and keep the others. Takes what `dict.update` takes."""
        new = dict(other, **values)
        self._node.change_attributes(lambda stored: stored | new)

    def setdefault(self, key: str, default: Any = None, /) -> JSON:
        """The attribute, set to `default` first unless this handle or the store has it."""
        if key not in self:
            self._node.change_attributes(lambda stored: {**stored, key: stored.get(key, default)})
        return self[key]

    def put(self, d: Mapping[str, Any]) -> None:
        """Replace all attributes by those of `d`, in one write."""
        self._node.change_attributes(lambda _: dict(d))

    def clear(self) -> None:
        """Remove all attributes, in one write."""
        self.put({})

    def asdict(self) -> dict[str, JSON]:
        """The attributes as a new dict."""
        return dict(self._node.metadata.attributes)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"Attributes({self.asdict()!r})"
