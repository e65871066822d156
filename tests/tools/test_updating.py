"""`if_exists="update"` makes an earlier copy equal to its source, and sends only what differs."""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.small_cloud import SmallCloud
from support.watched import files_in

import zarr
from zarr.cli.main import main
from zarr.errors import CopyError
from zarr.storage import LocalStore, MemoryStore, WrapperStore, ZipStore
from zarr.storage.local import reading
from zarr.tools.copying.equal_keys import EqualKeys

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
VALUES = np.arange(1, 121, dtype="i4").reshape(40, 3)


@pytest.fixture(params=["md5", "opaque"])
def cloud(no_cloud, request, monkeypatch):
    """A bucket whose ETags are the MD5 of the bytes, or are not."""
    # On Windows, a file would have no version for three seconds.
    monkeypatch.setattr(reading, "SETTLED_ELSEWHERE_NS", reading.SETTLED_NS)
    cloud = SmallCloud()
    if request.param == "opaque":

        def without_md5(asked, answer):
            reply = answer()
            if asked.method == "PUT" and reply.status == 200:
                stored = cloud.objects[asked.key]
                reply.headers["ETag"] = stored.etag = f'"v{stored.generation}"'
            return reply

        cloud.hook = without_md5
    yield cloud
    cloud.stop()


def dataset(store, zarr_format=3, **options):
    group = zarr.create_group(store, zarr_format=zarr_format, attributes={"old": 1})
    options = {"chunks": (1, 3), "compressors": None, **options}
    group.create_array("t", data=VALUES, **options), group.create_array("sub/u", data=VALUES[:4], **options)
    return group


def chunk_requests(cloud, method):
    return sorted(
        request.key for request in cloud.requests if request.method == method and "/c/" in request.key
    )


def test_a_bucket_gets_only_the_changes_and_nothing_is_downloaded(tmp_path, cloud):
    array, options = dataset(tmp_path)["t"], {"storage_options": cloud.options, "if_exists": "update"}
    zarr.consolidate_metadata(tmp_path)
    zarr.copy(tmp_path, cloud.url, **options)
    cloud.requests.clear()
    assert zarr.copy(tmp_path, cloud.url, **options) == (0, 4, 0)
    assert {request.method for request in cloud.requests} <= {"GET", "HEAD"} and not chunk_requests(
        cloud, "GET"
    )

    status = (tmp_path / "t/c/3/0").stat()
    array[3], array[5] = 7, 0
    os.utime(tmp_path / "t/c/3/0", ns=(status.st_atime_ns, status.st_mtime_ns))
    array.append(VALUES[:1])
    assert zarr.copy(tmp_path, cloud.url, **options) == (1, 3, 24)
    puts = [request.key for request in cloud.requests if request.method == "PUT"]
    assert sorted(puts[:2]) == ["t/c/3/0", "t/c/40/0"] and puts[2:] == ["t/zarr.json", "zarr.json"]
    assert set(chunk_requests(cloud, "GET")) <= {"t/c/3/0"}
    assert {key: stored.data for key, stored in cloud.objects.items()} == files_in(tmp_path)


def test_a_plain_copy_spares_the_first_update_its_downloads(tmp_path, cloud):
    zarr.create_group(tmp_path).create_array("t", data=VALUES, chunks=(1, 3))
    zarr.copy(tmp_path, cloud.url, storage_options=cloud.options)
    assert zarr.copy(tmp_path, cloud.url, storage_options=cloud.options, if_exists="update").n_copied == 0
    assert not chunk_requests(cloud, "GET")


