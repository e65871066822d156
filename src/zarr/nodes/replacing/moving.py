"""Moving a node within a store."""

from __future__ import annotations

import os

from zarr.engine import freshness
from zarr.engine.changes import changes
from zarr.errors import ContainsArrayError, ContainsGroupError, NodeNotFoundError
from zarr.metadata import GroupMetadata
from zarr.nodes.creating.creation import Creation
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.hierarchy.stored import Files
from zarr.nodes.paths import is_within, plain_folder
from zarr.nodes.replacing.filling import copy_in_place
from zarr.nodes.replacing.removal import check_removable, holds_data, remove_node
from zarr.runtime.driver import offload
from zarr.storage.path import StorePath


async def move_node(source: StorePath, dest: StorePath) -> None:
    """Move a node to a free path in the same store, and create the groups above that.

    On disk this is one rename. Elsewhere every key is copied before the first is removed.
    """
    check_removable(source)
    node = await Files(source).node(None, attributes=False)
    if node is None:
        raise NodeNotFoundError(f"Cannot move {source}: there is no array or group there.")
    if is_within(dest.path, source.path):
        raise ValueError(f"Cannot move {source.path!r} to {dest.path!r}, which is inside it.")
    if (other := await Files(dest).node(None, attributes=False)) is not None:
        error = ContainsArrayError if other.kind == "array" else ContainsGroupError
        raise error(f"Cannot move to {dest}: a node exists there. Delete it first, or choose another name.")
    if await holds_data(dest):
        raise FileExistsError(f"Cannot move to {dest}: other data exists there. Choose another name.")
    creation = Creation(dest.store, {dest.path: GroupMetadata(zarr_format=node.zarr_format)}, overwrite=False)
    await creation.check()
    added = [dest, *await creation.write_parents()]
    if (folder := plain_folder(source)) is not None:
        await dest.delete_dir()  # Empty folders may be left there.
        await freshness.wait_for_handles(dest)
        with changes.removing(source):
            await offload(os.rename, folder, plain_folder(dest))
        await update_consolidated(source, *added, zarr_format=None, members=True)
        return
    await copy_in_place(source, dest)
    # Readers of consolidated metadata go over to the new path before the chunks at the old one are removed.
    await update_consolidated(*added, zarr_format=None, members=True, removed=source)
    await remove_node(source)
