"""TIFF files as a source, against the values that tifffile was given."""

import itertools
import tracemalloc

import numpy as np
import pytest
from support.tasks import Counting, Interrupted
from support.watched import files_in

import zarr
from zarr.cli.main import main

tifffile = pytest.importorskip("tifffile")

DATA = np.random.default_rng(0).integers(1, 4000, (3, 2, 37, 50), dtype="u2")
GRAY = {"photometric": "minisblack"}


def copied(source, **options):
    zarr.copy(source, store := {}, **options)
    return zarr.open_array(store, mode="r")


def described(image):
    entry = image.attrs["ome"]["multiscales"][0]
    scales = entry["datasets"][0]["coordinateTransformations"][0]["scale"]
    return [(axis["name"], scale, axis.get("unit")) for axis, scale in zip(entry["axes"], scales)]


def channels(image):
    return [(channel["label"], channel["color"]) for channel in image.attrs["ome"]["omero"]["channels"]]


def planes(folder, numbers=range(12), **options):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        tifffile.imwrite(folder / f"scan_z{number}.tif", DATA[0, 0] + number, **options)
    return np.stack([DATA[0, 0] + number for number in numbers])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "bigtiff": True},
        {"compression": "zlib", "rowsperstrip": 5, "predictor": True},
        {"compression": "lzw", "tile": (16, 32)},
        {"tile": (16, 16), "byteorder": ">"},
        {"photometric": "minisblack", "planarconfig": "separate", "compression": "zstd"},
        {"imagej": True, "truncate": True},
        {"ome": True, "compression": "zlib"},
    ],
    ids=str,
)
def test_any_encoding_is_read_in_boxes(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", DATA, **GRAY | options)
    np.testing.assert_array_equal(copied(tmp_path / "a.tif", chunks=(2, 1, 9, 11), max_mem=16_000)[:], DATA)


@pytest.mark.parametrize("form", ["folder", "glob", "list"])
def test_files_are_ordered_by_their_numbers(tmp_path, form):
    values = planes(folder := tmp_path / "run [2]")
    (folder / "notes.txt").write_text("none")
    (folder / "._scan_z1.tif").write_text("from macOS")
    listed = [folder / f"scan_z{n}.tif" for n in (3, 11, 2)]
    source = {"folder": folder, "glob": f"{folder}/*.tif", "list": listed}[form]
    np.testing.assert_array_equal(copied(source)[:], values[[3, 11, 2]] if form == "list" else values)


def test_several_numbers_make_axes_in_the_order_of_ome(tmp_path):
    for z, c in np.ndindex(3, 2):
        tifffile.imwrite(
            tmp_path / f"img_z{z * 5}_ch{c}.tif", DATA[z, c], resolution=(2e4, 2e4), resolutionunit=3
        )
    image = zarr.pyramid(tmp_path, {}, 1, scales={"z": 3}, units="um")
    np.testing.assert_array_equal(image["0"][:], DATA.swapaxes(0, 1))
    assert described(image) == [("c", 1, None), *((n, s, "micrometer") for n, s in zip("zyx", (3, 0.5, 0.5)))]
    with pytest.raises(ValueError, match="by name"):
        zarr.pyramid(tmp_path, {}, scales=[3, 1, 1, 1])
    (tmp_path / "img_z5_ch1.tif").unlink()
    with pytest.raises(ValueError, match="lack the one for z5, c1"):
        copied(tmp_path)


@pytest.mark.parametrize("through_a_copy", [False, True])
def test_an_ome_tiff_brings_its_sizes_and_channels(tmp_path, through_a_copy):
    sizes = {"PhysicalSizeZ": 3, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm", "PhysicalSizeX": 0.25}
    metadata = {"axes": "CZYX", "Channel": {"Name": ["a", "b", "c"], "Color": [0x0000FFFF, -1, -1]}, **sizes}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", DATA, metadata=metadata, **GRAY)
    image = zarr.pyramid(copied(path) if through_a_copy else path, {}, 2)
    assert described(image)[1:] == [
        ("z", 3, "micrometer"),
        ("y", 250, "nanometer"),
        ("x", 0.25, "micrometer"),
    ]
    assert channels(image) == [("a", "0000FF"), ("b", "FF00FF"), ("c", "00FFFF")]
    assert "pixel_size" not in image["1"].attrs


def test_an_imagej_stack_and_a_photo_are_turned(tmp_path):
    metadata = {"axes": "ZCYX", "spacing": 2, "unit": "\\u00B5m", "Ranges": (5.0, 50.0, 6.0, 60.0)}
    tifffile.imwrite(tmp_path / "a.tif", DATA, imagej=True, resolution=(4, 4), metadata=metadata)
    image = zarr.pyramid(tmp_path / "a.tif", {}, 1, shards={"z": -1})
    np.testing.assert_array_equal(image["0"][:], DATA.swapaxes(0, 1))
    assert described(image)[1:3] == [("z", 2, "micrometer"), ("y", 0.25, "micrometer")]
    assert image.attrs["ome"]["omero"]["channels"][1]["window"]["end"] == 60
    photo = np.moveaxis(DATA[:, 0], 0, 2).astype("u1")
    tifffile.imwrite(tmp_path / "b.tif", photo, resolution=(300, 300), compression="zlib", tile=(16, 16))
    image = zarr.pyramid(tmp_path / "b.tif", {}, 1)
    np.testing.assert_array_equal(image["0"][:], np.moveaxis(photo, 2, 0))
    assert [color for _, color in channels(image)] == ["FF0000", "00FF00", "0000FF"]
    assert described(image)[1] == ("y", 1, None)


@pytest.mark.parametrize("axes", [None, "czyx", "zcyx"])
def test_the_files_own_names_stay_with_their_axes(tmp_path, axes):
    tifffile.imwrite(path := tmp_path / "a.tif", DATA[:2], imagej=True, metadata={"axes": "ZCYX"})
    image = zarr.pyramid(path, {}, 1, axes=axes)
    labels, of_copy = zarr.pyramid(path, image, axes=axes, name="labels/a"), zarr.pyramid(copied(path), {}, 1)
    for each in image, labels, of_copy:
        np.testing.assert_array_equal(each["0"][:], DATA[:2].swapaxes(0, 1))
    assert zarr.verify(image, source=path).ok
    image["0"][0, 0, 0, 0] += 1
    assert not zarr.verify(image, source=path).ok


@pytest.mark.parametrize(
    "pattern", ["cells_{word}_z{z}.tif", "img_{z:03}_{word}.TIF", "{word}/slice {z}.tif"]
)
def test_a_word_in_the_names_makes_the_channels(tmp_path, pattern):
    for (c, word), z in itertools.product(enumerate(["Cy3", "Cy5", "DAPI"]), range(2)):
        (path := tmp_path / pattern.format(word=word, z=z)).parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, DATA[c, z])
    image = zarr.pyramid(f"{tmp_path}/**/*", {}, 1, axes="czyx")
    np.testing.assert_array_equal(image["0"][:], DATA)
    assert [name for name, _ in channels(image)] == ["Cy3", "Cy5", "DAPI"]
    path.unlink()
    with pytest.raises(ValueError, match="not named like"):
        copied(f"{tmp_path}/**/*")


def test_a_counter_in_the_names_is_no_axis(tmp_path):
    for number, (c, z) in enumerate(np.ndindex(3, 2)):
        tifffile.imwrite(tmp_path / f"c{c}_z{z}_{number:04}.tif", DATA[c, z])
    np.testing.assert_array_equal(zarr.pyramid(tmp_path, {}, 1)["0"][:], DATA)


@pytest.mark.parametrize(
    ("page", "options"),
    [
        (DATA[0, 0], {"compression": "zlib"}),
        (DATA[0, 0].astype("f4"), {}),
        (DATA[0, 0, :9], {}),
        (DATA[0, 0, :9, :9], {}),
    ],
    ids=["compressed", "type", "rows", "small"],
)
def test_a_page_unlike_the_others_is_never_misread(tmp_path, page, options):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for number in range(12):
            writer.write(page if number == 3 else DATA[0, 0], metadata=None, **options if number == 3 else {})
    try:
        np.testing.assert_array_equal(copied(tmp_path / "a.tif")[:], [DATA[0, 0]] * 12)
    except ValueError as error:
        assert "a.tif cannot be read" in str(error)


@pytest.mark.parametrize("in_companion", [False, True])
def test_two_images_in_four_files(tmp_path, in_companion):
    start = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{}">'
    sizes = 'DimensionOrder="XYZCT" Type="uint16" SizeX="50" SizeY="37" SizeZ="2" SizeC="1"'
    sizes += ' SizeT="1" PhysicalSizeZ="3"'
    plane = '<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
    plane += '<UUID FileName="p{p}_z{z}.ome.tif">id{p}{z}</UUID></TiffData>'
    images = "".join(
        f'<Image ID="Image:{p}"><Pixels {sizes}>{plane.format(p=p, z=0)}{plane.format(p=p, z=1)}'
        "</Pixels></Image>"
        for p in range(2)
    )
    (tmp_path / "all.companion.ome").write_text(f"{start.format('all')}{images}</OME>")
    for p, z in np.ndindex(2, 2):
        body = '<BinaryOnly MetadataFile="all.companion.ome" UUID="all"/>' if in_companion else images
        xml = f"{start.format(f'id{p}{z}')}{body}</OME>"
        tifffile.imwrite(tmp_path / f"p{p}_z{z}.ome.tif", DATA[p, z], description=xml, metadata=None)
    image = zarr.pyramid(f"{tmp_path}/*.tif/1", {}, 1)
    np.testing.assert_array_equal(image["0"][:], DATA[1])
    assert described(image)[0] == ("z", 3, "micrometer")


def test_a_slide_brings_the_size_of_its_pixels(tmp_path):
    text = "Aperio Image Library v12\n50x37 (16x16) RAW|AppMag = 20|MPP = 0.4990"
    tifffile.imwrite(tmp_path / "a.svs", DATA[0, 0], tile=(16, 16), description=text, metadata=None)
    assert described(zarr.pyramid(tmp_path / "a.svs", {})) == [(name, 0.499, "micrometer") for name in "yx"]


def test_a_file_with_several_images(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "planes.tif") as writer:
        for plane in DATA[:, 0]:
            writer.write(plane, compression="zlib")
        writer.write(DATA[0, 0, :5, :5])
    with pytest.warns(UserWarning, match=r"small image .* is .*planes\.tif/3"):
        np.testing.assert_array_equal(copied(path)[:], DATA[:, 0])
    with tifffile.TiffWriter(path := tmp_path / "wells.ome.tif") as writer:
        for number, well in enumerate(DATA):
            writer.write(well, metadata={"axes": "ZYX", "PhysicalSizeZ": number + 1})
    with pytest.raises(ValueError, match=r"3 images.*wells\.ome\.tif/0"):
        copied(path)
    image = zarr.pyramid(path / "2", {}, 1)
    np.testing.assert_array_equal(image["0"][:], DATA[2])
    assert described(image)[0] == ("z", 3, "micrometer")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("scan_z7.tif", DATA[0, 0, :3], r"scan_z7.tif holds uint16 of shape \(3, 50\)"),
        ("scan_z0.tif", DATA[0, 0].astype("u1"), "scan_z0.tif holds uint8"),
        ("scan_z7.tif", b"not an image", "scan_z7.tif cannot be read"),
        ("scan_z7.tif", b"", "scan_z7.tif cannot be read"),
        ("scan_z07.tif", DATA[0, 0], "have the same numbers"),
        ("overview.tif", DATA[0, 0], "overview.tif is not named like"),
    ],
    ids=["shape", "type", "text", "empty", "twice", "name"],
)
def test_a_file_that_does_not_fit_is_named_before_anything_is_written(tmp_path, name, content, words):
    planes(folder := tmp_path / "planes")
    (folder / name).write_bytes(content) if isinstance(content, bytes) else tifffile.imwrite(
        folder / name, content
    )
    for tool in zarr.copy, zarr.pyramid:
        with pytest.raises(ValueError, match=words):
            tool(folder, tmp_path / "image")
    assert not (tmp_path / "image").exists()


