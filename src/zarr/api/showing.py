"""The older way to ask for a group's tree."""

from __future__ import annotations

from zarr.display.tree import Tree
from zarr.errors import ZarrDeprecationWarning
from zarr.nodes.async_group import AsyncGroup
from zarr.nodes.caller_warnings import warn
from zarr.nodes.group import Group


async def tree(grp: AsyncGroup | Group, expand: bool | None = None, level: int | None = None) -> Tree:
    """The older spelling of `Group.tree`."""
    warn("zarr.tree is deprecated. Use Group.tree instead.", ZarrDeprecationWarning)
    await grp.store_path.ready()
    return await (grp._async_group if isinstance(grp, Group) else grp).tree(expand, level)