def test_a_change_at_the_destination_is_undone_with_or_without_the_cache(tmp_path, cloud, monkeypatch):
    dataset(tmp_path / "a")
    for cache in ("kept", "kept", "lost", "a/zarr.json"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        zarr.copy(tmp_path / "a", cloud.url, storage_options=cloud.options, if_exists="update")
        remote = zarr.open_array(f"{cloud.url}/t", storage_options=cloud.options)
        assert np.array_equal(remote[:], VALUES)
        remote[9] = 5


CHANGES = {
    "write": lambda group, n: group["t"].__setitem__(slice(n, n + 3), n),
    "append": lambda group, n: group["t"].append(np.full((n % 4 + 1, group["t"].shape[1]), n + 1)),
    "resize": lambda group, n: group["t"].resize((n, n % 4 + 1)),
    "attributes": lambda group, n: [node.attrs.put({f"n{n % 2}": n}) for node in (group, group["t"])],
    "replace": lambda group, n: group.create_array(
        "t", data=VALUES + n, chunks=(n % 3 + 1, 2), overwrite=True
    ),
    "add": lambda group, n: group.create_array(f"sub/v{n % 2}", data=VALUES[:n], overwrite=True),
    "remove": lambda group, n: "sub" in group and group.__delitem__("sub"),
}


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    rounds=st.lists(
        st.lists(st.tuples(st.sampled_from([*CHANGES]), st.integers(0, 45)), max_size=3), max_size=3
    ),
    layout=st.sampled_from([{"zarr_format": 2}, {"chunks": (4, 2)}, {"chunks": (2, 1), "shards": (8, 2)}]),
)
def test_after_any_changes_an_update_gives_the_files_of_a_fresh_copy(tmp_path, rounds, layout):
    shutil.rmtree(tmp_path)
    group = dataset(tmp_path / "a", **layout)
    zarr.consolidate_metadata(tmp_path / "a")
    for changes in [[], *rounds]:
        for name, number in changes:
            CHANGES[name](group, number)
        zarr.copy(tmp_path / "a", tmp_path / "b", if_exists="update", delete=True)
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        zarr.copy(tmp_path / "a", tmp_path / "fresh")
        assert files_in(tmp_path / "b") == files_in(tmp_path / "fresh")


class Failing(WrapperStore):
    """Fails after a number of changes, as if the process was killed, and checks the store before each."""

    changes_left, check = 1 << 30, None

    def _count(self):
        self.check()
        self.changes_left -= 1
        if self.changes_left < 0:
            raise OSError("killed")

    async def set(self, key, value):
        self._count()
        await self._store.set(key, value)

    async def delete(self, key):
        self._count()
        await self._store.delete(key)


@pytest.mark.parametrize("rows", [2, 7])
def test_a_reader_never_meets_absent_rows_and_a_killed_update_is_finished(tmp_path, rows):
    array = zarr.create_group(tmp_path).create_array("t", data=VALUES[:5], chunks=(2, 3))
    zarr.consolidate_metadata(tmp_path)
    zarr.copy(tmp_path, old := {})
    array.resize((rows, 3))
    array[:] = -VALUES[:rows]

    def check():
        for consolidated in (True, False):
            metadata = zarr.open_group(dict(stored), mode="r", use_consolidated=consolidated)["t"].metadata
            own = zarr.open_array(dict(stored), path="t", mode="r")
            # Only a copy that is about to be cut may still list rows that have gone.
            assert own[:].all() and (metadata.shape <= own.shape or stored.keys() >= old.keys())

    for allowed in range(100):
        dest = Failing(MemoryStore(stored := dict(old)))
        dest.changes_left, dest.check = allowed, check
        try:
            zarr.copy(tmp_path, dest, if_exists="update")
            break
        except OSError:
            zarr.copy(tmp_path, stored, if_exists="update")
            assert zarr.verify(stored, source=tmp_path).ok and stored.keys() == files_in(tmp_path).keys()
    assert 2 < allowed < 20 and np.array_equal(zarr.open_consolidated(stored)["t"][:], -VALUES[:rows])


