"""Trying codecs on a sample, and choosing among them.

Sizes are measured, and so are the speeds that are shown. The choice goes by the usual speed of each codec
instead, so that the same values get the same advice on a busy machine, and a tuned copy can be resumed.
"""

from __future__ import annotations

import importlib.util
import math
import sys
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.abc.codec import Codec
from zarr.codecs.blosc import BloscCodec
from zarr.codecs.chain import CodecChain, split_codecs
from zarr.codecs.crc32c_ import Crc32cCodec
from zarr.codecs.fill import FillValue
from zarr.codecs.numcodecs import PCodec
from zarr.codecs.transpose import TransposeCodec
from zarr.codecs.zstd import ZstdCodec
from zarr.metadata import ArrayMetadata
from zarr.metadata.array import fitting_spec
from zarr.metadata.creation import new_array_metadata
from zarr.runtime.cancel import checkpoint
from zarr.runtime.scratch import Scratch
from zarr.tuning.samples import Sampled, take_pieces
from zarr.typedefs import Shape

# For each goal: how much speed counts beside size, and how much larger than the default a choice may be.
GOALS = {"speed": (2.5, 2.0), "balanced": (1.0, 1.05), "size": (0.02, 1.0)}
# Being twice as fast is worth being larger by two to these powers: for reading, and for writing.
_READ_WEIGHT, _WRITE_WEIGHT = 0.45, 0.1
# Blosc's automatic block size is too small for zstd at its quickest level.
_BLOCK_BYTES = 256 << 10
# So many of the ways to order a chunk's bytes go on to the slow, strong levels.
_FINALISTS = 2
# Less than this says little of values to come, and no codec would save anything.
_SMALLEST_SAMPLE = 16 << 10
# Other threads sample and try other arrays meanwhile. Windows counts a thread's time too coarsely.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


class Candidate(NamedTuple):
    """Codecs, and how many times as fast as the default they usually read and write."""

    name: str
    compressors: tuple[Codec, ...]
    reads: float
    writes: float
    filters: tuple[Codec, ...] = ()
    serializer: Codec | None = None


class Trial(NamedTuple):
    """How some codecs did on the sample.

    Attributes:
        name: The codecs, in a few words.
        options: The `filters`, `serializer` and `compressors` of `create_array`.
        ratio: The size of the values over their stored size.
        write_speed: The bytes of values that one core encodes in a second.
        read_speed: The same for decoding.
        is_portable: Whether TensorStore reads its serializer and compressors.
    """

    name: str
    options: dict[str, Any]
    ratio: float
    write_speed: float
    read_speed: float
    is_portable: bool


DEFAULT = Candidate("zstd 3 (default)", (ZstdCodec(level=0, checksum=True),), 1, 1)


def _zstd(level: int, reads: float, writes: float) -> Candidate:
    return Candidate(f"zstd {level}", (ZstdCodec(level=level, checksum=True),), reads, writes)


def _blosc(name: Any, level: int, shuffle: Any, size: int, reads: float, writes: float) -> Candidate:
    block = _BLOCK_BYTES if (name, level) == ("zstd", 1) else 0
    codec = BloscCodec(cname=name, clevel=level, shuffle=shuffle, typesize=size, blocksize=block)
    label = f"blosc {name} {level}" + f", {shuffle}" * (shuffle != "noshuffle")
    return Candidate(label, (codec, Crc32cCodec()), reads, writes)


def _quick_candidates(size: int) -> list[Candidate]:
    """For items of `size` bytes, which is 0 if they vary."""
    found = [_zstd(1, 1.1, 1.8), _blosc("lz4", 5, "noshuffle", size or 1, 2.2, 3)]
    found.append(Candidate("no compressor", (Crc32cCodec(),), 2.6, 6))
    if size > 1:
        found += [_blosc("lz4", 5, "shuffle", size, 2.3, 4.5), _blosc("zstd", 1, "shuffle", size, 1.5, 2.5)]
    if size:
        found += [
            _blosc("lz4", 5, "bitshuffle", size, 1.7, 3.6),
            _blosc("zstd", 1, "bitshuffle", size, 1.1, 2.2),
        ]
    return found


