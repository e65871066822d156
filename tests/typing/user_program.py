"""A program as a user would write it. `mypy --strict` checks it, and `assert_type` pins what it sees."""

import asyncio
import tempfile
from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import zarr
from zarr.api import asynchronous
from zarr.codecs import BloscCodec
from zarr.errors import GroupNotFoundError
from zarr.storage import LocalStore


def write(folder: Path) -> zarr.Group:
    root = zarr.open_group(folder, mode="w", attributes={"title": "survey"})
    images = root.require_group("raw").create_array(
        "images",
        shape=(0, 64, 64),
        dtype=np.uint16,
        chunks=(1, 32, 32),
        shards=(4, 64, 64),
        compressors=BloscCodec(cname="zstd", clevel=3, shuffle="bitshuffle"),
        dimension_names=["time", "y", "x"],
    )
    assert_type(images.append(np.ones((4, 64, 64))), tuple[int, ...])
    images[0, :8] = 7
    images.attrs["units"] = "counts"
    root["times"] = np.arange(4)
    return root


def total(array: zarr.Array) -> int:
    values: NDArray[np.uint16] = np.asarray(array)
    assert_type(array.dtype, np.dtype[Any])
    assert_type(array.nchunks_initialized, int)
    assert sum(array[region].size for region in array.iter_shard_regions()) == values.size
    return int(values.sum())


def totals(folder: Path) -> dict[str, int]:
    try:
        root = zarr.open_group(LocalStore(folder, read_only=True), mode="r")
    except GroupNotFoundError:
        return {}
    assert_type(root["times"], zarr.Array | zarr.Group)
    assert_type(root.get_array("times"), zarr.Array)
    return {path: total(node) for path, node in root.members(None) if isinstance(node, zarr.Array)}


async def first_row(folder: Path) -> NDArray[Any]:
    array = await asynchronous.open_array(store=folder, path="raw/images", mode="r")
    assert_type(array, zarr.AsyncArray)
    return np.asarray(await array.getitem((0, 0)))


def main(folder: Path) -> None:
    with zarr.config.set({"array.write_empty_chunks": True}):
        root = write(folder)
    assert_type(root.name, str)
    assert_type(zarr.zeros_like(root.get_array("times"), dtype="f4"), zarr.Array)
    assert totals(folder) == {"raw/images": 4 * 64 * 64 + 6 * 8 * 64, "times": 6}
    assert asyncio.run(first_row(folder)).tolist() == [7] * 64


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
