import gc
import io
import itertools
import json
import linecache
import os
import pickle
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorstore
from support.effort import scaled
from support.stores import append, get, in_forks, listed, put
from support.systems import KILLED, WINDOWS, not_on_windows

import zarr
from zarr.abc.store import RangeByteRequest
from zarr.runtime.driver import background_loop, sync
from zarr.storage import ZipStore
from zarr.storage.local import posix as local_posix
from zarr.storage.zip import format as zip_format
from zarr.storage.zip.sources import ReopenedSource

DATA = bytes(range(250)) * 4


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.zip"


def write(path, entries, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def contents(path):
    with zipfile.ZipFile(path) as archive:
        assert len(set(archive.namelist())) == len(archive.namelist())
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("method", zip_format.METHODS)
def test_each_compression_is_exchanged_with_zipfile(path, method):
    write(path, {"theirs": DATA, "empty": b""}, method)
    with ZipStore(path, mode="a", compression=method) as store:
        put(store, "ours/é", DATA)
        for key in ("theirs", "ours/é"):
            assert (get(store, key), get(store, key, RangeByteRequest(5, 9))) == (DATA, DATA[5:9])
    assert contents(path) == {"theirs": DATA, "empty": b"", "ours/é": DATA}
    assert {info.compress_type for info in zipfile.ZipFile(path).infolist()} == {method}


def test_overwritten_and_deleted_values_leave_no_trace(path):
    write(path, {"a": b"first-a", "b": b"first-b"})
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = b"kept"
    path.chmod(0o600)
    with ZipStore(path, mode="a") as store:
        put(store, "a", b"first-again")
        put(store, "a", b"last")
        sync(store.delete("b"))
    assert (contents(path), zipfile.ZipFile(path).comment) == ({"a": b"last"}, b"kept")
    assert b"first" not in path.read_bytes()
    assert WINDOWS or path.stat().st_mode & 0o777 == 0o600
    assert os.listdir(path.parent) == ["a.zip"]


@not_on_windows("watches pread")
def test_a_range_of_a_stored_entry_is_read_alone(path, monkeypatch):
    write(path, {"key": DATA})
    store, sizes, read_at = sync(ZipStore.open(path)), [], local_posix.read_at
    monkeypatch.setattr(local_posix, "read_at", lambda *args: sizes.append(args[2]) or read_at(*args))
    assert get(store, "key", RangeByteRequest(100, 104)) == DATA[100:104]
    assert sizes == [30 + len("key"), 4]


@pytest.mark.parametrize("portable", [False, True])
def test_threads_read_and_write_at_once(path, monkeypatch, portable):
    monkeypatch.setattr(local_posix, "available", not (portable or WINDOWS))
    with ZipStore(path, mode="w") as store, ThreadPoolExecutor(4) as pool:

        def work(number):
            store.traits.blocking.put(str(number), DATA[number:])
            with store.traits.blocking.edit("all") as draft:
                draft.append([draft.old.read(0, draft.old.size) if draft.old else b"", b"+"])
                draft.commit()
            return store.traits.blocking.read(str(number)) == DATA[number:]

        assert all(pool.map(work, range(100)))
    assert contents(path) == {"all": b"+" * 100} | {str(n): DATA[n:] for n in range(100)}


def test_zip64_is_written_and_read(path, monkeypatch):
    monkeypatch.setattr(zip_format, "_ZIP64_FROM", 500)
    entries = {"small": b"1", "large": DATA, "far": b"2"}
    with ZipStore(path, mode="w") as store:
        for key, data in entries.items():
            put(store, key, data)
    assert b"PK\6\6" in path.read_bytes()
    assert contents(path) == entries == {key: get(ZipStore(path), key) for key in entries}
    with ZipStore(path, mode="w", allowZip64=False) as store:
        put(store, "small", b"1")
        with pytest.raises(zipfile.LargeZipFile, match="allowZip64"):
            put(store, "large", DATA)


def test_a_top_folder_is_the_root_and_can_also_be_named(path):
    write(path, {"top/": b"", "top/zarr.json": b"{}", "top/a/0": b"1", "__MACOSX/top/._a": b"x"})
    with ZipStore(path, mode="a") as store:
        assert listed(store.list()) == ["a/0", "zarr.json"]
        assert listed(store.list_dir("")) == listed(store.list_dir("top")) == ["a", "zarr.json"]
        assert get(store, "a/0") == get(store, "top/a/0") == b"1"
        put(store, "b", b"2")
    assert sorted(contents(path)) == ["__MACOSX/top/._a", "top/a/0", "top/b", "top/zarr.json"]


def test_a_member_may_have_the_top_folders_name(path):
    write(path, {"top/zarr.json": b"outer", "top/top/zarr.json": b"inner"})
    assert get(ZipStore(path), "top/zarr.json") == b"inner"


@pytest.mark.parametrize("method", zip_format.METHODS)
@pytest.mark.parametrize("position", [0, 60])
def test_damage_is_an_error_with_the_key(path, method, position):
    write(path, {"key": DATA}, method)
    damaged = bytearray(path.read_bytes())
    damaged[position] ^= 0xFF
    path.write_bytes(damaged)
    with pytest.raises(ValueError, match="'key' in .*a.zip.*damaged"):
        get(ZipStore(path), "key")


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("file_size", 10, "damaged"),
        ("file_size", 1 << 30, "limit"),
        ("compress_size", 1 << 20, "ends inside"),
        ("flag_bits", 1, "encrypted"),
    ],
)
def test_an_entry_is_not_taken_at_its_word(path, field, value, words):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("key", bytes(1 << 20))
        setattr(archive.getinfo("key"), field, value)
    with pytest.raises(ValueError, match=words):
        get(ZipStore(path), "key")


