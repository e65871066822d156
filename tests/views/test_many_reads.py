"""Views and joins under `batches`, `read_many` and `read_ahead`, against the same steps in NumPy."""

import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.layouts import quick
from support.watched import WatchedStore

import zarr
from zarr.api import asynchronous
from zarr.loading import reads
from zarr.storage import MemoryStore

VALUES = np.arange(300 * 24, dtype="i4").reshape(300, 4, 6)
MIXED = np.random.default_rng(0).permutation(300)[:200]
KEYS = [0, np.s_[1:3, ::-1], np.s_[[2, 0, 2]], np.s_[..., None, 1], np.s_[2:2], np.s_[1, 1, 1], np.s_[::2]]

pytestmark = pytest.mark.filterwarnings("ignore:A batch takes its rows from only")


def parts():
    layouts = [{"chunks": (7, 4, 6)}, {"chunks": (10, 2, 6)}, {"chunks": ([50, 9, 41], 4, 6)}]
    with zarr.config.set({"array.rectilinear_chunks": True}):
        arrays = [
            zarr.create_array(WatchedStore(MemoryStore()), data=values, **layout)
            for values, layout in zip(np.split(VALUES, 3), layouts)
        ]
    for array in arrays:
        array.store.forget()
    return arrays


def most_reads(arrays):
    """How often the chunk was fetched that was fetched most often."""
    keys = [(at, key) for at, a in enumerate(arrays) for key in a.store.log["reads"] if key.startswith("c/")]
    return max(collections.Counter(keys).values())


def halved(a):
    return a.downsample((1, 2, 2), "max") if isinstance(a, zarr.View) else a[:, 1::2, 1::2]


# Each takes the module that joins, and three arrays.
VIEWS = {
    "join": lambda m, p: m.concatenate(p),
    "crop": lambda m, p: m.concatenate(p)[33:261, 1:, ::2],
    "reversed": lambda m, p: m.concatenate(p)[::-3],
    "split": lambda m, p: m.concatenate(p)[np.sort(MIXED)],
    "mixed split": lambda m, p: m.concatenate(p)[MIXED],
    "repeated rows": lambda m, p: m.concatenate(p)[[5, 250, 5, 5, 120]],
    "splits joined": lambda m, p: m.concatenate([p[0][MIXED[MIXED < 100]], p[1], p[2][10:]])[4:],
    "turned": lambda m, p: m.concatenate(p)[MIXED].transpose(0, 2, 1)[:, ::-1],
    "cast": lambda m, p: m.concatenate(p)[MIXED].astype("f8"),
    "casts joined": lambda m, p: m.concatenate([p[0].astype("f4"), p[1].astype("f4")]),
    "downsampled": lambda m, p: halved(p[0]),
    "stack": lambda m, p: m.stack(p)[:, 3],
    "side by side": lambda m, p: m.concatenate([p[0], p[0]], axis=2)[10:],
}


def view_and_model(name):
    arrays = parts()
    return arrays, VIEWS[name](zarr, [a.lazy for a in arrays]), VIEWS[name](np, np.split(VALUES, 3))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", VIEWS)
def test_an_epoch_has_each_row_once_and_reads_each_chunk_once(name, shuffle):
    arrays, view, model = view_and_model(name)
    labels = zarr.array(np.arange(len(model)) * 2, chunks=(16,))
    source = {"x": view, "row": np.arange(len(model)), "y": labels}
    epoch = list(zarr.batches(source, 32, shuffle, 0, max_mem=14_000))
    rows = np.concatenate([batch["row"] for batch in epoch])
    assert (sorted(rows) if shuffle else list(rows)) == list(range(len(model)))
    for batch in epoch:
        np.testing.assert_array_equal(batch["x"], model[batch["row"]], strict=True)
        np.testing.assert_array_equal(batch["y"], 2 * batch["row"])
    is_scattered = name in ("mixed split", "turned", "cast", "splits joined") and not shuffle
    assert is_scattered or name == "casts joined" or most_reads(arrays) == 1


@quick(30)
@given(
    st.lists(st.integers(0, 299), max_size=80), st.integers(1, 3), st.integers(0, 2), st.integers(5000, 9000)
)
def test_parts_of_a_split_share_out_its_rows_and_resume(rows, world, start, max_mem):
    x, y = zarr.concatenate(parts())[rows], zarr.array(np.arange(300), chunks=(64,)).lazy[rows]

    def epoch(rank, start=0):
        options = {"part": (rank, world), "max_mem": max_mem, "drop_last": len(rows) < world}
        return list(zarr.batches({"x": x, "y": y}, 4, True, 1, start=start, **options))

    batches = [batch for rank in range(world) for batch in epoch(rank)]
    assert all(np.array_equal(batch["x"], VALUES[batch["y"]]) for batch in batches)
    assert len(rows) < world or sorted(row for batch in batches for row in batch["y"]) == sorted(rows)
    start = min(start, len(whole := epoch(0)))
    assert [batch["y"].tolist() for batch in epoch(0, start)] == [b["y"].tolist() for b in whole[start:]]


@pytest.mark.parametrize("way", ["many", "ahead", "little memory"])
@pytest.mark.parametrize("name", VIEWS)
def test_selections_are_numpys_and_share_their_chunks(name, way, monkeypatch):
    arrays, view, model = view_and_model(name)
    if way == "little memory":
        monkeypatch.setattr(reads, "_TEMPORARY_BYTES", 100)
    for key, found in zip(
        KEYS, view.read_ahead(KEYS) if way == "ahead" else view.read_many(KEYS), strict=True
    ):
        np.testing.assert_array_equal(found, model[key], strict=True)
    assert way == "little memory" or name == "downsampled" or most_reads(arrays) == 1


def test_out_and_errors():
    arrays, view, model = view_and_model("join")
    for out, error, words in [
        (np.empty((3, 4, 6)), ValueError, "room for 3"),
        (np.empty((2, 4)), ValueError, "Selection 0: out has the shape"),
        (np.broadcast_to(0, (2, 4, 6)), ValueError, "read-only"),
        ([1, 2], TypeError, "NumPy arrays"),
    ]:
        with pytest.raises(error, match=words):
            view.read_many([0, 299], out)
    with pytest.raises(IndexError, match="Selection 1"):
        view.read_many([0, 300])
    assert not any(array.store.log["reads"] for array in arrays)
    for out in np.empty((2, 4, 6), "i4", order="F"), np.empty((2, 4, 6), "f8"):
        assert view.read_many([0, 299], out) is out
        np.testing.assert_array_equal(out, model[[0, 299]])


async def test_paired_patches():
    pair = {"image": zarr.array(np.stack([VALUES, -VALUES])), "labels": zarr.concatenate(parts())}
    keys = [np.s_[..., 95:105, 1:3, :], {"image": np.s_[1, 7], "labels": 7}]
    for patches in list(zarr.read_ahead(pair, keys)), [p async for p in asynchronous.read_ahead(pair, keys)]:
        assert patches[0]["image"].shape == (2, 10, 2, 6)
        np.testing.assert_array_equal(patches[0]["image"][0], patches[0]["labels"])
        np.testing.assert_array_equal(patches[1]["image"], -patches[1]["labels"])
    for key, words in (np.s_[:2, :2], "would not line up"), ({"image": 0}, "has the keys"):
        with pytest.raises(IndexError, match=words):
            next(zarr.read_ahead(pair, [key]))
    with pytest.raises(TypeError, match=r"source\['a'\] is a ndarray"):
        zarr.read_ahead({"a": VALUES}, [0])
