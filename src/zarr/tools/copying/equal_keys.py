"""Remembering which versions of two keys hold the same bytes, so that an update need not read them.

For each pair of arrays, a file in the user's cache folder has a hash of each such pair of versions. A version
never comes to stand for other bytes, so an entry cannot go out of date. Without the file, bytes are compared.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Collection, Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from zarr.nodes.paths import local_folder
from zarr.runtime.machine import cache_folder
from zarr.storage.local.reading import SETTLED_NS
from zarr.storage.path import StorePath
from zarr.storage.remote.stamps import is_strong
from zarr.tools.sources.listing import Listing, digest, list_place
from zarr.tools.sources.locations import address
from zarr.tools.tasks.transfer import Receipts

_HASH_BYTES = 16
_UNUSED_SECONDS = 90 * 24 * 3600


class Version(NamedTuple):
    """A key's `size`, or 0 if that is unknown, and a `tag` that changes with its bytes, or None."""

    size: int
    tag: Hashable


def versions_in(listing: Listing) -> dict[str, Version]:
    """The version of each key. A time alone is none, since two changes can have the same."""
    place, access = listing.place, listing.place.store.traits.blocking
    if access is None or local_folder(place) is None:
        tags = {name: tag if is_strong(tag) else None for name, tag in zip(listing.sizes, listing.versions)}
    else:
        start = f"{place.path}/".lstrip("/")
        tags = {name: access.version(start + name) for name in listing.sizes}
        # A file has no version until the clock has moved on from its last change.
        if young := [name for name, tag in tags.items() if tag is None]:
            time.sleep(SETTLED_NS / 1e9)
            tags |= {name: access.version(start + name) for name in young}
    return {name: Version(size, tags[name]) for name, size in listing.sizes.items()}


class EqualKeys:
    """What is known of the keys below two places."""

    def __init__(self, source: StorePath, dest: StorePath) -> None:
        self._source, self._dest, folder = source, dest, cache_folder()
        self._file = folder and folder / "sync" / digest([address(source), address(dest)])

    def known(
        self, pairs: Mapping[str, str], old: Mapping[str, Version], new: Mapping[str, Version]
    ) -> set[str]:
        """The source's keys that are known to equal their partners, given the versions of each side."""
        data = b""
        with contextlib.suppress(OSError):
            if self._file is not None:
                data = self._file.read_bytes()
                os.utime(self._file)
        hashes = {data[at : at + _HASH_BYTES] for at in range(0, len(data), _HASH_BYTES)}
        return {name for name, other in pairs.items() if _hash(name, old.get(name), new.get(other)) in hashes}

    def remember(
        self,
        pairs: Mapping[str, str],
        before: Mapping[str, Version],
        sent: Receipts,
        compared: Mapping[str, Version],
    ) -> None:
        """Note that these keys are now equal, except those that have changed on either side meanwhile.

        Args:
            pairs: The name in the destination of each key of the source.
            before: The versions of the source's keys, before they were read.
            sent: The receipts of the destination's keys that were written.
            compared: The versions of the destination's keys that were found to be equal.
        """
        if self._file is None or not any(version.tag for version in before.values()):
            return
        # The work is done, and a fault here only makes the next update compare more.
        with contextlib.suppress(OSError):
            now = before
            # An ETag can come back, and so hide that other bytes were read in between.
            if local_folder(self._source) is None:
                now = versions_in(listing) if (listing := list_place(self._source)) else {}
            stored = versions_in(listing) if (listing := list_place(self._dest)) else {}
            stored = {
                name: version
                for name, version in stored.items()
                if compared.get(name) == version or _is_receipt_of(sent.get(name), version.tag)
            }
            unchanged = [name for name in pairs if now.get(name) == before.get(name)]
            hashes = [_hash(name, before.get(name), stored.get(pairs[name])) for name in unchanged]
            _save(self._file, [*filter(None, hashes)])


def _is_receipt_of(receipt: Hashable, tag: Any) -> bool:
    """A receipt is an ETag, or a file's inode, size and mtime. A rename changes the rest of its version."""
    if receipt is None or tag is None:
        return False
    return bool(str(tag[0]).strip('"') == str(receipt).strip('"') if is_strong(tag) else tag[1:4] == receipt)


def _hash(name: str, old: Version | None, new: Version | None) -> bytes | None:
    if old is None or new is None or old.tag is None or new.tag is None or old.size != new.size:
        return None
    return hashlib.blake2b(
        repr((name, *old, new.tag)).encode(errors="backslashreplace"), digest_size=_HASH_BYTES
    ).digest()


def _save(file: Path, hashes: Collection[bytes]) -> None:
    if not hashes:
        return
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(b"".join(hashes))
    os.replace(draft.name, file)
    _remove_unused(file.parent)


@functools.cache
def _remove_unused(folder: Path) -> None:
    for other in folder.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                other.unlink()
