import asyncio
import io

import h5py
import numcodecs
import numpy as np
import obstore
import pytest
from support.watched import UnlistableStore, WatchedStore, files_in

import zarr
from zarr.api import asynchronous
from zarr.errors import ContainsArrayError, CopyError
from zarr.storage import LocalStore, MemoryStore, WrapperStore

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

DATA = np.arange(1, 121, dtype="i4").reshape(6, 5, 4)


@pytest.fixture
def source(tmp_path):
    root = zarr.create_group(tmp_path / "source", attributes={"title": "runs"})
    run = root.create_group("run", attributes={"day": 3})
    run.create_array(
        "t", data=DATA, chunks=(4, 2, 3), fill_value=-1, attributes={"units": "K"}, dimension_names=[*"zyx"]
    )
    run.create_group("deep").create_array("u", data=DATA, chunks=(2, 1, 2), shards=(4, 2, 4))
    root.create_array("v", data=np.float64(2.5))
    return root


@pytest.fixture
def dest():
    return zarr.create_group(MemoryStore())


def test_a_hierarchy_arrives_byte_for_byte(source, tmp_path):
    assert zarr.copy(source, tmp_path / "twin") == (6, 0, 2 * DATA.nbytes + 8)
    assert files_in(tmp_path / "twin") == files_in(tmp_path / "source")


def test_chunks_are_not_decoded_if_the_encoding_stays(source, tmp_path):
    (tmp_path / "source/run/t/c/0/0/0").write_bytes(b"not zstd")
    zarr.copy(source["run/t"], tmp_path / "twin", attributes={"new": 1})
    assert (tmp_path / "twin/c/0/0/0").read_bytes() == b"not zstd"


@pytest.mark.parametrize("changes", [{}, {"chunks": (100, 100)}])
def test_absent_chunks_cost_nothing(changes, dest):
    store = WatchedStore(MemoryStore())
    huge = zarr.create_array(store, shape=(10**9, 10**9), chunks=(50, 50), dtype="u1", fill_value=7)
    huge[10**8, 5] = 1
    store.forget()
    zarr.copy(huge, dest, "a", max_mem=30_000, **changes)
    assert len(store.log["reads"]) < 10
    assert dest["a"][10**8, 4:7].tolist() == [7, 1, 7]
    assert dest["a"].nchunks_initialized == 1


def test_another_fill_value_does_not_change_the_values(dest):
    zarr.copy(
        zarr.create_array({}, shape=(4,), chunks=(2,), dtype="i2", fill_value=5), dest, "a", fill_value=0
    )
    assert (dest["a"].fill_value, dest["a"][:].tolist()) == (0, [5] * 4)


def test_empty_chunks_are_written_on_request(dest):
    empty = zarr.create_array({}, shape=(4,), chunks=(2,), dtype="i2")
    zarr.copy(empty, dest, "a", config={"write_empty_chunks": True})
    assert dest["a"].nchunks_initialized == 2


def test_dimension_names_cross_between_the_formats(source, dest):
    old = zarr.create_group(MemoryStore(), zarr_format=2)
    zarr.copy(source["run"], old)
    assert dict(old["run/t"].attrs) == {"_ARRAY_DIMENSIONS": [*"zyx"], "units": "K"}
    zarr.copy_all(old, dest)
    assert dest["run/t"].metadata.dimension_names == (*"zyx",)
    np.testing.assert_array_equal([dest["run/t"][...], dest["run/deep/u"][...]], [DATA, DATA])


def test_format_2_chunks_serve_format_3_as_they_are(tmp_path):
    old = zarr.create_array(
        tmp_path / "a", data=DATA, chunks=(3, 5, 4), zarr_format=2, order="F", compressors=numcodecs.Zlib(3)
    )
    (tmp_path / "a/1.0.0").write_bytes(b"not zlib")
    zarr.copy(old, tmp_path / "b", zarr_format=3)
    assert (tmp_path / "b/c/1/0/0").read_bytes() == b"not zlib"
    np.testing.assert_array_equal(zarr.open(tmp_path / "b")[:3], DATA[:3])


