"""The calls that keep the GIL give what those of `os` give, or decline."""

import os

import pytest

from zarr.storage.local import cached
from zarr.storage.local.reading import FileSnapshot

calls = cached.calls()
pytestmark = pytest.mark.skipif(calls is None, reason="needs Linux 5.12 and a GIL")


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 4096, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.parametrize("size", [1, 4096, 100_000, 300_000])
@pytest.mark.parametrize("prepare", [os.stat, evict], ids=["in the cache", "partly on the disk"])
def test_a_file_is_read_whole(tmp_path, size, prepare):
    path, data, room = tmp_path / "é \udcff", os.urandom(size), memoryview(bytearray(400_000))
    path.write_bytes(data)
    prepare(path)
    assert room[: calls.read_file(str(path), room)] == data
    prepare(path)
    with FileSnapshot(str(path), calls) as quick, FileSnapshot(str(path)) as plain:
        assert quick.identity == plain.identity == calls.identity(str(path))
        assert quick.read_into(size // 3, room[: size - size // 3]) == data[size // 3 :]
        assert not os.get_inheritable(quick.descriptor)


def test_all_else_is_declined(tmp_path):
    (tmp_path / "large").write_bytes(bytes(100))
    (tmp_path / "small").write_bytes(b"1")
    (tmp_path / "broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    before = len(os.listdir("/proc/self/fd"))
    for name in ("absent", "broken", "pipe", ".", "small\0"):
        assert calls.identity(f"{tmp_path}/{name}") is None
        assert calls.read_file(f"{tmp_path}/{name}", memoryview(bytearray(100))) is None
    assert calls.read_file(f"{tmp_path}/large", memoryview(bytearray(100))) is None
    with pytest.raises(IsADirectoryError):
        FileSnapshot(str(tmp_path), calls)
    with pytest.raises(FileNotFoundError):
        FileSnapshot(f"{tmp_path}/absent", calls)
    assert len(os.listdir("/proc/self/fd")) <= before
