"""Random arrays, and a store that has to be awaited."""

import math

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from support.effort import scaled

import zarr
from zarr.codecs import BytesCodec, Crc32cCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.storage import MemoryStore


def quick(examples):
    return settings(
        max_examples=scaled(examples),
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


class AwaitedStore(MemoryStore):
    """Overriding `get` takes direct access away, so the engine treats this like a remote store."""

    async def get(self, key, prototype=None, byte_range=None):
        return await super().get(key, prototype, byte_range)


class SlowBytes(BytesCodec):
    """Overriding a hook makes the chain go chunk by chunk: the general path behind the plain one."""

    def _decode_sync(self, chunk_data, chunk_spec):
        return super()._decode_sync(chunk_data, chunk_spec)


@st.composite
def arrays(draw, min_dims=0, min_side=0):
    """An array with some layout, and a NumPy array of the same values."""
    shape = tuple(draw(st.lists(st.integers(min_side, 9), min_size=min_dims, max_size=4)))
    chunks = tuple(draw(st.integers(1, 5)) for _ in shape)
    dtype = draw(st.sampled_from(["u2", ">i4", "f8"]))
    kind = draw(st.sampled_from(["v2", "v3", "general", "sharded", "sharded", "nested", "rectilinear"]))
    options = {"chunks": chunks, "compressors": draw(st.sampled_from([None, "auto"]))}
    if kind == "v2":
        options |= {"zarr_format": 2, "order": draw(st.sampled_from("CF"))}
    elif draw(st.booleans()):
        options["filters"] = [TransposeCodec(order=draw(st.permutations(range(len(shape)))))]
    if kind == "general":
        options["serializer"] = SlowBytes(endian="big")
    if kind in ("sharded", "nested") and shape:
        options["shards"] = {
            "shape": tuple(n * draw(st.integers(1, 3)) for n in chunks),
            "index_location": draw(st.sampled_from(["start", "end"])),
        }
    if kind == "nested" and shape:
        inner = [BytesCodec(), ZstdCodec(), Crc32cCodec()]
        options |= {
            "serializer": ShardingCodec(chunk_shape=(1,) * len(shape), codecs=inner),
            "compressors": None,
        }
    if kind == "rectilinear" and shape and all(shape):
        cuts = [sorted({0, n, *draw(st.sets(st.integers(0, n), max_size=3))}) for n in shape]
        options["chunks"] = [np.diff(edges).tolist() for edges in cuts]

    store = draw(st.sampled_from([MemoryStore, MemoryStore, AwaitedStore]))()
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array(store, shape=shape, dtype=dtype, fill_value=7, **options)
    model = np.arange(100, 100 + math.prod(shape)).astype(dtype).reshape(shape)
    if shape:
        model[: draw(st.integers(0, 4))] = 7
    array[...] = model
    return array, model
