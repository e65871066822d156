"""All of an OME-Zarr image: what a new pyramid keeps, its labels, levels in place, and both versions."""

import contextlib
import json
import zipfile

import numpy as np
import pytest
from support.tasks import Counting, Interrupted
from support.watched import files_in

import zarr
from zarr.errors import CopyError
from zarr.metadata.migrate_v3 import migrate_v2_to_v3

tensorstore = pytest.importorskip("tensorstore")

DATA = np.random.default_rng(0).integers(0, 9, (2, 6, 21, 30), dtype="u2")
LABELS = (DATA[0] // 3).astype("u4") * 100
CALIBRATION = {"axes": "czyx", "scales": [1, 2, 0.5, 0.5], "units": "um", "translation": {"z": 10}}
versions = pytest.mark.parametrize("version", ["0.4", "0.5"])


def make(dest, levels=3, **options):
    options = {**CALIBRATION, "channels": ["a", "b"], "factors": {"z": 1}, **options}
    return zarr.pyramid(DATA, dest, levels, **options)


def ome(group):
    attributes = zarr.open_group(group.store_path, mode="r", use_consolidated=False).attrs.asdict()
    return attributes.get("ome", attributes)


def placed(group):
    """The scale and the translation of each level."""
    datasets = ome(group)["multiscales"][0]["datasets"]
    return [[step[step["type"]] for step in level["coordinateTransformations"]] for level in datasets]


def names_of(group):
    return [channel["label"] for channel in ome(group)["omero"]["channels"]]


def shrunk(values, factors, method):
    return tensorstore.downsample(tensorstore.array(values), factors, method).read().result()


def foreign_image(dest, shapes):
    """As other writers leave one: in 0.4, with names for xarray, odd paths, and the edges left out."""
    datasets = [
        {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [2.0**n] * 2}]}
        for n in range(len(shapes))
    ]
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    shared = [{"type": "scale", "scale": [10, 10]}, {"type": "translation", "translation": [5, 0]}]
    entry = {"version": "0.4", "axes": axes, "datasets": datasets, "coordinateTransformations": shared}
    group = zarr.create_group(dest, zarr_format=2, attributes={"multiscales": [entry], "owner": "lab"})
    for n, (rows, columns) in enumerate(shapes):
        values = DATA[0, 0, :rows, :columns]
        group.create_array(f"s{n}", data=values, fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["y", "x"]})
    return group


# What a new pyramid keeps


@versions
@pytest.mark.parametrize("through", ["group", "array", "path", "archive", "web"])
def test_a_pyramid_of_an_image_keeps_what_is_known(tmp_path, http, version, through):
    image = make(http.root / "old", version=version)
    zarr.copy(image, tmp_path / "old.ozx")
    sources = {"group": image, "array": image["0"], "path": http.root / "old/0"}
    sources |= {"archive": tmp_path / "old.ozx/0", "web": f"{http.url}/old/0"}
    new = zarr.pyramid(
        sources[through], {}, **{} if through == "group" else {"levels": 3, "factors": {"z": 1}}
    )
    assert placed(new) == placed(image) and ome(new)["omero"] == ome(image)["omero"]
    assert ome(new)["multiscales"][0]["axes"][1] == {"name": "z", "type": "space", "unit": "micrometer"}


def test_levels_and_views_keep_their_place_in_space():
    image = make({})
    assert placed(zarr.pyramid(image["1"], {}, 2, factors={"z": 1})) == placed(image)[1:]
    crop = zarr.pyramid(image["0"].lazy[1, 2:, ::3, 4:].downsample({"x": 2}), {}, 1)
    assert (placed(crop), names_of(crop)) == ([[[2, 1.5, 1], [14, 0, 2.25]]], ["b"])
    assert names_of(zarr.pyramid(image["0"].lazy[[1, 0]], {}, 1)) == ["b", "a"]
    joined = zarr.pyramid(zarr.concatenate([image["0"], image["0"].lazy[:1]]), {}, 1)
    assert (placed(joined), names_of(joined)) == (placed(image)[:1], ["a", "b", "a"])
    with pytest.warns(UserWarning, match="differ in the size"):
        zarr.pyramid(zarr.concatenate([image["0"].lazy[..., :11, :15], image["1"]]), {}, 1)


