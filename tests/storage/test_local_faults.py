"""What the system may do by its own documents: run out of descriptors, cut calls short, and repeat them."""

import contextlib
import contextvars
import errno
import gc
import io
import itertools
import os
import sys

import numpy as np
import pytest
from support.faults import YieldingStore, in_threads, leftovers
from support.stores import append, in_forks, put
from support.watched import files_in

import zarr
from zarr.engine import erase
from zarr.storage import LocalStore
from zarr.storage.local import lease, mounts, retry

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it patches Linux's calls")

DATA = np.random.default_rng(0).integers(1, 1 << 30, (32, 32), "i4")
LAYOUTS = {
    "chunks": {"chunks": (4, 8)},
    "raw chunks": {"chunks": (4, 8), "compressors": None},
    "shards": {"chunks": (2, 4), "shards": (4, 8)},
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture
def nfs(monkeypatch):
    monkeypatch.setattr(mounts, "_table", lambda: [("/", "nfs4")])
    monkeypatch.setattr(mounts, "_recent", {})
    with zarr.config.set({"storage.lease_seconds": 0.4}):
        yield


@pytest.fixture(params=["disk", "nfs"])
def place(request):
    if request.param == "nfs":
        request.getfixturevalue("nfs")


# Descriptors


def leave_free(count):
    """Use up all descriptors but some. For a forked child."""
    import resource

    gc.collect()
    # The child has inherited whatever earlier tests keep open.
    most = max(map(int, os.listdir("/dev/fd"))) + 512
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    held = []
    with contextlib.suppress(OSError):
        while True:
            held.append(os.open(os.devnull, os.O_RDONLY))
    for descriptor in held[:count]:
        os.close(descriptor)


@layouts
def test_threads_read_and_write_with_few_descriptors_free(place, tmp_path, layout):
    array = zarr.create_array(tmp_path, data=DATA, **layout)
    array[0, 0] = array[...][0, 0]

    def work(number):
        array[number] = DATA[number] + 1
        array[16 + 4 * (number % 4) : 20 + 4 * (number % 4)] = 7
        array.attrs[str(number)] = True
        return array[...][number].tolist() == (DATA[number] + 1).tolist()

    def child():
        zarr.config.set({"threading.max_workers": 8, "storage.lease_seconds": 10})
        leave_free(5)
        return in_threads(8, work)

    assert in_forks(child) == [[True] * 8]
    expected = np.concatenate([DATA[:8] + 1, DATA[8:16], np.full((16, 32), 7)])
    np.testing.assert_array_equal(array[...], expected)
    assert len(zarr.open_array(tmp_path).attrs) == 8 and not leftovers(tmp_path)


def test_with_no_descriptor_free_the_error_says_what_to_do(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path, data=DATA, **LAYOUTS["shards"])
    monkeypatch.setattr(retry, "_MOST_TRIES", 3)
    (error,) = in_forks(lambda: leave_free(0) or array[...])
    assert error.errno == errno.EMFILE and str(tmp_path) in str(error) and "ulimit" in error.__notes__[0]


def test_a_disk_is_not_taken_for_a_mount_while_no_descriptor_is_free(tmp_path, monkeypatch):
    def refuse_once(*given):
        if faults:
            raise OSError(faults.pop(), "refused")
        return io.BytesIO(b"/dev/a / xfs rw 0 0")

    monkeypatch.setattr(mounts, "open", refuse_once, raising=False)
    for code, is_local in (errno.EMFILE, True), (errno.EACCES, False):
        monkeypatch.setattr(mounts, "_recent", {})
        faults = [code]
        assert mounts.Mount(str(tmp_path)).is_local is is_local


def test_a_replaced_file_is_freed_before_the_write_returns(tmp_path):
    array = zarr.create_array(tmp_path, data=np.tile(DATA, (8, 8)), chunks=(256, 256), compressors=None)
    for step in range(20):
        array[0, 0] = step
        links = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
        assert not [link for link in links if link.startswith(f"{tmp_path}/c")]


# Short reads and writes


@pytest.fixture
def short_calls(monkeypatch):
    pread, preadv, write, most = os.pread, os.preadv, os.write, 50
    monkeypatch.setattr(os, "pread", lambda file, size, at: pread(file, min(size, most), at))
    monkeypatch.setattr(os, "preadv", lambda file, parts, at: preadv(file, [parts[0][:most]], at))
    monkeypatch.setattr(os, "write", lambda file, data: write(file, data[:most]))
    monkeypatch.setattr(os, "writev", lambda file, parts: write(file, parts[0][:most]))


@layouts
@pytest.mark.parametrize("key", np.s_[..., 3, (3, 9), ::5], ids=str)
def test_short_reads_and_writes_are_continued(short_calls, tmp_path, layout, key):
    written, expected = zarr.create_array(tmp_path, data=DATA, **layout), DATA.copy()
    written[5, 5] = expected[5, 5] = 1
    array = zarr.open_array(tmp_path)
    for _ in range(2):
        np.testing.assert_array_equal(array[key], expected[key])


# Broken links


def break_link(path):
    """Put a link in place of a file or folder, and return the function that fetches its content."""
    away, target = (path.with_name(name) for name in ("away", "fetched"))
    path.rename(away)
    path.symlink_to(target)
    return lambda: away.rename(target)


@pytest.mark.parametrize("layout", [{"chunks": (2, 4)}, LAYOUTS["shards"]], ids=["chunks", "shards"])
@pytest.mark.parametrize("key", np.s_[..., :4, (slice(4), slice(8)), (0, 0)], ids=str)
@pytest.mark.parametrize("link", ["c", "c/0"])
def test_fill_values_behind_a_broken_link_are_refused(tmp_path, layout, key, link):
    array = zarr.create_array(tmp_path, data=DATA, **layout)
    break_link(tmp_path / link)
    with pytest.raises(OSError, match="is a link"):
        array[key] = 0


@pytest.mark.parametrize("lists", [False, True], ids=["asking", "listing"])
@pytest.mark.parametrize(
    ("link", "is_refused"), [("c", True), ("c/7", True), ("c/6/1", True), ("c/7/1", False), ("c/0", False)]
)
def test_what_a_shrink_cuts_off_behind_a_broken_link_never_comes_back(
    tmp_path, monkeypatch, lists, link, is_refused
):
    monkeypatch.setattr(erase, "_MOST_PROBES", 0 if lists else 100)
    array = zarr.create_array(tmp_path, name="a1", data=DATA, chunks=(4, 8))
    fetch = break_link(tmp_path / "a1" / link)
    for length in 26, 32:
        with pytest.raises(OSError, match="is a link") if is_refused else contextlib.nullcontext():
            array.resize((length, 32))
        array = zarr.open_array(tmp_path, path="a1")
    fetch()
    array.resize((32, 32))
    np.testing.assert_array_equal(array[...], np.concatenate([DATA[:26], np.zeros((6, 32))]))


# NFS


def go_stale(monkeypatch, file, at_reads, replace):
    """At these reads of a file, `replace` it. From then on its older descriptors fail, as on NFS."""
    reads, is_replacing = itertools.count(), []

    def patched(read):
        def call(descriptor, *more):
            name = os.readlink(f"/proc/self/fd/{descriptor}")
            if name == str(file) and not is_replacing and next(reads) in at_reads:
                is_replacing.append(True)
                replace()
                is_replacing.clear()
            if not os.fstat(descriptor).st_nlink:
                raise OSError(errno.ESTALE, "Stale file handle")
            return read(descriptor, *more)

        return call

    for name in "pread", "preadv":
        monkeypatch.setattr(os, name, patched(getattr(os, name)))


def replacing_with(file, data):
    def replace():
        file.with_name("next").write_bytes(data)
        file.with_name("next").rename(file)

    return replace


@pytest.mark.parametrize("wrap", [lambda store: store, YieldingStore], ids=["direct", "wrapped"])
@pytest.mark.parametrize("cache", [0, 1 << 20])
@pytest.mark.parametrize("key", np.s_[..., (slice(4), 0)], ids=str)
@pytest.mark.parametrize(("layout", "at_read"), [("chunks", 0), ("shards", 0), ("shards", 1)])
def test_a_file_that_is_replaced_while_it_is_read_is_read_again(
    nfs, tmp_path, monkeypatch, wrap, cache, key, layout, at_read
):
    expected = DATA.copy()
    # The new shard's chunks have other sizes, so the old index does not fit them.
    expected[:4, :8] = np.arange(4)[:, None] + 1
    zarr.create_array(tmp_path / "new", data=expected, **LAYOUTS[layout])
    zarr.create_array(tmp_path / "a", data=DATA, **LAYOUTS[layout])
    array, file = zarr.open_array(wrap(LocalStore(tmp_path / "a"))), tmp_path / "a/c/0/0"
    go_stale(monkeypatch, file, {at_read}, replacing_with(file, (tmp_path / "new/c/0/0").read_bytes()))
    with zarr.config.set({"cache.max_bytes": cache}):
        found = array[key]
    # A wrapped store is asked for a small shard in one read, and so has no second one.
    is_replaced = file.read_bytes() == (tmp_path / "new/c/0/0").read_bytes()
    assert is_replaced or (at_read and wrap is YieldingStore)
    np.testing.assert_array_equal(found, (expected if is_replaced else DATA)[key])


@pytest.mark.parametrize("name", ["zarr.json", "c/0/0"])
def test_opening_writing_and_copying_read_a_replaced_file_again(nfs, tmp_path, monkeypatch, name):
    zarr.create_array(tmp_path / "a", data=DATA, chunks=(16, 32))
    file = tmp_path / "a" / name
    go_stale(monkeypatch, file, range(0, 100, 2), replacing_with(file, file.read_bytes()))
    array = zarr.open_array(tmp_path / "a")
    array[0, 0] = DATA[0, 0]
    zarr.copy(array, tmp_path / "copy")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "copy")[...], DATA)


