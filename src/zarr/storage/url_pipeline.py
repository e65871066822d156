"""URL pipelines as values: "s3://bucket/a.zip|zip:path|zarr3:" is a root, an adapter and a format."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Self

from zarr.errors import URLPipelineError
from zarr.registry import URL_SCHEME
from zarr.storage.path import StorePath
from zarr.typedefs import AccessModeLiteral

_MOST_STAGES = 32


def _shown(stage: str) -> str:
    """A stage without the user, the password and the query, which may be secret."""
    return re.sub(r"(?s)\?.*", "?…", re.sub(r"//[^/?]*@", "//…@", stage))


@dataclass(frozen=True, kw_only=True, repr=False)
class PipelineSegment:
    """One stage of a pipeline, `scheme:body?query`.

    Args:
        scheme: In lower case.
        body: What follows the colon, still percent-encoded.
        query: What follows the question mark, or None if there is none.

    Raises:
        URLPipelineError: The parts would not read back as this one stage.
    """

    scheme: str
    body: str
    query: str | None

    def __post_init__(self) -> None:
        if not all(isinstance(part, str) for part in (self.scheme, self.body, self.query or "")):
            raise TypeError("The scheme, body and query of a PipelineSegment are strings.")
        if not URL_SCHEME.fullmatch(self.scheme):
            raise URLPipelineError(
                f"{_shown(self.scheme)!r} is not a URL scheme in lower case. In a name, write '|' as %7C."
            )
        if "?" in self.body or "|" in self.url or "#" in self.url:
            raise URLPipelineError(
                f"In the stage {_shown(self.url)!r}, write ?, | and # as %3F, %7C and %23."
            )

    @property
    def url(self) -> str:
        """The stage as text."""
        return f"{self.scheme}:{self.body}" + ("" if self.query is None else f"?{self.query}")

    def __repr__(self) -> str:
        return f"PipelineSegment({_shown(self.url)!r})"


@dataclass(frozen=True, repr=False)
class URLPipeline:
    """Stages that lead to a store, each opened inside the one before. It is taken wherever a store is.

    Args:
        segments: From 1 to 32 stages. The first is a URL.

    Raises:
        URLPipelineError: There are too few or too many stages, or the first is a Windows path.
    """

    segments: tuple[PipelineSegment, ...]

    def __post_init__(self) -> None:
        stages: Any = self.segments
        if not (isinstance(stages, tuple) and all(isinstance(s, PipelineSegment) for s in stages)):
            raise TypeError("A URLPipeline takes a tuple of PipelineSegments. For a string, use from_url.")
        if not 1 <= len(stages) <= _MOST_STAGES:
            raise URLPipelineError(f"A URL pipeline has from 1 to {_MOST_STAGES} stages, not {len(stages)}.")
        if len(stages[0].scheme) == 1 and stages[0].body.startswith(("/", "\\")):
            raise URLPipelineError(f"{self!r} starts with a drive. Write it as 'file:///C:/folder'.")

    @classmethod
    def from_url(cls, url: str) -> Self:
        """The pipeline that a string spells. Raises URLPipelineError if it is malformed."""
        if not isinstance(url, str):
            raise TypeError(f"A URL pipeline is a string, got a {type(url).__name__}.")
        stages = url.split("|")
        shown = "|".join(map(_shown, stages))
        if not all(stages):
            raise URLPipelineError(f"The URL pipeline {shown!r} has an empty stage. Remove the stray '|'.")
        if not re.match(rf"(?i){URL_SCHEME.pattern}:", url):
            raise URLPipelineError(f"{shown!r} does not start with a URL. Write a path as 'file:///folder'.")
        segments = []
        for stage in stages:
            start, mark, query = stage.partition("?")
            scheme, _, body = start.partition(":")
            segments.append(PipelineSegment(scheme=scheme.lower(), body=body, query=query if mark else None))
        return cls(tuple(segments))

    def __str__(self) -> str:
        return "|".join(segment.url for segment in self.segments)

    def __repr__(self) -> str:
        return f"URLPipeline({'|'.join(_shown(segment.url) for segment in self.segments)!r})"


@dataclass(frozen=True, eq=False)
class PipelineContext:
    """What an adapter is told beside its own stage.

    Args:
        preceding: The stages before it. There are none if it is the first.
        mode: The mode in which the pipeline is being opened, if one was given.
        storage_options: The options that were passed. They apply to the first stage.
    """

    preceding: tuple[PipelineSegment, ...]
    mode: AccessModeLiteral | None
    storage_options: dict[str, Any] | None = field(repr=False)

    @property
    def read_only(self) -> bool:
        """Whether the mode is "r"."""
        return self.mode == "r"

    @property
    def preceding_url(self) -> str:
        """The stages before, as text."""
        return "|".join(segment.url for segment in self.preceding)

    async def resolve_preceding(self) -> StorePath:
        """The place that the stages before lead to. Raises URLPipelineError if there are none."""
        from zarr.storage.stages import open_stages

        if not self.preceding:
            raise URLPipelineError("This stage is the first of its pipeline, and needs a URL before it.")
        place = await open_stages(self.preceding, self.mode, self.storage_options)
        return await StorePath.open(place.store, place.path, "r" if self.read_only else None)
