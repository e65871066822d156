import collections
import json
import multiprocessing
import zipfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.layouts import quick
from support.tasks import Counting, Interrupted
from support.watched import WatchedStore, files_in

import zarr
from zarr.cli.main import main
from zarr.errors import CopyError
from zarr.storage import LocalStore, MemoryStore

tensorstore = pytest.importorskip("tensorstore")

DATA = np.random.default_rng(0).integers(1, 9, (2, 3, 21, 30), dtype="u2")


def image(store, **options):
    options = {"chunks": (1, 2, 8, 16), "dimension_names": list("czyx"), **options}
    return zarr.create_array(store, data=DATA, **options)


def described(group):
    return group.attrs["ome"]["multiscales"][0]


def check_levels(group, count, method="mean", values=DATA):
    assert [level["path"] for level in described(group)["datasets"]] == sorted(group)
    assert len(group) == count
    for level in range(count):
        np.testing.assert_array_equal(group[str(level)][:], values, strict=True)
        values = tensorstore.downsample(tensorstore.array(values), [1, 2, 2, 2], method).read().result()


@pytest.mark.parametrize("method", ["mean", "mode", "stride"])
def test_only_space_shrinks_and_pixels_keep_their_places(method):
    group = zarr.pyramid(image({}), {}, 4, method, scales={"z": 2, "x": 0.5}, units="micrometer")
    check_levels(group, 4, method)
    assert described(group)["axes"][:2] == [
        {"name": "c", "type": "channel"},
        {"name": "z", "type": "space", "unit": "micrometer"},
    ]
    scale, translation = described(group)["datasets"][3]["coordinateTransformations"]
    assert scale["scale"] == [1, 8, 8, 4]
    assert translation["translation"] == ([0] * 4 if method == "stride" else [0, 3, 3.5, 1.75])
    assert (group["3"].chunks, group["3"].metadata.dimension_names) == ((1, 1, 3, 4), tuple("czyx"))


@pytest.mark.parametrize(
    "options",
    [{}, {"chunks": (1, 3, 5, 7), "max_mem": 3000}, {"chunks": (1, 1, 4, 4), "shards": (1, 2, 12, 12)}],
    ids=["same chunks", "little memory", "shards"],
)
def test_the_source_is_read_once(options):
    source = image(store := WatchedStore(MemoryStore()))
    store.forget()
    check_levels(zarr.pyramid(source, {}, 3, **options), 3)
    reads = collections.Counter(key for key in store.log["reads"] if key.startswith("c/"))
    assert (len(reads), set(reads.values())) == (source.nchunks, {1})


@pytest.mark.parametrize("max_mem", [2000, 5000, 1 << 20])
@pytest.mark.parametrize("method", ["mean", "mode"])
def test_the_first_level_is_not_read_back(method, max_mem):
    dest = WatchedStore(MemoryStore(stored := {}))
    dest.fails = lambda operation, key: operation == "get" and key.startswith("0/c/") and key in stored
    group = zarr.pyramid(DATA, dest, 3, method, axes="czyx", chunks=(1, 2, 4, 4), max_mem=max_mem)
    dest.fails = lambda operation, key: False
    check_levels(group, 3, method)


@quick(40)
@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(5000, 20_000), st.booleans())
def test_any_chunks_in_any_memory(chunks, max_mem, is_sparse):
    source = image({}, chunks=(1, 2, 5, 3))
    source[0, :, :10] *= not is_sparse
    check_levels(zarr.pyramid(source, {}, 3, chunks=(1, *chunks), max_mem=max_mem), 3, values=source[:])


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("key", ["0/c/0/0/3/1", "0/c/1/1/0/0", "1/c/1/0/0/0", "2/c/0/0/0/0"])
def test_a_pyramid_resumes_after_a_failed_write(tmp_path, key, overwrite):
    source, dest = image(tmp_path / "a"), WatchedStore(LocalStore(tmp_path / "b"))
    options = {"levels": 3, "chunks": (1, 2, 4, 16), "max_mem": 2000, "overwrite": overwrite}
    if overwrite:
        zarr.pyramid(np.ones((4, 4)), dest)
    dest.fails = lambda operation, name: operation == "set" and name.endswith(key)
    with pytest.raises(PermissionError):
        zarr.pyramid(source, dest, **options)
    dest.fails = lambda operation, name: False
    check_levels(zarr.pyramid(source, dest, **options), 3)
    assert not [name for name in files_in(tmp_path) if "unfinished" in name]


