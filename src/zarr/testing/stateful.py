"""Hypothesis state machines that compare a store with a model, step by step.

Run one with `hypothesis.stateful.run_state_machine_as_test(lambda: ZarrStoreStateMachine(my_store))`.
Each run starts by emptying the store.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from zarr.abc.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, as_folder
from zarr.api.synchronous import create_group, from_array, group, open_array, open_group
from zarr.buffer import cpu
from zarr.compat.sync import SyncMixin
from zarr.metadata.documents import ZARR_JSON
from zarr.nodes.array import Array
from zarr.storage import MemoryStore
from zarr.testing import strategies

F = TypeVar("F", bound=Callable[..., Any])


def split_prefix_name(path: str) -> tuple[str, str]:
    """The parent of a path, and its last name."""
    prefix, _, name = path.rpartition("/")
    return prefix, name


def with_frequency(frequency: float) -> Callable[[F], F]:
    """Offer a rule on only this fraction of the steps. Raises ValueError unless in (0, 1]."""
    if not 0 < frequency <= 1:
        raise ValueError(f"The frequency must be above 0 and at most 1, got {frequency}.")

    def decorate(function: F) -> F:
        def is_due(machine: RuleBasedStateMachine) -> bool:
            asked = vars(machine).setdefault("_times_asked", {})
            count = asked[function.__name__] = asked.get(function.__name__, 0) + 1
            return int(count * frequency) > int((count - 1) * frequency)

        return precondition(is_due)(function)

    return decorate


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(as_folder(folder))


class ZarrHierarchyStateMachine(SyncMixin, RuleBasedStateMachine):
    """Builds and changes a format 3 hierarchy in `store` and in a MemoryStore, and compares the two.

    Attributes:
        model: The MemoryStore.
        all_groups: The paths of the groups below the root.
        all_arrays: The paths of the arrays.
    """

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store
        self.model = MemoryStore()
        self.all_groups: set[str] = set()
        self.all_arrays: set[str] = set()

    def _both(self) -> tuple[Store, Store]:
        return self.model, self.store

    def _draw_arrays(self, data: st.DataObject) -> tuple[Array[Any], Array[Any]]:
        """One array, in the model and in the store."""
        path = data.draw(st.sampled_from(sorted(self.all_arrays)))
        return open_array(self.model, path=path), open_array(self.store, path=path)

    def _draw_new_path(self, data: st.DataObject, name: str) -> str:
        path = as_folder(data.draw(st.sampled_from(sorted({"", *self.all_groups})))) + name
        assume(self.can_add(path))
        return path

    def _forget(self, folder: str) -> None:
        self.all_groups = {path for path in self.all_groups if not _within(path, folder)}
        self.all_arrays = {path for path in self.all_arrays if not _within(path, folder)}

    def _delete_node(self, path: str) -> None:
        parent, name = split_prefix_name(path)
        for store in self._both():
            holder = open_group(store, path=parent, mode="r+")
            del holder[name]
            assert name not in holder, f"{path!r} is still in {store}"
        self._forget(path)

    def _overwrite(self, data: st.DataObject, arrays: Iterable[Array[Any]], key: Any, like: Any) -> None:
        values = data.draw(strategies.numpy_arrays(shapes=st.just(np.shape(like)), dtype=like.dtype))
        for array in arrays:
            array.oindex[key] = values

    def can_add(self, path: str) -> bool:
        """Whether no node has this path, in any case of letters: some file systems ignore case."""
        return path.lower() not in {taken.lower() for taken in self.all_groups | self.all_arrays}

    def draw_directory(self, data: st.DataObject) -> str:
        """The path of a node, or of a folder of chunks."""
        path = data.draw(st.sampled_from(sorted(self.all_groups | self.all_arrays)))
        if path in self.all_arrays and data.draw(st.booleans()):
            counts = open_array(self.model, path=path).shard_grid_shape
            if len(counts) > 1 and all(counts):
                return f"{path}/c/{data.draw(strategies.chunk_paths(len(counts) - 1, counts))}"
        return path

    @initialize()
    def init_store(self) -> None:
        """Start from a root group and nothing else."""
        for store in self._both():
            self._sync(store.clear())
            group(store, zarr_format=3)
        self._forget("")

    @precondition(lambda self: self.store.supports_deletes)
    @with_frequency(0.25)
    @rule()
    def clear(self) -> None:
        """Remove everything, and make the root again."""
        for store in self._both():
            self._sync(store.clear())
            assert self._sync(store.is_empty("")), f"{store} is not empty after clear()"
            group(store, zarr_format=3)
        self._forget("")

    @rule(name=strategies.node_names, data=st.data())
    def add_group(self, name: str, data: st.DataObject) -> None:
        """Create a group."""
        path = self._draw_new_path(data, name)
        for store in self._both():
            create_group(store, path=path, zarr_format=3)
        self.all_groups.add(path)

    @rule(data=st.data(), name=strategies.node_names)
    def add_array(self, data: st.DataObject, name: str) -> None:
        """Create an array with values."""
        path = self._draw_new_path(data, name)
        source = data.draw(strategies.arrays(paths=st.just(""), zarr_formats=st.just(3)))
        for store in self._both():
            from_array(store, name=path, data=source)
        self.all_arrays.add(path)

    @precondition(lambda self: self.all_arrays)
    @rule(data=st.data())
    def check_array(self, data: st.DataObject) -> None:
        """An array has the same metadata and values in both."""
        expected, actual = self._draw_arrays(data)
        assert actual.metadata == expected.metadata, f"{actual.metadata} != {expected.metadata}"
        np.testing.assert_array_equal(actual[...], expected[...])

    @precondition(lambda self: self.all_arrays)
    @rule(data=st.data())
    def overwrite_array_basic_indexing(self, data: st.DataObject) -> None:
        """Assign to integers and slices."""
        arrays = self._draw_arrays(data)
        key = data.draw(strategies.basic_indices(shape=arrays[0].shape))
        self._overwrite(data, arrays, key, arrays[0].oindex[key])

    @precondition(lambda self: self.all_arrays)
    @rule(data=st.data())
    def overwrite_array_orthogonal_indexing(self, data: st.DataObject) -> None:
        """Assign to an orthogonal selection."""
        arrays = self._draw_arrays(data)
        key, _ = data.draw(strategies.orthogonal_indices(shape=arrays[0].shape))
        self._overwrite(data, arrays, key, arrays[0].oindex[key])

    @precondition(lambda self: self.all_arrays and self.store.supports_deletes)
    @rule(data=st.data())
    def resize_array(self, data: st.DataObject) -> None:
        """Shrink or grow an array."""
        arrays = self._draw_arrays(data)
        shape = data.draw(st.tuples(*[st.integers(0, length + 3) for length in arrays[0].shape]))
        for array in arrays:
            array.resize(shape)

    @precondition(lambda self: self.all_arrays and self.store.supports_deletes)
    @rule(data=st.data())
    def delete_chunk(self, data: st.DataObject) -> None:
        """Delete the key of a chunk, whether it is stored or not."""
        array, _ = self._draw_arrays(data)
        assume(array.size)
        key = data.draw(st.sampled_from(list(array.iter_shard_keys())))
        for store in self._both():
            self._sync(store.delete(f"{array.path}/{key}"))

    @precondition(lambda self: (self.all_arrays or self.all_groups) and self.store.supports_deletes)
    @rule(data=st.data())
    def delete_dir(self, data: st.DataObject) -> None:
        """Delete a node, or a folder of chunks, through the store."""
        path = self.draw_directory(data)
        for store in self._both():
            self._sync(store.delete_dir(path))
        self._forget(path)

    @precondition(lambda self: self.all_arrays and self.store.supports_deletes)
    @rule(data=st.data())
    def delete_array_using_del(self, data: st.DataObject) -> None:
        """Delete an array from its group."""
        self._delete_node(data.draw(st.sampled_from(sorted(self.all_arrays))))

    @precondition(lambda self: self.all_groups and self.store.supports_deletes)
    @rule(data=st.data())
    def delete_group_using_del(self, data: st.DataObject) -> None:
        """Delete a group, with its members, from its parent."""
        self._delete_node(data.draw(st.sampled_from(sorted(self.all_groups))))

    @precondition(lambda self: self.all_arrays or self.all_groups)
    @rule(data=st.data())
    def check_list_dir(self, data: st.DataObject) -> None:
        """A folder has the same entries in both. The store may also show folders that hold no keys."""
        path = self.draw_directory(data)
        expected, actual = (set(self._sync_iter(store.list_dir(path))) for store in self._both())
        assert expected <= actual, f"list_dir({path!r}) lacks {sorted(expected - actual)}"
        for name in actual - expected:
            assert not self._sync(self.store.exists(f"{path}/{name}")), f"{path}/{name} should be absent"

    @invariant()
    def check_list_prefix_from_root(self) -> None:
        """Both have the same keys, and a document for exactly the known nodes."""
        expected, actual = (sorted(self._sync_iter(store.list_prefix(""))) for store in self._both())
        assert actual == expected, f"the store lists {actual}, and the model {expected}"
        nodes = {folder for folder, name in map(split_prefix_name, actual) if name == ZARR_JSON}
        assert nodes == {"", *self.all_groups, *self.all_arrays}, f"the stored nodes are {sorted(nodes)}"


class SyncStoreWrapper(SyncMixin):
    """A store's methods, blocking. Listings come as lists."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @property
    def read_only(self) -> bool:
        return self.store.read_only

    @property
    def supports_deletes(self) -> bool:
        return self.store.supports_deletes

    @property
    def supports_listing(self) -> bool:
        return self.store.supports_listing

    @property
    def supports_writes(self) -> bool:
        return self.store.supports_writes

    def get(self, key: str, prototype: BufferPrototype) -> Buffer | None:
        return self._sync(self.store.get(key, prototype=prototype))

    def get_partial_values(
        self, key_ranges: Iterable[tuple[str, ByteRequest | None]], prototype: BufferPrototype
    ) -> builtins.list[Buffer | None]:
        return self._sync(self.store.get_partial_values(prototype, key_ranges))

    def set(self, key: str, data_buffer: Buffer) -> None:
        self._sync(self.store.set(key, data_buffer))

    def delete(self, path: str) -> None:
        self._sync(self.store.delete(path))

    def clear(self) -> None:
        self._sync(self.store.clear())

    def exists(self, key: str) -> bool:
        return self._sync(self.store.exists(key))

    def is_empty(self, prefix: str) -> bool:
        return self._sync(self.store.is_empty(prefix))

    def getsize_prefix(self, prefix: str) -> int:
        return self._sync(self.store.getsize_prefix(prefix))

    def list(self) -> builtins.list[str]:
        return self._sync_iter(self.store.list())

    def list_dir(self, prefix: str) -> builtins.list[str]:
        return self._sync_iter(self.store.list_dir(prefix))

    def list_prefix(self, prefix: str) -> builtins.list[str]:
        return self._sync_iter(self.store.list_prefix(prefix))


