import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import zarr
from zarr.storage import MemoryStore

TAGS = {"root", "style", "div", "span", "b", "dl", "dt", "dd", "details", "summary", "svg", "path", "text"}


def parsed(thing):
    """The view as a tree, which also checks that it is well formed and holds only our own tags."""
    page = ElementTree.fromstring(f"<root>{thing._repr_html_()}</root>".replace(" open>", ">"))
    assert {element.tag for element in page.iter()} <= TAGS
    return page


def rows(thing):
    page = parsed(thing)
    return {label.text: value.text for label, value in zip(page.iter("dt"), page.iter("dd"))}


def cells(array):
    """The number of cells of each shade on the map of what is stored."""
    paths = parsed(array.info_complete()).iter("path")
    return {(p.get("fill") != "gray") * float(p.get("fill-opacity")): p.get("d").count("M") for p in paths}


def test_an_array_is_shown_without_asking_the_store():
    class Counting(MemoryStore):
        async def get(self, key, prototype=None, byte_range=None):
            asked.append(key)
            return await super().get(key, prototype, byte_range)

    asked = []
    array = zarr.create_array(
        Counting(),
        shape=(40, 60),
        chunks=(10, 10),
        shards=(20, 30),
        dtype="f8",
        dimension_names=["y", None],
        attributes={"units": "K", "range": [0, None]},
    )
    array[0] = 1
    asked.clear()
    assert (
        rows(array)
        == rows(array.async_array)
        == {
            "Shape": "(y: 40, 60)",
            "Type": "float64",
            "Size": "18.8 KiB",
            "Chunks": "(10, 10) · 24 of 800 B",
            "Shards": "(20, 30) · 4 of 4.7 KiB",
            "Codecs": "bytes → zstd (checksum)",
            "Fill value": "0.0",
            "Format": "Zarr 3",
            "units": "K",
            "range": "[0, null]",
        }
    )
    assert not asked
    chunk_lines, outline_and_shard_lines = (p.get("d") for p in parsed(array).iter("path") if p.get("stroke"))
    assert (chunk_lines.count("M"), outline_and_shard_lines.count("M")) == (3 + 5, 3 + 1 + 1)
    assert "2 of 4 shards stored" in array.info_complete()._repr_html_()


def test_all_that_comes_from_a_file_is_escaped():
    evil = '<img onerror="x">&\'\ud800'
    group = zarr.create_group({}, path="<i>", attributes={evil: evil})
    array = group.create_array(
        "<u>", shape=(2,), dtype=str, fill_value=evil[:-1], dimension_names=[evil], attributes={"a": [evil]}
    )
    group.create_group("<s>")
    for thing in (
        group,
        group._async_group,
        group.info_complete(),
        group.tree(),
        array,
        array.info_complete(),
    ):
        assert '<img onerror="x">&\'\\ud800' in "".join(parsed(thing).itertext())


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (1, 10**15), (10**9, 10**9, 3), (2, 3, 4, 5, 6)])
def test_a_view_is_small_for_any_shape(shape):
    attributes = {f"a{number}": "x" * 1000 for number in range(150)}
    array = zarr.create_array({}, shape=shape, chunks=(1,) * len(shape), dtype="u1", attributes=attributes)
    for thing in (array, array.info_complete()):
        assert len(list(parsed(thing).iter("svg"))) == (bool(shape) and all(shape))
        assert len(thing._repr_html_()) < 100_000 and "50 more" in thing._repr_html_()


def test_the_map_shows_which_chunks_are_stored():
    array = zarr.create_array({}, shape=(2, 3, 4), chunks=(1, 1, 1), dtype="u1")
    array[:, 0, :] = 1
    array[0, 2, 3] = 1
    assert cells(array) == {1.0: 4, 0.6: 1, 0: 7}
    partly = next(p for p in parsed(array.info_complete()).iter("path") if p.get("fill-opacity") == "0.60")
    assert partly.get("d").startswith(f"M{3 * 16} {2 * 16}h")


def test_one_absent_or_stored_chunk_shows_among_many():
    array = zarr.create_array({}, shape=(1001,), chunks=(1,), dtype="u1")
    array[1:42] = 1
    array[500] = array[987:] = 1
    assert cells(array) == {0.8: 1, 1.0: 2, 0.4: 1, 0: 44}


def test_the_example_notebook_runs():
    notebook = json.loads((Path(__file__).parents[2] / "docs/notebooks/tour.ipynb").read_text())
    names = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = cell["source"]
            exec("".join(statements), names)
            assert rows(eval(last, names))
