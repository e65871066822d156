"""Single-file OME-Zarr (OME-NGFF RFC-9): the order of its entries, and its comment."""

from __future__ import annotations

import json
from collections.abc import Mapping

from zarr.storage.zip.format import Entry


def is_ozx(target: object) -> bool:
    """Whether an archive's name asks for this layout."""
    return isinstance(target, str) and target.lower().endswith(".ozx")


def in_order(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The entries with all `zarr.json` first, level by level from the root's."""
    documents = [name for name in entries if name.rpartition("/")[2] == "zarr.json"]
    documents.sort(key=lambda name: (name.count("/"), name.split("/")))
    return {name: entries[name] for name in documents} | dict(entries)


def comment(entries: Mapping[str, Entry]) -> bytes:
    """The JSON that declares the image's version. Empty if the root is not that of an OME-Zarr image."""
    try:
        version = json.loads(entries["zarr.json"].read())["attributes"]["ome"]["version"]
    except (KeyError, TypeError, ValueError):
        return b""
    layout = {"centralDirectory": {"jsonFirst": True}}
    return json.dumps({"ome": {"version": str(version)[:64], "zipFile": layout}}).encode()
