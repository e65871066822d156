"""What the tools may put in an .ozx, which holds OME-Zarr 0.5 from its root on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from zarr.nodes.hierarchy.stored import read_metadata
from zarr.nodes.paths import is_in_ozx
from zarr.storage.path import StorePath


def check_root(place: StorePath, attributes: Mapping[str, Any]) -> None:
    """Raise ValueError if an .ozx would have no OME-Zarr at its root, with these attributes at a place."""
    if not is_in_ozx(place) or ("ome" in attributes and not place.path):
        return
    root = place.run(read_metadata(StorePath(place.store), 3, False))
    if root is None or "ome" not in root.attributes:
        raise ValueError(
            f"{place.store} is named as OME-Zarr in a single file, but its root would be no image, plate or "
            "collection of OME-Zarr 0.5, which is format 3. Name it .zip, or make an image with pyramid."
        )
