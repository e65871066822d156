"""The tests that every store should pass, and a store that is slow on purpose."""

from __future__ import annotations

import asyncio
import json
import pickle
import random
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeAlias, TypeVar

import pytest

from zarr.abc.atomic import Update, watch_version
from zarr.abc.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.abc.store import (
    ByteRequest,
    OffsetByteRequest,
    RangeByteRequest,
    Store,
    SuffixByteRequest,
    SupportsDeleteSync,
    SupportsGetSync,
    SupportsSetSync,
    SupportsSyncStore,
)
from zarr.buffer import cpu
from zarr.runtime.driver import collect, sync
from zarr.storage import WrapperStore
from zarr.testing.buffer import TestBuffer
from zarr.testing.utils import assert_bytes_equal

__all__ = ["LatencyStore", "StoreTests"]

S = TypeVar("S", bound=Store)
B = TypeVar("B", bound=Buffer)
Latency: TypeAlias = float | tuple[float, float]

_DIGITS = b"0123456789"
_RANGES: list[tuple[ByteRequest | None, slice]] = [
    (None, slice(None)),
    (RangeByteRequest(2, 5), slice(2, 5)),
    (RangeByteRequest(7, 99), slice(7, None)),
    (OffsetByteRequest(4), slice(4, None)),
    (SuffixByteRequest(3), slice(-3, None)),
]
_TREE = {"a": b"1", "b/c": b"22", "b/d/e": b"333", "b/d/f": b"4444", "bb/g": b"55555"}
# Some stores take only the keys that an array would have, once it is there.
_ARRAY = {
    "zarr_format": 3,
    "node_type": "array",
    "shape": [40],
    "data_type": "uint8",
    "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [10]}},
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
    "fill_value": 0,
    "codecs": [{"name": "bytes"}],
}


def _having(store: Store, protocol: type) -> Any:
    if not isinstance(store, protocol):
        pytest.skip(f"{type(store).__name__} is not a {protocol.__name__}")
    return store


def _need_deletes(store: Store) -> None:
    if not store.supports_deletes:
        pytest.skip(f"{type(store).__name__} cannot delete")


