"""`tune` advises on chunks and codecs, and `copy`, `rechunk`, `create_array` and xarray take the advice."""

import json
import math
import sys

import h5py
import numpy as np
import pytest
import tensorstore
import xarray as xr
from support.systems import needs_odd_names

import zarr
from zarr.cli.main import main
from zarr.codecs import BloscCodec
from zarr.storage import MemoryStore, WrapperStore
from zarr.tools.verifying.chunk_checks import has_checksum

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
AXES = ("time", "lat", "lon")


def maps(days=12, rows=60, columns=90):
    t, y, x = np.ogrid[:days, :rows, :columns]
    noise = np.random.default_rng(0).normal(0, 0.1, (days, rows, columns))
    return (280 + 10 * np.sin(y / 30 + t / 9) * np.cos(x / 50) + noise).astype("f4")


def weather():
    sea = np.where(np.arange(90) < 30, np.nan, maps() - 5).astype("f4")
    times = np.datetime64("2020-01-01", "ns") + np.arange(12) * np.timedelta64(1, "D")
    coordinates = {"time": times, "lat": np.arange(60) + 0.123, "lon": np.arange(90) + 0.456}
    variables = {
        "heat": (AXES, maps()),
        "sea": (AXES, sea),
        "name": ("time", list("abcdefghijkl")),
        "count": 3,
    }
    return xr.Dataset(variables, coordinates)


def stored_size(values, **options):
    return zarr.create_array({}, data=values, **options).nbytes_stored()


SOURCES = {
    "floats": maps(),
    "big-endian": maps().astype(">f8"),
    "labels": (maps() // 4).astype("u1"),
    "noise": np.random.default_rng(0).integers(0, 1 << 16, 20_000, "u2"),
    "flags": maps() > 280,
    "complex": maps().astype("c8"),
    "zeros": np.zeros((9, 9)),
    "empty": np.zeros((0, 9), "i4"),
    "scalar": np.array(2.5),
}


@pytest.mark.parametrize("goal", ["speed", "balanced", "size"])
@pytest.mark.parametrize("name", SOURCES)
def test_advice_is_exact_has_a_checksum_and_tensorstore_reads_it(tmp_path, name, goal):
    values = SOURCES[name]
    array = zarr.create_array(tmp_path, data=values, **zarr.tune(values, goal=goal).options)
    other = tensorstore.open(
        {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(tmp_path)}}
    ).result()
    assert np.array_equal(other.read().result(), values)
    assert has_checksum(codec.to_dict() for codec in array.metadata.codecs)
    assert array.nbytes_stored() < (2.1 if goal == "speed" else 1.1) * stored_size(values) + 400


@pytest.mark.parametrize(
    "values",
    [
        np.array([f"cell {n % 97}" for n in range(5000)], "T"),
        np.arange(5000).astype("M8[s]"),
        np.arange(10_000, dtype="i4").view([("a", "i4"), ("b", "i4")]),
    ],
)
def test_other_types_are_tuned_too(values):
    advice = zarr.tune(values, goal="size")
    assert np.array_equal(zarr.create_array({}, data=values, **advice.options)[:], values)
    assert max(trial.ratio for trial in advice.trials) > 1


def test_the_goals_differ_in_size_and_a_shuffle_is_used_only_where_it_helps():
    sizes = [stored_size(maps(), **zarr.tune(maps(), goal=goal).options) for goal in ("size", "balanced")]
    assert sizes[0] < sizes[1] < stored_size(maps())
    prices = np.round(np.random.default_rng(0).gamma(2, 10, 200_000), 2)
    assert stored_size(prices, **zarr.tune(prices).options) < 1.1 * stored_size(prices)


def test_pcodec_is_shown_and_chosen_only_on_request():
    pytest.importorskip("pcodec")
    usual, asked = zarr.tune(maps(), goal="size"), zarr.tune(maps(), goal="size", portable=False)
    assert "pcodec (not portable)" in str(usual) and usual.options["serializer"] == "auto"
    assert stored_size(maps(), **asked.options) < stored_size(maps(), **usual.options)


class Counting(WrapperStore):
    fetched = 0

    async def get(self, key, prototype, byte_range=None):
        value = await self._store.get(key, prototype, byte_range)
        self.fetched += 0 if value is None else len(value)
        return value


@pytest.mark.parametrize("shards", [None, (1000, 360, 720)])
def test_a_huge_sparse_array_is_sampled_where_it_has_chunks(shards):
    store = Counting(MemoryStore())
    array = zarr.create_array(
        store, shape=(10**6, 720, 1440), chunks=(1, 180, 360), shards=shards, dtype="f4", dimension_names=AXES
    )
    array[777_777, :180, :360] = maps(1, 180, 360)[0]
    store.fetched = 0
    series, frames = (zarr.tune(array, reads=[read]) for read in ({"lat": 1, "lon": 1}, (1, -1, None)))
    assert series.trials and frames.trials and store.fetched < 2 << 20
    assert series.options["chunks"][1:] == (1, 1) and frames.options["chunks"] == (1, 720, 1440)
    assert math.prod(frames.options["shards"]) > math.prod(frames.options["chunks"])


