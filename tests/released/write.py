"""Write this version's archive of sample stores, once for each release: `python tests/released/write.py`."""

import tarfile
import tempfile
import warnings
from pathlib import Path

from samples import ATTRIBUTES, LAYOUTS, SHAPE, TYPES, sample

import zarr
from zarr.dtype import Struct, Structured, data_type_registry
from zarr.errors import UnstableSpecificationWarning
from zarr.storage import ZipStore


def write_array(root, path, **options):
    values, fill_value = sample(path)
    dtype = bytes if values.dtype == object else values.dtype
    options = {"chunks": (2, 3), **options}
    root.create_array(path, shape=SHAPE, dtype=dtype, fill_value=fill_value, **options)[:-1] = values[:-1]


def write_hierarchy(store, zarr_format, types):
    root = zarr.create_group(store, zarr_format=zarr_format, attributes=ATTRIBUTES)
    for name in types:
        write_array(root, f"types/{name}")
    for name, options in LAYOUTS[zarr_format].items():
        write_array(root, f"layouts/{name}", **options)
    root["layouts/raw"].attrs.update(ATTRIBUTES)
    if zarr_format == 3:
        data_type_registry.unregister("struct")
        data_type_registry.register("structured", Structured)
        write_array(root, "legacy structured")
        data_type_registry.unregister("structured")
        data_type_registry.register("struct", Struct)
    zarr.consolidate_metadata(store)


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    warnings.simplefilter("ignore", UnstableSpecificationWarning)
    warnings.filterwarnings("ignore", "Consolidated metadata")
    zarr.config.set({"array.rectilinear_chunks": True})
    target = Path(__file__).with_name(f"{zarr.__version__}.tar.xz")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for zarr_format in (2, 3):
            write_hierarchy(folder / f"format{zarr_format}.zarr", zarr_format, TYPES)
            with ZipStore(folder / f"format{zarr_format}.zip", mode="w") as store:
                write_hierarchy(store, zarr_format, ["text"])
        with tarfile.open(target, "x:xz") as archive:
            for store in sorted(folder.iterdir()):
                archive.add(store, store.name, filter=anonymous)


if __name__ == "__main__":
    main()
