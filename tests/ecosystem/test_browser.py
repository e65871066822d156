"""zarrita.js reads a served image in Chromium, from another origin. It needs `chromium` and `npm`."""

import http.server
import json
import os
import queue
import shutil
import subprocess
import threading

import numpy as np
import pytest

import zarr

SCRIPT = """
import * as zarr from "zarrita";
async function read(url) {
    const array = await zarr.open.v3(zarr.root(new zarr.FetchStore(url)).resolve("0"), {kind: "array"});
    const crop = await zarr.get(array, [zarr.slice(1, 7), zarr.slice(20, 90), zarr.slice(50, 70)]);
    const guess = await fetch(new URL("/zarr.json", url)).then(() => "read", () => "blocked");
    return {values: Array.from(crop.data), guess};
}
read(location.hash.slice(1)).catch(error => ({error: String(error)}))
    .then(result => fetch("/", {method: "POST", body: JSON.stringify(result)}));
"""
CHROMIUM = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
CHROMIUM += " --disable-component-update --disable-sync --no-proxy-server"

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["chromium", "npm"])), reason="needs chromium and npm"
)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The address of the page, and the queue of what it reports."""
    folder, results = tmp_path_factory.mktemp("page"), queue.Queue()
    (folder / "read.js").write_text(SCRIPT)
    (folder / "index.html").write_text('<script type="module" src="bundle.js"></script>')
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, "zarrita", "esbuild"], check=True)
    bundle = [
        folder / "node_modules/.bin/esbuild",
        "read.js",
        "--bundle",
        "--format=esm",
        "--outfile=bundle.js",
    ]
    subprocess.run(bundle, cwd=folder, check=True)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://localhost:{server.server_port}/", results
        server.shutdown()


@pytest.mark.parametrize("name", ["image.zarr", "image.ozx"])
def test_zarrita_reads_shards_from_another_origin(tmp_path, page, name):
    values = np.random.default_rng(0).integers(1, 4000, (8, 128, 128), "u2")
    values[4:, 64:, 64:] = 0  # This shard is absent.
    zarr.pyramid(values, tmp_path / name, 2, axes="zyx", chunks=(2, 16, 16), shards=(4, 64, 64))
    # Chromium does not start as root with its sandbox.
    options = [
        *CHROMIUM.split(),
        f"--user-data-dir={tmp_path}/profile",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    options.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1")
    with (
        zarr.serve(tmp_path / name) as server,
        subprocess.Popen(["chromium", *options, f"{page[0]}#{server.url}"]) as browser,
    ):
        try:
            result = page[1].get(timeout=60)
        finally:
            browser.terminate()
    assert result == {"values": values[1:7, 20:90, 50:70].ravel().tolist(), "guess": "blocked"}
