"""What is written shortly before a process ends is stored, or refused when it is written."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from support.stores import in_forks
from support.systems import WINDOWS, needs_fork, not_on_windows

import zarr
from zarr.runtime.driver import sync
from zarr.storage import LocalStore, WrapperStore, ZipStore

fork = None if WINDOWS else multiprocessing.get_context("fork")
# What a worker holds until it ends.
kept = []


@pytest.fixture
def path(tmp_path):
    zarr.create_array(tmp_path / "a.zip", data=[1, 2], chunks=(8,)).store.close()
    yield tmp_path / "a.zip"
    kept.clear()


def stored(path, **options):
    return zarr.open_array(path, mode="r", **options)[:].tolist()


def run(code, *args):
    start = "import atexit, multiprocessing, sys\n"
    command = [sys.executable, "-c", start + textwrap.dedent(code), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_exit_functions_write_to_an_archive_and_use_a_writer(path):
    code = """
        def last():
            a[0] = 7
            writer.append([4])
        atexit.register(last)
        import zarr
        a = zarr.open_array(sys.argv[1])
        writer = a.writer()
        writer.append([3])
    """
    assert "Traceback" not in run(code, path)
    assert (stored(path), os.listdir(path.parent)) == ([7, 2, 3, 4], ["a.zip"])


@pytest.mark.parametrize("first_use", ["before", "at exit"])
def test_an_exit_function_and_an_unclosed_writer_reach_a_bucket(s3, first_use):
    zarr.create_array(f"{s3.url}/a", data=[1, 2], chunks=(8,), storage_options=s3.options)
    code = f"""
        import zarr
        def array():
            return zarr.open_array(sys.argv[1], storage_options={s3.options})
        atexit.register(lambda: array().__setitem__(0, 7))
        if sys.argv[2] == "before":
            writer = array().writer()
            writer.append([3])
    """
    assert "Error" not in run(code, f"{s3.url}/a", first_use)
    assert stored(f"{s3.url}/a", storage_options=s3.options) == [7, 2, 3][: 2 + (first_use == "before")]


def test_an_unclosed_writer_is_flushed_before_s3fs_closes_its_connections(s3):
    zarr.create_array(f"{s3.url}/a", data=[1, 2], chunks=(8,), storage_options=s3.options)
    code = f"""
        import zarr
        store = zarr.storage.FsspecStore.from_url(sys.argv[1], storage_options={s3.options})
        writer = zarr.open_array(store).writer()
        writer.append([3])
    """
    assert "failed" not in run(code, f"{s3.url}/a")
    assert stored(f"{s3.url}/a", storage_options=s3.options) == [1, 2, 3]


def test_a_file_system_can_look_up_its_host_at_exit(s3):
    zarr.create_array(f"{s3.url}/a", data=[1, 2], chunks=(8,), storage_options=s3.options)
    code = f"""
        import s3fs, zarr
        fs, call = s3fs.S3FileSystem(**{s3.options}), s3fs.S3FileSystem._call_s3
        async def look_up_and_call(*given, **named):
            await fs.loop.getaddrinfo("127.0.0.1", 80)
            return await call(*given, **named)
        s3fs.S3FileSystem._call_s3 = look_up_and_call
        writer = zarr.open_array(zarr.storage.FsspecStore(fs, path=sys.argv[1])).writer()
        writer.append([3])
    """
    assert "failed" not in run(code, f"{s3.url}/a".removeprefix("s3://"))
    assert stored(f"{s3.url}/a", storage_options=s3.options) == [1, 2, 3]


def test_a_writer_that_fails_at_exit_says_so_and_other_work_is_still_done(path, tmp_path):
    code = """
        import shutil, zarr
        archived = zarr.open_array(sys.argv[1])
        archived[0] = 7
        writer = zarr.create_array(sys.argv[2], data=[1, 2], chunks=(8,)).writer()
        writer.append([3])
        shutil.rmtree(sys.argv[2])
    """
    assert "Storing failed with StaleArrayError" in run(code, path, tmp_path / "removed")
    assert stored(path) == [7, 2]


def test_a_failure_at_exit_is_reported_and_a_later_write_refused(path):
    code = """
        import os, zarr
        class Late:
            def __del__(self, put=zarr.storage.ZipStore(sys.argv[1] + "2", mode="w").traits.blocking.put):
                put("key", b"1")
        late = Late()
        a = zarr.open_array(sys.argv[1])
        a[0] = 7
        os.replace = None
    """
    said = run(code, path)
    assert "could not store all changes" in said and "would never be stored" in said
    assert stored(path) == [1, 2]


def test_stores_that_need_a_loop_work_where_no_thread_can_start(tmp_path):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    def child():
        threading.Thread.start = refuse
        zarr.create_array(WrapperStore(LocalStore(tmp_path)), data=[1, 2], chunks=(1,))
        return sync(asyncio.to_thread(abs, -3))

    assert (in_forks(child), stored(tmp_path)) == ([3], [1, 2])


def assign(path):
    kept.append(zarr.open_array(path))
    kept[-1][0] = 7


def assign_to_inherited(_):
    kept[0][0] = 7


def append_without_closing(path):
    kept.append(zarr.open_array(path).writer())
    kept[-1].append([3])


def in_pool(task, path):
    with fork.Pool(1) as pool:
        pool.apply(task, [path])
        # Without this, the worker may end by itself before SIGTERM reaches it.
        pool.apply_async(signal.pause)
        pool.apply_async(signal.pause).wait(0.05)


def in_executor(task, path):
    with ProcessPoolExecutor(1, fork) as executor:
        executor.submit(task, path).result()


@needs_fork
@pytest.mark.filterwarnings("ignore:A writer of")
@pytest.mark.parametrize("start", [in_pool, in_executor])
@pytest.mark.parametrize(
    ("task", "expected"),
    [(assign, [7, 2]), (assign_to_inherited, [7, 2]), (append_without_closing, [1, 2, 3])],
)
def test_what_a_worker_still_holds_is_stored(path, start, task, expected):
    kept.append(zarr.open_array(path))
    start(task, path)
    assert (stored(path), os.listdir(path.parent)) == (expected, ["a.zip"])


@not_on_windows("needs to catch SIGTERM")
def test_a_spawned_pool_stores_what_its_initializer_keeps(path):
    write = "import builtins, zarr; builtins.a = zarr.open_array(path); builtins.a[0] = 7"
    with multiprocessing.get_context("spawn").Pool(1, exec, (write, {"path": path})) as pool:
        pool.apply(abs, [1])
    assert stored(path) == [7, 2]


@needs_fork
def test_an_array_that_is_sent_with_a_task_is_stored_when_the_worker_drops_it(path):
    array = zarr.open_array(path)
    with fork.Pool(1) as pool:
        pool.apply(zarr.Array.__setitem__, (array, 0, 7))
        pool.apply(abs, [1])
        assert array[:].tolist() == [7, 2]


@needs_fork
def test_sigterm_in_a_block_of_mode_w_leaves_the_old_archive(path):
    def replace():
        assign(other)
        with ZipStore(path, mode="w") as store:
            zarr.create_array(store, data=[5])
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait(30)

    zarr.create_array(other := path.with_name("other.zip"), data=[1]).store.close()
    (child := fork.Process(target=replace, daemon=True)).start()
    child.join()
    assert (child.exitcode, stored(path), stored(other)) == (128 + signal.SIGTERM, [1, 2], [7])


def assign_on_a_thread(_):
    with ThreadPoolExecutor(1) as thread:
        with pytest.raises(OSError, match="with array.store"):
            thread.submit(kept[0].__setitem__, 0, 5).result()
        with kept[0].store:
            thread.submit(kept[0].__setitem__, 1, 7).result()


@needs_fork
def test_a_worker_that_cannot_catch_sigterm_writes_an_inherited_store_only_in_a_block(path):
    kept.append(zarr.open_array(path))
    in_pool(assign_on_a_thread, path)
    assert stored(path) == [1, 7]


def handlers_after_a_write(path):
    assign(path)
    if not (grandchild := os.fork()):
        os._exit(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and signal.set_wakeup_fd(-1) == -1)
    is_default = signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    return os.waitstatus_to_exitcode(os.waitpid(grandchild, 0)[1]), is_default


@needs_fork
def test_sigterm_is_left_alone_in_a_grandchild_and_where_the_program_handles_it(path):
    with fork.Pool(1) as pool:
        assert pool.apply(handlers_after_a_write, [path])[0] == 1
    with fork.Pool(1, signal.signal, (signal.SIGTERM, signal.default_int_handler)) as pool:
        assert pool.apply(handlers_after_a_write, [path])[1]
        pool.close()
        pool.join()
    assert stored(path) == [7, 2]