def _part(value: bytes, request: ByteRequest | None) -> bytes:
    if request is None:
        return value
    if isinstance(request, RangeByteRequest):
        return value[request.start : request.end]
    if isinstance(request, OffsetByteRequest):
        return value[request.offset :]
    return value[max(len(value) - request.suffix, 0) :]


def _as_bytes(value: Buffer | None) -> bytes | None:
    return None if value is None else value.to_bytes()


_KEYS = strategies.keys(max_num_nodes=3)


class ZarrStoreStateMachine(RuleBasedStateMachine):
    """Sets, gets and deletes arbitrary keys in `store` and in a dict, and compares the two.

    Attributes:
        model: The dict, of Buffers.
        store: A SyncStoreWrapper around the store.
    """

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.model: dict[str, Buffer] = {}
        self.store = SyncStoreWrapper(store)
        self.prototype = default_buffer_prototype()

    def _stored_keys(self) -> st.SearchStrategy[str]:
        return st.sampled_from(sorted(self.model))

    def _check_value(self, key: str) -> None:
        actual, expected = _as_bytes(self.store.get(key, self.prototype)), _as_bytes(self.model.get(key))
        assert actual == expected, f"{key!r} holds {actual!r}, not {expected!r}"

    def _clashes(self, key: str) -> bool:
        """Whether a file system might be unable to hold this key beside the stored ones."""
        others = [other.lower() for other in self.model if other != key]
        return any(_within(key.lower(), other) or _within(other, key.lower()) for other in others)

    @initialize()
    def init_store(self) -> None:
        """Start with nothing."""
        self.store.clear()

    @rule(key=_KEYS, data=st.binary(max_size=100))
    def set(self, key: str, data: bytes) -> None:
        """Store a value."""
        assume(not self._clashes(key))
        self.store.set(key, cpu.Buffer.from_bytes(data))
        self.model[key] = cpu.Buffer.from_bytes(data)

    @precondition(lambda self: self.model)
    @rule(key=_KEYS, data=st.data())
    def get(self, key: str, data: st.DataObject) -> None:
        """A key gives its value, if it has one."""
        assume(not self._clashes(key))
        self._check_value(data.draw(self._stored_keys() | st.just(key)))

    @rule(key=_KEYS, data=st.data())
    def get_invalid_zarr_keys(self, key: str, data: st.DataObject) -> None:
        """An absent key gives None, even if it starts with a stored one."""
        key = data.draw(st.sampled_from(["", *sorted(self.model)])) + key
        assume(key not in self.model and not self._clashes(key))
        self._check_value(key)

    @precondition(lambda self: self.model)
    @rule(data=st.data())
    def get_partial_values(self, data: st.DataObject) -> None:
        """Ranges give those parts of the values."""
        requests = data.draw(strategies.key_ranges(keys=self._stored_keys(), max_size=100))
        # Stores differ on ranges that hold no bytes.
        requests = [(key, part) for key, part in requests if _part(self.model[key].to_bytes(), part)]
        actual = list(map(_as_bytes, self.store.get_partial_values(requests, self.prototype)))
        expected = [_part(self.model[key].to_bytes(), part) for key, part in requests]
        assert actual == expected, f"{requests} gave {actual}, not {expected}"

    @precondition(lambda self: self.model and self.store.supports_deletes)
    @rule(data=st.data())
    def delete(self, data: st.DataObject) -> None:
        """Remove a key."""
        key = data.draw(self._stored_keys())
        self.store.delete(key)
        del self.model[key]
        self._check_value(key)

    @precondition(lambda self: self.store.supports_deletes)
    @with_frequency(0.25)
    @rule()
    def clear(self) -> None:
        """Remove all keys."""
        self.store.clear()
        self.model.clear()

    @rule()
    def is_empty(self) -> None:
        """The store knows whether it has keys."""
        assert self.store.is_empty("") == (not self.model), f"is_empty is wrong for {sorted(self.model)}"

    @rule(key=_KEYS)
    def exists(self, key: str) -> None:
        """The store knows whether it has a key."""
        assume(not self._clashes(key))
        assert self.store.exists(key) == (key in self.model), f"exists({key!r}) is wrong"

    @precondition(lambda self: self.model)
    @rule(data=st.data())
    def getsize_prefix(self, data: st.DataObject) -> None:
        """The size of a folder is that of its values."""
        folder = as_folder(split_prefix_name(data.draw(self._stored_keys()))[0])
        expected = sum(len(value) for key, value in self.model.items() if key.startswith(folder))
        assert self.store.getsize_prefix(folder) == expected, f"{folder!r} should hold {expected} bytes"

    @invariant()
    def check_paths_equal(self) -> None:
        """The store lists the model's keys."""
        assert (listed := {*self.store.list()}) == {*self.model}, f"the store lists {sorted(listed)}"

    @invariant()
    def check_vals_equal(self) -> None:
        """Each key has the model's value."""
        for key in self.model:
            self._check_value(key)

    @invariant()
    def check_num_zarr_keys_equal(self) -> None:
        """No key is listed twice."""
        assert len(listed := self.store.list_prefix("")) == len(self.model), f"the store lists {listed}"

    @invariant()
    def check_zarr_keys(self) -> None:
        """Each key exists, and is an entry of its folder."""
        for key in self.model:
            folder, name = split_prefix_name(key)
            assert self.store.exists(key), f"{key!r} should exist"
            assert name in self.store.list_dir(folder), f"list_dir({folder!r}) lacks {name!r}"