def test_the_log_and_a_dry_run(source, dest, tmp_path):
    lines, file = [], io.StringIO()
    assert zarr.copy(source["run"], dest, shallow=True, dry_run=True, log=lines.append) == (2, 0, 0)
    assert lines == ["copy /run", "copy /run/t (6, 5, 4) int32", "dry run: 2 copied, 0 skipped"]
    assert not list(dest)
    zarr.copy_all(source, dest, shallow=True, without_attrs=True, log=file)
    assert (list(dest), dict(dest.attrs), file.getvalue().count("\n")) == (["v"], {}, 2)
    zarr.copy(source["v"], dest, if_exists="skip", log=tmp_path / "log")
    assert (tmp_path / "log").read_text().startswith("skip /v")


def test_a_conflict_anywhere_stops_the_copy_before_it_writes(source, tmp_path):
    dest = zarr.create_group(tmp_path / "dest")
    dest.create_array("v", data=[1])
    before = files_in(tmp_path / "dest")
    with pytest.raises(CopyError, match="exists"):
        zarr.copy_all(source, dest)
    assert files_in(tmp_path / "dest") == before


@pytest.mark.parametrize(
    ("if_exists", "skipped"), [("skip", {"v", "run/t"}), ("skip_initialized", {"v"}), ("replace", set())]
)
def test_what_happens_to_arrays_in_the_way(source, dest, if_exists, skipped):
    dest.create_array("v", data=[1, 2])
    dest.create_array("run/t", shape=(40,), chunks=(2,), dtype="i1")[:2] = 1
    dest["run"].attrs.update(day=1, own=True)
    assert zarr.copy_all(source, dest, if_exists=if_exists)[:2] == (5 - len(skipped), len(skipped))
    assert {name for name in ("v", "run/t") if dest[name].ndim == 1} == skipped
    assert dict(dest["run"].attrs) == {"day": 3, "own": True}
    assert not zarr.verify(dest).problems


def test_a_group_and_an_array_in_each_others_way(source, dest):
    dest.create_array("run", data=[1])
    dest.create_group("v").create_array("x", data=[1])
    assert zarr.copy_all(source, dest, if_exists="skip") == (0, 2, 0)
    zarr.copy_all(source, dest, if_exists="replace")
    assert (dest["v"][()], dest["run/t"].shape) == (2.5, DATA.shape)
    assert not zarr.verify(dest).problems


def test_consolidated_metadata_comes_along_and_is_kept_current(source, tmp_path):
    zarr.copy(zarr.consolidate_metadata(source.store), tmp_path / "twin")
    zarr.copy(DATA, tmp_path / "twin", "new/w")
    copies = zarr.open_consolidated(tmp_path / "twin").metadata.consolidated_metadata
    assert {"run/t", "new", "new/w"} <= set(copies.flattened_metadata)


