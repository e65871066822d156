"""Every store passes the kit, and the edge cases that ours promise beyond it."""

import uuid
import zipfile

import fsspec
import obstore.store
import pytest
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from support.systems import WINDOWS

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import cpu
from zarr.storage import (
    CacheStore,
    FsspecStore,
    LocalStore,
    LoggingStore,
    ManagedMemoryStore,
    MemoryStore,
    ObjectStore,
    WrapperStore,
    ZipStore,
)
from zarr.testing import StoreTests
from zarr.testing.store import LatencyStore


class Checks(StoreTests):
    buffer_cls = cpu.Buffer

    async def test_ranges_are_clipped_to_the_value(self, store):
        await self._fill(store, {"key": b"0123", "empty": b""})
        for key, byte_range, expected in [
            ("key", RangeByteRequest(2, 2), b""),
            ("key", RangeByteRequest(9, 12), b""),
            ("key", OffsetByteRequest(4), b""),
            ("key", SuffixByteRequest(0), b""),
            ("key", SuffixByteRequest(9), b"0123"),
            ("empty", SuffixByteRequest(2), b""),
        ]:
            assert (await store.get(key, cpu.buffer_prototype, byte_range)).to_bytes() == expected
        assert await store.get("absent", cpu.buffer_prototype, RangeByteRequest(2, 2)) is None

    async def test_a_folder_is_not_a_key(self, store):
        if WINDOWS and isinstance(self, TestObjectStoreOnDisk | TestFsspecStoreOnABlockingFileSystem):
            pytest.skip("these clients pass on that Windows denies access to a folder")
        await self._fill(store, {"folder/key": b"1"})
        assert not await store.exists("folder")
        assert await store.get("folder", cpu.buffer_prototype) is None
        assert await store.get("folder/key/below", cpu.buffer_prototype) is None

    async def test_only_buffers_are_stored(self, store):
        with pytest.raises(TypeError, match="Buffer"):
            await store.set("key", b"bytes")


class InDict(Checks):
    async def set(self, store, key, value):
        store._store_dict[key] = value

    async def get(self, store, key):
        return store._store_dict[key]


class TestMemoryStore(InDict):
    store_cls = MemoryStore


class TestManagedMemoryStore(InDict):
    store_cls = ManagedMemoryStore

    @pytest.fixture
    def store_kwargs(self):
        return {"name": uuid.uuid4().hex, "path": "some/where"}

    async def set(self, store, key, value):
        await super().set(store, f"some/where/{key}", value)

    async def get(self, store, key):
        return await super().get(store, f"some/where/{key}")


class InFolder(Checks):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.folder = tmp_path

    async def set(self, store, key, value):
        (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / key).write_bytes(value.to_bytes())

    async def get(self, store, key):
        return cpu.Buffer.from_bytes((self.folder / key).read_bytes())


class TestLocalStore(InFolder):
    store_cls = LocalStore

    @pytest.fixture
    def store_kwargs(self, tmp_path):
        return {"root": tmp_path}


class TestWrapperStore(InFolder):
    store_cls = WrapperStore

    @pytest.fixture
    def store_kwargs(self, tmp_path):
        return {"store": LocalStore(tmp_path)}

    @pytest.fixture
    def open_kwargs(self, tmp_path):
        return {"store_cls": LocalStore, "root": tmp_path}


class TestLoggingStore(TestWrapperStore):
    store_cls = LoggingStore


class TestLatencyStore(TestWrapperStore):
    store_cls = LatencyStore


class InMemoryCache(CacheStore):
    def __init__(self, store):
        super().__init__(store, cache_store=MemoryStore(), max_size=25)


class TestCacheStore(TestWrapperStore):
    store_cls = InMemoryCache


class TestZipStore(Checks):
    store_cls = ZipStore

    @pytest.fixture
    def store_kwargs(self, tmp_path):
        zipfile.ZipFile(tmp_path / "a.zip", "w").close()
        return {"path": tmp_path / "a.zip", "mode": "a"}

    async def set(self, store, key, value):
        store.close()
        with zipfile.ZipFile(store.path, "a") as archive:
            archive.writestr(key, value.to_bytes())

    async def get(self, store, key):
        store.flush()
        with zipfile.ZipFile(store.path) as archive:
            return cpu.Buffer.from_bytes(archive.read(key))


class TestObjectStoreOnDisk(InFolder):
    store_cls = ObjectStore

    @pytest.fixture
    def store_kwargs(self, tmp_path):
        return {"store": obstore.store.LocalStore(tmp_path)}


class InBucket(Checks):
    @pytest.fixture(autouse=True)
    def _bucket(self, s3):
        credentials = {"access_key_id": "dummy", "secret_access_key": "dummy"}
        self.bucket = obstore.store.S3Store(
            s3.name, prefix="p/q", endpoint=s3.endpoint, client_options={"allow_http": True}, **credentials
        )

    async def set(self, store, key, value):
        await self.bucket.put_async(key, value.to_bytes())

    async def get(self, store, key):
        return cpu.Buffer.from_bytes(bytes(await (await self.bucket.get_async(key)).bytes_async()))


class TestObjectStoreOnS3(InBucket):
    store_cls = ObjectStore

    @pytest.fixture
    def store_kwargs(self):
        return {"store": self.bucket}


class TestFsspecStoreOnS3(InBucket):
    store_cls = FsspecStore

    @pytest.fixture
    def store_kwargs(self, s3):
        return {"fs": fsspec.filesystem("s3", **s3.options), "path": f"{s3.name}/p/q"}


class TestFsspecStoreOnDisk(InFolder):
    store_cls = FsspecStore

    @pytest.fixture
    def store_kwargs(self, tmp_path):
        return {"fs": AsyncFileSystemWrapper(fsspec.filesystem("file")), "path": str(tmp_path)}


class OtherFolders(fsspec.implementations.local.LocalFileSystem):
    """A blocking file system with real folders, like SFTP, that gets no special treatment."""


class TestFsspecStoreOnABlockingFileSystem(InFolder):
    store_cls = FsspecStore

    @pytest.fixture
    def store_kwargs(self, tmp_path):
        return {"fs": OtherFolders(), "path": str(tmp_path)}


class TestFsspecStoreInMemory(Checks):
    store_cls = FsspecStore

    @pytest.fixture
    def store_kwargs(self):
        return {"fs": fsspec.filesystem("memory"), "path": f"/{uuid.uuid4().hex}"}

    async def set(self, store, key, value):
        store.fs.pipe_file(f"{store.path}/{key}", value.to_bytes())

    async def get(self, store, key):
        return cpu.Buffer.from_bytes(store.fs.cat_file(f"{store.path}/{key}"))
