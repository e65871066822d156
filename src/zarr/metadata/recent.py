"""The array documents parsed lately. Arrays of one dataset tend to differ only in attributes."""

from __future__ import annotations

import json
import marshal
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from zarr.dtype import data_type_registry
from zarr.metadata.array import BaseArrayMetadata
from zarr.metadata.fields import parse_attributes

M = TypeVar("M", bound=BaseArrayMetadata)
# Looks up again what the names in a document stand for.
Lookup: TypeAlias = Callable[[], list[Any]]

_MOST_ENTRIES = 256
_LONGEST_DOCUMENT = 4096


def nested_codecs(codecs: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The JSON of each codec, followed by that of those inside it: first the chunks', then the index's."""
    for codec in codecs:
        yield codec
        if codec["name"] == "sharding_indexed":
            for key in ("codecs", "index_codecs"):
                yield from nested_codecs(codec["configuration"].get(key, ()))


class RecentDocuments(Generic[M]):
    """Metadata by document. An entry counts only while the names in it still stand for the same classes.

    Args:
        parse: Makes the metadata of a document.
        lookup_for: Makes the `Lookup` of a document and its metadata.
    """

    def __init__(
        self, parse: Callable[[dict[str, Any]], M], lookup_for: Callable[[dict[str, Any], M], Lookup]
    ) -> None:
        self._parse, self._lookup_for = parse, lookup_for
        self._entries: dict[bytes, tuple[M, Lookup, list[Any]]] = {}

    def parse(self, document: dict[str, Any]) -> M:
        """The metadata of a document that has "attributes"."""
        bare = {**document, "attributes": None}
        try:
            # Unlike `==`, this tells 1 from True and 0.0 from -0.0, and it is far quicker than JSON.
            key = marshal.dumps(bare, 2)
        except ValueError:
            return self._parse(document)
        entry = self._entries.get(key)
        if entry is None or _classes(entry[1]) != entry[2]:
            if not _can_be_kept(bare):
                return self._parse(document)
            if len(self._entries) >= _MOST_ENTRIES:
                self._entries.clear()
            lookup = self._lookup_for(bare, known := self._parse(bare))
            entry = self._entries[key] = (known, lookup, _classes(lookup))
        # Each caller gets its own copy of all that can be changed in place, as a record can.
        fill_value = vars(entry[0])["fill_value"]
        fill_value = fill_value.copy() if isinstance(fill_value, np.void) else fill_value
        return entry[0].with_fields(
            attributes=parse_attributes(document["attributes"]), fill_value=fill_value
        )


def _can_be_kept(document: dict[str, Any]) -> bool:
    try:
        text = json.dumps(document)
    except (TypeError, ValueError):
        return False
    # How these parse can change: an optional extension may get installed, and pickle may get allowed.
    return len(text) <= _LONGEST_DOCUMENT and "must_understand" not in text and "pickle" not in text


def _classes(lookup: Lookup) -> list[Any]:
    return [*lookup(), *data_type_registry.contents.values()]