def test_several_reads_get_a_compromise_and_a_bucket_gets_larger_chunks():
    source = np.broadcast_to(np.float32(1), (3650, 720, 1440))
    both = zarr.tune(source, reads=[(1, -1, -1), (-1, 1, 1)]).options["chunks"]
    assert 1 < both[0] < 3650 and both[1] < 720
    near, far = (
        zarr.tune(source, [(8, 8, 8)], dest=dest).options["chunks"] for dest in ("here", "s3://there")
    )
    assert 32 << 10 <= 4 * math.prod(near) < 4 * math.prod(far) <= 8 << 20


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"goal": "small"}, "goal must be"),
        ({"reads": [{"depth": 1}]}, "'depth'.*The names are"),
        ({"reads": [(1, 1, 1, 1)]}, "that many axes"),
        ({"reads": [{"time": 0}]}, "positive lengths"),
        ({"reads": ["time"]}, "positive lengths"),
        ({"tolerance": -1}, "from 0 up"),
        ({"tolerance": {"heat": math.nan}}, "from 0 up"),
        ({"tolerance": {"haet": 1}}, "Did you mean 'heat'"),
    ],
)
def test_a_bad_argument_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        zarr.tune(weather(), **options)


@pytest.mark.parametrize("dtype", ["f4", ">f4", "f8"])
@pytest.mark.parametrize("tolerance", [1e-4, 0.05, 0.0625, 3])
def test_a_tolerance_holds_for_values_that_were_not_in_the_sample(dtype, tolerance):
    options = zarr.tune(maps().astype(dtype), tolerance=tolerance).options
    rng = np.random.default_rng(1)
    values = (rng.normal(size=maps().shape) * 10 ** rng.uniform(-20, 20, maps().shape)).astype(dtype)
    values[0, 0, :3] = np.nan, np.inf, -np.inf
    found = zarr.create_array({}, data=values, **options)[:]
    np.testing.assert_allclose(found.astype("f8"), values.astype("f8"), rtol=0, atol=tolerance)
    assert not np.array_equal(found[1:], values[1:])


@pytest.mark.parametrize(
    ("marker", "is_rounded"), [(1e20, True), (9.96921e36, True), (-999, True), (-999.9, False), (270, False)]
)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_tolerance_spares_coordinates_and_markers(tmp_path, marker, is_rounded, zarr_format):
    dataset = weather()
    dataset.to_zarr(
        tmp_path / "a", encoding={"sea": {"_FillValue": np.float32(marker)}}, zarr_format=zarr_format
    )
    advice = zarr.tune(tmp_path / "a", tolerance=0.004)
    zarr.copy(tmp_path / "a", tmp_path / "b", encoding=advice.options)
    copy = xr.open_zarr(tmp_path / "b", chunks=None).load()
    xr.testing.assert_identical(copy.drop_vars(["heat", "sea"]), dataset.drop_vars(["heat", "sea"]))
    xr.testing.assert_allclose(copy[["heat", "sea"]], dataset[["heat", "sea"]], rtol=0, atol=0.004)
    assert copy.sea.equals(dataset.sea) != is_rounded and ("sea: It stays exact" in str(advice)) != is_rounded
    assert zarr.verify(tmp_path / "b", source=tmp_path / "a", tolerance=0.004).ok
    report = zarr.verify(tmp_path / "b", source=tmp_path / "a", tolerance={"heat": 0.001, "sea": 0.004})
    assert [problem.key for problem in report.problems] == ["heat"] and "more than 0.001" in str(report)


def test_verify_forgives_neither_a_coordinate_nor_a_value_that_has_gone_missing(tmp_path):
    for name, step in (("a", 0), ("b", 0.25)):
        variables = {"v": ("x", np.array([1, 2.75]) + step, {}, {"_FillValue": 3.0})}
        xr.Dataset(variables, {"x": np.array([1, 2.0]) + step}).to_zarr(tmp_path / name)
    report = zarr.verify(tmp_path / "b", source=tmp_path / "a", tolerance=1)
    assert sorted(problem.key for problem in report.problems) == ["v", "x"]
    with pytest.raises(ValueError, match="source="):
        zarr.verify(tmp_path / "b", tolerance=1)


