"""Opening the stages of a URL pipeline."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

from zarr.errors import URLPipelineError
from zarr.registry import FORMAT_SCHEMES, get_url_adapter
from zarr.runtime import driver
from zarr.storage import local_paths
from zarr.storage.local.store import LocalStore
from zarr.storage.path import StorePath
from zarr.storage.remote.credentials import NoCredentials
from zarr.storage.url_pipeline import PipelineContext, PipelineSegment, URLPipeline
from zarr.typedefs import AccessModeLiteral

Stages = tuple[PipelineSegment, ...]


def parse(url: str) -> URLPipeline:
    """A pipeline, also from Neuroglancer's older spelling, "zarr2://gs://bucket/a"."""
    if older := re.match(r"(zarr[23]?)://(.+)", url):
        url = f"{older[2]}|{older[1]}:"
    return URLPipeline.from_url(url)


async def open_pipeline(
    pipeline: URLPipeline, mode: AccessModeLiteral | None, options: dict[str, Any] | None
) -> StorePath:
    """The place that a pipeline leads to, with the format that it names. The mode is not yet applied."""
    stages, last = pipeline.segments, pipeline.segments[-1]
    names_format = last.scheme in FORMAT_SCHEMES and len(stages) > 1
    inner = _path_in(last) if names_format else ""
    stages = stages[:-1] if names_format else stages
    # All are checked first, so that a mistake opens nothing.
    for number, stage in enumerate(stages):
        if stage.scheme in FORMAT_SCHEMES:
            raise URLPipelineError(f"In {pipeline!r}, '{stage.scheme}:' must come last, and after a URL.")
        if number and stage.scheme != "zip" and get_url_adapter(stage.scheme) is None:
            raise URLPipelineError(
                f"Unknown stage '{stage.scheme}:' in {pipeline!r}. Built in are zip:, zarr2: and zarr3:; "
                "others come from plug-ins. In a name, write '|' as %7C."
            )
    try:
        place = await open_stages(stages, mode, options, archives=True) / inner
    except NoCredentials:
        # URL pipelines are mostly copied from viewers of public data, which needs no credentials.
        place = await open_stages(stages, mode, {**(options or {}), "anon": True}, archives=True) / inner
    place.zarr_format = FORMAT_SCHEMES[last.scheme] if names_format else None
    return place


async def open_stages(
    stages: Stages, mode: AccessModeLiteral | None, options: dict[str, Any] | None, *, archives: bool = False
) -> StorePath:
    """The place that stages lead to. With `archives`, a lone URL may be a zip archive by its name."""
    last, context = stages[-1], PipelineContext(stages[:-1], mode, options)
    if (adapter := get_url_adapter(last.scheme)) is not None:
        await driver.use_loop()
        place = await adapter.open_pipeline_segment(last, context)
        if not isinstance(place, StorePath):
            raise TypeError(
                f"The adapter for '{last.scheme}:' gave a {type(place).__name__}, not a StorePath."
            )
        return place
    if len(stages) > 1:
        inner = _path_in(last)
        return await _open_zip(context) / inner
    if last.scheme == "file":
        path = _file_path(last, options)
        return (
            local_paths.place_at(path, mode)
            if archives
            else StorePath(LocalStore(path, read_only=mode == "r"))
        )
    from zarr.storage import urls

    if last.scheme == "memory":
        from zarr.storage.managed import ManagedMemoryStore

        local_paths.refuse_options(options, "memory")
        return StorePath(ManagedMemoryStore("", path=unquote(last.body), read_only=mode == "r"))
    try:
        if archives:
            return await urls.open_url(_root_url(last), options or {}, mode)
        return StorePath(urls.store_from_url(_root_url(last), options or {}, read_only=mode == "r"))
    except urls.UnknownScheme as error:
        raise URLPipelineError(str(error)) from None


async def _open_zip(context: PipelineContext) -> StorePath:
    (root, *others), mode, options = context.preceding, context.mode, context.storage_options
    is_plain_url = not others and get_url_adapter(root.scheme) is None
    if is_plain_url and root.scheme == "file":
        return StorePath(local_paths.archive_at(_file_path(root, options), mode))
    from zarr.storage import urls

    if is_plain_url and root.scheme != "memory":
        place = urls.file_at(_root_url(root), options or {})
    else:
        place = await context.resolve_preceding()
    return StorePath(await urls.open_archive(place, mode))


def _root_url(root: PipelineSegment) -> str:
    """A pipeline percent-encodes the names in a bucket, which a bucket's plain URL does not."""
    local_paths.check_address(root.url)
    if not root.body.startswith("//"):
        raise URLPipelineError(f"{root!r} is not a URL, so a pipeline cannot start with it.")
    return root.url if root.scheme in ("http", "https") else unquote(root.url)


def _file_path(root: PipelineSegment, options: dict[str, Any] | None) -> str:
    local_paths.refuse_options(options, "a file")
    if root.query is not None or not re.match(r"//(localhost)?/|/(?!/)", root.body):
        raise URLPipelineError(f"{root!r} must be an absolute path without a query, as in 'file:///folder'.")
    return local_paths.path_of_url(root.url)


def _path_in(stage: PipelineSegment) -> str:
    path = unquote(stage.body)
    if stage.query is not None or {".", ".."} & {*re.split(r"[/\\]", path)}:
        raise URLPipelineError(f"{stage!r} takes a path without '.', '..' or a query.")
    return path