def test_an_update_whose_old_value_goes_stale_starts_from_the_new_one(nfs, tmp_path, monkeypatch):
    put(store := LocalStore(tmp_path), "key", b"old")
    go_stale(monkeypatch, tmp_path / "key", {0}, replacing_with(tmp_path / "key", b"newer"))
    append(store, "key", b"+")
    assert files_in(tmp_path) == {"key": b"newer+"} and not leftovers(tmp_path)


def test_a_file_that_is_always_stale_is_an_error_and_not_damage(nfs, tmp_path, monkeypatch):
    array, file = zarr.create_array(tmp_path, data=DATA, chunks=(4, 8)), tmp_path / "c/0/0"
    monkeypatch.setattr(retry, "_MOST_TRIES", 3)
    go_stale(monkeypatch, file, range(100), replacing_with(file, file.read_bytes()))
    with pytest.raises(OSError, match="c/0/0.*\n.*replaced each time"):
        array[...]


def send_twice(monkeypatch, *names):
    """Make calls report what a second try meets, as NFS does once the answer to the first is lost."""

    def twice(call):
        return lambda *paths, **options: call(*paths, **options) or call(*paths, **options)

    for name in names:
        monkeypatch.setattr(os, name, twice(getattr(os, name)))


@pytest.mark.parametrize("layout", [{}, {"shards": (4,)}], ids=["chunks", "shards"])
def test_changes_that_are_done_and_yet_report_a_fault_land_once(nfs, tmp_path, monkeypatch, layout):
    array = zarr.create_array(tmp_path, name="a", data=np.arange(1, 6), chunks=(2,), **layout)
    send_twice(monkeypatch, "replace", "rename", "link", "unlink", "rmdir")
    assert array.append([6, 7, 8, 9]) == (9,)
    array[:4] = 0
    array[4] = 1
    assert zarr.open_array(tmp_path, path="a")[...].tolist() == [0, 0, 0, 0, 1, 6, 7, 8, 9]
    assert not leftovers(tmp_path)
    zarr.core.sync.sync(LocalStore(tmp_path).delete_dir("a"))
    assert not (tmp_path / "a").exists()


