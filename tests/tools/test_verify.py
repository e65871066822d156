import json
import warnings

import numcodecs
import numpy as np
import pytest
from support.watched import UnlistableStore, WatchedStore, files_in

import zarr
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore, WrapperStore
from zarr.tools import chunk_checks

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

DATA = np.random.default_rng(0).integers(1, 1000, (100, 100), "i2")


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x10
    path.write_bytes(data)


def found(report):
    return {(problem.kind, problem.key) for problem in report.problems}


@pytest.mark.parametrize("wrap", [lambda store: store, WatchedStore], ids=["direct", "awaited"])
def test_every_one_of_100_damaged_chunks_is_found(tmp_path, wrap):
    zarr.create_array(tmp_path, name="g/a", data=DATA, chunks=(5, 5))
    report = zarr.verify(tmp_path)
    assert (bool(report), report.problems, report.limits, report.chunks) == (True, [], [], 400)
    keys = [f"g/a/c/{n // 20}/{n % 20}" for n in np.random.default_rng(1).choice(400, 100, replace=False)]
    for n, key in enumerate(keys):
        path = tmp_path / key
        if n % 2:
            flip(path, 10 + n % 40)
        else:
            path.write_bytes(path.read_bytes()[: n // 2])
    before = files_in(tmp_path)
    report = zarr.verify(wrap(LocalStore(tmp_path)), max_mem=10_000)
    assert not report.ok
    assert sorted(problem.key for problem in report.problems) == sorted(keys)
    assert files_in(tmp_path) == before


class Ranged(WrapperStore):
    largest = 0

    async def get(self, key, prototype, byte_range=None):
        value = await super().get(key, prototype, byte_range)
        if key.startswith("c/"):
            Ranged.largest = max(Ranged.largest, len(value))
        return value


@pytest.mark.parametrize("wrap", [lambda store: store, Ranged], ids=["direct", "awaited"])
def test_each_inner_chunk_is_named_and_no_shard_is_read_whole(tmp_path, wrap, monkeypatch):
    monkeypatch.setattr(chunk_checks, "WINDOW", 2000)
    zarr.create_array(tmp_path, data=DATA, chunks=(5, 10), shards=(50, 100))
    shard = tmp_path / "c/0/0"
    index = np.frombuffer(shard.read_bytes()[-1604:-4], "<u8").reshape(10, 10, 2)
    places = [(row, column) for row in range(10) for column in range(row % 3, 10, 3)]
    for place in places:
        flip(shard, int(index[place][0]) + 30)
    flip(tmp_path / "c/1/0", -20)
    report = zarr.verify(wrap(LocalStore(tmp_path)))
    assert [(p.key, p.chunk) for p in report.problems] == [*[("c/0/0", p) for p in places], ("c/1/0", None)]
    assert Ranged.largest <= 2000
    assert "inner chunk (0, 3)" in str(report)


def test_an_index_that_points_outside_its_shard(tmp_path):
    codec = zarr.codecs.ShardingCodec(
        chunk_shape=(2,), codecs=["bytes"], index_codecs=[zarr.codecs.BytesCodec()]
    )
    array = zarr.create_array(
        tmp_path, data=np.ones(4, "u1"), chunks=(4,), serializer=codec, compressors=None
    )
    flip(tmp_path / "c/0", -14)
    report = zarr.verify(array)
    assert ([problem.chunk for problem in report.problems], len(report.limits)) == ([(1,)], 1)


def test_a_lack_of_checksums_is_stated():
    group = zarr.create_group({}, zarr_format=2)
    for name, compressor in {"raw": None, "blosc": numcodecs.Blosc(), "zlib": numcodecs.Zlib()}.items():
        group.create_array(name, data=DATA, compressors=compressor)
    report = zarr.verify(group)
    assert (report.ok, [limit.split()[0] for limit in report.limits]) == (True, ["/blosc", "/raw"])


def test_bad_metadata_and_stray_keys(tmp_path):
    group = zarr.create_group(tmp_path)
    for name in "abc":
        group.create_array(name, data=[1, 2], chunks=(1,))
    (tmp_path / "b/zarr.json").write_text("{")
    (tmp_path / "c/zarr.json").write_text((tmp_path / "a/zarr.json").read_text().replace("zstd", "mystery"))
    strays = ["a/c/2", "a/c/01", "notes\x1b[2J"]
    for key in strays:
        (tmp_path / key).write_text("?")
    report = zarr.verify(group)
    assert found(report) == {("metadata", "b/zarr.json"), ("metadata", "c/zarr.json")} | {
        ("stray", key) for key in strays
    }
    assert "\x1b" not in str(report)
    assert json.loads(json.dumps(report.to_dict()))["ok"] is False
    assert zarr.verify(group["a"]).ok
    with pytest.raises(NodeNotFoundError):
        zarr.verify(tmp_path / "a/c")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stale_consolidated_entries(tmp_path, zarr_format):
    group = zarr.create_group(tmp_path, zarr_format=zarr_format)
    for name in ("same", "grown", "g/gone"):
        group.create_array(name, shape=(2,), dtype="f4", fill_value=np.nan, attributes={"x": np.nan})
    zarr.consolidate_metadata(tmp_path)
    assert not zarr.verify(tmp_path).problems
    copy = tmp_path / (".zmetadata" if zarr_format == 2 else "zarr.json")
    before = copy.read_bytes()
    zarr.open(tmp_path / "grown").resize((3,))
    zarr.open(tmp_path / "g").attrs["new"] = 1
    zarr.create_array(tmp_path / "new", shape=(1,), dtype="i1", zarr_format=zarr_format)
    del zarr.open(tmp_path / "g")["gone"]
    copy.write_bytes(before)  # As another library would leave it.
    problems = zarr.verify(tmp_path).problems
    assert {problem.kind for problem in problems} == {"consolidated"}
    assert [problem.message.split("'")[1] for problem in problems] == ["g", "g/gone", "grown", "new"]


def test_a_store_that_cannot_list(tmp_path):
    zarr.create_array(tmp_path, name="g/a", data=DATA, chunks=(50, 50))[50:, 50:] = 0
    zarr.consolidate_metadata(tmp_path)
    flip(tmp_path / "g/a/c/1/0", 50)
    report = zarr.verify(UnlistableStore(LocalStore(tmp_path)))
    assert (found(report), report.chunks) == ({("chunk", "g/a/c/1/0")}, 3)
    assert "cannot be listed" in report.limits[0]


def test_a_data_type_without_a_specification_is_verified_without_a_warning():
    with pytest.warns(zarr.errors.UnstableSpecificationWarning):
        array = zarr.create_array({}, data=np.array([b"ab"]))
    with warnings.catch_warnings(action="error"):
        assert zarr.verify(array).chunks == 1
