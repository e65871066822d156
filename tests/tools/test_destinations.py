"""What a copy finds out about its destination: whether values fit, who reaches it, and how slow it is."""

import asyncio
import pickle
from concurrent.futures import Executor, Future

import numpy as np
import pytest
from support.watched import files_in

import zarr
from zarr.errors import CopyError
from zarr.storage import LocalStore, MemoryStore, WrapperStore


def test_values_that_do_not_fit_leave_the_destination_as_it_was(tmp_path):
    source = zarr.create_array({}, data=np.array([5, 6, 7, 300], "i4"), chunks=(1,))
    zarr.copy(source[:3], tmp_path, dtype="u1")
    before = files_in(tmp_path)
    for data in (source, source[:]):
        with pytest.raises(ValueError, match="300 does not fit in uint8"):
            zarr.copy(data, tmp_path, dtype="u1", if_exists="replace", chunks=(1,), max_mem=12)
    assert files_in(tmp_path) == before
    assert zarr.open_array(tmp_path)[:].tolist() == [5, 6, 7]


class ByPickle(Executor):
    """As in another process, a task works on copies of all that it refers to."""

    def submit(self, task):
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(task))())
        return future


class WriteBack(WrapperStore):
    """Keeps what is written to itself."""

    def __init__(self, store):
        super().__init__(store)
        self.held = {}

    async def set(self, key, value):
        self.held[key] = value

    async def exists(self, key):
        return key in self.held or await super().exists(key)


class Subclass(MemoryStore):
    async def set(self, key, value):
        await super().set(key, value)


def test_a_store_that_workers_only_have_a_copy_of(tmp_path):
    source = zarr.create_array(tmp_path / "a", data=np.arange(1, 65).reshape(8, 8), chunks=(1, 8))
    options = {"chunks": (8, 1), "max_mem": 200, "executor": ByPickle()}
    for store in (Subclass(), WriteBack(LocalStore(tmp_path / "held"))):
        with pytest.raises(ValueError, match="Other processes cannot write"):
            zarr.rechunk(source, store, **options)
        with pytest.raises(ValueError, match="Other processes cannot write"):
            zarr.rechunk(source, tmp_path / "b", **options, temp_store=store)
        with pytest.raises(ValueError, match="Other processes cannot write"):
            zarr.copy_store(source.store, store, executor=ByPickle())
    copy = zarr.rechunk(source, WrapperStore(LocalStore(tmp_path / "b")), **options)
    assert zarr.verify(copy, source=source).problems == []


def test_one_url_on_two_services_and_on_one(s3):
    from support.s3_server import S3Server, _ask

    url = f"{s3.url}/a"
    zarr.create_array(url, data=[1, 2], storage_options=s3.options)
    source = zarr.open_array(url, mode="r", storage_options=s3.options)
    alias = s3.options | {"endpoint_url": s3.endpoint.replace("127.0.0.1", "localhost")}
    for dest in (url, f"{url}/inside", s3.url):
        with pytest.raises(ValueError, match="overlap"):
            zarr.copy(source, dest, storage_options=alias, if_exists="replace")
    assert zarr.verify(source).problems == []
    other = S3Server()
    try:
        _ask(f"{other.endpoint}/{s3.name}", "PUT")
        options = s3.options | {"endpoint_url": other.endpoint}
        zarr.copy(source, url, storage_options=options)
        assert zarr.verify(url, storage_options=options, source=source).problems == []
    finally:
        other.stop()


class Gathering(WrapperStore):
    """Holds each chunk until eight are on their way."""

    def __init__(self, store):
        super().__init__(store)
        self.chunks, self.reads, self.enough, self.broken = [], [], asyncio.Event(), None

    async def get(self, key, prototype, byte_range=None):
        self.reads.append(key)
        return await super().get(key, prototype, byte_range)

    async def set(self, key, value):
        if "/c/" in key:
            self.chunks.append(key)
            if len(self.chunks) == 8:
                self.enough.set()
            await asyncio.wait_for(self.enough.wait(), 20)
        if key == self.broken:
            raise OSError("no room")
        await super().set(key, value)


def test_small_arrays_go_side_by_side_and_resume():
    group = zarr.create_group({})
    for number in range(100):
        group.create_array(f"g{number % 3}/a{number}", data=[number + 1])
    dest = Gathering(MemoryStore())
    dest.broken = "g1/a40/c/0"
    with pytest.raises(OSError, match="no room"):
        zarr.copy(group, dest)
    assert not any("/" in key for key in dest.reads), "nothing is looked for below an empty destination"
    dest.broken = None
    zarr.copy(group, dest)
    assert zarr.verify(dest, source=group).problems == []


def test_what_only_looks_absent_stops_a_copy(tmp_path):
    zarr.create_array(tmp_path, shape=(2, 2), chunks=(1, 1), dtype="i1")[0] = 1
    (tmp_path / "c/1").write_text("")
    with pytest.raises(CopyError, match="c/1 is a file"):
        zarr.copy(tmp_path, {})
    (tmp_path / "c/1").unlink()
    (tmp_path / "c/1").symlink_to("nowhere")
    for function in (zarr.copy, zarr.copy_store):
        with pytest.raises((CopyError, OSError), match="c/1"):
            function(tmp_path, {})