def test_joined_images_keep_only_channels_that_make_sense():
    singles = [zarr.pyramid(values, {}, 1, axes="zyx", channels=[{}])["0"] for values in DATA]
    stacked = zarr.pyramid(zarr.stack(singles), {}, 1, axes="czyx")
    assert [channel["color"] for channel in ome(stacked)["omero"]["channels"]] == ["00FF00", "FF00FF"]
    with pytest.warns(UserWarning, match="names of their channels"):
        joined = zarr.pyramid(zarr.concatenate([make({})["0"], make({}, channels=["b", "a"])["0"]], 1), {}, 1)
    assert "omero" not in ome(joined)


def test_an_array_beside_invalid_metadata_gets_a_pyramid():
    group = zarr.create_group({}, attributes={"ome": {"version": "0.5", "multiscales": [{"datasets": []}]}})
    with pytest.warns(UserWarning, match="scales are not taken over.*lacks 'axes'"):
        assert zarr.pyramid(group.create_array("other", data=DATA[0, 0]), {}, 2)["1"].shape == (11, 15)


def test_other_units_need_other_scales():
    with pytest.raises(ValueError, match="Give scales"):
        zarr.pyramid(make({}), {}, units="nm")


def test_zero_is_a_value_in_an_image_that_has_names_for_xarray():
    new = zarr.pyramid(foreign_image({}, [(21, 30)]), {}, 2)
    np.testing.assert_array_equal(new["1"][:], shrunk(DATA[0, 0], [2, 2], "mean"))
    assert placed(new) == [[[10, 10], [5, 0]], [[20, 20], [10, 5]]]


# Labels


@versions
@pytest.mark.parametrize("by_path", [False, True])
def test_labels_are_listed_and_follow_their_image(tmp_path, version, by_path):
    image = make(tmp_path, version=version)
    zarr.consolidate_metadata(tmp_path)
    for name in "nuclei", "cells/rough":
        dest, path = (tmp_path / "labels" / name, None) if by_path else (image, f"labels/{name}")
        labels = zarr.pyramid(LABELS, dest, name=path)
    assert placed(labels) == [[part[1:] for part in level] for level in placed(image)]
    assert ome(labels)["image-label"]["source"] == {"image": "../../../"}
    np.testing.assert_array_equal(labels["1"][:], shrunk(LABELS, [1, 2, 2], "mode"))
    listed = zarr.open_group(tmp_path, mode="r", use_consolidated=True)["labels"].attrs
    assert listed.get("ome", listed)["labels"] == ["nuclei", "cells/rough"]
    assert zarr.verify(tmp_path).ok


def test_labels_in_a_bucket_and_in_an_archive(tmp_path, s3):
    make(f"{s3.url}/deep/image", storage_options=s3.options)
    zarr.pyramid(LABELS, f"{s3.url}/deep/image/labels/a", storage_options=s3.options)
    bucket = zarr.open_group(f"{s3.url}/deep/image/labels", mode="r", storage_options=s3.options)
    make(tmp_path / "a.ozx")
    zarr.pyramid(LABELS > 0, tmp_path / "a.ozx/labels/a")
    with zipfile.ZipFile(tmp_path / "a.ozx") as archive:
        assert json.loads(archive.read("labels/zarr.json"))["attributes"] == bucket.attrs.asdict()
    assert bucket.attrs["ome"] == {"version": "0.5", "labels": ["a"]}
    assert zarr.open_array(tmp_path / "a.ozx/labels/a/2", mode="r").dtype == "u1"