@pytest.mark.parametrize("share", [0.001, 0.3, 0.6, 0.9])
@pytest.mark.parametrize(
    "options",
    [{}, {"imagej": True}, {"ome": True}, {"compression": "zlib"}, {"compression": "zlib", "metadata": None}],
    ids=str,
)
def test_a_file_that_is_cut_short_gives_an_error_or_all_its_values(tmp_path, options, share):
    tifffile.imwrite(path := tmp_path / "a.tif", values := DATA.reshape(6, 37, 50), **GRAY | options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    try:
        found = copied(path)[:]
    except ValueError as error:
        assert "a.tif" in str(error)
    else:
        np.testing.assert_array_equal(found, values)


def test_a_gap_in_the_numbers_gives_a_warning(tmp_path):
    planes(tmp_path, [1, 2, 3, 5, 6])
    with pytest.warns(UserWarning, match="scan_z3 is followed by scan_z5"):
        assert copied(tmp_path).shape[0] == 5
    with pytest.raises(FileNotFoundError, match="No TIFF file matches"):
        copied(f"{tmp_path}/other*.tif")


def test_a_large_compressed_image_takes_little_memory(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((4096, 4096), "u2"), compression="zlib", tile=(256, 256))
    zarr.pyramid(DATA[0, 0], tmp_path / "imports")
    tracemalloc.start()
    try:
        zarr.copy(tmp_path / "a.tif", tmp_path / "copy", chunks=(256, 256), max_mem="4MiB")
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_a_copy_resumes_and_never_replaces_its_files(tmp_path):
    values, options = planes(folder := tmp_path / "planes"), {"chunks": (1, 37, 50), "max_mem": 12_000}
    with pytest.raises(Interrupted):
        zarr.copy(folder, tmp_path / "a", executor=Counting(8), **options)
    zarr.copy(folder, tmp_path / "a", executor=(rest := Counting()), **options)
    assert rest.count < 12 and zarr.verify(tmp_path / "a", source=folder).ok
    before = files_in(folder)
    with pytest.raises((ValueError, FileExistsError)):
        zarr.pyramid(folder, folder, overwrite=True)
    assert files_in(folder) == before
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a")[:], values)


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    values = planes(tmp_path / "planes")
    tifffile.imwrite("mask.tif", values // 1000, imagej=True)
    assert main(["copy", "planes/*.tif", "a"]) == main(["pyramid", "planes", "b", "--levels=2"]) == 0
    assert main(["pyramid", "mask.tif", "b/labels/mask"]) == 0
    for path, expected in ("a", values), ("b/0", values), ("b/labels/mask/0", values // 1000):
        np.testing.assert_array_equal(zarr.open_array(path, mode="r")[:], expected)
    for words in ["planes/scan_z0.tif", "planes/scan_z1.tif"], ["z0.tif", "z1.tif", "z2.tif", "c"]:
        assert main(["pyramid", *words]) == 2
        assert "Put a glob in quotes" in capsys.readouterr().err
