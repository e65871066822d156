"""Re-exports, for packages written for zarr-python."""

from zarr.compat.indexers import (
    BasicIndexer,
    BasicSelection,
    OrthogonalIndexer,
    Selection,
    SelectorTuple,
)
from zarr.dtype.common import is_integer
from zarr.indexing.projections import ChunkProjection, Indexer
from zarr.nodes.array_indexers import AsyncOIndex, AsyncVIndex

__all__ = [
    "AsyncOIndex",
    "AsyncVIndex",
    "BasicIndexer",
    "BasicSelection",
    "ChunkProjection",
    "Indexer",
    "OrthogonalIndexer",
    "Selection",
    "SelectorTuple",
    "is_integer",
]
