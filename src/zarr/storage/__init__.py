"""The stores, and `StorePath`, a place inside one."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from zarr.storage.local.store import LocalStore
from zarr.storage.memory import MemoryStore
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike
from zarr.storage.url_pipeline import PipelineContext, PipelineSegment, URLPipeline
from zarr.storage.wrapper import WrapperStore

if TYPE_CHECKING:
    from zarr.storage.cache import CacheStore
    from zarr.storage.gpu_memory import GpuMemoryStore
    from zarr.storage.logging_store import LoggingStore
    from zarr.storage.managed import ManagedMemoryStore
    from zarr.storage.remote.fsspec_store import FsspecStore
    from zarr.storage.remote.object_store import ObjectStore
    from zarr.storage.zip.store import ZipStore

__all__ = [
    "CacheStore",
    "FsspecStore",
    "GpuMemoryStore",
    "LocalStore",
    "LoggingStore",
    "ManagedMemoryStore",
    "MemoryStore",
    "ObjectStore",
    "PipelineContext",
    "PipelineSegment",
    "StoreLike",
    "StorePath",
    "URLPipeline",
    "WrapperStore",
    "ZipStore",
]

# Imported on first use, to keep `import zarr` quick.
_MODULES = {
    "CacheStore": "cache",
    "FsspecStore": "remote.fsspec_store",
    "GpuMemoryStore": "gpu_memory",
    "LoggingStore": "logging_store",
    "ManagedMemoryStore": "managed",
    "ObjectStore": "remote.object_store",
    "ZipStore": "zip.store",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
