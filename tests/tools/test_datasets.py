"""xarray sees the same dataset after a change of format or of chunks."""

import inspect
import json

import numcodecs
import numpy as np
import pytest

import zarr
from zarr.cli.main import main
from zarr.metadata.migrate_v3 import migrate_v2_to_v3

xarray = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore")


def opened(path):
    return xarray.open_zarr(path, chunks=None).load()


def written(path, zarr_format):
    days = np.array(["2020-01-01", "NaT", "2020-01-03", "2020-01-04"], "M8[ns]")
    variables = {
        "t": (("time", "x"), [[0.0, 1], [np.nan, 2], [0, 0], [np.nan] * 2], {"units": "K"}),
        "rain": ("time", [np.nan, 0.0, 2.5, 0]),
        "count": ("time", [0, 0, 3, 4]),
        "wave": ("x", [0j, np.nan]),
        "flag": ("x", [True, False]),
        "seen": ("time", days),
        "name": ("x", ["", "oak"]),
        "note": ("x", np.array(["", "larch"], object)),
        "code": ("x", [b"", b"ab"]),
        "crs": 0,
        "level": np.nan,
    }
    encoding = {
        "t": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 0, "_FillValue": -32767, "chunks": (1, 2)},
        "rain": {"_FillValue": 1e20, "chunks": 1},
        "count": {"chunks": 2, **({"filters": [numcodecs.Delta("i8")]} if zarr_format == 2 else {})},
        "level": {"dtype": "u1", "_FillValue": 255},
    }
    dataset = xarray.Dataset(variables, {"x": [0, 1], "height": 2.0}, {"title": "run"})
    dataset.to_zarr(path, zarr_format=zarr_format, encoding=encoding)
    return opened(path)


@pytest.mark.parametrize("options", [{}, {"chunks": {"time": -1, "x": 1}}], ids=["copy", "rechunk"])
@pytest.mark.parametrize("first", [2, 3])
def test_there_and_back(tmp_path, first, options):
    dataset = written(tmp_path / "a", first)
    for source, dest, zarr_format in [("a", "b", 5 - first), ("b", "c", first)]:
        zarr.copy(tmp_path / source, tmp_path / dest, zarr_format=zarr_format, **options)
        xarray.testing.assert_identical(opened(tmp_path / dest), dataset)
        assert zarr.verify(tmp_path / dest, source=tmp_path / source).problems == []
        assert zarr.open_consolidated(tmp_path / dest).metadata.zarr_format == zarr_format


def test_migration(tmp_path):
    dataset = written(tmp_path, 2)
    migrate_v2_to_v3(input_store=tmp_path)
    assert zarr.verify(tmp_path).problems == []
    assert main(["remove-metadata", "v2", str(tmp_path)]) == 0
    xarray.testing.assert_identical(opened(tmp_path), dataset)


def test_missing_text_and_a_missing_value_in_an_attribute(tmp_path):
    group, axes = zarr.create_group(tmp_path / "a", zarr_format=2), {"_ARRAY_DIMENSIONS": ["x"]}
    group.create_array("text", data=np.array(["?", "a"]), fill_value="?", attributes=axes)
    group.create_array("n", data=[-9.0, 0], fill_value=None, attributes=axes | {"_FillValue": -9.0})
    zarr.copy(group, tmp_path / "b", zarr_format=3)
    xarray.testing.assert_identical(copy := opened(tmp_path / "b"), opened(tmp_path / "a"))
    assert copy["text"].isnull().values.tolist() == copy["n"].isnull().values.tolist() == [True, False]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_missing_value_follows_a_new_type(tmp_path, zarr_format):
    dataset = written(tmp_path / "a", zarr_format)
    zarr.copy(tmp_path / "a/t", zarr.create_group(tmp_path / "b", zarr_format=zarr_format), "t", dtype="f4")
    np.testing.assert_array_equal(opened(tmp_path / "b")["t"], dataset["t"])
    with pytest.raises(ValueError, match="marks missing data"):
        zarr.copy(tmp_path / "a/t", {}, dtype="i1")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_netcdf_file(tmp_path, zarr_format):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.attrs.update(_NCProperties=np.bytes_("version=2"), note=h5py.Empty("S1"))
        time = file.create_dataset("time", data=[0, 1, 2], maxshape=(None,))
        time.make_scale("time")
        x = file.create_dataset("x", shape=(2,), dtype="f4")
        x.make_scale("This is a netCDF dimension but not a netCDF variable.         2")
        site = file.create_dataset("site", data=np.array([[b"a", b"b"]]))
        site.make_scale("site")
        for number, scale in enumerate([time, x, site]):
            scale.attrs["_Netcdf4Dimid"] = number
        site.attrs["_Netcdf4Coordinates"] = [2, 1]
        t = file.create_dataset("t", data=np.array([[0, -9]], "i2"), maxshape=(None, 2), fillvalue=-9)
        t.attrs.update(_FillValue=np.array([-9], "i2"), scale_factor=[0.5])
        t.dims[0].attach_scale(time)
        t.dims[1].attach_scale(x)
        file["_nc4_non_coord_x"] = 0
        zarr.copy(file, tmp_path / "b", zarr_format=zarr_format)
        assert zarr.verify(tmp_path / "b", source=file).problems == []
    copy = zarr.open_group(tmp_path / "b")
    assert sorted(copy) == ["site", "t", "time", "x"]
    del copy["x"]  # xarray has no scalars that are called like a dimension.
    values = [[0, np.nan], [np.nan] * 2, [np.nan] * 2]
    coordinates = {"time": [0, 1, 2], "site": (("site", "x"), [[b"a", b"b"]])}
    expected = xarray.Dataset({"t": (("time", "x"), values)}, coordinates, {"note": ""})
    xarray.testing.assert_identical(opened(tmp_path / "b"), expected)
    zarr.copy(tmp_path / "a.nc", by_path := {})
    assert zarr.verify(zarr.open_consolidated(by_path), source=tmp_path / "a.nc").ok
    with pytest.raises(ValueError, match="HDF5.*zarr copy"):
        zarr.verify(tmp_path / "a.nc")


