"""Write a sharded, compressed volume, read parts of it back, and show its layout and throughput."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

import zarr


@contextmanager
def timed(what: str, nbytes: int) -> Iterator[None]:
    """Print how long the block took."""
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    print(f"{what:28}{seconds * 1e3:8.1f} ms {nbytes / seconds / 2**20:8.0f} MiB/s")


rng = np.random.default_rng(0)
z, y, x = np.ogrid[:128, :512, :512]
volume = (2000 + 900 * np.sin(x / 40) * np.cos(y / 60)).astype("uint16") + z.astype("uint16")
volume += rng.integers(0, 4, volume.shape, dtype="uint16")

with tempfile.TemporaryDirectory() as folder:
    array = zarr.create_array(
        folder,
        shape=volume.shape,
        dtype=volume.dtype,
        chunks=(32, 32, 32),  # what is read on its own
        shards=(128, 256, 256),  # what is one file
        dimension_names=["z", "y", "x"],
    )
    with timed("write everything", volume.nbytes):
        array[...] = volume

    array = zarr.open_array(folder, mode="r")
    with timed("read everything", volume.nbytes):
        everything = array[...]
    corners = rng.integers(0, 80, (100, 3))
    boxes = [tuple(slice(start, start + 48) for start in corner) for corner in corners.tolist()]
    with timed("read 100 patches of 48^3", 100 * volume[boxes[0]].nbytes):
        patches = [array[box] for box in boxes]
    with timed("read one plane", volume[:, 100].nbytes):
        plane = array[:, 100]

    np.testing.assert_array_equal(everything, volume)
    np.testing.assert_array_equal(patches, [volume[box] for box in boxes])
    np.testing.assert_array_equal(plane, volume[:, 100])
    print(f"\nAll that was read equals what was written.\n\n{array.info_complete()}")