def test_bad_requests_change_nothing(source, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/cat.jpg").write_bytes(b"cat")
    zarr.create_group(tmp_path / "two", zarr_format=2)
    before, t, new = files_in(tmp_path), source["run/t"], tmp_path / "new"
    for error, words, call in [
        (ValueError, "overlap", lambda: zarr.copy(source["run"], source["run/deep"])),
        (ValueError, "overlap", lambda: zarr.copy(t, source["run"], if_exists="replace")),
        (ValueError, "overlap", lambda: zarr.copy_store(source.store, tmp_path / "source/run/x")),
        (FileExistsError, "cat.jpg", lambda: zarr.copy(t, tmp_path / "photos", if_exists="replace")),
        (FileExistsError, "cat.jpg", lambda: zarr.copy(source, tmp_path / "photos")),
        (CopyError, "another format", lambda: zarr.copy(source, tmp_path / "two", zarr_format=3)),
        (ContainsArrayError, "inside", lambda: zarr.copy(DATA, source, "v/x")),
        (TypeError, "no name", lambda: zarr.copy(DATA, source)),
        (TypeError, "Use copy", lambda: zarr.copy_all(t, new)),
        (ValueError, "is an array", lambda: zarr.copy_all(source["run"], tmp_path / "source/v")),
        (ValueError, "not the array", lambda: zarr.copy(DATA, t)),
        (ValueError, "if_exists", lambda: zarr.copy(t, new, if_exists="maybe")),
        (ValueError, "max_mem", lambda: zarr.copy(t, new, max_mem="lots")),
        (TypeError, "shape", lambda: zarr.copy(t, new, shape=(3,))),
        (TypeError, "executor", lambda: zarr.copy(t, new, executor=4)),
        (TypeError, "log", lambda: zarr.copy(t, new, log=4)),
        (FileNotFoundError, "found", lambda: zarr.copy(tmp_path / "photos", new)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert files_in(tmp_path) == before


def test_from_hdf5(tmp_path, dest):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update(title=np.bytes_("old"), names=np.array([b"a", b"b"]), n=np.int16(3))
        t = file.create_dataset("g/t", data=DATA, chunks=(3, 5, 2), fillvalue=-9, compression="gzip")
        t.dims[0].label = "time"
        file["g/time"] = np.arange(6)
        file["g/time"].make_scale()
        t.dims[0].attach_scale(file["g/time"])
        file.create_dataset("words", data=["é", "bc"], dtype=h5py.string_dtype())
        file["one"] = 1.5
        zarr.copy_all(file, dest)
        file.attrs["z"] = 1j
        with pytest.raises(TypeError, match="'z'"):
            zarr.copy(file, dest, "again")
        file["g/loop"] = file["g"]
        with pytest.raises(ValueError, match="contains itself"):
            zarr.copy(file["g"], dest, "again")
    assert dict(dest.attrs) == {"title": "old", "names": ["a", "b"], "n": 3}
    t = dest["g/t"]
    assert (t.chunks, t.fill_value, t.metadata.dimension_names) == ((3, 5, 2), -9, ("time", None, None))
    assert (t[...].tolist(), dest["words"][:].tolist(), dest["one"][()]) == (DATA.tolist(), ["é", "bc"], 1.5)


def test_from_npy_files_and_dask(tmp_path, dest):
    import dask.array

    np.save(tmp_path / "a.npy", np.asfortranarray(DATA))
    zarr.copy(tmp_path / "a.npy", dest, "a", chunks=(2, 2, 2), dtype="f8", max_mem=400)
    zarr.copy(dask.array.from_array(DATA, chunks=2) + 0, dest, "b")
    assert (dest["a"].dtype, dest["b"].chunks) == ("f8", (2, 2, 2))
    np.testing.assert_array_equal([dest["a"][...], dest["b"][...]], [DATA, DATA])
    with pytest.raises(ValueError, match="overlap"):
        zarr.copy(dask.array.from_zarr(dest["b"]) + 1, dest, "b", if_exists="replace")


def test_through_a_zip_and_s3(source, tmp_path, s3):
    zarr.copy(source, tmp_path / "a.zip")
    zarr.copy(tmp_path / "a.zip", f"{s3.url}/a", storage_options=s3.options)
    remote = zarr.open_group(f"{s3.url}/a", mode="r", storage_options=s3.options)
    zarr.copy_store(remote.store, tmp_path / "back")
    assert files_in(tmp_path / "back") == files_in(tmp_path / "source")


@pytest.mark.parametrize("changes", [{}, {"chunks": (6, 1, 1)}])
def test_from_a_store_that_cannot_list(source, dest, changes):
    source["run/t"][4:] = -1
    zarr.copy(zarr.open_array(UnlistableStore(source.store), path="run/t"), dest, **changes)
    np.testing.assert_array_equal(dest["t"][...], source["run/t"][...])


class IndexingStore(WrapperStore):
    """Takes only metadata, and chunks of arrays that it knows."""

    supports_consolidated_metadata = False

    async def set(self, key, value):
        assert key.endswith("zarr.json") or await self.exists(key.rpartition("/c")[0] + "/zarr.json"), key
        await super().set(key, value)


@pytest.mark.parametrize("copy", [zarr.copy, zarr.copy_store])
def test_a_store_with_its_own_index_gets_the_metadata_first(source, tmp_path, copy):
    copy(source.store, IndexingStore(LocalStore(tmp_path / "twin")))
    assert files_in(tmp_path / "twin") == files_in(tmp_path / "source")


def test_copy_store_selects_keys_and_respects_those_in_the_way():
    source, dest, lines = {"a/x": b"1", "a/Y1": b"22", "a/y2": b"333", "b/x": b"4"}, {}, []
    counts = zarr.copy_store(
        source, dest, "a", "z", excludes="^a/y", includes=["2"], flags=2, log=lines.append
    )
    assert (counts, sorted(dest), lines[0]) == ((2, 0, 4), ["z/x", "z/y2"], "copy a/x -> z/x")
    with pytest.raises(CopyError, match="z/x"):
        zarr.copy_store(source, dest, "a", "z")
    assert zarr.copy_store(source, dest, "a", "z", if_exists="skip", dry_run=True) == (1, 2, 0)
    assert zarr.copy_store(source, dest, "b", "z", if_exists="replace") == (1, 0, 1)
    assert (sorted(dest), dest["z/x"].to_bytes()) == (["z/x", "z/y2"], b"4")
    with pytest.raises(ValueError, match="listed"):
        zarr.copy_store(UnlistableStore(MemoryStore(source)), {})


async def test_the_coroutines(source):
    dest = await asynchronous.create_group(store=WatchedStore(MemoryStore()))
    _, array = await asyncio.gather(
        asynchronous.copy(source.store, dest, "all"),
        asynchronous.rechunk(source["run/t"], dest, name="t", chunks=(6, 1, 1)),
    )
    np.testing.assert_array_equal(await array.getitem(...), DATA)
    assert (await asynchronous.verify(dest)).arrays == 4


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stale_consolidated_metadata_does_not_cut_a_copy_short(zarr_format, dest):
    store = WatchedStore(MemoryStore())
    array = zarr.create_array(store, name="run/t", data=[1, 2], zarr_format=zarr_format)
    zarr.consolidate_metadata(store, path="run")
    zarr.consolidate_metadata(store)
    array.append([3])
    zarr.create_array(store, name="late", data=[4], zarr_format=zarr_format)
    zarr.copy_all(store, dest)
    assert (dest["run/t"][:].tolist(), dest["late"][:].tolist()) == ([1, 2, 3], [4])


def test_a_copy_below_new_groups_keeps_its_format(tmp_path):
    zarr.copy(zarr.create_array({}, data=DATA, zarr_format=2), tmp_path / "new", name="run/t")
    root = zarr.open_group(tmp_path / "new", mode="r")
    assert (root.metadata.zarr_format, root["run/t"].metadata.zarr_format) == (2, 2)


def test_objects_that_mark_folders_in_a_bucket_are_not_keys(s3):
    remote = zarr.create_array(s3.url, name="t", data=[1], storage_options=s3.options).store
    obstore.put(remote.store, "empty", b"")
    s3.mark_folders("t/", "t/c/", "unused/")
    copied = {}
    zarr.copy_store(remote, copied)
    assert sorted(copied) == ["empty", "t/c/0", "t/zarr.json", "zarr.json"]
    assert [problem.key for problem in zarr.verify(remote).problems] == ["empty"]


@pytest.mark.parametrize(
    ("function", "options", "advice"),
    [
        (zarr.copy, {"overwrite": True}, "if_exists='replace'"),
        (zarr.copy, {"chunk": (2,)}, "Did you mean 'chunks'"),
        (zarr.copy_all, {"path": "a"}, "Leave it out"),
        (zarr.rechunk, {"if_exists": "replace", "chunks": "keep"}, "overwrite=True"),
        (zarr.rechunk, {"dry_run": True, "chunks": "keep"}, "Use copy"),
    ],
)
def test_an_unknown_argument_is_refused_by_name_even_without_arrays(tmp_path, function, options, advice):
    with pytest.raises(TypeError, match=f"no argument '{next(iter(options))}'.*{advice}"):
        function(zarr.create_group({}), tmp_path / "copy", **options)
    assert not (tmp_path / "copy").exists()
