"""How the common viewers are pointed at a URL."""

from __future__ import annotations

import json
from collections.abc import Sequence
from urllib.parse import quote

from zarr.metadata import GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.ome.versions import ome_of


def viewer_links(url: str, node: NodeMetadata, labels: Sequence[str]) -> dict[str, str]:
    """By the name of each viewer that shows such a node: its address, or for napari its command.

    `labels` are the paths of an image's label images.
    """
    ome = ome_of(node.attributes) if isinstance(node, GroupMetadata) else {}
    links = {}
    if "multiscales" in ome or not isinstance(node, GroupMetadata):
        source, kind = f"zarr{node.zarr_format}://{url}", "segmentation" if "image-label" in ome else "image"
        layers = [{"name": "image", "type": kind, "source": source}]
        layers += [
            {"name": path, "type": "segmentation", "source": f"{source}/{quote(path)}"} for path in labels
        ]
        state = json.dumps({"layers": layers}, separators=(",", ":"))
        links["Neuroglancer"] = f"https://neuroglancer-demo.appspot.com/#!{quote(state, safe=':/,')}"
    if ome:
        links["vizarr"] = f"https://hms-dbmi.github.io/vizarr/?source={url}"
        links["OME validator"] = f"https://ome.github.io/ome-ngff-validator/?source={url}"
        links["napari"] = f"napari --plugin napari-ome-zarr {url}"
    return links