def test_labels_of_a_coarser_level_and_of_a_foreign_image():
    image = make({})
    coarse = zarr.pyramid(LABELS[:, ::2, ::2], image, name="labels/coarse")
    assert [level[0] for level in placed(coarse)] == [[2, 1, 1], [2, 2, 2], [2, 4, 4]]
    foreign = foreign_image({}, [(21, 30), (10, 15), (5, 7)])
    labels = zarr.pyramid(LABELS[0], foreign, name="labels/a")
    assert [labels[path].shape for path in "012"] == [(21, 30), (10, 15), (5, 7)]
    shared = [ome(each)["multiscales"][0]["coordinateTransformations"] for each in (labels, foreign)]
    assert shared[0] == shared[1]
    with pytest.warns(UserWarning, match="the 3 levels of their image"):
        odd = zarr.pyramid(LABELS[:5], image, 1, axes="zyx", scales=[2.4, 0.5, 0.5], name="labels/odd")
    assert ome(odd)["multiscales"][0]["axes"][0]["unit"] == "micrometer"
    assert placed(odd) == [[[2.4, 0.5, 0.5], [10.2, 0, 0]]]
    assert zarr.pyramid(LABELS.astype("f4"), image, name="labels/floats")["0"].dtype == "u4"
    with pytest.raises(ValueError, match="Nothing was copied"):
        zarr.pyramid(LABELS + 0.5, image, name="labels/fractions")
    with pytest.warns(UserWarning, match="labels of the image"):
        zarr.pyramid(image, {})


