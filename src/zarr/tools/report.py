"""What `verify` found."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, NamedTuple

from zarr.display.text import printable

_REGIONS_SHOWN = 10


class Problem(NamedTuple):
    """One finding. `key` is the key in the store, and `chunk` the place of an inner chunk in its shard."""

    kind: Literal[
        "chunk", "metadata", "consolidated", "unfinished", "dimension", "absent", "differs", "stray"
    ]
    key: str
    message: str
    chunk: tuple[int, ...] | None = None

    def __str__(self) -> str:
        inner = "" if self.chunk is None else f", inner chunk {self.chunk}"
        return f"{self.kind}: {self.key or '/'}{inner}: {self.message}"


@dataclasses.dataclass
class Report:
    """The result of `zarr.verify`. It is true if it is `ok`.

    Attributes:
        problems: Each damaged chunk, bad metadata file, stale consolidated entry, unfinished copy,
            dimension with two lengths and stray key; and if that was asked, each array that lacks chunks,
            and each difference from the source.
        limits: What could not be checked, and why.
        arrays: The number of arrays checked.
        chunks: The number of stored chunks found, in shards or on their own.
        nbytes: Their stored size.
        absent: The number of chunks that are not stored, and so read as the fill value.
        absent_regions: Where those are: by the path of each array that has any, keys to index it with.
    """

    problems: list[Problem] = dataclasses.field(default_factory=list)
    limits: list[str] = dataclasses.field(default_factory=list)
    arrays: int = 0
    chunks: int = 0
    nbytes: int = 0
    absent: int = 0
    absent_regions: dict[str, list[tuple[slice, ...]]] = dataclasses.field(default_factory=dict)

    @property
    def damage(self) -> list[Problem]:
        """The problems that affect a reader: all but the stray keys."""
        return [problem for problem in self.problems if problem.kind != "stray"]

    @property
    def ok(self) -> bool:
        """Whether no damage was found."""
        return not self.damage

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        damaged = len(self.damage)
        summary = (
            f"{'ok' if self.ok else 'DAMAGED'}: arrays {self.arrays:,}, chunks {self.chunks:,}, "
            f"absent {self.absent:,}, bytes {self.nbytes:,}, faults {damaged:,}, "
            f"stray keys {len(self.problems) - damaged:,}"
        )
        absent = (f"not stored: /{path} {_spelled(regions)}" for path, regions in self.absent_regions.items())
        lines = [*self.problems, *absent, *(f"limit: {limit}" for limit in self.limits), summary]
        return "\n".join(map(printable, lines))

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON. A region is a start and a stop for each axis."""
        regions = {
            path: [[[axis.start, axis.stop] for axis in region] for region in regions]
            for path, regions in self.absent_regions.items()
        }
        problems = [problem._asdict() for problem in self.problems]
        return {"ok": self.ok, **vars(self), "problems": problems, "absent_regions": regions}


def _spelled(regions: list[tuple[slice, ...]]) -> str:
    keys = (", ".join(f"{axis.start}:{axis.stop}" for axis in region) for region in regions[:_REGIONS_SHOWN])
    more = len(regions) - _REGIONS_SHOWN
    return ", ".join(f"[{key or '...'}]" for key in keys) + f" and {more:,} more regions" * (more > 0)
