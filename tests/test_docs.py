"""The manual is true: its examples and those in docstrings run, and it leaves out no name or setting."""

import ast
import doctest
import importlib.util
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import zarr
from zarr.abc.codec import BaseCodec
from zarr.registry import get_codec_class

ROOT = Path(__file__).parents[1]
SOURCE = Path(zarr.__file__).parent


def code_of(page):
    """The page with all but its examples blanked, so that a traceback gives the page's own line numbers."""
    parts = re.split(r"(?ms)^```python$(.*?)^```$", page.read_text(encoding="utf-8"))
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if code_of(page).strip()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, request):
    """Each `python` block, top to bottom, in an empty folder and a process of its own."""
    code, variables = code_of(page), {}
    for package in re.findall(r"(?m)^(?:import|from) (torch|dask|distributed)\b", code):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}")
    if "s3://my-bucket" in code:
        bucket = request.getfixturevalue("s3")
        code = code.replace("s3://my-bucket", bucket.url)
        variables = {
            "AWS_ENDPOINT_URL": bucket.endpoint,
            "AWS_ACCESS_KEY_ID": bucket.options["key"],
            "AWS_SECRET_ACCESS_KEY": bucket.options["secret"],
        }
    (tmp_path / "example.py").write_text(code, encoding="utf-8")
    run = subprocess.run(
        [sys.executable, "example.py"],
        cwd=tmp_path,
        env=os.environ | variables | {"PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        encoding="utf-8",
    )
    assert run.returncode == 0, run.stderr


def docstring_examples():
    for path in sorted(SOURCE.rglob("*.py")):
        if ">>>" not in (text := path.read_text(encoding="utf-8")):
            continue
        for node in ast.walk(ast.parse(text)):
            is_definition = isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
            if is_definition and ">>>" in (docstring := ast.get_docstring(node) or ""):
                yield pytest.param(docstring, id=f"{path.stem}.{node.name}")


@pytest.mark.parametrize("docstring", list(docstring_examples()))
def test_the_examples_in_docstrings_give_what_they_show(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(docstring, {"np": np, "zarr": zarr}, "example", None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


@pytest.mark.parametrize(
    "name",
    [
        "Array",
        "Group",
        "copy",
        "create_array",
        "create_group",
        "open",
        "open_array",
        "open_group",
        "rechunk",
        "save",
        "verify",
    ],
)
def test_the_main_names_have_an_example(name):
    assert ">>>" in getattr(zarr, name).__doc__


def codec_classes():
    for module in (zarr.codecs, zarr.codecs.numcodecs):
        for name in dir(module):
            value = getattr(module, name)
            is_codec = inspect.isclass(value) and issubclass(value, BaseCodec) and not name.startswith("_")
            if is_codec and (module is zarr.codecs or value.__module__ == module.__name__):
                yield value


@pytest.mark.parametrize("codec_class", list(codec_classes()), ids=lambda codec_class: codec_class.__name__)
def test_a_codec_shows_its_specification_and_its_json(codec_class):
    assert re.search(r"[Ss]pecification.*<https://", codec_class.__doc__)
    shown = json.loads(re.search(r"(?s)```json(.*?)```", codec_class.__doc__)[1])
    assert get_codec_class(shown["name"]) is codec_class
    with zarr.config.set({"array.allow_unsafe_pickle_decode": True}):
        written = json.loads(json.dumps(codec_class.from_dict(shown).to_dict()))
    assert written["name"] == shown["name"]
    assert shown.get("configuration", {}).items() <= written.get("configuration", {}).items()


def public_names():
    """The pinned names, but for the paths that exist only for other packages' imports."""
    pinned = (ROOT / "tests/compat/public_names.txt").read_text(encoding="utf-8")
    names = re.findall(r"(?m)^(?:class )?(zarr[\w.]+)", pinned)
    return [name for name in names if not re.search(r"\.(core\b|experimental\b|_)", name)]


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"(?m)^::: (\S+)", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert len(listed) == len(set(listed))

    def is_listed(name):
        return name in listed or name.rpartition(".")[0] in listed

    # A blocking function and its coroutine share one entry.
    homes = ("zarr.", "zarr.api.synchronous.", "zarr.api.asynchronous.")
    missing = []
    for name in public_names():
        module, _, last = name.rpartition(".")
        spellings = (
            [home + last for home in homes if last in exports_of(home)] if f"{module}." in homes else [name]
        )
        if not any(map(is_listed, spellings)):
            missing.append(name)
    assert "zarr.open_array" in public_names()
    assert missing == []


def exports_of(home):
    return importlib.import_module(home.rstrip(".")).__all__


def test_every_setting_is_documented():
    text = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    for section, value in zarr.config.defaults[0].items():
        for name in value if isinstance(value, dict) and section != "codecs" else [section]:
            assert re.search(rf"`(\w+\.)?{name}[`.]", text), name


def test_importing_is_silent_and_loads_no_optional_package():
    heavy = {"cupy", "dask", "fsspec", "ml_dtypes", "numcodecs", "obstore", "tqdm"}
    code = f"import sys, zarr; print(sorted({heavy} & set(sys.modules)))"
    run = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("[]\n", "")