def test_what_only_the_destination_has_goes_only_on_request(tmp_path, capsys):
    source, dest = str(tmp_path / "a"), str(tmp_path / "b")
    dataset(source)["t"][0] = 9
    theirs = dataset(dest)
    theirs["mine/deep"], theirs["sub/also"] = [1], [2]
    for folder, name in ((dest, "notes.txt"), (dest, "t/own.txt"), (source, "README"), (dest, "README")):
        (tmp_path / folder / name).write_text(folder)
    before = files_in(tmp_path / "b")
    assert main(["sync", source, dest, "--delete", "--dry-run"]) == 0 and files_in(tmp_path / "b") == before
    said = capsys.readouterr().out.splitlines()
    assert {"delete /mine", "delete /sub/also", "delete /notes.txt (file)", "copy /README (file)"} <= set(
        said
    )
    assert "update /t (40, 3) int32: 1 key to send, 1 to remove" in said
    assert "skip /sub/u (4, 3) int32" in said and said[-1].endswith(" skipped, 3 deleted")
    assert main(["sync", source, dest]) == 0
    assert files_in(tmp_path / "b") == before | files_in(tmp_path / "a")
    assert main(["sync", source, dest, "--delete"]) == 0
    assert files_in(tmp_path / "b") == files_in(tmp_path / "a")


def test_a_group_in_the_way_of_an_array_is_kept_unless_it_may_be_deleted(tmp_path):
    dataset(tmp_path / "a")
    zarr.create_group(tmp_path / "b")["t/precious"] = [1]
    before = files_in(tmp_path / "b")
    with pytest.raises(CopyError, match="in the way of the source's array"):
        zarr.copy(tmp_path / "a", tmp_path / "b", if_exists="update")
    with pytest.raises(ValueError, match="if_exists='update'"):
        zarr.copy(tmp_path / "a", tmp_path / "b", delete=True)
    assert files_in(tmp_path / "b") == before
    zarr.copy(tmp_path / "a", tmp_path / "b", if_exists="update", delete=True)
    assert files_in(tmp_path / "b") == files_in(tmp_path / "a")


def test_a_zip_is_updated_from_a_web_server(tmp_path, http):
    array = dataset(http.root)["t"]
    zarr.consolidate_metadata(http.root)
    zarr.copy(http.url, tmp_path / "b.zip")
    array[1], array[2] = 0, 5
    with ZipStore(tmp_path / "b.zip", mode="a") as store:
        assert zarr.copy(http.url, store, if_exists="update") == (1, 3, 12)
    assert zarr.verify(tmp_path / "b.zip", source=http.root).ok


def test_workers_compare_and_send(tmp_path):
    dataset(tmp_path / "a")["t"][7] = 1
    dataset(tmp_path / "b")
    with ProcessPoolExecutor(1, get_context("spawn")) as workers:
        counts = zarr.copy(tmp_path / "a", LocalStore(tmp_path / "b"), if_exists="update", executor=workers)
    assert counts == (1, 3, 12) and files_in(tmp_path / "b") == files_in(tmp_path / "a")


@pytest.mark.parametrize("if_exists", ["raise", "update"])
@pytest.mark.parametrize("where", ["bucket", "folder"])
def test_a_write_to_the_destination_during_a_copy_is_undone_by_the_next_update(
    tmp_path, cloud, monkeypatch, if_exists, where
):
    array = dataset(source := tmp_path / "a")["t"]
    dest, options = (cloud.url, cloud.options) if where == "bucket" else (str(tmp_path / "b"), None)
    if if_exists == "update":
        zarr.copy(source, dest, storage_options=options)
        array[3] = 7
    remember = EqualKeys.remember

    def after_a_write(self, pairs, *others):
        if len(pairs) == len(VALUES):
            zarr.open_array(f"{dest}/t", storage_options=options)[3:5] = -1
        remember(self, pairs, *others)

    with monkeypatch.context() as patch:
        patch.setattr(EqualKeys, "remember", after_a_write)
        zarr.copy(source, dest, storage_options=options, if_exists=if_exists)
    zarr.copy(source, dest, storage_options=options, if_exists="update")
    assert np.array_equal(zarr.open_array(f"{dest}/t", storage_options=options)[:], array[:])


