"""Telling whether stored objects have changed, so that a copy resumes only from an unchanged source."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Hashable, Iterable

from zarr.runtime.concurrent import map_concurrently
from zarr.storage.address import innermost
from zarr.storage.path import StorePath

_KEYS_AT_ONCE = 4096
_ABSENT = "absent"


def digest(parts: Iterable[object]) -> str:
    """A short name for these values."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(repr(part).encode(errors="backslashreplace"))
    return hashed.hexdigest()[:32]


async def version_of(place: StorePath, present: Iterable[str], possible: Iterable[str] = ()) -> str | None:
    """A name for the versions of keys below a place, from a look-up of each. None if they are unknown.

    The `present` keys are known to exist, and the `possible` ones may be absent.
    """
    # A cache would answer with the version of its copy, and another wrapper may fetch the whole value.
    store = innermost(place.store)

    async def look_up(name: str) -> Hashable:
        try:
            return await store.change_token_of((place / name).path)
        except (FileNotFoundError, PermissionError):
            # Some servers answer 403 for an absent key. If a chunk is really forbidden, reading it will say
            # so.
            return _ABSENT

    digests = []
    # A wrapper that renames keys would make all seem absent, and so unchanged.
    for names, unknown in ((iter(present), {None, _ABSENT}), (iter(possible), {None})):
        # One key first, so that a store without versions is asked only once.
        batch = [*itertools.islice(names, 1)]
        while batch:
            versions = await map_concurrently(look_up, batch)
            if not unknown.isdisjoint(versions):
                return None
            digests.append(digest(zip(batch, versions)))
            batch = [*itertools.islice(names, _KEYS_AT_ONCE)]
    return digest(digests)
