"""An array, for callers that block: a facade on `AsyncArray`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from numpy.typing import DTypeLike, NDArray

from zarr.abc.buffer import BufferPrototype
from zarr.abc.spec import ArrayConfig, ArrayConfigLike
from zarr.buffer import cpu
from zarr.display.info import ArrayInfo
from zarr.engine.results import Fields, as_scalar
from zarr.indexing import selection as select
from zarr.nodes import array_io
from zarr.nodes.array_base import ArrayBase
from zarr.nodes.array_indexers import AsyncIndexer, Indexer
from zarr.nodes.array_io import Out
from zarr.nodes.async_array import AsyncArray, M
from zarr.nodes.attributes import Attributes
from zarr.nodes.writer.writer import DEFAULT_MAX_MEM, Writer
from zarr.runtime import driver
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike
from zarr.typedefs import Shape, ShapeLike

if TYPE_CHECKING:
    from zarr.loading.ahead import Blocking
    from zarr.views.view import View

T = TypeVar("T")
Prototype: TypeAlias = BufferPrototype | None
Parse: TypeAlias = Callable[[Any, Shape], select.Selection]

_BYTES_PER_ITERATION = 128 << 20


def _single(result: Any, key: Any) -> Any:
    """As in zarr-python, one value stays a 0-d array only if the key is nothing but Python integers."""
    is_plain = type(key) is int or (isinstance(key, tuple) and all([type(item) is int for item in key]))
    return result if is_plain else as_scalar(result)


@dataclasses.dataclass(repr=False)
class Array(ArrayBase, Generic[M]):
    """A chunked, compressed array in a store, indexed like a NumPy array.

    Get one from `zarr.open_array` or `zarr.create_array`. It can be shared between threads, and pickled.

    Reading raises IndexError for a bad selection, and CorruptChunkError for damaged data. Writing also
    raises ValueError on a read-only store or for a value that does not fit, and StaleArrayError if the
    array was replaced or removed.

    Examples:
        >>> a = zarr.create_array("a.zarr", data=np.arange(12).reshape(3, 4), chunks=(2, 2))
        >>> a[1, ::-1].tolist()
        [7, 6, 5, 4]
        >>> a.oindex[[0, 2], [1, 3]].tolist()
        [[1, 3], [9, 11]]
    """

    _async_array: AsyncArray[M]

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._async_array.store_path.run(coroutine)

    @classmethod
    def open(cls, store: StoreLike, *, config: ArrayConfigLike | None = None) -> Self:
        """The format 3 array at the root of `store`. Raises ArrayNotFoundError if there is none."""
        return cls(driver.run(AsyncArray.open(store, config=config)))

    @classmethod
    def from_dict(cls, store_path: StorePath, data: dict[str, Any]) -> Self:
        """An array with the metadata whose JSON is `data`. Nothing is read or stored."""
        return cls(AsyncArray.from_dict(store_path, data))

    def with_config(self, config: ArrayConfigLike) -> Self:
        """Another handle, with the settings in `config` in place of this one's."""
        return type(self)(self._async_array.with_config(config))

    @property
    def async_array(self) -> AsyncArray[M]:
        """The same array, for callers that await."""
        return self._async_array

    @property
    def metadata(self) -> M:
        """The metadata, as this handle last saw it."""
        return self._async_array.metadata

    @property
    def store_path(self) -> StorePath:
        """The store, and the array's place in it."""
        return self._async_array.store_path

    @property
    def config(self) -> ArrayConfig:
        """The settings of this handle."""
        return self._async_array.config

    @property
    def shape(self) -> Shape:
        """The length of each axis, as this handle last saw it. Setting it is the same as `resize`."""
        return self._async_array.metadata.shape

    @shape.setter
    def shape(self, new_shape: ShapeLike) -> None:
        self.resize(new_shape)

    # Values

    def __getitem__(self, selection: Any) -> Any:
        array = self._async_array
        small_calls = array.engine.small_calls
        if not (small_calls and cpu.is_default()) or (result := small_calls.read(selection)) is None:
            result = array.store_path.run(array_io.read_key(array, selection))
        if getattr(result, "ndim", 0):
            if not result.size:
                array.engine.note_empty_read(selection)
            return result
        return (
            _single(result, select.split_fields(selection)[0]) if array.metadata.shape else as_scalar(result)
        )

    def __setitem__(self, selection: Any, value: Any) -> None:
        self._run(self._async_array.setitem(selection, value))

    def read(self, selection: Any = ..., *, device: Any = None, out: Out = None) -> Any:
        """`self[selection]`, as a NumPy array or as a CuPy array.

        Args:
            selection: What to read: anything that NumPy takes between brackets.
            device: "cpu", "cuda" for the current GPU, or "cuda:1", a number or a `cupy.cuda.Device` for a
                certain one. By default the kind of memory that `zarr.config` names.
            out: An array of the selection's shape to read into, on the host or on a GPU.

        Raises:
            ImportError: CuPy is not installed.
            RuntimeError: There is no GPU that works.
            MemoryError: The result does not fit on the GPU.
            TypeError: A GPU cannot hold values of this type.
            ValueError: There is no such device.
        """
        return as_scalar(self._run(array_io.read_on(self._async_array, device, selection, out)))

    def read_many(self, selections: Iterable[Any], out: Any = None, *, device: Any = None) -> Any:
        """The values at several selections, for which each chunk is fetched and decoded only once.

        Args:
            selections: Each is anything that NumPy takes between brackets.
            out: An array, or a list of arrays, whose item `i` gets the values at `selections[i]`.
            device: Where the results go, as for `read`.

        Returns:
            `out`, or else a list of results that share no memory.

        Raises:
            IndexError: A selection is bad. The message gives its position, and nothing has been read.
            ValueError: `out` has another length, or one of its items has another shape.

        Examples:
            >>> import zarr
            >>> a = zarr.array([[1, 2, 3], [4, 5, 6]])
            >>> [part.tolist() for part in a.read_many([0, (slice(None), -1)])]
            [[1, 2, 3], [3, 6]]
        """
        results = self._run(array_io.read_many(self._async_array, selections, out, device))
        return list(map(as_scalar, results)) if out is None else out

    def read_ahead(
        self, selections: Iterable[Any], max_mem: int | str = "256MiB", *, device: Any = None
    ) -> Blocking:
        """An iterator over the values at each selection, which reads on while its results are used.

        Leaving the loop stops the reading. An error is raised when its own selection's turn comes.

        Args:
            selections: Any iterable, also an endless one, of what NumPy takes between brackets.
            max_mem: The memory for results that have not been given out yet.
            device: Where the results go, as for `read`.

        Raises:
            ValueError: `max_mem` is too small for one chunk.

        Examples:
            >>> a = zarr.array([[1, 2], [3, 4], [5, 6]])
            >>> [int(row.sum()) for row in a.read_ahead([2, 0])]
            [11, 3]
        """
        from zarr.loading.ahead import Blocking

        return Blocking(array_io.read_ahead(self._async_array, selections, max_mem, device).steps)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return self._rows(len(self))

    def _rows(self, count: int) -> Iterator[Any]:
        # A chunk's worth of rows at a time, so that each chunk is decoded once if memory allows.
        most = max(_BYTES_PER_ITERATION * count // max(self.nbytes, 1), 1)
        axis, start = self._inner_grid.dimensions[0], 0
        while start < count:
            chunk = axis.index_to_chunk(min(start + (most >> 7), count - 1))
            stop = min(axis.chunk_offset(chunk) + axis.data_size(chunk), start + most)
            yield from self[start:stop]
            start = stop

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("`copy=False` is not possible: the values have to be read into new memory.")
        everything = select.basic_selection(..., self.shape)
        values: NDArray[Any] = self._run(
            array_io.read(self._async_array, everything, prototype=cpu.buffer_prototype)
        )
        return values if dtype is None else values.astype(dtype, copy=False)

    @property
    def lazy(self) -> View:
        """A view of the array: `a.lazy[key]`, `a.lazy.T` and `a.lazy.downsample(2)` read nothing yet."""
        from zarr.views.view import view_of  # On first use, so that `import zarr` does not pay for it.

        return view_of(self._async_array)

    @property
    def oindex(self) -> Indexer:
        """`a.oindex[rows, columns]` selects along each axis on its own."""
        return Indexer(self._async_array.oindex)

    @property
    def vindex(self) -> Indexer:
        """`a.vindex[ys, xs]` and `a.vindex[mask]` select points."""
        return Indexer(self._async_array.vindex)

    @property
    def blocks(self) -> Indexer:
        """`a.blocks[i, j]` selects whole shards, or chunks if there are none."""
        return Indexer(AsyncIndexer(self._async_array, self._select_blocks))

    def _select_blocks(self, key: Any, shape: Shape) -> select.Selection:
        return select.block_selection(key, shape, self._chunk_grid)

    def _get(self, parse: Parse, key: Any, out: Out, fields: Fields, prototype: Prototype) -> Any:
        return self._run(array_io.read(self._async_array, parse(key, self.shape), out, fields, prototype))

    def _set(self, parse: Parse, key: Any, value: Any, fields: Fields, prototype: Prototype) -> None:
        self._run(array_io.write(self._async_array, parse(key, self.shape), value, fields, prototype))

    def get_basic_selection(
        self, selection: Any = ..., *, out: Out = None, fields: Fields = None, prototype: Prototype = None
    ) -> Any:
        """The values at integers, slices, None and `...`. A single value comes as a scalar.

        Args:
            selection: What to read.
            out: An array or NDBuffer of the selection's shape to read into, instead of a new one.
            prototype: The kind of memory for the result. By default that of `zarr.config`.
            fields: The field, or list of fields, of a struct to read.
        """
        return as_scalar(self._get(select.basic_selection, selection, out, fields, prototype))

    def set_basic_selection(
        self, selection: Any, value: Any, *, fields: Fields = None, prototype: Prototype = None
    ) -> None:
        """Assign `value` at integers, slices, None and `...`.

        Args:
            selection: What to change.
            value: What is broadcast and cast to it, as by NumPy. ValueError if it does not fit the type.
            fields: The field, or list of fields, of a struct to change. The others are kept.
            prototype: The buffer classes that the store and the codecs get.
        """
        self._set(select.basic_selection, selection, value, fields, prototype)

    def get_orthogonal_selection(
        self, selection: Any, *, out: Out = None, fields: Fields = None, prototype: Prototype = None
    ) -> Any:
        """Like `get_basic_selection`, but each axis may have its own integer or Boolean array."""
        return self._get(select.orthogonal_selection, selection, out, fields, prototype)

    def set_orthogonal_selection(
        self, selection: Any, value: Any, *, fields: Fields = None, prototype: Prototype = None
    ) -> None:
        """Like `set_basic_selection`, but each axis may have its own integer or Boolean array."""
        self._set(select.orthogonal_selection, selection, value, fields, prototype)

    def get_coordinate_selection(
        self, selection: Any, *, out: Out = None, fields: Fields = None, prototype: Prototype = None
    ) -> Any:
        """Like `get_basic_selection`, but for points: one integer array for each axis."""
        return self._get(select.coordinate_selection, selection, out, fields, prototype)

    def set_coordinate_selection(
        self, selection: Any, value: Any, *, fields: Fields = None, prototype: Prototype = None
    ) -> None:
        """Like `set_basic_selection`, but for points. Of repeated points, the last wins."""
        self._set(select.coordinate_selection, selection, value, fields, prototype)

    def get_mask_selection(
        self, mask: Any, *, out: Out = None, fields: Fields = None, prototype: Prototype = None
    ) -> Any:
        """Like `get_basic_selection`, but for a Boolean array of the array's shape."""
        return self._get(select.mask_selection, mask, out, fields, prototype)

    def set_mask_selection(
        self, mask: Any, value: Any, *, fields: Fields = None, prototype: Prototype = None
    ) -> None:
        """Like `set_basic_selection`, but for a Boolean array of the array's shape."""
        self._set(select.mask_selection, mask, value, fields, prototype)

    def get_block_selection(
        self, selection: Any, *, out: Out = None, fields: Fields = None, prototype: Prototype = None
    ) -> Any:
        """Like `get_basic_selection`, but counting in shards, or in chunks if there are none."""
        return self._get(self._select_blocks, selection, out, fields, prototype)

    def set_block_selection(
        self, selection: Any, value: Any, *, fields: Fields = None, prototype: Prototype = None
    ) -> None:
        """Like `set_basic_selection`, but counting in shards, or in chunks if there are none."""
        self._set(self._select_blocks, selection, value, fields, prototype)

    # Metadata

    def resize(self, new_shape: ShapeLike) -> None:
        """Change the shape. Values outside it are erased, and new elements hold the fill value.

        Raises ValueError if the number of axes differs, and StaleArrayError if another handle has grown
        an axis that this call would cut without meaning to.

        Examples:
            >>> a = zarr.array([1, 2, 3])
            >>> a.resize((2,))
            >>> a.resize((4,))
            >>> a[:].tolist()
            [1, 2, 0, 0]
        """
        self._run(self._async_array.resize(new_shape))

    def append(self, data: Any, axis: int = 0) -> Shape:
        """Add `data` at the end of an axis, after whatever others have appended, and return the new shape.

        Raises ValueError if the other axes do not match, or a value does not fit the type. A failed append
        leaves the array as it was.

        Examples:
            >>> a = zarr.zeros((2, 3), chunks=(10, 3))
            >>> a.append(np.ones((4, 3)))
            (6, 3)
        """
        return self._run(self._async_array.append(data, axis))

    def writer(self, *, max_mem: int | str = DEFAULT_MAX_MEM) -> Writer:
        """A writer, which takes frames and tiles one by one and stores each chunk and shard once.

        Args:
            max_mem: The most bytes of values that it holds, as a number or as text such as "512MiB".

        Raises:
            ValueError: The store is read-only, or `max_mem` is no size.

        Examples:
            >>> a = zarr.create_array("movie.zarr", shape=(0, 4, 4), dtype="u2", chunks=(8, 4, 4))
            >>> with a.writer() as writer:
            ...     for t in range(10):
            ...         writer.append(np.full((4, 4), t, "u2"))
            >>> a.shape
            (10, 4, 4)
        """
        return Writer(self._async_array, max_mem)

    @property
    def attrs(self) -> Attributes:
        """The attributes. Changing them stores them."""
        return Attributes(self)

    def change_attributes(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """Replace the attributes by a function of the stored ones, so that no other writer's change is lost.

        Args:
            change: Gets the stored attributes, and returns the new ones. It is called again if another
                writer came first. It runs under a lock, perhaps on an event loop, so it must not itself read
                or write arrays or groups.

        Raises:
            TypeError: The result is no dict, or a value is not JSON.
            ValueError: The store is read-only.

        Examples:
            >>> a = zarr.zeros(3)
            >>> a.change_attributes(lambda old: old | {"runs": old.get("runs", 0) + 1})
            >>> a.attrs["runs"]
            1
        """
        self._run(self._async_array.change_attributes(change))

    def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        """Set these attributes and keep the other stored ones. Raises TypeError for what is not JSON."""
        self._run(self._async_array.update_attributes(new_attributes))
        return self

    # What is stored

    @property
    def nchunks_initialized(self) -> int:
        """The number of stored chunks, from one listing. A stored shard counts as full."""
        return self._run(self._async_array.nchunks_initialized())

    @property
    def nshards_initialized(self) -> int:
        """The number of stored shards, from one listing."""
        return self._run(self._async_array.nshards_initialized())

    _nshards_initialized = nshards_initialized

    def info_complete(self) -> ArrayInfo:
        """`info`, with the stored size, the compression ratio and which chunks are stored. Reads none."""
        return self._run(self._async_array.info_complete())

    def nbytes_stored(self) -> int:
        """The size of all that is stored for the array, with its metadata."""
        return self._run(self._async_array.nbytes_stored())
