"""What a store can do, in one value, and whether other code has overridden its I/O."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from zarr.abc.direct import DirectAccess

# Other code's version of one of these must be called, and may need an event loop.
IO_METHODS = frozenset(
    {"get", "get_sync", "get_many", "get_partial_values", "exists", "getsize", "getsize_prefix"}
    | {"set", "set_sync", "set_many", "set_if_not_exists", "update"}
    | {"delete", "delete_sync", "delete_many", "delete_dir", "clear"}
    | {"list", "list_dir", "list_prefix", "list_sizes", "is_empty", "_open", "_ensure_open"}
)


@dataclass(frozen=True, slots=True)
class Traits:
    """What a store can do.

    Attributes:
        blocking: Access that needs no event loop, if there is any. Then the async methods need none either.
        updates: What makes `Store.update` atomic: a lock in this process alone, a lock or lease in the
            storage, or a conditional write.
        shared: Whether other processes can reach what is written.
        serves_ranges: False once a range has been seen to cost as much as the whole value.
    """

    blocking: DirectAccess | None = None
    updates: Literal["process lock", "storage lock", "condition"] = "process lock"
    shared: bool = True
    serves_ranges: bool = True


def note_methods(store_class: Any) -> None:
    """Record, as a store class is defined, which of its I/O methods come from other code."""
    # Not `__module__`, which a patch copies from the method that it wraps.
    homes = {name: getattr(getattr(store_class, name, None), "__globals__", None) for name in IO_METHODS}
    foreign = frozenset(
        name
        for name, home in homes.items()
        if hasattr(store_class, name)
        and not (home or {}).get("__name__", "").startswith(("zarr.storage.", "zarr.abc."))
    )
    store_class._as_defined = store_class.get, store_class.set, store_class.delete, foreign  # noqa: SLF001


def overrides(store: Any, names: frozenset[str] | set[str] = IO_METHODS) -> bool:
    """Whether a subclass from other code, or a patch, may have replaced one of these methods of a store."""
    cls = type(store)
    get, set, delete, foreign = cls._as_defined
    patched = cls.get is not get or cls.set is not set or cls.delete is not delete
    return patched or not (names.isdisjoint(foreign) and names.isdisjoint(store.__dict__))
