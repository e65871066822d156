"""The objects behind `oindex`, `vindex` and `blocks`."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from zarr.indexing.selection import Selection, orthogonal_selection, split_fields, vectorized_selection
from zarr.nodes import array_io
from zarr.typedefs import Shape

if TYPE_CHECKING:
    from zarr.nodes.async_array import AsyncArray


class AsyncIndexer:
    """Reads and writes an array by one kind of selection, which may also name fields."""

    def __init__(self, array: AsyncArray[Any], select: Callable[[Any, Shape], Selection]) -> None:
        self.array, self._select = array, select

    async def getitem(self, selection: Any) -> Any:
        """The selected values."""
        return await self.read_coroutine(selection)

    def read_coroutine(self, selection: Any) -> Coroutine[Any, Any, Any]:
        """Like `getitem`, without a coroutine of its own, for a blocking caller."""
        key, fields = split_fields(selection)
        return array_io.read(self.array, self._select(key, self.array.shape), fields=fields)

    async def setitem(self, selection: Any, value: Any) -> None:
        """Assign `value` to the selection."""
        key, fields = split_fields(selection)
        await array_io.write(self.array, self._select(key, self.array.shape), value, fields)


class AsyncOIndex(AsyncIndexer):
    """Selects along each axis on its own."""

    def __init__(self, array: AsyncArray[Any]) -> None:
        super().__init__(array, orthogonal_selection)


class AsyncVIndex(AsyncIndexer):
    """Selects points, by coordinates or by a mask."""

    def __init__(self, array: AsyncArray[Any]) -> None:
        super().__init__(array, vectorized_selection)


class Indexer:
    """The blocking facade of an AsyncIndexer, used with square brackets."""

    def __init__(self, indexer: AsyncIndexer) -> None:
        self._indexer = indexer

    def __getitem__(self, selection: Any) -> Any:
        return self._indexer.array.store_path.run(self._indexer.read_coroutine(selection))

    def __setitem__(self, selection: Any, value: Any) -> None:
        self._indexer.array.store_path.run(self._indexer.setitem(selection, value))
