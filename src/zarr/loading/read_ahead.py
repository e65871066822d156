"""`read_ahead`: selections are read in groups, one group while the consumer has the one before."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from zarr.engine.results import as_scalar
from zarr.loading.ahead import Job, Jobs, Steps
from zarr.loading.delivery import Delivery
from zarr.loading.memory import check_max_mem
from zarr.loading.readers import Reader, Selected
from zarr.loading.reads import Reads
from zarr.settings import parse_size
from zarr.typedefs import Shape

# A larger group would keep no more requests in flight, and its first result would come later.
_MOST_IN_GROUP = 256
_MOST_GROUPS = 2


# One selection, with an entry for each array.
_Item: TypeAlias = list[Selected]


@dataclasses.dataclass
class _Group:
    """Selections that are read together, and the error, if any, that comes after the last of them."""

    items: list[_Item] = dataclasses.field(default_factory=list)
    nbytes: int = 0
    error: Exception | None = None


class ReadAhead:
    """One call of `read_ahead`, whose arguments are checked at once. For a dict of readers it gives dicts."""

    def __init__(
        self, source: Reader | Mapping[Any, Reader], keys: Iterable[Any], max_mem: int | str, device: Any
    ) -> None:
        self._names = None if isinstance(source, Reader) else list(source)
        self._readers = [source] if isinstance(source, Reader) else list(source.values())
        self._keys, self._max_bytes, self._delivery = (
            iter(keys),
            parse_size(max_mem, "max_mem"),
            Delivery(device),
        )
        for at, reader in enumerate(self._readers):
            name = "the array" if self._names is None else f"source[{self._names[at]!r}]"
            check_max_mem(self._max_bytes, reader.chunk_bytes, name)

    def steps(self, jobs: Jobs) -> Steps:
        """The results, in order."""
        groups, waiting = self._groups(), None
        started: deque[tuple[_Group, Job]] = deque()
        while True:
            while len(started) < _MOST_GROUPS and (waiting := waiting or next(groups, None)):
                if started and waiting.nbytes + sum(group.nbytes for group, _ in started) > self._max_bytes:
                    break
                started.append((waiting, jobs.start(self._read(waiting.items))))
                waiting = None
            if not started:
                return
            yield from self._results(jobs, *started.popleft())

    def _results(self, jobs: Jobs, group: _Group, job: Job) -> Steps:
        try:
            ready = yield from job.result()
        except Exception:
            if len(group.items) == 1:
                raise
            # Reading them one by one finds out whose error it is.
            ready = None
        for item in group.items:
            results = []
            for values in (ready or (yield from jobs.start(self._read([item])).result())).popleft():
                results.append(as_scalar((yield from self._delivery.hand_over(jobs, values))))
            yield results[0] if self._names is None else dict(zip(self._names, results))
        if group.error is not None:
            raise group.error

    def _groups(self) -> Iterator[_Group]:
        group = _Group()
        try:
            for position, key in enumerate(self._keys):
                item = self._item(position, key)
                nbytes = sum([selected.nbytes for selected in item])
                if group.items and group.nbytes + nbytes > self._max_bytes // _MOST_GROUPS:
                    yield group
                    group = _Group()
                group.items.append(item)
                group.nbytes += nbytes
                if len(group.items) == _MOST_IN_GROUP:
                    yield group
                    group = _Group()
        except Exception as error:
            group.error = error
        if group.items or group.error is not None:
            yield group

    def _item(self, position: int, key: Any) -> _Item:
        try:
            item = [reader.select(own) for reader, own in zip(self._readers, self._keys_of(key))]
            for selected in item:
                self._delivery.check(selected.dtype)
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"Selection {position}: {error}") from None
        return item

    def _keys_of(self, key: Any) -> Sequence[Any]:
        """The key for each array."""
        if self._names is None:
            return [key]
        if isinstance(key, Mapping):
            if key.keys() != set(self._names):
                raise IndexError(f"It has the keys {list(key)}, but the source has {self._names}.")
            return [key[name] for name in self._names]
        if len({_indexed_lengths(key, reader.shape) for reader in self._readers}) > 1:
            shapes = {name: reader.shape for name, reader in zip(self._names, self._readers)}
            raise IndexError(
                f"It indexes axes of different lengths in the shapes {shapes}, so the results would not line "
                "up. If only some have channels, start it with ..., and else give a dict of selections."
            )
        return [key] * len(self._readers)

    async def _read(self, items: list[_Item]) -> deque[list[NDArray[Any]]]:
        reads = Reads()
        results = deque([selected.plan(reads) for selected in item] for item in items)
        await reads.run()
        return results


def _indexed_lengths(key: Any, shape: Shape) -> Shape:
    """The lengths of the axes of which a key takes a part."""
    items = [item for item in (key if isinstance(key, tuple) else (key,)) if item is not None]
    dots = next((at for at, item in enumerate(items) if item is ...), len(items))
    pairs = [*zip(items[:dots], shape), *zip(items[:dots:-1], shape[::-1])]
    return tuple(length for item, length in pairs if not (isinstance(item, slice) and item == slice(None)))