def test_an_unchanged_bucket_is_not_downloaded_to_update_a_folder(tmp_path, cloud):
    zarr.create_group(cloud.url, storage_options=cloud.options).create_array("t", data=VALUES, chunks=(1, 3))
    source = zarr.open_group(cloud.url, mode="r", storage_options=cloud.options)
    zarr.copy(source, tmp_path, if_exists="update")
    cloud.requests.clear()
    assert zarr.copy(source, tmp_path, if_exists="update").n_copied == 0 and not chunk_requests(cloud, "GET")


@pytest.mark.parametrize("chunks", [(1, 3), (2, 3)])
def test_an_update_keeps_the_files_and_attributes_that_it_was_not_asked_to_change(tmp_path, chunks):
    dataset(tmp_path / "a")["t"].attrs["theirs"] = 1
    dataset(tmp_path / "b", chunks=chunks)["t"].attrs["mine"] = 2
    (note := tmp_path / "b/t/note.txt").write_text("mine")
    if chunks != (1, 3):
        with pytest.raises(CopyError, match="would remove .*note.txt"):
            zarr.copy(tmp_path / "a", tmp_path / "b", if_exists="update")
        note = note.rename(tmp_path / "b/note.txt")
    zarr.copy(tmp_path / "a", tmp_path / "b", if_exists="update", without_attrs=True)
    array = zarr.open_array(tmp_path / "b/t")
    assert note.exists() and array.chunks == (1, 3) and dict(array.attrs) == {"mine": 2}


def test_an_array_does_not_take_the_place_of_a_whole_dataset(tmp_path):
    zarr.save_group(tmp_path / "mirror", heat=VALUES, rain=VALUES)
    heat = zarr.create_array({}, data=VALUES)
    with pytest.raises(CopyError, match="path of the array in that group"):
        zarr.copy(heat, tmp_path / "mirror", if_exists="update", delete=True)
    assert sorted(zarr.open_group(tmp_path / "mirror")) == ["heat", "rain"]


def test_a_dry_run_names_the_group_that_an_array_replaces(tmp_path):
    zarr.save_group(tmp_path / "source", heat=VALUES)
    zarr.save_group(tmp_path / "mirror", path="heat", day=VALUES)
    lines = []
    zarr.copy(
        tmp_path / "source",
        tmp_path / "mirror",
        if_exists="update",
        delete=True,
        dry_run=True,
        log=lines.append,
    )
    assert "delete /heat" in lines


def test_a_variable_that_is_left_behind_by_an_append_is_named(tmp_path):
    source = zarr.create_group(tmp_path / "source")
    for name in ("heat", "rain"):
        source.create_array(name, data=VALUES, dimension_names=["time", "x"])
    zarr.copy(source, tmp_path / "mirror")
    del source["rain"]
    source["heat"].append(VALUES[:1])
    with pytest.warns(UserWarning, match="Only the destination has .*rain.*'time'"):
        zarr.copy(source, tmp_path / "mirror", if_exists="update")


def test_an_update_from_values_keeps_the_layout_but_no_rounding(tmp_path):
    values, rounding = VALUES / 7, zarr.codecs.numcodecs.Quantize(digits=1, dtype="<f8")
    zarr.copy(values, tmp_path, chunks=(5, 1), shards=(20, 3), compressors="gzip", filters=[rounding])
    zarr.copy(values + 1, tmp_path, if_exists="update")
    mirror = zarr.open_array(tmp_path)
    assert (mirror.chunks, mirror.shards, mirror.compressors[0].to_dict()["name"]) == (
        (5, 1),
        (20, 3),
        "gzip",
    )
    np.testing.assert_array_equal(mirror[:], values + 1)