def test_a_file_that_is_no_archive_is_refused_untouched(path):
    path.write_bytes(b"notes")
    with pytest.raises(zipfile.BadZipFile, match="a.zip"):
        put(ZipStore(path, mode="a"), "key", b"1")
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"notes", ["a.zip"])


def test_bad_arguments_are_refused(path):
    for arguments in ({"mode": "q"}, {"compression": 5}):
        with pytest.raises(ValueError, match="mode|compression"):
            ZipStore(path, **arguments)
    with ZipStore(path, mode="x") as store:
        for key in ("../out", "folder/", ""):
            with pytest.raises(ValueError, match="key"):
                put(store, key, b"1")
        put(store, "key", b"1")
    with pytest.raises(FileExistsError):
        sync(ZipStore.open(path, mode="x"))


def test_mode_w_empties_the_archive_once(path):
    write(path, {"old": b"1"})
    store = ZipStore(path, mode="w")
    twin = pickle.loads(pickle.dumps(store))
    put(store, "a", b"1")
    store.close()
    put(twin, "b", b"2")
    put(store, "c", b"3")
    store.close()
    assert sorted(contents(path)) == ["a", "b", "c"]


def test_changes_show_to_other_handles_before_they_are_in_the_file(path):
    store = ZipStore(path, mode="a")
    put(store, "key", b"1")
    with ZipStore(path) as reader:
        assert get(reader, "key") == b"1"
    assert not path.exists()
    del store
    gc.collect()
    assert contents(path) == {"key": b"1"}