@pytest.mark.parametrize("chunks", [None, {"time": 5}])
def test_advice_on_a_dataset_keeps_its_packing_and_the_printed_code_runs(tmp_path, chunks):
    dataset = weather()
    dataset.sea.encoding = {"dtype": np.dtype("i2"), "scale_factor": 0.5, "_FillValue": np.int16(-9)}
    dataset["sea"].values[...] = (dataset.sea * 2).round() / 2
    dataset = dataset if chunks is None else dataset.chunk(chunks)
    advice = zarr.tune(dataset, reads=[{"lat": 1, "lon": 1}], tolerance={"heat": 0.1})
    exec(str(advice)[str(advice).index("from zarr.codecs") :], {"dataset": dataset, "dest": tmp_path})
    group = zarr.open_group(tmp_path)
    assert group["sea"].dtype == "i2" and group["heat"].chunks[0] == 12 and group["lon"].chunks == (90,)
    copy = xr.open_zarr(tmp_path).load()
    xr.testing.assert_identical(copy.drop_vars("heat"), dataset.drop_vars("heat").load())
    assert 0 < abs(copy.heat - dataset.heat).max() <= 0.1


@needs_odd_names
def test_names_stay_text_in_the_advice(tmp_path):
    zarr.create_group(tmp_path).create_array("<b>\x1b[31m", data=maps())
    advice = zarr.tune(tmp_path)
    assert "\x1b" not in str(advice) and "<b>\\x1b" not in advice._repr_html_()
    assert advice._repr_html_().count("<circle") == len(advice.trials["<b>\x1b[31m"])


def test_tuned_compressors_are_those_of_the_advice(tmp_path):
    expected = tuple(zarr.tune(maps()).options["compressors"])
    source = zarr.create_array(tmp_path / "a", data=maps())
    assert isinstance(expected[0], BloscCodec)
    for data in (maps(), source, source.async_array, source.lazy[:]):
        array = zarr.create_group({}).create_array("t", data=data, compressors="tuned")
        assert array.compressors == expected and np.array_equal(array[:], maps())
    assert (
        zarr.rechunk(source, {}, chunks=(12, 30, 90), shards=(12, 60, 90), compressors="tuned").compressors
        == expected
    )
    weather().to_zarr(tmp_path / "w")
    zarr.copy(tmp_path / "w", tmp_path / "b", compressors="tuned", encoding={"sea": {"compressors": None}})
    copy = zarr.open_group(tmp_path / "b")
    assert copy["heat"].compressors == expected and not copy["sea"].compressors
    assert zarr.verify(copy, source=tmp_path / "w").ok


def test_tuned_compressors_need_values_and_format_3(tmp_path):
    with pytest.raises(ValueError, match="data="):
        zarr.create_array(tmp_path / "a", shape=(3,), dtype="i4", compressors="tuned")
    with pytest.raises(ValueError, match="zarr_format=3"):
        zarr.copy(maps(), tmp_path / "a", compressors="tuned", zarr_format=2)
    assert not [*tmp_path.iterdir()]


async def test_tuning_can_be_awaited():
    advice = await zarr.api.asynchronous.tune(maps())
    array = await zarr.api.asynchronous.create_array({}, data=maps(), compressors="tuned")
    assert array.compressors == tuple(advice.options["compressors"])


@pytest.mark.parametrize(
    ("encoding", "error", "words"),
    [
        ({"haet": {}}, ValueError, "Did you mean 'heat'"),
        ({"heat": {"chunk": (1, 1, 1)}}, TypeError, "Did you mean 'chunks'"),
        ({"chunks": (1, 1, 1)}, TypeError, "by its name"),
        ({"heat": {"chunks": {"depth": 1}}}, ValueError, "'depth'"),
        ({"heat": {"chunks": (1, 1)}}, ValueError, "'heat' cannot be copied"),
        ({"heat": {"zarr_format": 2}, "sea": {"zarr_format": 3}}, ValueError, "one format"),
    ],
)
def test_a_bad_encoding_is_refused_before_anything_is_written(tmp_path, encoding, error, words):
    weather().to_zarr(tmp_path / "a")
    with pytest.raises(error, match=words):
        zarr.copy(tmp_path / "a", tmp_path / "b", encoding=encoding)
    assert not (tmp_path / "b").exists()