def test_a_file_of_another_kind_is_named_by_the_command(tmp_path, capsys):
    for start, word in [(b"\x89HDF\r\n\x1a\n", "cannot be read as HDF5"), (b"CDF\1", "netCDF-3")]:
        (tmp_path / "a.nc").write_bytes(start)
        assert main(["copy", str(tmp_path / "a.nc"), str(tmp_path / "b")]) == 2
        assert word in capsys.readouterr().err


@pytest.fixture
def group(tmp_path):
    group = zarr.create_group(tmp_path / "a", attributes={"title": "run"})
    cube = np.arange(1, 241).reshape(4, 6, 10)
    group.create_array(
        "t", data=cube, chunks=(1, 3, 10), dimension_names=["day", "y", "x"], compressors="gzip"
    )
    group.create_array("sub/x", data=np.arange(3), dimension_names=["x"])
    group.create_array("other", data=np.arange(8), chunks=(2,), shards=(4,))
    return group


def test_chunks_and_shards_by_name(group):
    zarr.consolidate_metadata(group.store)
    copy = zarr.rechunk(group, {}, chunks={"day": -1, "x": 4}, shards={"x": 8})
    layouts = [(copy[name].chunks, copy[name].shards) for name in ("t", "sub/x", "other")]
    assert layouts == [((4, 3, 4), (4, 3, 8)), ((3,), (3,)), ((2,), (4,))]
    assert copy["t"].compressors == group["t"].compressors
    assert copy.metadata.consolidated_metadata is not None
    assert zarr.verify(copy, source=group).ok
    assert zarr.rechunk(group["t"], {}, chunks="keep", shards={"day": -1}).shards == (4, 3, 10)


async def test_the_awaited_form_gives_an_async_group(group):
    assert isinstance(await zarr.api.asynchronous.rechunk(group, {}, chunks={"x": 2}), zarr.AsyncGroup)


def test_names_and_lengths_that_are_wrong(group):
    with pytest.raises(ValueError, match=r"'time'.*\['day', 'x', 'y'\]"):
        zarr.rechunk(group, {}, chunks={"time": 1})
    with pytest.raises(ValueError, match="must be positive"):
        zarr.rechunk(group, {}, chunks={"x": 0})
    with pytest.raises(ValueError, match=r"'other'.*names of dimensions"):
        zarr.copy(group, {}, chunks=(1, 1, 1))


def test_the_commands(group, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["rechunk", "a", "b", "--chunks", "day=-1,x=5"]) == 0
    assert main(["rechunk", "a", "c", "--path", "t", "--chunks", "-1,2,5", "--shards", "-1,6,5"]) == 0
    assert (zarr.open("b/t").chunks, zarr.open("c").shards) == ((4, 3, 5), (4, 6, 5))
    assert main(["verify", "c", "--source", "a", "--source-path", "t", "--require-all-chunks"]) == 0
    assert main(["verify", "c", "--source", "a", "--source-path", "other"]) == 1
    capsys.readouterr()
    assert main(["info", "a"]) == 0
    assert capsys.readouterr().out.splitlines()[-7:] == [
        "Attributes",
        '  title  "run"',
        "",
        "Array  Shape                  Type   Chunks      Shards  Size",
        "other  (8,)                   int64  (2,)        (4,)    64 B",
        "sub/x  (x: 3)                 int64  (3,)        -       24 B",
        "t      (day: 4, y: 6, x: 10)  int64  (1, 3, 10)  -       1.9 KiB",
    ]
    assert main(["info", "c"]) == 0
    assert "Dimensions         : (day: 4, y: 6, x: 10)" in capsys.readouterr().out
    assert main(["info", "a", "--json"]) == 0
    assert [array["path"] for array in json.loads(capsys.readouterr().out)["arrays"]] == [
        "other",
        "sub/x",
        "t",
    ]


@pytest.mark.parametrize("function", [zarr.copy, zarr.copy_all, zarr.copy_store])
def test_the_parameters_are_on_show(function):
    assert {"source", "dest", "if_exists", "max_mem"} <= inspect.signature(function).parameters.keys()
    with pytest.raises(TypeError, match="a source and a dest"):
        function({})
    with pytest.raises(TypeError, match="Too many"):
        function(*[None] * 11)
