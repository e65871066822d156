"""The format 3 array documents parsed lately. Arrays of one dataset tend to differ only in attributes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from zarr.dtype import data_type_registry
from zarr.registry import get_chunk_key_encoding_class, get_codec_class

T = TypeVar("T")

_MOST_ENTRIES = 256
_LONGEST_KEY = 4096
_encode = json.JSONEncoder().encode


def nested_codecs(codecs: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The JSON of each codec, followed by that of those inside it: first the chunks', then the index's."""
    for codec in codecs:
        yield codec
        if codec["name"] == "sharding_indexed":
            for key in ("codecs", "index_codecs"):
                yield from nested_codecs(codec["configuration"].get(key, ()))


class RecentDocuments(Generic[T]):
    """Results by document. One counts only while the names in it still stand for the same classes."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[T, list[str], str, list[type]]] = {}

    @staticmethod
    def key(document: dict[str, Any]) -> str | None:
        """All of a document but its attributes. None if it is not worth keeping, or not safe to."""
        try:
            key = _encode({**document, "attributes": None})
        except (TypeError, ValueError):
            return None
        # Whether an optional extension is passed over depends on what is installed, and pickle on a setting.
        return None if len(key) > _LONGEST_KEY or "must_understand" in key or "pickle" in key else key

    def get(self, key: str) -> T | None:
        """The result that was kept, if it still holds."""
        if (entry := self._entries.get(key)) is None:
            return None
        result, codec_names, key_encoding, classes = entry
        return result if _classes(codec_names, key_encoding) == classes else None

    def put(self, key: str, result: T, codecs: Iterable[dict[str, Any]], key_encoding: Any) -> None:
        """Keep a result, which came from this JSON of codecs and of a chunk key encoding."""
        if len(self._entries) >= _MOST_ENTRIES:
            self._entries.clear()
        names = [codec["name"] for codec in nested_codecs(codecs)]
        encoding_name = key_encoding if isinstance(key_encoding, str) else key_encoding["name"]
        self._entries[key] = (result, names, encoding_name, _classes(names, encoding_name))


def _classes(codec_names: list[str], key_encoding: str) -> list[type]:
    codecs = map(get_codec_class, codec_names)
    return [*codecs, get_chunk_key_encoding_class(key_encoding), *data_type_registry.contents.values()]
