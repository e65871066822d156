"""The errors and warnings that this library raises."""

from __future__ import annotations

from typing import ClassVar


class BaseZarrError(ValueError):
    """The base of most errors. Takes a message, or the values that fill the class's template."""

    _template: ClassVar[str] = ""

    def __init__(self, *args: object) -> None:
        fills_template = len(args) > 1 and len(args) == self._template.count("{")
        super().__init__(*((self._template.format(*args),) if fills_template else args))


class NodeNotFoundError(BaseZarrError, FileNotFoundError):
    """There is no array or group at a path."""


class ArrayNotFoundError(NodeNotFoundError):
    """There is no array at a path."""

    _template = "No array found in store {!r} at path {!r}"


class GroupNotFoundError(NodeNotFoundError):
    """There is no group at a path."""

    _template = "No group found in store {!r} at path {!r}"


class ContainsArrayError(BaseZarrError):
    """An array is in the way."""

    _template = "An array exists in store {!r} at path {!r}."


class ContainsGroupError(BaseZarrError):
    """A group is in the way."""

    _template = "A group exists in store {!r} at path {!r}."


class ContainsArrayAndGroupError(BaseZarrError):
    """A path has the metadata of both an array and a group."""

    _template = "Store {!r} has both .zarray and .zgroup at path {!r}. Remove the one that is wrong."


class MetadataValidationError(BaseZarrError):
    """Metadata is malformed, or past one of the limits."""

    _template = "Invalid value for {!r}. Expected {!r}. Got {!r}."


class NodeTypeValidationError(MetadataValidationError):
    """A group was found where an array was expected, or the reverse."""


class UnknownCodecError(BaseZarrError):
    """No codec is registered under a name."""


class PickleCodecDisabledError(BaseZarrError):
    """Data needs the pickle codec, which can run any code, and it has not been allowed."""


class URLPipelineError(BaseZarrError):
    """A URL pipeline is malformed, or has a stage that nothing opens."""


class ChunkNotFoundError(BaseZarrError):
    """A chunk is absent while `array.read_missing_chunks` is off."""


class CorruptChunkError(BaseZarrError):
    """A stored chunk or shard cannot be decoded. The message names the array and the key."""


class StaleArrayError(BaseZarrError):
    """The array was replaced, removed or resized since this handle was opened. Open it again."""


class WriteConflictError(OSError):
    """Another writer changed a key between a read and the conditional write that followed it."""


class CopyError(RuntimeError):
    """A copy cannot go ahead: something exists at its destination, or its source has gone."""


class DataTypeValidationError(ValueError):
    """A dtype, or its JSON, is not one that a data type class stands for."""


class ArrayIndexError(IndexError):
    """An index array has the wrong shape or type."""


class BoundsCheckError(IndexError):
    """An index is outside the array."""


class NegativeStepError(IndexError):
    """A slice of blocks runs backwards."""


class VindexInvalidSelectionError(IndexError):
    """A selection is neither coordinates nor a mask."""


class ZarrUserWarning(UserWarning):
    """Something is probably not what the caller meant."""


class ZarrRuntimeWarning(RuntimeWarning):
    """Something doubtful happened at run time."""


class ZarrDeprecationWarning(DeprecationWarning):
    """A spelling is outdated. The message names today's."""


class ZarrFutureWarning(FutureWarning):
    """A behaviour may change."""


class UnstableSpecificationWarning(ZarrFutureWarning):
    """What is being written has no specification, so other implementations may not read it."""
