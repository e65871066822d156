"""What Windows and macOS do differently with files, simulated on any system that has links."""

import errno
import itertools
import os
import threading

import numpy as np
import pytest
from support.faults import leftovers

import zarr
from zarr.storage.local import posix, reading

VALUES = np.arange(1, 17, dtype="i4").reshape(4, 4)


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(posix, "available", False)
    monkeypatch.setattr(reading, "_NO_FOLLOW", 0)
    monkeypatch.setattr(reading, "_READ_NO_LINK", (reading.READ,))


def deny(monkeypatch, name, part, when):
    """Deny those calls of `os.name` on a path with this part for which `when` gives True, and list them."""
    call, denied = getattr(os, name), []

    def denying(path, *arguments, **options):
        if part in str(path) and next(when):
            denied.append(path)
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return call(path, *arguments, **options)

    monkeypatch.setattr(os, name, denying)
    return denied


def two_of_three():
    return itertools.cycle([True, True, False])


def test_a_broken_link_is_no_absent_chunk(windows, tmp_path):
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(2, 2))
    (tmp_path / "c/1/0").unlink()
    (tmp_path / "c/1/0").symlink_to("../not-fetched")
    for key in np.s_[..., (3, 0)]:
        with pytest.raises(OSError, match="is a link to"):
            array[key]


@pytest.mark.parametrize("shards", [None, (2, 4)])
def test_a_read_waits_while_its_file_is_being_replaced(windows, monkeypatch, tmp_path, shards):
    zarr.create_array(tmp_path / "array", data=VALUES, chunks=(2, 2), shards=shards)
    denied = deny(monkeypatch, "open", str(tmp_path / "array"), two_of_three())
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "array", mode="r")[...], VALUES)
    assert denied


def test_a_file_that_stays_forbidden_is_an_error(windows, monkeypatch, tmp_path):
    array = zarr.create_array(tmp_path / "array", data=VALUES, chunks=(2, 2))
    monkeypatch.setattr(posix, "_DENIED_SECONDS", 0.02)
    deny(monkeypatch, "open", str(tmp_path / "array/c"), itertools.repeat(True))
    with pytest.raises(PermissionError):
        array[...]


@pytest.mark.parametrize("name", ["mkdir", "listdir", "rmdir"])
def test_a_write_waits_while_another_uses_the_folder_of_its_lease(windows, monkeypatch, tmp_path, name):
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(2, 2))
    denied = deny(monkeypatch, name, ".zarr-partial", two_of_three())
    array[0, 0] = -1
    assert denied and not leftovers(tmp_path)
    assert array[0].tolist() == [-1, 2, 3, 4]


def test_a_slow_read_holds_up_no_other_file(windows, monkeypatch, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    both, read, got = threading.Barrier(2, timeout=20), os.read, []
    with open(tmp_path / "a", "rb") as a, open(tmp_path / "b", "rb") as b:
        descriptors = a.fileno(), b.fileno()

        def meeting(descriptor, size):
            if descriptor in descriptors:
                both.wait()
            return read(descriptor, size)

        monkeypatch.setattr(os, "read", meeting)
        other = threading.Thread(target=lambda: got.append(posix.read_at(descriptors[0], 0, 1)))
        other.start()
        got.append(posix.read_at(descriptors[1], 0, 1))
        other.join()
    assert sorted(got) == [b"a", b"b"]


@pytest.mark.skipif(not posix.available, reason="needs writev and pread")
@pytest.mark.parametrize("shards", [None, (128, 256)])
def test_no_call_asks_for_more_bytes_than_macos_takes(monkeypatch, tmp_path, shards):
    most = 10_000

    def limit(name, size_of):
        call = getattr(os, name)

        def limited(descriptor, what, *arguments):
            if size_of(what) > most:
                raise OSError(errno.EINVAL, "Invalid argument")
            return call(descriptor, what, *arguments)

        monkeypatch.setattr(os, name, limited)

    monkeypatch.setattr(posix, "_MOST_BYTES", most)
    limit("pread", int)
    for name in ("writev", "preadv"):
        limit(name, lambda parts: sum(map(len, parts)))
    values = np.arange(1 << 20, dtype="i4").reshape(1024, 1024)[: 128 if shards else None]
    chunks = (64, 256) if shards else values.shape
    array = zarr.create_array(tmp_path, data=values, chunks=chunks, shards=shards, compressors=None)
    np.testing.assert_array_equal(array[...], values)


@pytest.mark.parametrize("name", ["a.", "a ", "a:b", "a?", "NUL", "g./a"])
def test_a_name_that_windows_would_take_for_another_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(posix, "is_windows", True)
    group = zarr.create_group(tmp_path)
    group["a"] = group["null"] = group["a.b c"] = VALUES
    with pytest.raises(ValueError, match="Windows cannot store"):
        group.create_array(name, data=[1], overwrite=True)
    assert name not in group and group.get(name) is None
    assert sorted(os.listdir(tmp_path)) == ["a", "a.b c", "null", "zarr.json"]
    np.testing.assert_array_equal(group["a"][...], VALUES)
