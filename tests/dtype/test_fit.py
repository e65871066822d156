"""One rule for values that do not fit, through every way of writing."""

import datetime
import decimal
import tracemalloc

import dask.array as da
import numpy as np
import pytest

import zarr

ml = pytest.importorskip("ml_dtypes")
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
same = np.testing.assert_array_equal
NESTED = [("id", "u1"), ("at", [("x", "f4"), ("name", "U2")])]
WIDE = [("id", "i8"), ("at", [("x", "f8"), ("name", "U9")])]


def objects(*items):
    return np.array(items, object)


def by_writer(a, values):
    with a.writer() as writer:
        writer[:] = values


def appended_by_writer(a, values):
    with a.writer() as writer:
        writer.append(values)


# Of each pair the first value fits exactly, and the second never does.
MISFITS = [
    ("u1", np.array([255, 256])),
    ("u1", np.array([0, -1], ">i2")),
    ("u1", [255, 256]),
    ("u1", [np.int64(255), np.int64(256)]),
    ("u1", objects(255, np.int64(256))),
    ("u1", np.array(["255", "256"])),
    ("i8", np.array([2**63 - 1, 2**63], "u8")),
    ("i8", np.array([-(2.0**63), 2.0**63])),
    ("u8", [2**64 - 1, -1]),
    ("i4", np.array([1, np.nan], "f2")),
    ("i4", [1, np.inf]),
    ("i4", np.array([1, 2**40], "m8[s]")),
    ("?", np.array([1, np.nan])),
    ("f4", np.array([np.inf, 1e39])),
    ("f4", [np.nan, -1e39]),
    ("f4", objects(decimal.Decimal(1), decimal.Decimal("1e39"))),
    ("f4", np.array(["1", "1e39"])),
    ("f2", np.array([65504, 70000])),
    ("f8", [1, 10**400]),
    ("c8", np.array([1j, 1e39j])),
    ("c8", np.array([1, 1e39])),
    ("f8", objects(1, np.complex64(1j))),
    ("U2", np.array(["ab", "abc"])),
    ("U2", np.array(["åb", "abc"], "T")),
    ("U2", np.array([b"ab", b"abc"])),
    ("U2", ["ab", "abc"]),
    ("U2", objects("ab", "abc")),
    ("U2", np.array([99, 100])),
    ("S2", [b"ab", b"a\0c"]),
    ("V2", [b"ab", b"abc"]),
    ("M8[ns]", np.array(["NaT", "3000"], "M8[s]")),
    ("M8[ns]", ["2000-01-01", "3000-01-01"]),
    ("M8[ns]", [datetime.date(2000, 1, 1), datetime.date(3000, 1, 1)]),
    ("m8[ns]", np.array([1, 2**40], "m8[s]")),
    ("m8[s]", np.array([np.nan, np.inf])),
    (NESTED, np.array([(1, (1, "a")), (256, (1, "a"))], WIDE)),
    (NESTED, [(1, (1, "a")), (1, (1e39, "a"))]),
    (NESTED, [(1, (1, "a")), (1, (1, "abc"))]),
    ("u8,u1", [(2**64 - 1, 1), (-1, 1)]),
    ("u1,f4", np.array([255, 256])),
    (ml.int4, np.array([7, 8], "i1")),
    (ml.uint4, np.array([1, -1], ml.int4)),
    (ml.bfloat16, np.array([np.inf, 3.4e38], "f4")),
    (ml.float8_e4m3fn, np.array([np.nan, np.inf])),
    (ml.float4_e2m1fn, np.array([6, 100], "i1")),
    (ml.float4_e2m1fn, np.array([6, np.nan])),
    ("u1", np.array([128, 512], ml.bfloat16)),
]
# Assignment drops a part of these, as NumPy does.
INEXACT = [
    ("u1", np.array([-0.5, 255.9])),
    ("u1", [1, 1.5]),
    ("?", np.array([0, 255])),
    ("f4", np.array([2**24, 2**24 + 1])),
    ("f8", np.array([0, 2**53 + 1])),
    ("f8", np.array([0, 2**63 - 1])),
    ("?", np.array(["", "False"])),
    ("M8[s]", np.array([1000, 1500], "M8[ms]")),
    ("M8[D]", ["2020-01-01", "2020-01-01T10"]),
    (NESTED, [(1, (1, "a")), (1.5, (1, "a"))]),
    (ml.bfloat16, np.array([256, 257])),
]


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(("dtype", "values"), MISFITS)
def test_what_does_not_fit(dtype, values):
    a = zarr.create_array({}, shape=(2,), chunks=(1,), dtype=dtype, config={"write_empty_chunks": True})
    for write in (lambda a, values: a.set_basic_selection(..., values), by_writer):
        with pytest.raises(ValueError, match=r"does not fit in .*`\.astype`"):
            write(a, values)
    assert a.nchunks_initialized == 0
    if isinstance(values, np.ndarray) and not np.can_cast(values.dtype, a.dtype, "unsafe"):
        pytest.skip("this version of ml_dtypes has no such cast")
    for write in (lambda a, values: a.set_basic_selection(..., values), by_writer):
        write(a, values[:1])
        assert a[:1].tobytes() == np.asarray(values[:1], dtype).tobytes()


