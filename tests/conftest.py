import importlib
import os
import sys
import threading

import pytest
from support.http_server import HttpServer
from support.s3_server import S3Server
from support.systems import has_links

# Before zarr is imported, here or in a child, so that no test starts a build or depends on one.
os.environ["ZARR_COMPILED__ENABLED"] = "False"

# Run only when it is named, as by `python dev.py ecosystem`.
collect_ignore = ["ecosystem"]


@pytest.fixture
def no_cloud(monkeypatch, tmp_path):
    """Keeps the machine's own cloud settings, proxies and metadata service out of a test."""
    for name in os.environ:
        if name.upper().startswith(("AWS_", "GOOGLE_", "AZURE_", "FSSPEC_")) or name.upper().endswith(
            "_PROXY"
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws-config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "aws-credentials"))


@pytest.fixture(scope="session")
def s3_server():
    server = S3Server()
    yield server
    server.stop()


@pytest.fixture
def s3(s3_server, no_cloud):
    """An empty bucket on loopback: `zarr.open(f"{s3.url}/a", storage_options=s3.options)`."""
    return s3_server.new_bucket()


@pytest.fixture
def http(tmp_path, no_cloud):
    """A web server on loopback: what is written to `http.root` is read at `http.url`."""
    (tmp_path / "www").mkdir()
    server = HttpServer(tmp_path / "www")
    yield server
    server.stop()


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _skip_without_links(monkeypatch):
    def symlink(target, link, *_, **__):
        # pytest links "<name>current" to each temporary folder, and does without.
        if not str(link).endswith("current"):
            pytest.skip("needs symbolic links")

    if not has_links():
        monkeypatch.setattr(os, "symlink", symlink)


@pytest.fixture(autouse=True)
def _no_waiting_for_handles(request, monkeypatch):
    """An overwrite on a service waits for the handles of other processes, which few tests have."""
    from zarr.engine import freshness

    async def return_at_once(seconds):
        pass

    if not request.node.get_closest_marker("waits_for_handles"):
        monkeypatch.setattr(freshness, "sleep", return_at_once)


@pytest.fixture(scope="session")
def built_loop(pytestconfig):
    """The settings for the compiled loop, in a build that checks bounds. The first run waits for it."""
    pytest.importorskip("numba")
    if sys.platform != "linux":
        pytest.skip("the compiled loop needs Linux")
    import fcntl

    import zarr
    from zarr.engine.compiled import loader

    folder = pytestconfig.rootpath / ".pytest_cache" / "compiled"
    folder.mkdir(0o755, parents=True, exist_ok=True)
    settings = {"enabled": True, "cache_dir": str(folder), "check_bounds": True}
    with zarr.config.set({"compiled": settings}), open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        loader.build()
    return settings


@pytest.fixture
def compiled(built_loop, monkeypatch):
    """Switches the compiled executor on, in child processes too. Lists the task and outcome of each call."""
    import zarr
    from zarr.engine.compiled import loader, threads

    calls, run = [], threads.Loop.run

    def noting(loop, array, selections, task, *more):
        calls.append((task % 8, outcome := run(loop, array, selections, task, *more)))
        return outcome

    monkeypatch.setattr(threads.Loop, "run", noting)
    for name, value in built_loop.items():
        monkeypatch.setenv(f"ZARR_COMPILED__{name.upper()}", str(value))
    with zarr.config.set({"compiled": built_loop}):
        assert loader.executor_in_use().startswith("compiled")
        yield calls


@pytest.fixture(autouse=True)
def _executor(request):
    """Tests use the interpreted executor, unless they ask for the other or are marked `both_executors`."""
    if getattr(request, "param", request.config.getoption("--executor")) == "compiled":
        request.getfixturevalue("compiled")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_executors"):
        metafunc.parametrize("_executor", ["interpreted", "compiled"], indirect=True)


def pytest_addoption(parser):
    parser.addoption("--executor", choices=["interpreted", "compiled"], default="interpreted")
    parser.addoption(
        "--general-path", action="store_true", help="switch off the prepared path for small calls"
    )
    parser.addoption(
        "--without-ctypes",
        action="store_true",
        help="call zstd, blosc, deflate and zfp by their bindings only",
    )


@pytest.fixture(autouse=True, scope="session")
def _without_ctypes(request):
    if request.config.getoption("--without-ctypes"):
        from zarr.codecs import blosc
        from zarr.codecs.libraries import deflate, zfp, zstd

        blosc.functions = deflate.functions = zstd.functions = zfp.functions = lambda: None
        # Collecting the tests may have used the libraries.
        deflate._per_thread = threading.local()
        importlib.import_module("zarr.codecs.zstd")._contexts.cache_clear()


@pytest.fixture(autouse=True, scope="session")
def _general_path(request):
    if request.config.getoption("--general-path"):
        from zarr.engine import small_calls

        small_calls.enabled = False


def pytest_configure(config):
    # Not in pyproject.toml, from where they would import zarr before coverage is measured.
    for name in ("ZarrUserWarning", "ZarrDeprecationWarning"):
        config.addinivalue_line("filterwarnings", f"error::zarr.errors.{name}")
    config.addinivalue_line("filterwarnings", "ignore:The `order` keyword argument has no effect")
    config.addinivalue_line("filterwarnings", "ignore:Consolidated metadata is optional")
