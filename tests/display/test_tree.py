import sys

import pytest

import zarr
from zarr.errors import ZarrDeprecationWarning
from zarr.storage import MemoryStore

WHOLE = """\
/
├── a (3, 4) int32
├── b
└── x
    ├── s (2,) float64
    └── y
        └── t () bool
"""


def hierarchy(store):
    root = zarr.create_group(store)
    for name, shape, dtype in [("x/y/t", (), "?"), ("x/s", (2,), "f8"), ("a", (3, 4), "i4")]:
        root.create_array(name, shape=shape, dtype=dtype)
    root.create_group("b")
    return root


def test_levels_and_subgroups(tmp_path):
    root = hierarchy(tmp_path)
    (tmp_path / "notes.txt").write_text("not a member")
    assert repr(root.tree()) == WHOLE
    assert repr(root.tree(level=0)).splitlines() == WHOLE.splitlines()[:4]
    assert repr(root.tree(level=1)).splitlines() == WHOLE.splitlines()[:6]
    assert repr(root["x/y"].tree()) == "/x/y\n└── t () bool\n"
    for bad in ({"level": -1}, {"max_nodes": 0}):
        with pytest.raises(ValueError, match="max_nodes must be at least 1"):
            root.tree(**bad)


async def test_the_function_is_the_older_spelling():
    root = hierarchy({})
    with pytest.warns(ZarrDeprecationWarning, match="Group.tree"):
        assert repr(zarr.tree(root)) == WHOLE
    with pytest.warns(ZarrDeprecationWarning):
        assert repr(await zarr.api.asynchronous.tree(root._async_group, level=0)).count("\n") == 4


def test_a_large_hierarchy_costs_only_what_is_shown():
    class Counting(MemoryStore):
        async def get(self, key, prototype=None, byte_range=None):
            asked.append(key)
            return await super().get(key, prototype, byte_range)

    values, asked = {}, []
    zarr.create_group(values, path="p").create_group("g0000")
    zarr.create_group(values, path="q")
    values |= {f"{top}/g{n:04}/zarr.json": values["q/zarr.json"] for top in "pq" for n in range(5000)}
    root = zarr.open_group(Counting(values), mode="r")
    asked.clear()
    assert repr(root.tree(max_nodes=4)).splitlines() == [
        "Truncated at max_nodes=4. Pass a larger one to tree().",
        "/",
        "├── p",
        "│   ├── g0000",
        "│   │   └── …",
        "│   └── … 4,999 more",
        "└── q",
        "    ├── g0000",
        "    │   └── …",
        "    └── … 4,999 more",
    ]
    assert len(asked) == 4
    page = root._repr_html_()
    assert len(asked) == 504 and page.count("4,751 more") == 2 and "<details open>" not in page


def test_a_web_server_needs_consolidated_metadata(http):
    hierarchy(http.root)
    root = zarr.open_group(http.url, mode="r")
    with pytest.raises(ValueError, match="consolidate"):
        root.tree()
    assert "consolidate the metadata" in root._repr_html_()
    zarr.consolidate_metadata(http.root)
    root = zarr.open_group(http.url, mode="r")
    assert repr(root.tree()) == WHOLE
    assert "Zarr 3 · consolidated · read-only" in root._repr_html_()


def test_a_damaged_member_is_shown_beside_the_others(tmp_path):
    root = hierarchy(tmp_path)
    (tmp_path / "b" / "zarr.json").write_text("{")
    lines = repr(root.tree()).splitlines()
    assert lines[2].startswith("├── b (cannot be read: ") and lines[3:] == WHOLE.splitlines()[3:]
    assert "cannot be read" in root._repr_html_()


def test_only_our_own_escapes_reach_a_terminal(monkeypatch):
    root = zarr.create_group({})
    root.create_group("é\x1b]0;x\x07\n\u202e")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert repr(root.tree(plain=True)) == "/\n└── é\\x1b]0;x\\x07\\n\\u202e\n"
    assert repr(root.tree()).startswith("\x1b[1m/\x1b[0m\n")


def test_expand_and_the_forms_for_a_notebook():
    root = hierarchy({})
    forms = root.tree()._repr_mimebundle_(include=None, exclude=None)
    assert forms["text/plain"] == WHOLE and forms["text/html"].count("<details open>") == 3
    assert root.tree(expand=False)._repr_html_().count("<details>") == 3


def test_keys_complete_with_tab():
    root = hierarchy({})
    root.attrs["title"] = "x"
    assert root._ipython_key_completions_() == ["a", "b", "x"]
    assert root.attrs._ipython_key_completions_() == ["title"]
