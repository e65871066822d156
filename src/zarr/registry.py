"""Finding plug-ins by name: codecs, pipelines, buffers, chunk key encodings and URL adapters.

A class gets here by a `register_*` call, by an entry point, or as one of the built-in defaults.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import threading
import warnings
from collections import defaultdict
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from zarr.errors import UnknownCodecError, ZarrUserWarning
from zarr.settings import CODECS, BadConfigError, config, setting

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint, EntryPoints

    from zarr.abc.buffer import Buffer, NDBuffer
    from zarr.abc.codec import Codec, CodecPipeline
    from zarr.abc.numcodec import Numcodec
    from zarr.typedefs import ZarrFormat

T = TypeVar("T")

URL_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*")
# The stages that end a URL pipeline, with the format that each asks for.
FORMAT_SCHEMES: dict[str, ZarrFormat | None] = {"zarr2": 2, "zarr3": 3, "zarr": None, "auto": None}
_OWN_SCHEMES = frozenset({"file", "memory", *FORMAT_SCHEMES})

_PACKAGES = {"azure": "azure-identity", "cupy": "'cupy-cuda12x[ctk]'", "google": "'google-auth[requests]'"}

_BUILT_IN = {
    "zarr.buffer.cpu.Buffer": "zarr.buffer.cpu.Buffer",
    "zarr.buffer.cpu.NDBuffer": "zarr.buffer.cpu.NDBuffer",
    "zarr.buffer.gpu.Buffer": "zarr.buffer.gpu.Buffer",
    "zarr.buffer.gpu.NDBuffer": "zarr.buffer.gpu.NDBuffer",
    "zarr.core.codec_pipeline.BatchedCodecPipeline": "zarr.compat.pipeline.BatchedCodecPipeline",
    "zarr.core.codec_pipeline.FusedCodecPipeline": "zarr.compat.pipeline.FusedCodecPipeline",
    "default": "zarr.metadata.chunk_keys.DefaultChunkKeyEncoding",
    "v2": "zarr.metadata.chunk_keys.V2ChunkKeyEncoding",
}

# The packages that supply codecs, by the start of the codec's name.
_SUPPLIERS = {
    "imagecodecs": "imagecodecs",
    "gribscan": "gribscan",
    "grib": "kerchunk",
    "kerchunk": "kerchunk",
    "omfiles": "omfiles",
    "wavpack": "wavpack-numcodecs",
    "virtual_tiff": "virtual-tiff",
    "n5_": "zarr-n5",
    "pcodec": "pcodec",
    "zfpy": "zfpy",
    "msgpack2": "msgpack",
}


class Registry(dict[str, type[T]], Generic[T]):
    """Classes by name, with entry points that are loaded only when needed."""

    def __init__(self) -> None:
        super().__init__()
        self.lazy_load_list: list[EntryPoint] = []

    def register(self, cls: type[T], qualname: str | None = None) -> None:
        """Add `cls` under `qualname`, by default its module and name."""
        self[qualname or fully_qualified_name(cls)] = cls

    def lazy_load(self, use_entrypoint_name: bool = False) -> None:
        """Load the waiting entry points, under their own names or those of their classes."""
        while self.lazy_load_list:
            entry = self.lazy_load_list[-1]
            self.register(entry.load(), entry.name if use_entrypoint_name else None)
            del self.lazy_load_list[-1:]


_import_lock = threading.Lock()
_codecs: defaultdict[str, Registry[Any]] = defaultdict(Registry)
_others: defaultdict[str, Registry[Any]] = defaultdict(Registry)


def fully_qualified_name(cls: type) -> str:
    """The module and name of a class, as `zarr.config` spells it."""
    return f"{cls.__module__}.{cls.__qualname__}"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency. Raises ImportError with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = _PACKAGES.get(top := module.partition(".")[0], top)
        raise ModuleNotFoundError(
            f"{purpose} needs {top}, from the `{extra}` extra. Install it with: pip install {package}",
            name=error.name,
        ) from error


@functools.cache
def import_numcodecs() -> ModuleType:
    """Import numcodecs without its warning about the crc32c package, which we need for ourselves."""
    # Recorded, because it overrides filters. Locked, because `catch_warnings` is not for two threads at once.
    with _import_lock, warnings.catch_warnings(record=True):
        return importlib.import_module("numcodecs")


@functools.cache
def _installed_entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    found: Any = entry_points()
    # Python 3.11 gives a dict of groups.
    return type(found.select(group="zarr"))(e for group in found.groups for e in found.select(group=group))  # type: ignore[no-any-return]


def entry_points_of(kind: str) -> list[EntryPoint]:
    """The entry points in the group `zarr.<kind>`, and those named `kind` in the group `zarr`."""
    installed = _installed_entry_points()
    return [*installed.select(group=f"zarr.{kind}"), *installed.select(group="zarr", name=kind)]


@functools.cache
def _import_class(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


@functools.cache
def _codecs_named(name: str) -> Registry[Any]:
    installed, registry = _installed_entry_points(), _codecs[name]
    registry.lazy_load_list += installed.select(group="zarr.codecs", name=name)
    registry.lazy_load_list += installed.select(group=f"zarr.codecs.{name}")
    return registry


def _find(kind: str, name: str) -> Any:
    registry = _others[kind]
    if name not in registry:
        name = name.replace("zarr.core.buffer.", "zarr.buffer.")
        if name in _BUILT_IN:
            return _import_class(_BUILT_IN[name])
        registry.lazy_load_list += entry_points_of(kind)
        registry.lazy_load(use_entrypoint_name=kind == "chunk_key_encoding")
    if name not in registry:
        raise BadConfigError(
            f"No {kind.replace('_', ' ')} is registered as {name!r}. Install the package that "
            f"supplies it, or register it with zarr.registry. Registered by plug-ins: {sorted(registry)}"
        )
    return registry[name]


def _unknown_codec(name: object) -> UnknownCodecError:
    bare = str(name).removeprefix("numcodecs.")
    package = next((package for start, package in _SUPPLIERS.items() if bare.startswith(start)), None)
    source = f"It comes from {package}: pip install {package}, and register its codecs if it does not."
    way_out = source if package else "Install or register it."
    return UnknownCodecError(f"Unknown codec {name!r}. {way_out}")


def register_codec(key: str, codec_cls: type[Codec], *, qualname: str | None = None) -> None:
    """Offer `codec_cls` for the format 3 codec named `key`.

    Where several classes share a name, the setting `codecs.<key>` chooses among them by `qualname`.
    """
    _codecs[key].register(codec_cls, qualname)


def get_codec_class(key: str, reload_config: bool = False) -> type[Codec]:
    """The class of the format 3 codec named `key`.

    Raises UnknownCodecError if there is none, and BadConfigError if the configured one is absent.
    """
    if reload_config:
        config.refresh()
    chosen = config.config.get("codecs", CODECS).get(key, CODECS.get(key))
    found: type[Codec]
    if chosen is not None and chosen == CODECS.get(key):
        found = _codecs[key].get(chosen) or _import_class(chosen)
        return found
    candidates = _codecs_named(key)
    candidates.lazy_load()
    if not candidates:
        raise _unknown_codec(key)
    if chosen is None:
        chosen = list(candidates)[-1]
        if len(candidates) > 1:
            message = f"Several classes offer the codec {key!r}; using {chosen}. Choose with `codecs.{key}`."
            warnings.warn(message, ZarrUserWarning, stacklevel=2)
    if chosen not in candidates:
        raise BadConfigError(f"The setting codecs.{key} names {chosen!r}, not one of {sorted(candidates)}.")
    found = candidates[chosen]
    return found


def get_numcodec(data: Mapping[str, Any]) -> Numcodec:
    """The numcodecs codec that a format 2 configuration describes. Raises UnknownCodecError."""
    numcodecs, name = import_numcodecs(), str(data.get("id"))
    if name.startswith("imagecodecs_") and name not in numcodecs.registry.codec_registry:
        # imagecodecs has no entry points, and leaves the registering to its users.
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("imagecodecs.numcodecs").register_codecs([name], verbose=False)
    try:
        codec: Numcodec = numcodecs.get_codec(dict(data))
    except numcodecs.errors.UnknownCodecError:
        raise _unknown_codec(data.get("id")) from None
    return codec


def register_pipeline(pipe_cls: type[CodecPipeline]) -> None:
    """Let the setting `codec_pipeline.path` name this class."""
    _others["codec_pipeline"].register(pipe_cls)


def get_pipeline_class(reload_config: bool = False) -> type[CodecPipeline]:
    """The class that the setting `codec_pipeline.path` names. Raises BadConfigError."""
    if reload_config:
        config.refresh()
    found: type[CodecPipeline] = _find("codec_pipeline", setting("codec_pipeline", "path"))
    return found


def register_buffer(cls: type[Buffer], qualname: str | None = None) -> None:
    """Let the setting `buffer` name this class."""
    _others["buffer"].register(cls, qualname)


def get_buffer_class(reload_config: bool = False) -> type[Buffer]:
    """The class that the setting `buffer` names. Raises BadConfigError."""
    if reload_config:
        config.refresh()
    found: type[Buffer] = _find("buffer", setting("buffer"))
    return found


def register_ndbuffer(cls: type[NDBuffer], qualname: str | None = None) -> None:
    """Let the setting `ndbuffer` name this class."""
    _others["ndbuffer"].register(cls, qualname)


def get_ndbuffer_class(reload_config: bool = False) -> type[NDBuffer]:
    """The class that the setting `ndbuffer` names. Raises BadConfigError."""
    if reload_config:
        config.refresh()
    found: type[NDBuffer] = _find("ndbuffer", setting("ndbuffer"))
    return found


def register_chunk_key_encoding(key: str, cls: type[Any]) -> None:
    """Offer `cls` for the chunk key encoding named `key`."""
    _others["chunk_key_encoding"].register(cls, key)


def get_chunk_key_encoding_class(key: str) -> type[Any]:
    """The class of the chunk key encoding named `key`. Raises BadConfigError if there is none."""
    found: type[Any] = _find("chunk_key_encoding", key)
    return found


def register_url_adapter(scheme: str, cls: type[Any]) -> None:
    """Have `cls` open the stages of URL pipelines that have this scheme, in place of any other class.

    Raises ValueError if the scheme is malformed, or is "file", "memory" or that of a format.
    """
    scheme, adapters = scheme.lower(), _others["url_adapters"]
    if not URL_SCHEME.fullmatch(scheme) or scheme in _OWN_SCHEMES:
        raise ValueError(f"The URL scheme {scheme!r} is malformed or reserved. Use one like 'vendor.name'.")
    if adapters.get(scheme, cls) is not cls:
        message = f"{fully_qualified_name(cls)} replaces another adapter for '{scheme}:'."
        warnings.warn(message, ZarrUserWarning, stacklevel=2)
    adapters.register(cls, scheme)


def get_url_adapter(scheme: str) -> type[Any] | None:
    """The plug-in for a scheme of URL pipelines, if there is one. No other is imported."""
    adapters = _others["url_adapters"]
    if scheme not in adapters and scheme not in _OWN_SCHEMES:
        for entry in _installed_entry_points().select(group="zarr.url_adapters"):
            if entry.name.lower() == scheme:
                return adapters.setdefault(scheme, entry.load())
    return adapters.get(scheme)
