"""From a folder of TIFF planes to a sharded pyramid of five levels, beside ngff-zarr.

    python benchmarks/pyramid.py [--size 2GiB] [--side 2048] [--codec zstd] [--peer PYTHON] [--repeat N]

PYTHON is an interpreter with ngff-zarr and tifffile. The planes are uint16. Each contender runs in a fresh
process, whose start is part of its time, and writes means of 2x2x2 pixels in chunks of 64 a side and shards
of 64 x 512 x 512, with the same codec. Peak memory is the largest resident set; ngff-zarr is told `--max-mem`
as its memory target. It gets the planes from dask in two ways: whole, as its users mostly do, and by shards
from maps of the files, which needs uncompressed ones. This needs POSIX, and twice the size on disk.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile

from tools import measure

CODECS = {
    "zstd": {"name": "zstd", "configuration": {"level": 3, "checksum": False}},
    "zstd1": {"name": "zstd", "configuration": {"level": 1, "checksum": False}},
    "blosc": {
        "name": "blosc",
        "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "typesize": 2, "blocksize": 0},
    },
}
# Linux counts the parent's memory into a child's peak, so this process never loads any values.
MAKE = """
import os, sys, numpy as np, tifffile
from zarr.settings import parse_size
folder, side, compression = sys.argv[1], int(sys.argv[3]), sys.argv[4] or None
count = max(parse_size(sys.argv[2], "--size") // (2 * side * side) // 16, 1) * 16
rng, wave = np.random.default_rng(0), np.sin(np.linspace(0, 20, side, dtype="f4"))
os.mkdir(folder)
for z in range(count):
    signal = (2000 + 1000 * np.float32(np.sin(z / 50)) * wave[:, None] * wave).astype("u2")
    plane = signal + rng.integers(0, 32, signal.shape, "u2")
    tifffile.imwrite(f"{folder}/z{z}.tif", plane, compression=compression)
print(f"{count} planes of {side} x {side}, {count * plane.nbytes / 2**30:.2f} GiB")
"""
OURS = """
import json, sys, zarr
layout = {"chunks": (64, 64, 64), "shards": (64, 512, 512), "compressors": json.loads(sys.argv[4])}
zarr.pyramid(sys.argv[1], sys.argv[2], levels=5, max_mem=int(sys.argv[3]), **layout)
"""
NGFF_ZARR = """
import json, os, sys, dask, dask.array as da, ngff_zarr, numpy as np, tifffile
ngff_zarr.config.memory_target = int(sys.argv[3])
paths = [f"{sys.argv[1]}/z{z}.tif" for z in range(len(os.listdir(sys.argv[1])))]
with tifffile.TiffFile(paths[0]) as file:
    shape, offset = file.series[0].shape, file.series[0].dataoffset

class Mapped:
    shape, dtype, ndim = (len(paths), *shape), np.dtype("u2"), 3
    def __getitem__(self, key):
        return np.stack([np.memmap(path, "u2", "r", offset, shape)[key[1:]] for path in paths[key[0]]])

if sys.argv[5] == "planes":
    volume = da.stack([da.from_delayed(dask.delayed(tifffile.imread)(path), shape, "u2") for path in paths])
else:
    volume = da.from_array(Mapped(), (64, 512, 512), meta=np.empty((0, 0, 0), "u2"))
image, method = ngff_zarr.to_ngff_image(volume, dims="zyx"), ngff_zarr.Methods[sys.argv[6]]
levels = ngff_zarr.to_multiscales(image, [2, 4, 8, 16], method=method, chunks=64, cache=False)
options = {"chunks_per_shard": (1, 8, 8), "compressors": [json.loads(sys.argv[4])]}
ngff_zarr.to_ngff_zarr(sys.argv[2], levels, version="0.5", **options)
"""
# The contenders round differently, so a corner of each level is compared with the exact means of the source.
CHECK = """
import os, sys, numpy as np, tifffile, zarr
count, group = len(os.listdir(sys.argv[1])), zarr.open_group(sys.argv[2], mode="r")
corner = np.stack([tifffile.imread(f"{sys.argv[1]}/z{z}.tif")[-16:, -16:] for z in range(count - 16, count)])
levels = [group[level["path"]] for level in group.attrs["ome"]["multiscales"][0]["datasets"]]
assert [array.shape[0] for array in levels] == [count >> number for number in range(5)]
for number, array in enumerate(levels):
    side = 16 >> number
    means = corner.reshape([side, 1 << number] * 3).mean(axis=(1, 3, 5))
    assert np.abs(array[-side:, -side:, -side:] - means).max() <= number, number
stored = sum(array.nbytes_stored() for array in levels) >> 20
print(levels[0].chunks, levels[0].shards, f"{stored} MiB", levels[0].compressors[0].to_dict())
"""
BYTES = "import sys; from zarr.settings import parse_size; print(parse_size(sys.argv[1], '--max-mem'))"


def ours(code, *arguments):
    """What some code prints, in a process of its own."""
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", default="128MiB")
    parser.add_argument("--side", default="2048", help="of a plane; a multiple of 16")
    parser.add_argument("--codec", choices=CODECS, default="zstd")
    parser.add_argument("--tiff-compression", default="", help="such as zlib or lzw")
    parser.add_argument("--max-mem", default="512MiB")
    parser.add_argument("--peer")
    parser.add_argument("--peer-methods", default="DASK_BIN_SHRINK,ITKWASM_BIN_SHRINK")
    parser.add_argument("--folder")
    parser.add_argument("--repeat", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        source, dest = os.path.join(folder, "planes"), os.path.join(folder, "pyramid.zarr")
        print(ours(MAKE, source, options.size, options.side, options.tiff_compression), flush=True)
        arguments = [source, dest, ours(BYTES, options.max_mem), json.dumps(CODECS[options.codec])]
        contenders = {"zarr.pyramid": [sys.executable, "-c", OURS, *arguments]}
        for method in options.peer_methods.split(",") if options.peer else []:
            for way in ["planes"] if options.tiff_compression else ["planes", "shards"]:
                # The peer must not find this library in place of its own dependencies.
                command = [options.peer, "-E", "-c", NGFF_ZARR, *arguments, way, method]
                contenders[f"ngff-zarr, {method}, {way}"] = command
        first = None
        for name, command in contenders.items():
            runs = []
            for _ in range(options.repeat):
                runs.append(measure(command))
                layout = ours(CHECK, source, dest)
                shutil.rmtree(dest)
            (seconds, cpu, _), peak = min(runs), max(run[2] for run in runs)
            first = first or seconds
            figures = f"{seconds:8.2f} s{cpu:8.2f} s CPU{peak:7.0f} MiB{seconds / first:7.2f}x"
            print(f"{name:<40}{figures}  {layout}", flush=True)


if __name__ == "__main__":
    main()
