"""All that the engine asks of a store. It has a blocking form and an awaited one.

The engine is written once, as coroutines over this interface. In the blocking form none of them ever
suspends, so they are stepped by whichever thread does the work, without an event loop.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Coroutine, Hashable, Iterable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

from zarr.abc.direct import DirectAccess, Draft
from zarr.abc.ranges import Extent
from zarr.codecs.chain import CodecChain
from zarr.engine.profiling import Counts
from zarr.runtime.scratch import Fresh, Scratch
from zarr.typedefs import BytesLike

T = TypeVar("T")
# The stored form of several chunks, with None for each that is absent.
Stored: TypeAlias = Sequence[BytesLike | None]
Encode: TypeAlias = Callable[[Scratch], Stored]
# `edit(draft, must_keep)` writes an object's new bytes to the draft and commits it. If the object ends up
# empty, it deletes the key instead, unless `must_keep` is true.
Edit: TypeAlias = Callable[[Draft, bool], None]
# What an edit keeps of the old object: "edge" is only what lies past the end of the array.
Kept: TypeAlias = Literal["nothing", "edge", "values"]


class AbsentError(Exception):
    """An object that was opened without a request turns out not to be there."""


class ReplacedError(Exception):
    """An object is not the version that earlier answers came from, or that it was assumed to be."""


class OpenObject(ABC):
    """One version of a stored object, to be read in parts. A read may raise either error above."""

    key: str
    # Either is None if it is not known, or not yet. Equal versions prove equal bytes.
    size: int | None
    version: Hashable | None
    # Ranges that are up to `gap` bytes apart are read as one range, of at most `most_merged` bytes.
    gap: int
    most_merged: int
    # Whether a read costs no more than a system call.
    reads_quickly = False

    @abstractmethod
    async def read(self, ranges: Sequence[Extent], scratch: Scratch) -> Sequence[BytesLike]:
        """The bytes of each range. One that reaches past the end is cut short."""

    @abstractmethod
    async def read_end(self, size: int) -> BytesLike:
        """The last `size` bytes, or all if there are fewer."""

    @abstractmethod
    async def read_all(self, most: int) -> BytesLike:
        """All the bytes. If there are more than `most`, some may be left out."""

    async def has_size(self, size: int) -> bool:
        """Whether there are exactly `size` bytes."""
        return self.size == size

    async def read_joined(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> BytesLike:
        """Ranges, one after the other: in `into`, a buffer of just their size, if that saves a copy."""
        found = await self.read([(start, start + size) for start, size in zip(starts, sizes)], Fresh())
        return found[0] if len(found) == 1 else b"".join(found)

    def assume(self, version: Hashable) -> bool:
        """Whether what was kept of this version may be used. `confirm` must follow."""
        return version == self.version

    async def confirm(self) -> None:
        """Make sure of the version that was assumed, unless a read has."""

    def close(self) -> None:
        """Let go of this version."""


class Objects(ABC):
    """The objects in one store."""

    # Whether the methods block. If not, they must be awaited on an event loop.
    blocks: bool
    # The store's direct access, if they do and the compiled executor may use it.
    access: DirectAccess | None = None
    # Where the requests are counted, while a profile is open.
    counts: Counts | None = None
    # How many decoded bytes are worth fetching together, even if one thread would not decode them all.
    fetch_bytes: int

    @abstractmethod
    async def each(
        self,
        work: Callable[[T], Coroutine[Any, Any, None]],
        items: Iterable[T],
        nbytes: int,
        *,
        shared: bool = True,
        nests: bool = False,
    ) -> None:
        """Do `work` for the items, several at a time.

        Args:
            work: What to do.
            items: They are taken lazily.
            nbytes: The memory that each needs while it runs.
            shared: Whether there is enough to compute for several threads.
            nests: Whether `work` calls `each` itself.
        """

    @abstractmethod
    async def compute(self, function: Callable[..., T], *args: Any, is_brief: bool = False) -> T:
        """Call a function that takes a while, or if it `is_brief` less than handing it over would."""

    @abstractmethod
    async def fetch(self, keys: Sequence[str], chain: CodecChain, scratch: Scratch) -> Stored:
        """Whole chunks, perhaps in the memory of `scratch`."""

    @abstractmethod
    def open(self, key: str, *, whole: bool = False, assumes: bool = True) -> OpenObject | None:
        """An object, or None if it is known to be absent.

        Args:
            key: Which.
            whole: Fetch it in one request, however it is read. It then cannot be replaced midway.
            assumes: Let `assume` go by a version that has not been seen yet.
        """

    def may_have_misread(self, keys: Sequence[str]) -> bool:
        """Whether objects that seemed damaged are worth reading again, since their sizes were out of date."""
        return False

    @abstractmethod
    async def replace(self, keys: Sequence[str], encode: Encode) -> None:
        """Store what `encode` gives, whatever is there. None removes a key."""

    def starts_folder(self, key: str) -> bool:
        """See `DirectAccess.starts_folder`."""
        return False

    def seems_absent(self, key: str) -> bool:
        """Whether an object is absent, if that is cheap to find out, and `add` is worth trying."""
        return False

    async def add(self, keys: Sequence[str], encode: Encode) -> Container[str]:
        """Like `replace`, but only where the keys are absent. Returns the others."""
        return keys

    @abstractmethod
    async def update(self, key: str, edit: Edit, keeps: Kept) -> None:
        """Draft an object's next version from its present one, so that no other writer's change is lost."""