def test_the_command_goes_from_a_netcdf_file_to_a_tuned_dataset(tmp_path, monkeypatch, capsys):
    h5py = pytest.importorskip("h5py")
    monkeypatch.chdir(tmp_path)
    with h5py.File("era.nc", "w", userblock_size=512) as file:
        file["air/heat"], file["time"] = maps(), np.arange(12) / 7
        file["time"].make_scale("time")
        file["air/heat"].dims[0].attach_scale(file["time"])
    assert main(["tune", "era.nc", "--read", "time=1", "--tolerance", "0.1", "--json"]) == 0
    (tmp_path / "tuned.json").write_text(printed := capsys.readouterr().out)
    assert json.loads(printed)["air/heat"]["chunks"][1:] == [60, 90]
    assert main(["copy", "era.nc", "era.zarr", "--encoding", "tuned.json"]) == 0
    assert "air/heat" in zarr.open_consolidated("era.zarr")
    assert main(["verify", "era.zarr", "--source", "era.nc", "--tolerance", "air/heat=0.1"]) == 0
    assert main(["verify", "era.zarr", "--source", "era.nc"]) == 1
    assert (
        main(
            [
                "rechunk",
                "era.nc",
                "one.zarr",
                "--path",
                "air/heat",
                "--chunks",
                "-1,9,9",
                "--compressor",
                "tuned",
            ]
        )
        == 0
    )
    assert np.array_equal(zarr.open_array("one.zarr")[:], maps())
    assert (
        main(["copy", "era.nc", "no.zarr", "--path", "sea"])
        and "nothing at the path 'sea'" in capsys.readouterr().err
    )


def test_an_hdf5_file_without_h5py_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(99))
    with pytest.raises(OSError, match="cannot be read as HDF5"):
        zarr.copy(tmp_path / "a.h5", tmp_path / "b")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="`hdf5` extra"):
        zarr.copy(tmp_path / "a.h5", tmp_path / "b")


@pytest.mark.parametrize(
    ("attributes", "is_rounded"),
    [
        ({"valid_range": [0, 400]}, True),
        ({"valid_range": [185.16, 322.1]}, False),
        ({"valid_max": 322.1}, False),
        ({"valid_min": 185.1}, True),
        ({"missing_value": 0}, False),
    ],
)
def test_rounding_makes_no_value_invalid_or_missing(attributes, is_rounded):
    advice = zarr.tune(zarr.create_array({}, data=maps(), attributes=attributes), tolerance=0.1)
    assert bool(advice.options["filters"]) == is_rounded and ("stays exact" in str(advice)) != is_rounded


def test_text_stays_exact_under_a_tolerance():
    assert "stays exact" in str(zarr.tune(np.array(["a", "b"], np.dtypes.StringDType()), tolerance=1))


def test_an_hdf5_file_is_closed_after_each_use_of_its_path(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["heat"] = maps()
    for use in (
        lambda: zarr.copy(path, tmp_path / "a"),
        lambda: zarr.verify(tmp_path / "a", source=path),
        lambda: zarr.rechunk(path, tmp_path / "b", chunks="auto"),
        lambda: zarr.tune(path),
        lambda: main(["pyramid", str(path), str(tmp_path / "c"), "--path", "heat", "--axes", "zyx"]),
    ):
        result = use()
        h5py.File(path, "r+").close()
    assert result == 0


def test_one_tolerance_does_not_wipe_out_a_variable_of_small_values(tmp_path):
    rain = (maps() - 260) / 1e5
    zarr.save_group(tmp_path / "source", heat=maps(), rain=rain)
    advice = zarr.tune(tmp_path / "source", tolerance=0.01)
    zarr.copy(tmp_path / "source", tmp_path / "copy", encoding=advice.options)
    assert "less than the tolerance" in str(advice)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "copy/rain")[:], rain)


def test_a_tolerance_is_checked_on_the_unpacked_values():
    source, copy = (
        zarr.create_array({}, data=np.array([value]), attributes={"scale_factor": 100})
        for value in (1.0, 1.009)
    )
    assert not zarr.verify(copy, source=source, tolerance=0.01).ok
    assert zarr.verify(copy, source=source, tolerance=1).ok


def test_advice_that_is_passed_in_the_wrong_way_gets_the_right_one(tmp_path):
    group = zarr.create_group({})
    group.create_array("heat", data=maps())
    advice, dataset = zarr.tune(group), xr.Dataset({"heat": (AXES, maps())})
    with pytest.raises(TypeError, match="as encoding="):
        zarr.copy(group, tmp_path, **advice.options)
    with pytest.raises(TypeError, match="advice's options"):
        zarr.copy(group, tmp_path, encoding=advice)
    with pytest.raises(TypeError, match="to_zarr"):
        zarr.copy(dataset, tmp_path)


def test_an_early_netcdf_file_is_known_without_its_marks(tmp_path):
    with h5py.File(tmp_path / "old.nc", "w", track_order=True) as file:
        file.create_dataset("time", data=[1, 2]).make_scale("time")
        file.create_dataset("crs", data=0).attrs["radius"] = [6371229.0]
    zarr.copy(tmp_path / "old.nc", tmp_path / "copy")
    copy = zarr.open_group(tmp_path / "copy")
    assert (copy["crs"].attrs["radius"], dict(copy["time"].attrs)) == (6371229.0, {})
    with pytest.raises(FileExistsError, match="is a file"):
        zarr.copy(copy, tmp_path / "old.nc")
