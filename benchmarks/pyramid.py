"""A pyramid of five levels, beside ngff-zarr.

    python benchmarks/pyramid.py [--size 4GiB] [--max-mem 512MiB] [--peer PYTHON] [--folder DIR] [--repeat N]

PYTHON is an interpreter with ngff-zarr. The source is a uint16 volume in OME-Zarr, with one level. Each
contender runs in a fresh process, whose start is part of its time, and writes means of 2x2x2 pixels in chunks
of 128 a side, compressed with zstd. Peak memory is the largest resident set; ngff-zarr is told `--max-mem` as
its memory target. This library runs twice: with the source's codecs, where it copies the first level as
bytes, and with others, where it encodes that level anew. It needs POSIX, and three times the size on disk.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import measure

# Linux counts the parent's memory into a child's peak, so this process never loads any values.
MAKE = """
import sys, numpy as np, zarr
from zarr.settings import parse_size
side = max(round((parse_size(sys.argv[2], "--size") / 2) ** (1 / 3) / 16), 1) * 16
empty = zarr.create_array({}, shape=(side,) * 3, chunks=(128,) * 3, dtype="u2", dimension_names=list("zyx"))
volume = zarr.pyramid(empty, sys.argv[1], levels=1)["0"]
rng, wave = np.random.default_rng(0), np.sin(np.linspace(0, 20, side, dtype="f4"))
for z, y, x in volume.iter_chunk_regions():
    signal = (2000 + 1000 * wave[z, None, None] * wave[y, None] * wave[x]).astype("u2")
    volume[z, y, x] = signal + rng.integers(0, 32, signal.shape, "u2")
print(f"{volume.shape}, {volume.nbytes / 2**30:.2f} GiB, {volume.nbytes_stored() / 2**30:.2f} GiB stored")
"""
OURS = """
import sys, zarr
compressors = "keep" if sys.argv[4] == "keep" else zarr.codecs.ZstdCodec(level=3, checksum=True)
zarr.pyramid(sys.argv[1] + "/0", sys.argv[2], levels=5, max_mem=sys.argv[3], compressors=compressors)
"""
NGFF_ZARR = """
import sys, ngff_zarr
ngff_zarr.config.memory_target = int(sys.argv[3])
image = ngff_zarr.from_ngff_zarr(sys.argv[1]).images[0]
method = ngff_zarr.Methods[sys.argv[4]]
levels = ngff_zarr.to_multiscales(image, [2, 4, 8, 16], method=method, chunks=128, cache=False)
ngff_zarr.to_ngff_zarr(sys.argv[2], levels, version="0.5")
"""
# The contenders round differently, so a corner of each level is compared with the exact means of the source.
CHECK = """
import sys, numpy as np, zarr
source, group = zarr.open_array(sys.argv[1] + "/0", mode="r"), zarr.open_group(sys.argv[2], mode="r")
levels, corner = group.attrs["ome"]["multiscales"][0]["datasets"], source[-16:, -16:, -16:]
assert len(levels) == 5
for number, level in enumerate(levels):
    array, side = group[level["path"]], 16 >> number
    assert array.shape == tuple(length >> number for length in source.shape)
    means = corner.reshape([side, 1 << number] * 3).mean(axis=(1, 3, 5))
    assert np.abs(array[-side:, -side:, -side:] - means).max() <= number, number
print(*(codec.to_dict() for codec in array.compressors))
"""
BYTES = "import sys; from zarr.settings import parse_size; print(parse_size(sys.argv[1], '--max-mem'))"


def ours(code, *arguments):
    """What some code prints, in a process of its own."""
    return subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", default="128MiB")
    parser.add_argument("--max-mem", default="512MiB")
    parser.add_argument("--peer")
    parser.add_argument("--peer-methods", default="DASK_BIN_SHRINK,ITKWASM_BIN_SHRINK")
    parser.add_argument("--folder")
    parser.add_argument("--repeat", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        source, dest = os.path.join(folder, "source.zarr"), os.path.join(folder, "pyramid.zarr")
        print(ours(MAKE, source, options.size), flush=True)
        contenders = {
            f"zarr.pyramid, {label}": [sys.executable, "-c", OURS, source, dest, options.max_mem, codecs]
            for label, codecs in [("the same codecs", "keep"), ("other codecs", "other")]
        }
        for method in options.peer_methods.split(",") if options.peer else []:
            # The peer must not find this library in place of its own dependencies.
            peer = [Path(options.peer), "-E", "-c", NGFF_ZARR, source, dest, ours(BYTES, options.max_mem)]
            contenders[f"ngff-zarr, {method}"] = [*peer, method]
        first = None
        for name, command in contenders.items():
            runs = []
            for _ in range(options.repeat):
                runs.append(measure(command))
                layout = ours(CHECK, source, dest)
                shutil.rmtree(dest)
            (seconds, cpu, _), peak = min(runs), max(run[2] for run in runs)
            first = first or seconds
            print(
                f"{name:<32}{seconds:8.2f} s{cpu:8.2f} s CPU{peak:7.0f} MiB{seconds / first:7.2f}x  {layout}"
            )


if __name__ == "__main__":
    main()