def test_a_single_file_and_a_bucket(tmp_path, s3):
    for overwrite in (False, True):
        zarr.pyramid(image({}, zarr_format=3), tmp_path / "a.ozx", 3 - overwrite, overwrite=overwrite)
        check_levels(zarr.open_group(tmp_path / "a.ozx", mode="r"), 3 - overwrite)
    with zipfile.ZipFile(tmp_path / "a.ozx") as archive:
        assert archive.namelist()[:3] == ["zarr.json", "0/zarr.json", "1/zarr.json"]
        assert json.loads(archive.comment)["ome"]["version"] == "0.5"
    check_levels(zarr.pyramid(image({}), f"{s3.url}/a", 2, storage_options=s3.options), 2)


def test_other_sources_and_the_default_number_of_levels():
    flat = zarr.pyramid(np.ones((300, 1030), "u1"), {})
    assert [flat[path].shape for path in sorted(flat)] == [(300, 1030), (150, 515), (75, 258), (38, 129)]
    assert flat["0"].chunks == (300, 512)
    old = image({}, zarr_format=2, dimension_names=None, attributes={"_ARRAY_DIMENSIONS": list("czyx")})
    check_levels(zarr.pyramid(old, {}, 2), 2)
    parent = zarr.create_group({})
    zarr.pyramid(image({}).lazy[:, :, ::-1], parent, 2, name="well/0")
    check_levels(parent["well/0"], 2, values=DATA[:, :, ::-1])
    axes = {"day": "time", "level": "pressure", "lat": "space", "lon": "space"}
    assert zarr.pyramid(DATA, {}, 2, axes=axes, factors={"lat": 3})["1"].shape == (2, 3, 7, 15)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"axes": [None] * 4}, "pass axes"),
        ({"axes": "zyxc"}, "in the order"),
        ({"axes": "abyx"}, "at most one"),
        ({"levels": 0}, "at least 1"),
        ({"levels": 7}, "at most 6"),
        ({"method": "median"}, "method must be"),
        ({"scales": [1, 1]}, "scales needs"),
        ({"scales": {"w": 1}}, "scales names"),
        ({"units": ["meter"]}, "units must"),
        ({"factors": {"c": 2}}, "factors names"),
        ({"factors": 0}, "positive"),
        ({"factors": [2, 2], "levels": 2}, "one for each level"),
        ({"factors": (1, 1, 2, 2)}, "by name"),
        ({"units": "mircometer"}, "Did you mean 'micrometer'"),
        ({"units": {"z": "s"}}, "no unit 's' for space"),
        ({"translation": [1]}, "translation needs"),
        ({"channels": ["one"]}, "1 entries, but the image has 2"),
        ({"channels": {"a": "red", "b": "reddish"}}, "A color is"),
        ({"channels": [{"contrast": (2, 1)}, "b"]}, "A contrast is"),
        ({"channels": [{"label": "a"}, "b"]}, "A channel is"),
        ({"version": "0.3"}, "version must be"),
        ({"version": "0.4", "shards": (1, 2, 8, 16)}, "format 2"),
        ({"chunks": {"w": 2}}, "'w'"),
        ({"max_mem": 100, "levels": 2}, "max_mem"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, options, words):
    with pytest.raises(ValueError, match=words):
        zarr.pyramid(image({}), tmp_path / "a", **options)
    assert not files_in(tmp_path)


def test_factors_for_each_level_and_towards_cubes():
    def shapes(**options):
        group = zarr.pyramid(np.ones((16, 64, 64), "u1"), {}, axes="zyx", **options)
        return [group[path].shape for path in sorted(group)][1:]

    assert shapes(factors=[{"z": 1}, 4]) == [(16, 32, 32), (4, 8, 8)]
    towards_cubes = [(16, 32, 32), (16, 16, 16), (8, 8, 8)]
    assert shapes(levels=4, factors="auto", scales=[2, 0.5, 0.5]) == towards_cubes
    units = {"z": "um", "y": "nm", "x": "nm"}
    assert shapes(levels=4, factors="auto", scales=[2, 500, 500], units=units) == towards_cubes


