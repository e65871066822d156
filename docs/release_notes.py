"""A hook of MkDocs, which fills the page of release notes from the fragments in changes/."""

import subprocess
import sys
from pathlib import Path


def on_page_markdown(markdown, *, page, **_):
    """The page's text, with the notes after it if it is theirs."""
    if page.file.src_uri != "release-notes.md":
        return markdown
    # The version is required, but each section of the notes names its own.
    command = [sys.executable, "-m", "towncrier", "build", "--draft", "--version", "any"]
    notes = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, check=True).stdout
    # Headings go one level down, below the page's title, and MkDocs nests lists by four spaces.
    return markdown + f"\n\n{notes.decode()}".replace("\n#", "\n##").replace("\n  - ", "\n    - ")