def _stronger(quick: Candidate) -> list[Candidate]:
    """The high levels of a candidate with zstd."""
    if isinstance(codec := quick.compressors[0], BloscCodec):
        found = [
            _blosc("zstd", level, codec.shuffle, codec.typesize, quick.reads, writes)
            for level, writes in ((5, 0.5), (8, 0.1))
        ]
    else:
        found = [_zstd(9, 1, 0.4), _zstd(16, 1, 0.05)]
    return [_transposed(each, quick.filters) for each in found]


def _transposed(candidate: Candidate, filters: Sequence[Any]) -> Candidate:
    if not filters:
        return candidate
    name = f"axes {filters[0].order}, {candidate.name}"
    return candidate._replace(name=name, filters=tuple(filters), reads=candidate.reads * 0.7)


def _other_orders(shape: Shape) -> list[list[Codec]]:
    """Filters that put the first axis last, and the last first: neighbours there may be more alike."""
    ones, long = ([axis for axis, side in enumerate(shape) if (side > 1) == is_long] for is_long in (0, 1))
    orders = dict.fromkeys([(*ones, *long[1:], *long[:1]), (*ones, *long[-1:], *long[:-1])])
    return [[TransposeCodec(order=order)] for order in orders] if len(long) > 1 else []


class Trials:
    """The trials on one sample. `results` starts with the default codecs, unless the sample is too small.

    Args:
        like: Metadata with the array's type and fill value.
        pieces: The sample.
        filters: Come before those of each candidate.
        serializer: For the candidates that have none.
    """

    def __init__(
        self,
        like: ArrayMetadata,
        pieces: Sequence[NDArray[Any]],
        filters: Sequence[Codec] = (),
        serializer: Any = "auto",
    ) -> None:
        self._like, self._pieces, self._filters, self._serializer = like, pieces, list(filters), serializer
        self._done: list[tuple[Candidate, Trial]] = []

    @property
    def results(self) -> list[Trial]:
        """Each trial so far."""
        return [trial for _, trial in self._done]

    def options_of(self, candidate: Candidate) -> dict[str, Any]:
        """The codec arguments of `create_array` for a candidate."""
        filters, serializer = [*self._filters, *candidate.filters], candidate.serializer or self._serializer
        return {"filters": filters or None, "serializer": serializer, "compressors": [*candidate.compressors]}

    def run(self, goal: str, *, with_pcodec: bool = False) -> None:
        """Try what may serve a goal. Raises ValueError if the filters refuse a value."""
        if sum(map(_nbytes_of, self._pieces)) < _SMALLEST_SAMPLE:
            return
        self.add(DEFAULT)
        # The type that the compressors see, which a filter may have changed.
        spec = fitting_spec(self._pieces[0].shape, self._like.dtype, self._like.fill_value)
        for codec in split_codecs(self._codecs(DEFAULT))[0]:
            spec = codec.resolve_metadata(spec)
        dtype = spec.dtype.to_native_dtype()
        quick = _quick_candidates(0 if dtype.hasobject or dtype.itemsize > 255 else dtype.itemsize)
        for candidate in quick:
            self.add(candidate)
        if goal == "size":
            self._try_harder([DEFAULT, *(each for each in quick if each.name.startswith("blosc zstd"))])
        is_number = dtype.kind in "iuf" and dtype.itemsize in (2, 4, 8)
        if with_pcodec and is_number and importlib.util.find_spec("pcodec"):
            self.add(Candidate("pcodec", (Crc32cCodec(),), 1, 0.7, serializer=PCodec()))

    def _try_harder(self, candidates: list[Candidate]) -> None:
        others = [
            _transposed(each, order) for order in _other_orders(self._pieces[0].shape) for each in candidates
        ]
        for candidate in others:
            self.add(candidate)
        ranked = sorted(
            (pair for pair in self._done if pair[0] in [*candidates, *others]),
            key=lambda pair: -pair[1].ratio,
        )
        for finalist, _ in ranked[:_FINALISTS]:
            for candidate in _stronger(finalist):
                self.add(candidate)

    def _codecs(self, candidate: Candidate) -> tuple[Codec, ...]:
        shape, like = self._pieces[0].shape, self._like
        fill_value = like.dtype.default_scalar() if like.fill_value is None else like.fill_value
        options = self.options_of(candidate)
        return new_array_metadata(
            shape=shape, chunks=shape, dtype=like.dtype, fill_value=fill_value, zarr_format=3, **options
        ).codec_chain

    def add(self, candidate: Candidate) -> None:
        """Try one candidate."""
        spec = fitting_spec(self._pieces[0].shape, self._like.dtype, self._like.fill_value)
        chain, nbytes, stored, seconds = CodecChain(self._codecs(candidate), spec), 0, 0, np.full(2, 1e-9)
        for piece in self._pieces:
            checkpoint()
            with Scratch() as scratch:
                began, stack = _clock(), chain.blank(1, scratch)
                stack[0] = piece
                encoded, middle = chain.encode(stack, True, scratch), _clock()
                chain.decode(encoded, scratch, stack)
                seconds += middle - began, _clock() - middle
                nbytes, stored = nbytes + _nbytes_of(piece), stored + len(encoded[0] or b"")
        write_speed, read_speed = (nbytes / seconds).tolist()
        options, is_portable = self.options_of(candidate), candidate.serializer is None
        self._done.append(
            (candidate, Trial(candidate.name, options, nbytes / stored, write_speed, read_speed, is_portable))
        )

    def best(self, goal: str, *, portable: bool = True) -> Trial | None:
        """The trial that serves a goal best, or None if there was none."""
        weight, most = GOALS[goal]

        def cost(pair: tuple[Candidate, Trial]) -> float:
            candidate, trial = pair
            speed = _READ_WEIGHT * math.log(candidate.reads) + _WRITE_WEIGHT * math.log(candidate.writes)
            return -math.log(trial.ratio) - weight * speed

        allowed = [
            (candidate, trial)
            for candidate, trial in self._done
            if trial.ratio * most >= self._done[0][1].ratio and (trial.is_portable or not portable)
        ]
        return min(allowed, key=cost)[1] if allowed else None


