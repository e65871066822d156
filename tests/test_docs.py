"""Every `python` block of the manual and the README runs, top to bottom, in an empty folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import zarr

ROOT = Path(__file__).parents[1]


def code_of(page):
    """The page with all but its examples blanked, so that a traceback gives the page's own line numbers."""
    parts = re.split(r"(?ms)^```python$(.*?)^```$", page.read_text(encoding="utf-8"))
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if code_of(page).strip()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    # In a process of their own, because examples register things.
    (tmp_path / "example.py").write_text(code_of(page), encoding="utf-8")
    run = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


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