def test_a_lease_is_still_renewed_after_a_renewal_was_sent_twice(nfs, tmp_path, monkeypatch):
    monkeypatch.setattr(lease._renewer, "add", lambda _: None)
    with LocalStore(tmp_path).traits.blocking.edit("key") as draft:
        send_twice(monkeypatch, "rename", "mkdir")
        seen = {draft.lease.renew() or frozenset(os.listdir(tmp_path / "key.zarr-partial")) for _ in range(3)}
    assert len(seen) == 3 and not leftovers(tmp_path)


@pytest.mark.parametrize("is_done", [True, False])
@pytest.mark.parametrize("is_overtaken", [True, False])
def test_an_update_is_repeated_only_if_it_is_known_not_to_have_landed(
    nfs, tmp_path, monkeypatch, is_done, is_overtaken
):
    def lose_the_answer(draft, path):
        monkeypatch.setattr(os, "replace", replace)
        replace(draft, path) if is_done else os.unlink(draft)
        if is_overtaken:
            in_forks(lambda: contextvars.Context().run(append, LocalStore(tmp_path), "key", b" other"))
        replace(draft, path)

    put(store := LocalStore(tmp_path), "key", b"old")
    replace = os.replace
    monkeypatch.setattr(os, "replace", lose_the_answer)
    with pytest.raises(OSError, match="key may or may not") if is_overtaken else contextlib.nullcontext():
        append(store, "key", b" mine")
    expected = b"old" + b" mine" * (is_done or not is_overtaken) + b" other" * is_overtaken
    assert files_in(tmp_path) == {"key": expected} and not leftovers(tmp_path)