@pytest.mark.parametrize(
    ("labels", "options", "error", "words"),
    [
        (LABELS.astype("c8"), {}, TypeError, "whole numbers"),
        (LABELS[:5], {}, ValueError, "fit no level"),
        (LABELS, {"method": "mean"}, ValueError, "no label"),
        (LABELS, {"version": "0.4"}, ValueError, "format 3"),
        (LABELS, {"name": "labels"}, ValueError, "Add a name"),
        (LABELS, {"max_mem": 10}, ValueError, "max_mem"),
    ],
)
def test_bad_labels_change_nothing(tmp_path, labels, options, error, words):
    image = make(tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(error, match=words):
        zarr.pyramid(labels, image, **{"name": "labels/a", **options})
    assert files_in(tmp_path) == before


def test_interrupted_labels_are_listed_only_once_they_are_whole(tmp_path):
    image, source = make(tmp_path / "image"), zarr.create_array(tmp_path / "labels", data=LABELS)
    with pytest.raises(Interrupted):
        zarr.pyramid(source, image, name="labels/a", executor=Counting(1))
    assert ome(image["labels"])["labels"] == []
    for overwrite in False, True:
        zarr.pyramid(source, image, name="labels/a", overwrite=overwrite)
        assert ome(image["labels"])["labels"] == ["a"]


# In place


@versions
def test_levels_are_added_in_place_also_to_labels(tmp_path, version):
    image, whole = make(tmp_path, 2, version=version), make({}, 4, version=version)
    for each in image, whole:
        zarr.pyramid(LABELS, each, name="labels/a")
    before = {file: file.stat().st_mtime_ns for level in "01" for file in (tmp_path / level).rglob("*")}
    for _ in range(2):
        zarr.pyramid(image, levels=4)
    assert image.attrs.asdict() == whole.attrs.asdict()
    assert zarr.verify(tmp_path, source=whole).ok
    assert before == {file: file.stat().st_mtime_ns for file in before}


def test_an_image_is_acquired_shrunk_grown_and_shrunk_again(tmp_path):
    image = zarr.pyramid(np.empty((0, 21, 30), "u2"), tmp_path, 1, axes="zyx", chunks=(2, 8, 8))
    image["0"].append(DATA[0])
    zarr.pyramid(tmp_path, levels=4, method="max")
    image["0"].append(DATA[1])
    before = files_in(tmp_path)
    for levels, words in (5, "does not follow"), (2, "4 levels already"):
        with pytest.raises(CopyError, match=words):
            zarr.pyramid(tmp_path, levels=levels)
    assert files_in(tmp_path) == before
    image = zarr.pyramid(tmp_path, levels=3, overwrite=True)
    assert sorted(image) == ["0", "1", "2"] and len(placed(image)) == 3
    np.testing.assert_array_equal(image["2"][:], shrunk(np.concatenate(DATA), [4, 4, 4], "max"))


def test_new_scales_reach_all_levels_and_labels():
    image, expected = make({}, units=None, scales=None, translation=None, channels=None), make({})
    for each in image, expected:
        zarr.pyramid(LABELS, each, name="labels/a")
    zarr.pyramid(image, channels=["a", "b"], **CALIBRATION)
    assert ome(image) == ome(expected) and ome(image["labels/a"]) == ome(expected["labels/a"])


def test_a_plain_group_and_a_foreign_image_get_levels():
    group = zarr.create_group({}, attributes={"owner": "lab"})
    group.create_array("raw", data=DATA[0])
    assert sorted(zarr.pyramid(group, levels=2, axes="zyx")) == ["1", "raw"]
    assert group["raw"].metadata.dimension_names == tuple("zyx") and group.attrs["owner"] == "lab"
    foreign = zarr.pyramid(foreign_image({}, [(21, 30), (10, 15)]), levels=3)
    np.testing.assert_array_equal(foreign["s2"][:], shrunk(DATA[0, 0, :10, :15], [2, 2], "mean"))
    assert foreign.attrs["owner"] == "lab" and foreign.attrs["multiscales"][0]["version"] == "0.4"


def test_interrupted_levels_leave_a_valid_image(tmp_path):
    image = make(tmp_path, 1)
    with pytest.raises(Interrupted):
        zarr.pyramid(image, levels=3, factors={"z": 1}, executor=Counting(1))
    assert len(placed(image)) == 2
    assert zarr.verify(zarr.pyramid(image, levels=3), source=make({})).ok


@pytest.mark.parametrize("tasks", [0, 1, 2, 4])
@pytest.mark.parametrize("options", [{"overwrite": True}, {"levels": 6, "scales": {"x": 4}}], ids=str)
def test_a_repeat_in_place_ends_as_one_call_does(tmp_path, options, tasks):
    image, expected = make(tmp_path, 4), make({}, 4)
    for each in image, expected:
        zarr.pyramid(LABELS, each, name="labels/a")
    with contextlib.suppress(Interrupted):
        zarr.pyramid(tmp_path, executor=Counting(tasks), **options)
    assert zarr.verify(zarr.pyramid(tmp_path, **options), source=zarr.pyramid(expected, **options)).ok


def test_scales_in_place_are_those_of_the_pixels_whatever_the_spelling():
    image = foreign_image({}, [(21, 30), (10, 15)])
    labels = zarr.pyramid(LABELS[0], image, name="labels/a")
    with pytest.warns(UserWarning, match="Labels should have"):
        other = zarr.pyramid(LABELS[0, :9], image, 1, scales=[0.02, 0.01], units="um", name="labels/b")
    zarr.pyramid(image, scales=[5, 5])
    assert placed(image) == placed(labels) == [[[5, 5], [5, 0]], [[10, 10], [5, 0]]]
    assert placed(other)[0][0] == pytest.approx([10, 5])
    assert "coordinateTransformations" not in ome(image)["multiscales"][0]


def test_levels_that_are_computed_anew_treat_missing_data_alike():
    source = zarr.array(np.array([[0, 8], [0, 0]], "u1"), attributes={"_FillValue": 0})
    assert zarr.pyramid(zarr.pyramid(source, {}, 2), overwrite=True)["1"][0, 0] == 8


def test_arguments_without_effect_give_a_warning():
    with pytest.warns(UserWarning, match="method and chunks had no effect.*overwrite=True"):
        zarr.pyramid(make({}), method="max", chunks=(1, 1, 4, 4))


def test_what_cannot_be_done_in_place_changes_nothing(tmp_path):
    image = make(tmp_path, 2)
    image.create_array("2", data=np.arange(3))
    labels, twice = zarr.pyramid(LABELS, image, name="labels/a"), make({})
    twice.attrs["ome"] = ome(twice) | {"multiscales": ome(twice)["multiscales"] * 2}
    before = files_in(tmp_path)
    for source, options, error, words in [
        (image, {"levels": 3}, CopyError, "no level of the image"),
        (image, {"factors": [4, 2]}, ValueError, "stored with the factors"),
        (image, {"version": "0.4"}, ValueError, "convert the image"),
        (image, {"axes": "tzyx"}, ValueError, "has the axes"),
        (zarr.open_group(tmp_path, mode="r"), {}, ValueError, "read-only"),
        (zarr.create_group({}), {}, ValueError, "no OME-Zarr image"),
        (labels, {"method": "mean"}, ValueError, "no label"),
        (twice, {"overwrite": True}, CopyError, "several pyramids"),
        (image["0"], {}, TypeError, "Pass a dest"),
        (DATA, {}, TypeError, "Pass a dest"),
    ]:
        with pytest.raises(error, match=words):
            zarr.pyramid(source, **options)
    assert files_in(tmp_path) == before


# Versions


def plate(dest, version):
    def spelled(key, value):
        return (
            {key: {"version": "0.4", **value}}
            if version == "0.4"
            else {"ome": {"version": "0.5", key: value}}
        )

    wells = {"rows": [{"name": "A"}], "columns": [{"name": "1"}], "wells": [{"path": "A/1"}]}
    root = zarr.create_group(dest, zarr_format=int(version[-1]) - 2, attributes=spelled("plate", wells))
    root.create_group(
        "A/1", attributes={**spelled("well", {"images": [{"path": "0"}]}), "labels": ["treated"]}
    )
    zarr.pyramid(LABELS, make(root, name="A/1/0"), name="labels/a")
    return root


def group_attributes(root):
    nodes = {"": root, **dict(root.members(max_depth=None))}
    return {path: node.attrs.asdict() for path, node in nodes.items() if isinstance(node, zarr.Group)}


@pytest.mark.parametrize("way", ["copy", "migrate", "ozx", "back"])
def test_the_version_goes_with_the_format(tmp_path, way):
    old, new = plate(tmp_path / "old", "0.4"), plate({}, "0.5")
    source, expected = (new, old) if way == "back" else (old, new)
    dest = tmp_path / {"migrate": "old", "ozx": "new.ozx"}.get(way, "new")
    if way == "migrate":
        migrate_v2_to_v3(input_store=dest)
    else:
        zarr.copy(source, dest, zarr_format=None if way == "ozx" else expected.metadata.zarr_format)
    result = zarr.open_group(dest, mode="r", zarr_format=expected.metadata.zarr_format)
    assert group_attributes(result) == group_attributes(expected)
    level = result["A/1/0/labels/a/1"].metadata
    assert level.dimension_separator == "/" if way == "back" else level.dimension_names == tuple("zyx")
    assert zarr.verify(result, source=source).ok


@versions
def test_a_plate_on_a_server_that_cannot_list_is_copied_and_verified(http, version):
    source = plate(http.root, version)
    with pytest.warns(UserWarning, match="only what its OME-Zarr metadata names"):
        zarr.copy(http.url, copy := {})
    assert zarr.verify(copy, source=source).ok
    shard = next(file for file in (http.root / "A/1/0/labels/a/1").rglob("0") if file.is_file())
    shard.write_bytes(b"cut")
    assert [problem.kind for problem in zarr.verify(http.url).problems] == ["chunk"]


def test_an_ozx_holds_nothing_but_version_0_5(tmp_path):
    dest, old = tmp_path / "a.ozx", make({}, version="0.4")
    for attempt in (
        lambda: make(dest, version="0.4"),
        lambda: make(dest, name="below"),
        lambda: make(dest / "below"),
        lambda: zarr.copy(old, dest, zarr_format=2),
        lambda: zarr.copy(old["0"], dest),
        lambda: zarr.copy(old, dest, without_attrs=True),
        lambda: zarr.copy_store(old.store, dest),
        lambda: zarr.create_group(dest, zarr_format=2),
    ):
        with pytest.raises(ValueError, match=r"(?i)name it \.zip"):
            attempt()
    assert not files_in(tmp_path)


def test_a_path_leads_into_an_archive_on_disk_or_on_the_web(http):
    make(http.root / "a.ozx")
    make(http.root / "folder.zip" / "image")
    for start in str(http.root), http.root.as_uri(), http.url:
        for path in "a.ozx/0", "folder.zip/image/0":
            np.testing.assert_array_equal(zarr.open_array(f"{start}/{path}", mode="r")[:], DATA)
