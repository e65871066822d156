"""What HDF5 files hold beside plain numbers arrives in a copy, or is named."""

import h5py
import numpy as np
import pytest

import zarr
from zarr.errors import ZarrUserWarning

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
ASCII, SKY = h5py.string_dtype("ascii"), h5py.enum_dtype({"clear": 0, "light hail": 2}, basetype="u1")


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "source.h5", "w") as opened:
        yield opened


def copied(file, tmp_path, **options):
    zarr.copy(file, tmp_path / "copy", **options)
    report = zarr.verify(tmp_path / "copy", source=file)
    assert report.ok, str(report)
    return zarr.open_group(tmp_path / "copy", mode="r")


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        (ASCII, "run", b"run"),
        ("S8", b"run", b"run"),
        (h5py.string_dtype(), "rün", "rün"),
        (h5py.string_dtype(), b"r\xfcn", "rün"),
    ],
)
def test_strings_alone_and_in_rows(file, tmp_path, zarr_format, dtype, given, expected):
    file.create_dataset("one", data=given, dtype=dtype)
    file.create_dataset("two", data=[given, given], dtype=dtype)
    copy = copied(file, tmp_path, zarr_format=zarr_format)
    assert np.asarray(copy["one"][...]).item() == expected
    assert copy["two"][:].tolist() == [expected] * 2


@pytest.mark.parametrize("rows", [[[1, 2], [3], []], [[1, 2], [3, 4]], [[7]]], ids=str)
def test_ragged_rows_go_to_format_2(file, tmp_path, rows):
    hits = file.create_dataset("hits", (len(rows),), dtype=h5py.vlen_dtype("i4"), chunks=(1,))
    for at, row in enumerate(rows):
        hits[at] = np.array(row, "i4")
    assert [row.tolist() for row in copied(file, tmp_path, zarr_format=2)["hits"][:]] == rows


def test_ragged_rows_are_refused_by_name_in_format_3(file, tmp_path):
    file.create_dataset("hits", (2,), dtype=h5py.vlen_dtype("i4"))
    with pytest.raises(ValueError, match="'hits'.*(format 2|zarr_format=2)"):
        zarr.copy(file, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_references_are_refused_by_name(file, tmp_path):
    file.create_dataset("pointers", (2,), dtype=h5py.ref_dtype)
    with pytest.raises(ValueError, match="'pointers'"):
        zarr.copy(file, tmp_path / "copy")


def test_the_names_of_enums_become_an_attribute(file, tmp_path):
    file.create_dataset("sky", data=[0, 2], dtype=SKY)
    file.create_dataset("taken", data=[0], dtype=SKY).attrs["enum"] = "mine"
    file.create_dataset("days", (1,), dtype=[("sky", SKY), ("rain", "f4")])
    copy, names = copied(file, tmp_path, zarr_format=2), {"clear": 0, "light hail": 2}
    assert copy["sky"][:].tolist() == [0, 2] and copy["sky"].attrs["enum"] == names
    assert dict(copy["taken"].attrs) == {"enum": "mine", "_enum": names}
    assert copy["days"].attrs["enum"] == {"sky": names}


@pytest.mark.parametrize("dtype", [ASCII, "S4", h5py.string_dtype()], ids=["ascii", "fixed", "utf-8"])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_text_in_attributes_and_names_may_be_latin_1(file, tmp_path, dtype, encoding):
    text = "°C".encode(encoding)
    air = file.create_dataset(b"air " + text, data=[4, 5])
    air.attrs.create("units", text, dtype=dtype)
    air.attrs.create(text, [text, b"K"], dtype=dtype)
    assert dict(copied(file, tmp_path)["air °C"].attrs) == {"units": "°C", "°C": ["°C", "K"]}


@pytest.mark.parametrize("link", [h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/a")], ids=repr)
def test_a_broken_link_is_named_and_the_rest_is_copied(file, tmp_path, link):
    file["run/counts"], file["run/calibration"] = np.arange(3), link
    with pytest.warns(ZarrUserWarning, match="run/calibration.*gone"):
        assert list(copied(file, tmp_path)["run"]) == ["counts"]


def test_an_object_of_the_netcdf4_package_is_refused_in_words(tmp_path):
    class Dataset:
        def ncattrs(self):
            return []

    with pytest.raises(TypeError, match="Pass the path"):
        zarr.copy(Dataset(), tmp_path / "copy")


def test_a_scale_keeps_its_name_and_names_its_axis_though_another_has_none(file, tmp_path):
    file["x"], file["map"] = np.arange(3), np.ones((2, 3))
    file["x"].make_scale("distance in km")
    file["map"].dims[1].attach_scale(file["x"])
    copy = copied(file, tmp_path)
    assert copy["map"].metadata.dimension_names == (None, "x") and copy["x"].attrs["NAME"] == "distance in km"


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_marker_of_bytes_stays_the_fill_value(file, tmp_path, zarr_format):
    flags = file.create_dataset("flags", data=np.array([b"a", b"?"]))
    flags.attrs["_FillValue"], flags.dims[0].label = np.bytes_(b"?"), "x"
    assert copied(file, tmp_path, zarr_format=zarr_format)["flags"].fill_value == b"?"


def test_a_name_with_a_backslash_is_refused(file, tmp_path):
    file["a\\b"] = [1]
    with pytest.raises(ValueError, match="backslash"):
        zarr.copy(file, tmp_path / "copy")
