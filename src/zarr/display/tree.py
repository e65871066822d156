"""A hierarchy as a tree: drawn with lines in a terminal, and foldable in a notebook."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator

from zarr.display import markup
from zarr.display.text import escaped, printable, size
from zarr.metadata import ArrayMetadata, GroupMetadata
from zarr.metadata.meaning import dimension_names

# A tree with more members than this starts with its subgroups folded.
_MOST_UNFOLDED = 40


class Branch:
    """A node in a tree, with those of its members that are shown.

    Args:
        name: What the node is called.
        metadata: Its metadata, or the error that reading it gave.
    """

    def __init__(self, name: str, metadata: ArrayMetadata | GroupMetadata | Exception) -> None:
        self.name, self.metadata = name, metadata
        self.members: list[Branch] = []
        # How many further names the group holds. None if the tree was full before the group was listed.
        self.left_out: int | None = 0

    def walk(self) -> Iterator[Branch]:
        """This branch and all below it."""
        pending = [self]
        while pending:
            yield (branch := pending.pop())
            pending += branch.members


def named_shape(metadata: ArrayMetadata) -> str:
    """A shape such as "(time: 365, 720)"."""
    if not any(names := dimension_names(metadata)):
        return str(metadata.shape)
    axes = zip(names, metadata.shape)
    return f"({', '.join(f'{name}: {length}' if name else str(length) for name, length in axes)})"


class Tree:
    """What `Group.tree` returns. Print it, or leave it at the end of a notebook's cell."""

    def __init__(
        self, root: Branch, max_nodes: int, *, expand: bool | None = None, plain: bool = False
    ) -> None:
        self._root, self._plain = root, plain
        branches = list(root.walk())
        self._expand = len(branches) <= _MOST_UNFOLDED if expand is None else expand
        is_cut = any(branch.left_out != 0 for branch in branches)
        self._note = f"Truncated at max_nodes={max_nodes}. Pass a larger one to tree()." if is_cut else ""

    def __repr__(self) -> str:
        in_terminal = not self._plain and sys.stdout is not None and sys.stdout.isatty()
        lines = _lines(self._root, "", "", "\x1b[1m{}\x1b[0m" if in_terminal else "{}")
        return "".join(f"{line}\n" for line in (self._note, *lines) if line)

    def _repr_html_(self) -> str:
        return markup.frame(f"<b>{escaped(self._root.name)}</b>{self.members_html()}")

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def members_html(self) -> str:
        """The members of the root, for use inside another view."""
        note = self._note and markup.dim(self._note)
        return f'<div class="zarr-tree">{_members_html(self._root, self._expand)}</div>{note}'


def _rest(branch: Branch) -> str:
    return "…" if branch.left_out is None else f"… {branch.left_out:,} more"


def _lines(branch: Branch, lead: str, indent: str, style: str) -> Iterator[str]:
    metadata, line = branch.metadata, lead + style.format(printable(branch.name))
    if isinstance(metadata, Exception):
        line += f" (cannot be read: {printable(metadata)})"
    elif not isinstance(metadata, GroupMetadata):
        line += f" {metadata.shape} {printable(metadata.dtype.to_native_dtype())}"
    yield line
    for member in branch.members:
        last = member is branch.members[-1] and branch.left_out == 0
        fork, stem = ("└── ", "    ") if last else ("├── ", "│   ")
        yield from _lines(member, indent + fork, indent + stem, style)
    if branch.left_out != 0:
        yield f"{indent}└── {_rest(branch)}"


def _members_html(branch: Branch, expand: bool) -> str:
    parts = [_member_html(member, expand) for member in branch.members]
    if branch.left_out != 0:
        parts.append(f'<div class="zarr-leaf">{markup.dim(_rest(branch))}</div>')
    return f'<div class="zarr-members">{"".join(parts)}</div>'


def _member_html(branch: Branch, expand: bool) -> str:
    metadata, name = branch.metadata, escaped(branch.name)
    if isinstance(metadata, GroupMetadata):
        members = _members_html(branch, expand)
        return f"<details{' open' * expand}><summary><b>{name}</b></summary>{members}</details>"
    if isinstance(metadata, Exception):
        about = f"cannot be read: {metadata}"
    else:
        dtype = metadata.dtype.to_native_dtype()
        about = f"{named_shape(metadata)} · {dtype} · {size(math.prod(metadata.shape) * dtype.itemsize)}"
    return f'<div class="zarr-leaf">{name} {markup.dim(about)}</div>'
