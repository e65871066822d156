"""What a service says of an object's version, and the condition that a put makes of it."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

# The user metadata of an object that holds `Stamp.writes`. Azure allows no dash in the name.
WRITES = "zarrwrites"
# S3 takes 5 GB in one put, and Azure a little more.
LARGEST_S3_PUT = 5 * 10**9


class Stamp(NamedTuple):
    """What a response says of the whole object. A file system may say nothing."""

    size: int | None = None
    etag: str | None = None
    generation: str | None = None
    modified: Hashable = None
    # The ids of the latest conditional puts, newest first, with dots between them.
    writes: str = ""

    @property
    def strong(self) -> bool:
        """Whether equal stamps prove equal bytes."""
        return bool(self.generation or (self.etag and not self.etag.startswith("W/")))

    @property
    def version(self) -> Hashable:
        """What tells this object from another under the same key, as far as anything does."""
        if self.strong:
            return self.etag, self.generation
        return None if self.size is None else tuple(self)

    @property
    def telling_version(self) -> Hashable:
        """The version, or None if it would miss a change that keeps the size."""
        return self.version if self.etag or self.generation or self.modified else None


class Condition(NamedTuple):
    """A put is made only if the key has the stamp `over`, or for None is absent. It stores `writes` too."""

    over: Stamp | None
    writes: str = ""

    @property
    def metadata(self) -> dict[str, str]:
        """The user metadata to store."""
        return {WRITES: self.writes} if self.writes else {}


def is_strong(version: Hashable) -> bool:
    """Whether this is the `version` of a stamp that is `strong`."""
    return isinstance(version, tuple) and len(version) == 2


def md5_in(version: Any) -> str | None:
    """The ETag in a stamp's `version`, if it has the form of an MD5. S3's often is that of the bytes."""
    etag = str(version[0]).strip('"').lower() if is_strong(version) else ""
    return etag if re.fullmatch("[0-9a-f]{32}", etag) else None
