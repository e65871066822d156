"""Camera frames through a writer, beside acquire-zarr: `python benchmarks/writer.py --size 1GiB`.

Frames of 2048 x 2048 `uint16` go into sharded chunks that are 64 frames deep. Each run has a process of
its own, so that its peak memory and the bytes that it writes can be told. It needs Linux, and
`pip install acquire-zarr`.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import zarr
from zarr.codecs import BloscCodec, ZstdCodec
from zarr.settings import parse_size

SIDE, DEPTH, CHUNK, SHARD = 2048, 64, 128, 1024
MIB = 1 << 20


def camera_frames():
    """The frames of one layer of chunks. They are windows on one noisy scene, so they take little memory.

    Each starts far enough from the last that no chunk holds the same pixels twice, for a compressor to find.
    """
    step = CHUNK * SIDE
    size = SIDE * SIDE + DEPTH * step
    scene = np.resize((400 + 300 * np.sin(np.arange(SIDE) / 90)).astype("u2"), size)
    scene += np.random.default_rng(0).integers(0, 32, size, dtype="u2")
    return [scene[n * step :][: SIDE * SIDE].reshape(SIDE, SIDE) for n in range(DEPTH)]


def stream(frames, count):
    return itertools.islice(itertools.cycle(frames), count)


def open_ours(folder, codec, options):
    compressor = (
        ZstdCodec(level=1) if codec == "zstd" else BloscCodec(cname="lz4", clevel=1, shuffle="shuffle")
    )
    return zarr.create_array(
        folder,
        shape=(0, SIDE, SIDE),
        dtype="u2",
        chunks=(DEPTH, CHUNK, CHUNK),
        shards=(DEPTH * options.layers, SHARD, SHARD),
        compressors=compressor,
    ).writer(max_mem=options.max_mem)


def open_theirs(folder, codec, options):
    import acquire_zarr as az

    def dimension(name, kind, length, chunk, per_shard):
        return az.Dimension(
            name=name, kind=kind, array_size_px=length, chunk_size_px=chunk, shard_size_chunks=per_shard
        )

    compression = az.CompressionSettings(
        compressor=az.Compressor.ZSTD if codec == "zstd" else az.Compressor.BLOSC1,
        codec=az.CompressionCodec.ZSTD if codec == "zstd" else az.CompressionCodec.BLOSC_LZ4,
        level=1,
        shuffle=int(codec == "blosc"),
    )
    dimensions = [
        dimension("t", az.DimensionType.TIME, 0, DEPTH, options.layers),
        *[dimension(name, az.DimensionType.SPACE, SIDE, CHUNK, SHARD // CHUNK) for name in "yx"],
    ]
    array = az.ArraySettings(dimensions=dimensions, data_type=np.uint16, compression=compression)
    return az.ZarrStream(az.StreamSettings(store_path=str(folder), arrays=[array]))


LIBRARIES = {"zarr": open_ours, "acquire-zarr": open_theirs}


def bytes_written():
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def measure(library, codec, options):
    frames = camera_frames()
    count = max(parse_size(options.size, "--size") // frames[0].nbytes, 1)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name) / "frames.zarr"
        writer = LIBRARIES[library](folder, codec, options)
        memory = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        written, cpu, start, longest = bytes_written(), time.process_time(), time.perf_counter(), 0.0
        for frame in stream(frames, count):
            before = time.perf_counter()
            writer.append(frame)
            longest = max(longest, time.perf_counter() - before)
        writer.close()
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        written, peak = bytes_written() - written, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        found = zarr.open_array(folder, mode="r")
        expected = np.stack([frame[-5:, -5:] for frame in stream(frames, count)])
        if not np.array_equal(found[:, -5:, -5:], expected):
            raise ValueError(f"{library} stored wrong values")
    speed = count * frames[0].nbytes / MIB / seconds
    return [speed, cpu, longest * 1000, stored / MIB, written / stored, (peak - memory) / MIB]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="512MiB", help="of all frames together")
    parser.add_argument("--max-mem", default="1GiB", help="for this library's writer")
    parser.add_argument("--layers", type=int, default=2, help="how many chunks deep a shard is")
    parser.add_argument("--codecs", nargs="+", default=["zstd", "blosc"], choices=["zstd", "blosc"])
    parser.add_argument("--libraries", nargs="+", default=[*LIBRARIES], choices=LIBRARIES)
    parser.add_argument("--folder", help="where to write; by default the temporary folder")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(*options.one, options)))
        return
    print(
        "codec  library         MiB/s   CPU s  longest append ms  stored MiB  written/stored  added peak MiB"
    )
    for codec in options.codecs:
        for library in options.libraries:
            command = [sys.executable, *sys.argv, "--one", library, codec]
            row = json.loads(subprocess.check_output(command).splitlines()[-1])
            numbers = "{:8.0f}{:8.2f}{:19.0f}{:12.0f}{:16.3f}{:16.0f}".format(*row)
            print(f"{codec:7}{library:13}{numbers}", flush=True)


if __name__ == "__main__":
    main()
