"""Kinds of work that are drawn at random, so that nobody can have tuned to them."""

import math
import random

import numpy as np
from cases import Case, Layout, scattered, windows

ARRAY_BYTES, MOST_CHUNKS = 64 << 20, 3000
DTYPES = ["uint8", "uint16", "int16", "int32", "float32", "float32", "float64"]
CODECS = ["zstd", "zstd", "zstd", "blosc", "blosc", "gzip", None]


def split(chance, total, parts):
    """Whole numbers whose product is about `total`."""
    weights = [chance.uniform(0.5, 1.5) for _ in range(parts)]
    return [max(total ** (weight / sum(weights)), 1) for weight in weights]


def layout(chance):
    """One to five axes, chunks of 8 KiB to 3 MiB, ragged edges, and shards in two of five."""
    ndim, dtype = chance.choice([1, 2, 2, 3, 3, 3, 4, 5]), chance.choice(DTYPES)
    elements = 8192 * 384 ** chance.random() / np.dtype(dtype).itemsize
    chunks = [round(side) for side in split(chance, elements, ndim)]
    if ndim > 2 and chance.random() < 0.5:
        chunks = [1, *[round(side) for side in split(chance, elements, ndim - 1)]]
    counts = split(chance, min(ARRAY_BYTES / elements / np.dtype(dtype).itemsize, MOST_CHUNKS), ndim)
    shape = tuple(math.ceil(side * count) for side, count in zip(chunks, counts))
    shards = tuple(side * math.ceil(count ** chance.uniform(0.4, 0.9)) for side, count in zip(chunks, counts))
    return Layout(
        shape, tuple(chunks), dtype, chance.choice(CODECS), shards if chance.random() < 0.4 else None
    )


def boxes(layout, size, step=1, cost=1):
    """As many boxes of a size as touch about the whole array once, and 300 at most."""
    touched = math.prod(
        min(n + side - 1, length) for n, side, length in zip(size, layout.chunks, layout.shape)
    )
    return windows(min(max(math.prod(layout.shape) // (touched * cost), 4), 300), size, step)


def patch(chance, layout):
    return [
        min(math.ceil(side * chance.uniform(0.2, 1.8)), n) for side, n in zip(layout.chunks, layout.shape)
    ]


def plane(chance, layout):
    size = list(layout.shape)
    size[chance.randrange(len(size))] = 1
    return size


def slabs(layout):
    depth = (layout.shards or layout.chunks)[0]
    return lambda shape: [(slice(at, min(at + depth, shape[0])),) for at in range(0, shape[0], depth)]


def strided(chance, layout):
    key = tuple(slice(0, n, chance.randint(2, 4)) for n in layout.shape)
    return lambda _: [key]


def listed(chance, layout):
    rows = chance.sample(range(layout.shape[0]), min(layout.shape[0] // 8 + 1, 2000))
    return lambda _: [np.array(rows)]


KINDS = {
    "read whole": lambda c, a: Case("read", a),
    "read patches": lambda c, a: Case("read", a, boxes(a, patch(c, a)), threads=c.choice([1, 4])),
    "read planes": lambda c, a: Case("read", a, boxes(a, plane(c, a))),
    "read lines": lambda c, a: Case("read", a, boxes(a, [a.shape[0], *[1] * (len(a.shape) - 1)])),
    "read chunks": lambda c, a: Case("read", a, boxes(a, a.chunks, a.chunks), threads=c.choice([1, 4])),
    "read strided": lambda c, a: Case("read", a, strided(c, a)),
    "read listed rows": lambda c, a: Case("read", a, listed(c, a)),
    "read points": lambda c, a: Case("read", a, scattered(10 ** c.randint(2, 5))),
    "write whole": lambda c, a: Case("write", a),
    "write slabs": lambda c, a: Case("write", a, slabs(a), threads=c.choice([1, 4])),
    "update patches": lambda c, a: Case("update", a, boxes(a, patch(c, a), cost=20 if a.shards else 3)),
}


def draw(seed, each=3):
    """Cases by name. The same seed gives the same ones."""
    chance, cases = random.Random(seed), {}
    for kind, make in [*KINDS.items()] * each:
        case = make(chance, a := layout(chance))
        kibibytes = math.prod(a.chunks) * np.dtype(a.dtype).itemsize >> 10
        marks = ", shards" * bool(a.shards) + ", 4 threads" * (case.threads > 1)
        cases[f"{kind}: {len(a.shape)}-d, {a.codec or 'raw'}, {kibibytes} KiB{marks}"] = case
    return cases