class StoreTests(Generic[S, B]):
    """Subclass this, under a name that starts with `Test`, to check a writable store with pytest.

    Set `store_cls` and `buffer_cls`, override the fixture `store_kwargs`, and write `get` and `set`. It
    needs pytest-asyncio, with `asyncio_mode = "auto"`. Override any test that does not apply.
    """

    store_cls: type[S]
    buffer_cls: type[B]

    @abstractmethod
    async def set(self, store: S, key: str, value: Buffer) -> None:
        """Put a value where the store keeps it, without the store's own `set`."""

    @abstractmethod
    async def get(self, store: S, key: str) -> Buffer:
        """Take a value from where the store keeps it, without the store's own `get`."""

    @pytest.fixture
    def store_kwargs(self) -> dict[str, Any]:
        """The arguments that make an empty store."""
        return {"read_only": False}

    @pytest.fixture
    def open_kwargs(self, store_kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of `store_cls.open`."""
        return store_kwargs

    @pytest.fixture
    async def store(self, open_kwargs: dict[str, Any]) -> Store:
        """An empty, open store."""
        return await self.store_cls.open(**open_kwargs)

    @pytest.fixture
    async def store_not_open(self, store_kwargs: dict[str, Any]) -> Store:
        """An empty store that has only been constructed."""
        return self.store_cls(**store_kwargs)

    def _buffer(self, data: bytes) -> Buffer:
        return self.buffer_cls.from_bytes(data)

    async def _fill(self, store: S, values: Mapping[str, bytes]) -> None:
        for key, data in values.items():
            await self.set(store, key, self._buffer(data))

    async def _fill_array(self, store: S) -> None:
        await store.set("zarr.json", self._buffer(json.dumps(_ARRAY).encode()))
        await store.set_many({"c/0": self._buffer(_DIGITS), "c/1": self._buffer(_DIGITS[:4])})

    # The object

    def test_store_type(self, store: S) -> None:
        assert isinstance(store, Store)
        assert isinstance(store, self.store_cls)

    def test_store_eq(self, store: S, store_kwargs: dict[str, Any]) -> None:
        assert store == self.store_cls(**store_kwargs)
        assert store != object()

    def test_store_repr(self, store: S) -> None:
        assert "object at 0x" not in repr(store), (
            "error messages name the store, so it should say where it is"
        )

    def test_store_supports_writes(self, store: S) -> None:
        assert store.supports_writes is True

    def test_store_supports_listing(self, store: S) -> None:
        assert store.supports_listing is True

    def test_store_supports_partial_writes(self, store: S) -> None:
        assert store.supports_partial_writes is False

    async def test_serializable_store(self, store: S) -> None:
        await store.set("before", self._buffer(b"1"))
        twin = pickle.loads(pickle.dumps(store))
        assert twin == store
        await twin.set("after", self._buffer(b"2"))
        assert_bytes_equal(await twin.get("before", default_buffer_prototype()), b"1")
        assert_bytes_equal(await twin.get("after", default_buffer_prototype()), b"2")

    async def test_store_context_manager(self, open_kwargs: dict[str, Any]) -> None:
        with await self.store_cls.open(**open_kwargs) as store:
            assert store._is_open
        assert not store._is_open

    # Being read-only

    def test_store_read_only(self, store: S) -> None:
        assert not store.read_only
        with pytest.raises(AttributeError):
            store.read_only = True  # type: ignore[misc]

    @pytest.mark.parametrize("read_only", [True, False])
    async def test_store_open_read_only(self, open_kwargs: dict[str, Any], read_only: bool) -> None:
        store = await self.store_cls.open(**{**open_kwargs, "read_only": read_only})
        assert store._is_open
        assert store.read_only is read_only

    async def _assert_refuses_changes(self, store: Store) -> None:
        assert store.read_only
        with pytest.raises(ValueError, match="read-only"):
            await store.set("key", self._buffer(b"1"))
        with pytest.raises(ValueError, match="read-only"):
            await store.delete("key")

    async def test_read_only_store_raises(self, open_kwargs: dict[str, Any]) -> None:
        await self._assert_refuses_changes(await self.store_cls.open(**{**open_kwargs, "read_only": True}))

    async def test_with_read_only_store(self, open_kwargs: dict[str, Any]) -> None:
        store = await self.store_cls.open(**open_kwargs)
        try:
            reader = store.with_read_only(True)
        except NotImplementedError:
            pytest.skip(f"{type(store).__name__} has no read-only twin")
        await self._assert_refuses_changes(reader)
        await store.set("first", self._buffer(b"1"))
        await reader.with_read_only(False).set("second", self._buffer(b"2"))
        assert await reader.exists("first")
        assert await store.exists("second")

    # Reading

    @pytest.mark.parametrize("key", ["zarr.json", "a/c/0/0", "a b/é%20#x"])
    async def test_get(self, store: S, key: str) -> None:
        assert await store.get(key, default_buffer_prototype()) is None
        assert await store.get(key, default_buffer_prototype(), RangeByteRequest(0, 1)) is None
        await self._fill(store, {key: _DIGITS, "empty": b""})
        for byte_range, part in _RANGES:
            assert_bytes_equal(await store.get(key, default_buffer_prototype(), byte_range), _DIGITS[part])
        assert_bytes_equal(await store.get("empty", default_buffer_prototype()), b"")

    async def test_get_not_open(self, store_not_open: S) -> None:
        assert not store_not_open._is_open
        await self._fill(store_not_open, {"key": _DIGITS})
        assert_bytes_equal(await store_not_open.get("key", default_buffer_prototype()), _DIGITS)

    async def test_get_raises(self, store: S) -> None:
        await self._fill(store, {"key": _DIGITS})
        with pytest.raises((TypeError, ValueError)):
            await store.get("key", default_buffer_prototype(), (0, 2))  # type: ignore[arg-type]

    async def test_get_many(self, store: S) -> None:
        await self._fill(store, _TREE)
        values = await store.get_many(["b/c", "absent", ("bb/g", RangeByteRequest(1, 3))])
        assert [value and value.to_bytes() for value in values] == [b"22", None, b"55"]
        pairs = await collect(store._get_many((key, default_buffer_prototype(), None) for key in _TREE))
        assert {key: value and value.to_bytes() for key, value in pairs} == _TREE

    async def test_get_partial_values(self, store: S) -> None:
        await self._fill(store, {"key": _DIGITS, "other": b"x"})
        requests = [("other", None), *(("key", byte_range) for byte_range, _ in _RANGES)]
        values = await store.get_partial_values(default_buffer_prototype(), requests)
        assert [value and value.to_bytes() for value in values] == [b"x", *(_DIGITS[p] for _, p in _RANGES)]

    @pytest.mark.parametrize("kind", [cpu.Buffer, TestBuffer])
    async def test_values_are_of_the_prototypes_class(self, store: S, kind: type[Buffer]) -> None:
        """Exactly that class, whichever was stored, and however often and by whatever way it is read."""
        await self._fill_array(store)
        await store.set("c/2", TestBuffer.from_bytes(_DIGITS))
        prototype, part = BufferPrototype(kind, cpu.NDBuffer), RangeByteRequest(1, 3)
        for key in ("c/0", "c/2"):
            values = [await store.get(key, prototype, part), await store.get(key, prototype)]
            values += await store.get_many([key, (key, part)], prototype)
            values += await store.get_partial_values(prototype, [(key, part)])
            async for results in store.get_ranges(key, [part, RangeByteRequest(4, 6)], prototype=prototype):
                values += (value for _, value in results)
            if isinstance(store, SupportsGetSync):
                values.append(store.get_sync(key, prototype=prototype))
            assert {type(value) for value in values} == {kind}

    async def test_a_strong_version_changes_with_the_value(self, store: S) -> None:
        await self._fill_array(store)
        with watch_version() as before:
            await store.get("c/0", default_buffer_prototype(), RangeByteRequest(0, 2))
        await store.set("c/0", self._buffer(_DIGITS[::-1]))
        with watch_version() as after:
            value = await store.get("c/0", default_buffer_prototype(), RangeByteRequest(0, 2))
        assert_bytes_equal(value, b"98")
        assert not before.strong or before.version != after.version

    async def test_exists(self, store: S) -> None:
        await self._fill(store, _TREE)
        assert await store.exists("b/d/e")
        assert not await store.exists("b/d/absent")

    async def test_getsize(self, store: S) -> None:
        await self._fill(store, {"key": _DIGITS, "empty": b""})
        assert [await store.getsize("key"), await store.getsize("empty")] == [10, 0]

    async def test_getsize_prefix(self, store: S) -> None:
        await self._fill(store, _TREE)
        assert [await store.getsize_prefix(prefix) for prefix in ("", "b/", "b/d", "absent")] == [15, 9, 7, 0]

    async def test_getsize_raises(self, store: S) -> None:
        with pytest.raises(FileNotFoundError):
            await store.getsize("absent")

    # Writing

    @pytest.mark.parametrize("key", ["zarr.json", "a/c/0/0", "a b/é%20#x"])
    async def test_set(self, store: S, key: str) -> None:
        for data in (_DIGITS, b"short", b""):
            await store.set(key, self._buffer(data))
            assert_bytes_equal(await self.get(store, key), data)

    async def test_set_not_open(self, store_not_open: S) -> None:
        assert not store_not_open._is_open
        await store_not_open.set("key", self._buffer(_DIGITS))
        assert_bytes_equal(await self.get(store_not_open, "key"), _DIGITS)

    async def test_set_many(self, store: S) -> None:
        await store._set_many((key, self._buffer(data)) for key, data in _TREE.items())
        assert {key: (await self.get(store, key)).to_bytes() for key in _TREE} == _TREE

    async def test_set_if_not_exists(self, store: S) -> None:
        await self._fill(store, {"old": b"kept"})
        for key in ("old", "new"):
            await store.set_if_not_exists(key, self._buffer(b"offered"))
        assert_bytes_equal(await self.get(store, "old"), b"kept")
        assert_bytes_equal(await self.get(store, "new"), b"offered")

    async def test_concurrent_updates_lose_nothing(self, store: S) -> None:
        async def append(old: Buffer | None, _: Update) -> Buffer:
            await asyncio.sleep(0)
            return self._buffer((b"" if old is None else old.to_bytes()) + b"+")

        await self._fill_array(store)
        await asyncio.gather(*(store.update("c/3", append) for _ in range(5)))
        assert_bytes_equal(await store.get("c/3", default_buffer_prototype()), b"+++++")

    # Deleting

    async def test_delete(self, store: S) -> None:
        _need_deletes(store)
        await self._fill(store, _TREE)
        await store.delete("b/c")
        await store.delete_many(["a", "absent", "b/d/f"])
        assert [key for key in _TREE if await store.exists(key)] == ["b/d/e", "bb/g"]

    async def test_delete_nonexistent_key_does_not_raise(self, store: S) -> None:
        _need_deletes(store)
        await store.delete("absent")
        assert not await store.exists("absent")

    async def test_delete_dir(self, store: S) -> None:
        _need_deletes(store)
        await self._fill(store, _TREE)
        await store.delete_dir("b")
        await store.delete_dir("absent")
        assert [key for key in _TREE if await store.exists(key)] == ["a", "bb/g"]

    async def test_clear(self, store: S) -> None:
        _need_deletes(store)
        await self._fill(store, _TREE)
        await store.clear()
        assert await collect(store.list()) == ()

    # Listing

    async def test_list(self, store: S) -> None:
        assert await collect(store.list()) == ()
        await self._fill(store, _TREE)
        assert sorted(await collect(store.list())) == sorted(_TREE)

    async def test_list_prefix(self, store: S) -> None:
        await self._fill(store, _TREE)
        for prefix in ("b/", "b/d/", "absent/"):
            expected = {key: len(data) for key, data in _TREE.items() if key.startswith(prefix)}
            assert sorted(await collect(store.list_prefix(prefix))) == sorted(expected)
            assert dict(await collect(store.list_sizes(prefix))) == expected

    async def test_list_empty_path(self, store: S) -> None:
        await self._fill(store, _TREE)
        assert sorted(await collect(store.list_prefix(""))) == sorted(_TREE)

    async def test_list_dir(self, store: S) -> None:
        assert await collect(store.list_dir("")) == ()
        await self._fill(store, _TREE)
        for prefix, names in {
            "": ["a", "b", "bb"],
            "b": ["c", "d"],
            "b/d/": ["e", "f"],
            "absent": [],
        }.items():
            assert sorted(await collect(store.list_dir(prefix))) == names

    async def test_is_empty(self, store: S) -> None:
        assert await store.is_empty("")
        await self._fill(store, {"folder/key": b"1"})
        emptiness = {prefix: await store.is_empty(prefix) for prefix in ("", "folder", "folder/", "fold")}
        assert emptiness == {"": False, "folder": False, "folder/": False, "fold": True}

    # The optional blocking methods

    def test_get_sync(self, store: S) -> None:
        blocking = _having(store, SupportsGetSync)
        sync(self._fill(store, {"key": _DIGITS}))
        assert_bytes_equal(blocking.get_sync("key"), _DIGITS)

    def test_get_sync_missing(self, store: S) -> None:
        assert _having(store, SupportsGetSync).get_sync("absent") is None

    def test_get_sync_byte_range_parity(self, store: S) -> None:
        blocking = _having(store, SupportsGetSync)
        sync(self._fill(store, {"key": _DIGITS}))
        for byte_range, part in _RANGES:
            assert_bytes_equal(blocking.get_sync("key", byte_range=byte_range), _DIGITS[part])

    def test_set_sync(self, store: S) -> None:
        _having(store, SupportsSetSync).set_sync("key", self._buffer(_DIGITS))
        assert_bytes_equal(sync(self.get(store, "key")), _DIGITS)

    def test_sync_async_set_get_parity(self, store: S) -> None:
        blocking = _having(store, SupportsSyncStore)
        blocking.set_sync("key", self._buffer(b"1"))
        assert_bytes_equal(sync(store.get("key", default_buffer_prototype())), b"1")
        sync(store.set("key", self._buffer(b"2")))
        assert_bytes_equal(blocking.get_sync("key"), b"2")

    def test_delete_sync(self, store: S) -> None:
        blocking = _having(store, SupportsDeleteSync)
        _need_deletes(store)
        sync(self._fill(store, _TREE))
        blocking.delete_sync("b/c")
        assert [sync(store.exists(key)) for key in ("a", "b/c")] == [True, False]

    def test_delete_sync_missing(self, store: S) -> None:
        _need_deletes(store)
        _having(store, SupportsDeleteSync).delete_sync("absent")
        assert not sync(store.exists("absent"))

    def test_delete_sync_visible_to_async_get(self, store: S) -> None:
        blocking = _having(store, SupportsDeleteSync)
        _need_deletes(store)
        sync(store.set("key", self._buffer(_DIGITS)))
        blocking.delete_sync("key")
        assert sync(store.get("key", default_buffer_prototype())) is None


class LatencyStore(WrapperStore[Store]):
    """Waits before each `get` and `set`, as a distant store would.

    Args:
        store: The store that holds the data.
        get_latency: Seconds, or the mean and standard deviation of a number drawn for each call.
        set_latency: The same, for `set`.
    """

    def __init__(self, store: Store, *, get_latency: Latency = 0, set_latency: Latency = 0) -> None:
        super().__init__(store)
        self._get_latency, self._set_latency = get_latency, set_latency

    @property
    def get_latency(self) -> float:
        """The seconds that a `get` waits."""
        return _draw(self._get_latency)

    @property
    def set_latency(self) -> float:
        """The seconds that a `set` waits."""
        return _draw(self._set_latency)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        await asyncio.sleep(self.get_latency)
        return await super().get(key, prototype, byte_range)

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.sleep(self.set_latency)
        await super().set(key, value)


def _draw(latency: Latency) -> float:
    return max(random.SystemRandom().normalvariate(*latency), 0.0) if isinstance(latency, tuple) else latency