@pytest.mark.parametrize(
    "ending", ["", "os.kill(os.getpid(), 9)", "os.replace = lambda *_: os.kill(os.getpid(), 9)"]
)
def test_an_exit_finishes_the_archive_and_a_crash_keeps_the_old(path, ending):
    write(path, {"key": b"old"})
    code = f"""if True:
        import os, zarr.storage
        store = zarr.storage.ZipStore({str(path)!r}, mode="w")
        store.traits.blocking.put("key", b"new")
        {ending}"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == (KILLED if ending else 0)
    assert contents(path) == {"key": b"old" if ending else b"new"}
    with ZipStore(path, mode="a") as store:
        put(store, "next", b"1")
    assert os.listdir(path.parent) == ["a.zip"]


def test_a_full_disk_keeps_the_old_archive_and_the_changes(path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    write(path, {"old": b"1"})
    store = ZipStore(path, mode="a")
    put(store, "new", b"2")
    with monkeypatch.context() as patch:
        patch.setattr(local_posix, "write_all", full)
        with pytest.raises(OSError, match="'refused'"):
            put(store, "refused", b"3")
        with pytest.raises(OSError, match="space"):
            store.close()
    assert contents(path) == {"old": b"1"}
    store.close()
    assert contents(path) == {"old": b"1", "new": b"2"}


def test_processes_write_one_after_the_other_and_never_at_once(path):
    store = ZipStore(path, mode="w")
    put(store, "key", b"1")
    read, refused = in_forks(lambda: get(store, "key"), lambda: put(store, "key", b"2"))
    assert read == b"1"
    assert "Another process" in str(refused)
    store.flush()
    assert in_forks(lambda: append(store, "key", b"2")) == [None]
    append(store, "key", b"3")
    code = f"import zarr.storage as s; s.ZipStore({str(path)!r}, mode='a').traits.blocking.put('key', b'4')"
    assert (
        "Another process"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
    store.close()
    assert contents(path) == {"key": b"123"}


def test_an_archive_in_a_file_object():
    file = io.BytesIO()
    for key in ("a", "b"):
        with ZipStore(file, mode="a") as store:
            put(store, key, DATA)
    assert contents(file) == {"a": DATA, "b": DATA}
    assert get(ZipStore(io.BytesIO(file.getvalue())), "b", RangeByteRequest(1, 3)) == DATA[1:3]
    with pytest.raises(ValueError, match="file object"):
        sync(store.move("elsewhere.zip"))


def test_moving(path, tmp_path):
    store = ZipStore(path, mode="w")
    put(store, "key", b"1")
    with pytest.raises(FileExistsError):
        sync(store.move(tmp_path))
    sync(store.move(tmp_path / "new/b.zip"))
    assert not path.exists()
    assert (get(store, "key"), contents(store.path)) == (b"1", {"key": b"1"})


def test_mode_r_takes_no_writes_whatever_read_only_says(path):
    write(path, {"key": b"1"})
    store = ZipStore(path, mode="r", read_only=False)
    assert (store.read_only, get(store, "key")) == (False, b"1")
    for handle in (store, pickle.loads(pickle.dumps(store))):
        with pytest.raises(ValueError, match="mode 'r'"):
            put(handle, "key", b"2")


def test_no_flipped_bit_in_the_directory_hides_an_entry(path):
    entries = {"c/0": b"zero", "c/1": b"one", "c/3": b"three"}
    write(path, entries)
    whole, refused = path.read_bytes(), 0
    for position in range(whole.index(b"PK\1\2"), len(whole)):
        for bit in (1, 2, 0x80):
            damaged = bytearray(whole)
            damaged[position] ^= bit
            for key, value in entries.items():
                try:
                    assert ZipStore(io.BytesIO(damaged)).traits.blocking.read(key) == value, (position, bit)
                except (ValueError, zipfile.BadZipFile):
                    refused += 1
    assert refused > 100


class Interrupt:
    """Raises KeyboardInterrupt before the nth line that runs in the zip store's own code."""

    def __init__(self, number):
        self.left = number

    def __call__(self, frame, event, _):
        if f"storage{os.sep}zip" not in frame.f_code.co_filename:
            return None
        # Python takes no signal between the end of a `with` block and its exit, nor on the line of a `try:`,
        # where an exception would skip the exit of a block around it.
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and "with " not in line and line.strip() != "try:":
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt
        return self


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
@pytest.mark.parametrize("keeps_file_open", [True, False], ids=["posix", "as on Windows"])
def test_ctrl_c_at_any_line_leaves_the_next_flush_right_and_leaks_nothing(path, monkeypatch, keeps_file_open):
    if not keeps_file_open:
        monkeypatch.setattr("zarr.storage.zip.archive.open_source", ReopenedSource)
    background_loop()  # It keeps three descriptors.
    gc.collect()
    descriptors, tracer = len(os.listdir("/proc/self/fd")), sys.gettrace()
    for number in itertools.count(1, max(5 // scaled(1), 1)):
        write(path, {"old": b"1", "gone": b"2"})
        store, interrupt = ZipStore(path, mode="a"), Interrupt(number)
        sys.settrace(interrupt)
        try:
            store.traits.blocking.put("new", DATA)
            store.traits.blocking.discard("gone")
            store.close()
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        store.traits.blocking.put("last", b"3")
        seen = {key: get(store, key) for key in listed(store.list())}
        store.close()
        assert contents(path) == seen
        assert {"new": DATA, "gone": b"2"} | seen == {"old": b"1", "gone": b"2", "new": DATA, "last": b"3"}
        assert os.listdir(path.parent) == ["a.zip"]
        if interrupt.left > 0:
            break
    del store
    gc.collect()
    assert number > 100 and len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.skipif(sys.platform != "linux", reason="looks for open files in /proc")
def test_on_a_simulated_windows_the_archive_is_closed_before_it_is_replaced(path, monkeypatch):
    def replace(source, target, real=os.replace):
        if str(path) in {os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")}:
            raise PermissionError(13, "The file is open")
        if failures:
            raise failures.pop()
        real(source, target)

    monkeypatch.setattr(local_posix, "available", False)
    monkeypatch.setattr(os, "replace", replace)
    write(path, {"changed": b"1", "kept": DATA})
    store, failures = ZipStore(path, mode="a"), [OSError(5, "I/O error")]
    kept, changed = map(ZipStore(path).traits.blocking.open, ("kept", "changed"))
    put(store, "changed", b"longer")
    with pytest.raises(OSError, match="I/O"):
        store.flush()
    assert kept.read(1, 3) == DATA[1:3]
    store.flush()
    assert (kept.read(3, 9), contents(path)) == (DATA[3:9], {"changed": b"longer", "kept": DATA})
    with pytest.raises(ValueError, match="changed while"):
        changed.read(0, 1)


def test_a_flush_that_is_tried_again_does_not_undo_another_writer(path, monkeypatch):
    store = ZipStore(path, mode="a")
    put(store, "ours", b"1")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(zip_format, "write_archive", lambda *_: 1 / 0)
        store.flush()
    write(path, {"theirs": b"2"})
    with pytest.raises(OSError, match="Another process"):
        store.flush()
    assert contents(path) == {"theirs": b"2"}
    path.unlink()
    store.close()


def write_image(store):
    image = zarr.create_group(store)
    image.create_array("labels/cells/0", data=np.eye(8, dtype="u1"), chunks=(4, 4))
    image.create_array("0", data=np.arange(64).reshape(8, 8), chunks=(2, 2), shards=(4, 4))
    image.attrs["ome"] = {"version": "0.5"}
    return image


def test_an_ozx_is_laid_out_as_rfc_9_asks_and_copied_back(tmp_path):
    write_image(tmp_path / "image.zarr")
    zarr.copy(tmp_path / "image.zarr", tmp_path / "image.ozx")
    with zipfile.ZipFile(tmp_path / "image.ozx") as archive:
        infos, comment = archive.infolist(), json.loads(archive.comment)
    folders = ["", "0/", "labels/", "labels/cells/", "labels/cells/0/"]
    assert [info.filename for info in infos[:5]] == [f"{folder}zarr.json" for folder in folders]
    assert infos == sorted(infos, key=lambda info: info.header_offset)
    assert {(info.compress_type, info.extract_version) for info in infos} == {(zipfile.ZIP_STORED, 45)}
    assert b"PK\6\6" in (tmp_path / "image.ozx").read_bytes()
    assert comment == {"ome": {"version": "0.5", "zipFile": {"centralDirectory": {"jsonFirst": True}}}}
    theirs = tensorstore.open(f"{tmp_path.as_uri()}/image.ozx|zip:0/|zarr3:").result().read().result()
    zarr.copy(tmp_path / "image.ozx", tmp_path / "back.zarr")
    assert theirs.ravel().tolist() == zarr.load(tmp_path / "back.zarr/0").ravel().tolist() == [*range(64)]


def test_an_ozx_has_no_compressed_entries_and_claims_no_image_that_it_lacks(tmp_path):
    path = tmp_path / "a.ozx"
    with pytest.raises(ValueError, match="compression"):
        ZipStore(path, mode="w", compression=zipfile.ZIP_DEFLATED)
    write(path, {"c/0": DATA}, zipfile.ZIP_DEFLATED)
    with ZipStore(path, mode="a") as store:
        put(store, "zarr.json", b"{}")
    with zipfile.ZipFile(path) as archive:
        assert [(i.filename, i.compress_type) for i in archive.infolist()] == [("zarr.json", 0), ("c/0", 0)]
        assert (archive.read("c/0"), archive.comment) == (DATA, b"")
