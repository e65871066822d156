"""`zarr serve` under many clients that read ranges of shards, and check each answer.

    python benchmarks/serve.py [--clients 32] [--seconds 60] [--archive]

One request in fifty asks for a whole shard and hangs up after its first bytes, as a viewer does when the view
moves on. The server's resident memory and open files are shown ten times. The exit status is 1 if an answer
was wrong, or the server complained. It needs Linux.
"""

import argparse
import asyncio
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np

import zarr


async def client(session, url, shards, deadline, totals):
    chance = random.Random()
    while time.monotonic() < deadline:
        key, shard = chance.choice(shards)
        start = chance.randrange(len(shard))
        stop = min(start + int(2 ** chance.uniform(6, 21)), len(shard))
        hangs_up = chance.random() < 0.02
        headers = {} if hangs_up else {"Range": f"bytes={start}-{stop - 1}"}
        try:
            async with session.get(f"{url}/{key}", headers=headers) as answer:
                body = await (answer.content.readexactly(100) if hangs_up else answer.read())
            totals["errors"] += body != (shard[:100] if hangs_up else shard[start:stop])
            totals["bytes"] += len(body)
        except (aiohttp.ClientError, asyncio.IncompleteReadError):
            totals["errors"] += 1
        totals["requests"] += 1


async def load(url, pid, shards, options):
    totals, start = {"requests": 0, "bytes": 0, "errors": 0}, time.monotonic()
    async with aiohttp.ClientSession() as session:
        deadline = start + options.seconds
        clients = asyncio.gather(
            *(client(session, url, shards, deadline, totals) for _ in range(options.clients))
        )
        for _ in range(10):
            await asyncio.sleep(options.seconds / 10)
            resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            files = len(os.listdir(f"/proc/{pid}/fd"))
            print(f"{time.monotonic() - start:5.0f} s{resident >> 20:6} MiB{files:5} files", flush=True)
        await clients
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--archive", action="store_true", help="serve an .ozx")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        values = np.random.default_rng(0).integers(0, 4096, (128, 1024, 1024), "u2")
        zarr.pyramid(values, root := Path(folder, "a"), axes="zyx", chunks=(64,) * 3, shards=(64, 512, 512))
        files = [file for file in root.glob("*/c/**/*") if file.is_file()]
        shards = [(file.relative_to(root).as_posix(), file.read_bytes()) for file in files]
        if options.archive:
            zarr.copy(root, root := Path(folder, "a.ozx"))
        command = [sys.executable, "-m", "zarr", "serve", root]
        with open(Path(folder, "log"), "w+") as log:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server:
                try:
                    totals = asyncio.run(
                        load(server.stdout.readline().split()[-1], server.pid, shards, options)
                    )
                finally:
                    server.send_signal(signal.SIGTERM)
            complaints = Path(log.name).read_text()
    rates = totals["requests"] / options.seconds, totals["bytes"] / options.seconds / 2**20
    print(f"{complaints}{rates[0]:,.0f} requests and {rates[1]:,.0f} MiB a second, {totals['errors']} errors")
    return int(bool(totals["errors"] or complaints))


if __name__ == "__main__":
    sys.exit(main())