@pytest.mark.parametrize(
    ("options", "chunks", "shards"),
    [
        ({"shards": (64, 1024, 1000)}, (32, 128, 125), (64, 1024, 1000)),
        ({"shards": {"z": 30, "x": -1}}, (30, 128, 128), (30, 128, 384)),
        ({"chunks": {"z": 1}}, (1, 128, 128), None),
        ({"chunks": (2, 50, 50), "shards": {"y": 100}}, (2, 50, 50), (2, 100, 50)),
    ],
)
def test_chunks_by_name_and_shards_alone(options, chunks, shards):
    level = zarr.pyramid(np.ones((40, 200, 300), "u1"), {}, 1, axes="zyx", **options)["0"]
    assert (level.chunks, level.shards) == (chunks, shards)


def test_channels_get_names_colors_and_a_measured_contrast():
    values = (
        np.random.default_rng(0).integers(100, 200, (3, 90, 90), "u2") * np.uint16([1, 10, 1])[:, None, None]
    )
    values[0, 0, 0] = 60_000
    channels = ["DAPI", {"color": "#ff8800"}, {"name": "RFP", "color": "red", "contrast": (5, 50)}]
    found = zarr.pyramid(values, {}, 1, axes="cyx", channels=channels).attrs["ome"]["omero"]["channels"]
    assert [(c["label"], c["color"], c["window"]["start"], c["window"]["end"]) for c in found] == [
        ("DAPI", "00FF00", 100, 199),
        ("channel 1", "FF8800", 1000, 1990),
        ("RFP", "FF0000", 5, 50),
    ]
    assert (found[0]["window"]["min"], found[0]["window"]["max"]) == (0, 65535)


def test_what_is_in_the_way_stays_unless_it_is_overwritten(tmp_path):
    zarr.pyramid(image({}), tmp_path, 4)
    before = files_in(tmp_path)
    with pytest.raises(CopyError, match="already exists"):
        zarr.pyramid(image({}), tmp_path, 2)
    with pytest.raises(ValueError, match="overlap"):
        zarr.pyramid(tmp_path / "3", tmp_path, 2, overwrite=True)
    with pytest.raises(TypeError, match="group"):
        zarr.pyramid(zarr.create_group({}), tmp_path, overwrite=True)
    assert files_in(tmp_path) == before
    check_levels(zarr.pyramid(image({}), tmp_path, 2, overwrite=True), 2)


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("left", [1, 3, 12])
def test_an_interrupted_pyramid_resumes_unless_the_image_has_changed(tmp_path, left, changed):
    source, options = image(tmp_path / "a"), {"levels": 3, "max_mem": 2000}
    zarr.pyramid(source, {}, executor=(whole := Counting()), **options)
    with pytest.raises(Interrupted):
        zarr.pyramid(source, tmp_path / "b", executor=Counting(whole.count - left), **options)
    assert not (tmp_path / "b/zarr.json").exists()
    if changed:
        source[0] = 50
    group = zarr.pyramid(source, tmp_path / "b", executor=(again := Counting()), **options)
    check_levels(group, 3, values=source[:])
    assert again.count >= whole.count - 4 if changed else again.count == left
    assert not [name for name in files_in(tmp_path / "b") if "unfinished" in name]


def test_other_processes_write_the_levels(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        check_levels(zarr.pyramid(image(tmp_path / "a"), tmp_path / "b", 3, executor=executor), 3)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", DATA)
    line = "pyramid a.npy a.ozx --axes czyx --levels 3 --method max --scales 1,2,.5,.5 --units z=meter"
    assert main(line.split()) == 0
    assert "3 levels from (2, 3, 21, 30) to (2, 1, 6, 8)" in capsys.readouterr().out
    check_levels(zarr.open_group("a.ozx", mode="r"), 3, "max")
    assert main(["pyramid", "a.npy", "b", "--axes", "c,z,y,x", "--levels=2", "--factors=z=1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["levels"] == [[2, 3, 21, 30], [2, 3, 11, 15]]
    assert main(["pyramid", "a.npy", "c", "--scales", "big"]) == 2
    assert "expected values such as" in capsys.readouterr().err
    line = (
        "pyramid a.npy d --axes czyx --levels 1 --channels a=red,b=blue --translation -1,-2,0,0 --version 0.4"
    )
    assert main(line.split()) == main(["pyramid", "d", "--factors", "z=1/auto"]) == 0
    assert "3 levels from (2, 3, 21, 30) to (2, 2, 11, 15)" in capsys.readouterr().out
    attributes = zarr.open_group("d", mode="r").attrs
    assert attributes["omero"]["channels"][1]["color"] == "0000FF"
    assert attributes["multiscales"][0]["datasets"][0]["coordinateTransformations"][1]["translation"][1] == -2