@pytest.mark.parametrize(("dtype", "values"), INEXACT)
def test_assignment_drops_what_the_writer_and_copy_refuse(dtype, values):
    a = zarr.create_array({}, shape=(2,), dtype=dtype)
    with pytest.raises(ValueError, match="does not fit"):
        by_writer(a, values)
    if isinstance(values, np.ndarray):
        with pytest.raises(ValueError, match="does not fit"):
            zarr.copy(values, {}, dtype=dtype)
    a[:] = values
    same(a[:], np.asarray(values, dtype))


WAYS = {
    "slice": lambda a, v: a.__setitem__(slice(None), v),
    "points": lambda a, v: a.vindex.__setitem__(np.ix_([0, 1], [0, 1]), v),
    "oindex": lambda a, v: a.oindex.__setitem__(([0, 1], [0, 1]), v),
    "blocks": lambda a, v: a.blocks.__setitem__(slice(None), v),
    "view": lambda a, v: a.lazy.T.__setitem__(..., v),
    "append": lambda a, v: a.append(v),
    "writer": by_writer,
    "writer's append": appended_by_writer,
    "create_array": lambda a, v: zarr.create_array(a.store, data=v, dtype="u1", overwrite=True),
    "array": lambda a, v: zarr.array(v, store=a.store, dtype="u1", overwrite=True),
    "copy": lambda a, v: zarr.copy(v, a.store, dtype="u1", if_exists="replace"),
}
FORMS = {
    "array": np.asarray,
    "lists": np.ndarray.tolist,
    "frames": list,
    "zarr": zarr.array,
    "dask": lambda values: da.from_array(values, 1),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_writing_refuses_before_it_stores(way):
    for form in FORMS.values():
        keys = {}
        a = zarr.create_array(keys, data=np.full((2, 2), 7, "u1"), chunks=(1, 1))
        before = dict(keys)
        with pytest.raises(ValueError, match="300 does not fit in uint8"):
            WAYS[way](a, form(np.array([[1, 2], [3, 300]])))
        assert keys == before
        WAYS[way](a, form(np.array([[1, 2], [2, 255]])))
        assert zarr.open_array(keys)[-2:].tolist() == [[1, 2], [2, 255]]


@pytest.mark.parametrize("value", [300, np.int64(300), np.array(300), 300.0, np.float32(300)], ids=repr)
def test_scalars_and_fields(value):
    a, records = zarr.zeros(2, dtype="u1"), zarr.zeros(2, dtype="u1,f4")
    for array, key in [(a, 0), (a, [0, 1]), (a, np.array([True, False])), (records, "f0"), (records, 0)]:
        with pytest.raises(OverflowError, match="does not fit in"):
            array[key] = value
    with pytest.raises(ValueError, match="does not fit in"):
        records.set_basic_selection(0, (1, value), fields=["f1", "f0"])
    assert a.nchunks_initialized == records.nchunks_initialized == 0


def test_an_imaginary_part_and_undecodable_bytes_are_refused():
    with pytest.raises(ValueError, match="does not fit in float64"):
        zarr.zeros(2)[:] = np.array([1, 1j])
    for dtype in ("U2", str):
        a = zarr.create_array({}, shape=(2,), chunks=(1,), dtype=dtype)
        with pytest.raises((UnicodeDecodeError, TypeError)):
            a[:] = np.array([b"a", b"\xff"])
        assert a.nchunks_initialized == 0


def test_a_field_is_not_cut_to_a_shorter_one():
    a = zarr.create_array({}, shape=(1,), dtype=[("xy", "u1", 2)], zarr_format=2)
    for values in (np.ones(1, [("xy", "u1", 3)]), [([1, 300],)]):
        with pytest.raises(ValueError, match="does not fit"):
            a[:] = values
    a[:] = [([1, 2],)]
    assert a["xy"].tolist() == [[1, 2]]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("given", "dtype"), [("i8", "i4"), ("f8", "u1"), ("U2", "U1")])
def test_a_large_value_is_checked_to_its_end_without_a_copy(given, dtype, order):
    values = np.zeros((2, 10, 100_000), given, order)
    values[-1, -1, -1] = "ab" if dtype == "U1" else 2**40
    a = zarr.create_array({}, shape=values.shape, dtype=dtype)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="does not fit"):
            a[...] = values
        assert tracemalloc.get_traced_memory()[1] < values.size
    finally:
        tracemalloc.stop()
