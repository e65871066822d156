import json
import warnings

import numcodecs
import numpy as np
import pytest
from support.systems import WINDOWS
from support.watched import UnlistableStore, WatchedStore, files_in

import zarr
from zarr.errors import NodeNotFoundError
from zarr.metadata.migrate_v3 import migrate_v2_to_v3
from zarr.storage import LocalStore, WrapperStore
from zarr.tools.verifying import chunk_checks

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
    strays = ["a/c/2", "a/c/01", "notes" if WINDOWS else "notes\x1b[2J"]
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


@pytest.mark.parametrize("wrap", [lambda store: store, WatchedStore], ids=["direct", "awaited"])
def test_chunks_that_only_look_absent(tmp_path, wrap):
    zarr.create_array(tmp_path, shape=(4, 2), chunks=(1, 1), dtype="i1")[0] = 1
    (tmp_path / "c/0/1").unlink()
    (tmp_path / "c/0/1").symlink_to("nowhere")
    (tmp_path / "c/1").symlink_to("nowhere")
    for name in ("c/2", "c.3.0", "3.1"):
        (tmp_path / name).write_text("?")
    problems = zarr.verify(wrap(LocalStore(tmp_path))).damage
    words = {
        "c/0/1": "dangling",
        "c/1": "dangling",
        "c/2": "folder",
        "c.3.0": "separator",
        "3.1": "separator",
    }
    assert sorted(problem.key for problem in problems) == sorted(words)
    assert all(words[problem.key] in problem.message for problem in problems)


def test_errors_of_the_store_are_findings(tmp_path):
    group = zarr.create_group(tmp_path)
    for name in "ab":
        group.create_array(name, data=[1, 2], chunks=(1,))
    store = WatchedStore(LocalStore(tmp_path))
    store.fails = lambda _, key: key in ("a/c/0", "b/zarr.json")
    report = zarr.verify(store)
    assert (found(report), report.absent) == ({("chunk", "a/c/0"), ("metadata", "b/zarr.json")}, 0)


def test_a_node_among_chunks_does_not_hide_them(tmp_path):
    zarr.create_array(tmp_path, data=DATA, chunks=(50, 50))
    (tmp_path / "c/zarr.json").write_text('{"zarr_format": 3, "node_type": "group"}')
    flip(tmp_path / "c/1/1", 50)
    report = zarr.verify(tmp_path)
    assert (found(report), report.chunks) == ({("metadata", "c/zarr.json"), ("chunk", "c/1/1")}, 4)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"shape": [9, 4]}, "shape"),
        ({"chunks": [4, 4]}, "chunks"),
        ({"dtype": "<u2"}, "data type"),
        ({"dtype": ">i2"}, "codecs"),
        ({"order": "F"}, "codecs"),
        ({"fill_value": 1}, "fill value"),
        ({"dimension_separator": "/"}, "chunk keys"),
    ],
)
def test_the_two_formats_disagree(tmp_path, change, field):
    zarr.create_array(tmp_path, data=DATA[:4, :4], chunks=(2, 2), zarr_format=2)
    migrate_v2_to_v3(input_store=tmp_path)
    assert zarr.verify(tmp_path).ok
    (tmp_path / ".zarray").write_text(json.dumps(json.loads((tmp_path / ".zarray").read_text()) | change))
    assert [p.message for p in zarr.verify(tmp_path).problems] == [f"it and .zarray disagree on the {field}"]


def test_shards_whose_layout_cannot_be(tmp_path):
    codec = zarr.codecs.ShardingCodec(
        chunk_shape=(2,), codecs=["bytes"], index_codecs=[zarr.codecs.BytesCodec()]
    )
    zarr.create_array(tmp_path, data=np.ones(12, "u1"), chunks=(4,), serializer=codec, compressors=None)
    (tmp_path / "c/0").write_bytes((tmp_path / "c/0").read_bytes()[1:])
    for key, offset in (("c/1", 1), ("c/2", 0)):
        (tmp_path / key).write_bytes(b"\1" * 4 + np.array([0, 2, offset, 2], "<u8").tobytes())
    assert {problem.key for problem in zarr.verify(tmp_path).problems} == {"c/0", "c/1"}


@pytest.mark.parametrize("shards", [None, (4, 4)])
def test_absent_chunks_are_counted(shards):
    array = zarr.create_array({}, shape=(5, 6), chunks=(2, 2), shards=shards, dtype="i1")
    array[:, :2] = 1
    assert (zarr.verify(array).ok, zarr.verify(array).absent) == (True, 6)
    assert found(zarr.verify(array, require_all_chunks=True)) == {("absent", "")}
    array[...] = 1
    assert zarr.verify(array, require_all_chunks=True).ok


def test_a_copy_is_compared_with_its_source(tmp_path):
    source = zarr.create_group({}, attributes={"run": 1})
    for name in ("lost", "changed", "damaged", "grown", "gone", "renamed", "same"):
        source.create_array(name, data=[1, np.nan, 3], chunks=(1,), dimension_names=["x"])
    copy = zarr.rechunk(source, tmp_path, chunks=(2,), zarr_format=2)
    assert zarr.verify(copy, source=source).ok
    (tmp_path / "lost/1").unlink()
    (tmp_path / "damaged/1").write_text("?")
    copy["changed"][1] = 2
    copy["grown"].resize((4,))
    copy["renamed"].attrs["_ARRAY_DIMENSIONS"] = ["y"]
    copy.attrs["run"] = 2
    del copy["gone"]
    said = {p.key: p.message for p in zarr.verify(copy, source=source).problems if p.kind == "differs"}
    assert sorted(said) == ["", "changed", "damaged", "gone", "grown", "lost", "renamed"]
    assert "At (1,) it has 2.0, and the source nan" in said["changed"]
    assert zarr.verify(source["same"], source=np.array([1, np.nan, 3])).ok
    assert zarr.verify(zarr.create_array({}, data=["a"], dtype=str), source=np.array(["a"], object)).ok