def _nbytes_of(piece: NDArray[Any]) -> int:
    """Strings count by their length."""
    if piece.dtype.hasobject:
        return (
            sum(
                len(item) if isinstance(item, str | bytes) else np.asarray(item).nbytes for item in piece.flat
            )
            or 1
        )
    return piece.nbytes


def pieces_for(like: ArrayMetadata, source: Sampled, chunks: Shape) -> list[NDArray[Any]]:
    """A sample in the type of `like`, without the pieces that would not be stored."""
    dtype = like.dtype.to_native_dtype()
    fill = FillValue(fitting_spec((), like.dtype, like.fill_value), dtype)

    def read(starts: Shape, stops: Shape) -> NDArray[Any]:
        # A value that does not fit is for the write to refuse.
        with np.errstate(all="ignore"):
            return np.asarray(source.read(starts, stops)).astype(dtype, copy=False)

    return take_pieces(source._replace(read=read), chunks, fill.fills)


def tuned_compressors(like: Any, source: Sampled) -> list[Codec]:
    """The compressors for `compressors="tuned"`, given the array's metadata with any others.

    Raises ValueError in format 2, or if a filter refuses a value.
    """
    if like.zarr_format == 2:
        raise ValueError(
            "compressors='tuned' needs format 3, since most compressors of format 2 have no checksum. "
            "Pass zarr_format=3."
        )
    sharding = like.sharding_codec
    filters, serializer, _ = split_codecs((sharding or like).codecs)
    chunks = sharding.chunk_shape if sharding else like.chunk_grid.largest_chunk
    trials = Trials(like, pieces_for(like, source, chunks), filters, serializer)
    trials.run("balanced")
    best = trials.best("balanced")
    return [*DEFAULT.compressors] if best is None else [*best.options["compressors"]]
