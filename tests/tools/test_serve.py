"""`zarr.serve`, as a browser and other readers meet it."""

import http.client
import json
import signal
import subprocess
import sys
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.systems import WINDOWS
from support.watched import WatchedStore, files_in

import zarr
from zarr.api import asynchronous
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore

pytest.importorskip("aiohttp")
tensorstore = pytest.importorskip("tensorstore")

DATA = np.random.default_rng(0).integers(1, 60_000, (4, 512, 384), "u2")


def ask(url, method="GET", **headers):
    parts = urllib.parse.urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=20)
    try:
        connection.request(method, parts.path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.headers, answer.read()
    finally:
        connection.close()


@pytest.fixture
def folder(tmp_path):
    zarr.pyramid(DATA, tmp_path / "image", 2, axes="zyx", chunks=(1, 64, 64), shards=DATA.shape)
    return tmp_path / "image"


@pytest.fixture(params=["folder", "ozx", "awaited", "member"])
def served(request, folder):
    source = WatchedStore(LocalStore(folder)) if request.param == "awaited" else folder
    if request.param == "ozx":
        zarr.copy(folder, source := folder.with_suffix(".ozx"))
    if request.param == "member":
        zarr.copy(folder, parent := zarr.create_group({}), "a/b")
        source = parent["a/b"]
    with zarr.serve(source, quiet=True) as server:
        yield server


def test_ranges_are_as_http_has_them(served, folder):
    shard, url = (folder / "0/c/0/0/0").read_bytes(), f"{served.url}/0/c/0/0/0"
    size = len(shard)
    for text, start, stop in [
        ("0-0", 0, 1),
        ("5-1200000", 5, 1_200_001),
        ("-4", size - 4, size),
        (f"{size - 2}-", size - 2, size),
        (f"{size - 2}-{size + 9}", size - 2, size),
        (f"-{size + 1}", 0, size),
    ]:
        status, headers, body = ask(url, Range=f"bytes={text}")
        assert (status, headers["Content-Range"]) == (206, f"bytes {start}-{stop - 1}/{size}")
        assert body == shard[start:stop]
    status, headers, _ = ask(url, Range=f"bytes={size}-")
    assert (status, headers["Content-Range"]) == (416, f"bytes */{size}")
    assert ask(url)[::2] == ask(url, Range="bytes=0-1,5-6")[::2] == (200, shard)
    assert ask(url, "HEAD")[1]["Content-Length"] == str(size)


def test_a_page_of_another_origin_may_read_all_but_nothing_else(served):
    for path, method, expected in [
        ("zarr.json", "GET", 200),
        ("0/c/0/0/0", "OPTIONS", 200),
        ("0/c/9/0/0", "GET", 404),
        ("0/c/9/0/0", "HEAD", 404),
        ("0", "GET", 404),
        ("zarr.json", "PUT", 405),
        ("zarr.json", "DELETE", 405),
    ]:
        status, headers, _ = ask(f"{served.url}/{path}", method, Origin="https://viewer.example")
        assert (status, headers["Access-Control-Allow-Origin"]) == (expected, "*")
    for path in "", "zarr.json", f"{'0' * 32}.zarr/zarr.json", "%C3%A9%FF/zarr.json":
        status, headers, body = ask(f"{served.url.rpartition('/')[0]}/{path}")
        assert (status, headers["Access-Control-Allow-Origin"], body) == (404, None, b"")


def test_other_readers_get_the_values(served):
    array = tensorstore.open({"driver": "zarr3", "kvstore": f"{served.url}/0/"}).result()
    ours = zarr.open_group(served.url, mode="r")["0"]
    with ThreadPoolExecutor(4) as pool:
        for z, (first, second) in enumerate(
            pool.map(lambda z: (array[z, 9:99].read().result(), ours[z]), range(4))
        ):
            np.testing.assert_array_equal(first, DATA[z, 9:99])
            np.testing.assert_array_equal(second, DATA[z])


@pytest.mark.parametrize("wrapped", [False, True])
def test_no_path_leaves_the_root(folder, wrapped):
    (folder.parent / "secret").write_text("mine")
    (folder / "link").symlink_to(folder.parent)
    (folder / "same").symlink_to(folder / "zarr.json")
    before = files_in(folder / "0")
    with zarr.serve(WatchedStore(LocalStore(folder)) if wrapped else folder, quiet=True) as server:
        for path in "../secret", "%2e%2e/secret", "0%2f..%2f..%2fsecret", "..%5csecret", "link/secret", "%00":
            status, _, body = ask(f"{server.url}/{path}")
            assert status in (403, 404) and b"mine" not in body
        assert ask(f"{server.url}/{folder.parent}/secret")[0] == 404
        assert ask(f"{server.url}/same")[0] == 200
    assert files_in(folder / "0") == before


def test_a_store_that_fails_is_not_taken_for_an_absent_chunk(folder):
    with zarr.serve(store := WatchedStore(LocalStore(folder)), quiet=True) as server:
        store.fails = lambda operation, key: True
        assert ask(f"{server.url}/0/c/0/0/0")[0] == 403


def test_the_links_the_port_and_closing(folder, capsys):
    zarr.pyramid(DATA // 9000, folder / ("labels/b" if WINDOWS else "labels/<b>"))
    with zarr.serve(folder) as server, zarr.serve(folder / "0", quiet=True) as array:
        assert capsys.readouterr().out == f"{server}\n" and ask(server.url)[2].decode() == str(server)
        assert server.links["vizarr"].endswith(f"?source={server.url}") and list(array.links) == [
            "Neuroglancer"
        ]
        layers = json.loads(urllib.parse.unquote(server.links["Neuroglancer"].partition("#!")[2]))["layers"]
        assert ask(f"{layers[1]['source'].removeprefix('zarr3://')}/zarr.json")[0] == 200
        assert "<b>" not in server._repr_html_() and array.url[-37:] != server.url[-37:]
        with pytest.raises(OSError, match="Choose another"):
            zarr.serve(folder, port=urllib.parse.urlsplit(server.url).port)
    server.close()
    with pytest.raises(ConnectionError):
        ask(server.url)
    with pytest.raises(NodeNotFoundError):
        zarr.serve(folder.parent)


async def test_the_asynchronous_form(folder):
    async with await asynchronous.serve(folder, quiet=True) as server:
        array = await asynchronous.open_array(f"{server.url}/0", mode="r")
        np.testing.assert_array_equal(await array.getitem(1), DATA[1])


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_command_serves_until_it_is_interrupted(folder):
    command = [sys.executable, "-m", "zarr", "serve", folder, "--path", "1"]
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **restore
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert zarr.open_array(url, mode="r").shape == (2, 256, 192)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
