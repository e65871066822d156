"""What a package implements to add a stage to URL pipelines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zarr.storage.path import StorePath
    from zarr.storage.url_pipeline import PipelineContext, PipelineSegment

__all__ = ["URLPipelineAdapter"]


class URLPipelineAdapter(ABC):
    """Opens the stages that have one scheme.

    Offer it with `zarr.registry.register_url_adapter`, or by an entry point that is named after the scheme,
    in the group `zarr.url_adapters`.
    """

    @classmethod
    @abstractmethod
    async def open_pipeline_segment(cls, segment: PipelineSegment, context: PipelineContext) -> StorePath:
        """The place that a stage leads to. The caller applies the mode to it.

        Args:
            segment: The stage.
            context: The stages before it, which `context.resolve_preceding()` opens, and the options.
        """
