"""Which store opens a path or a file URL, and telling a path from a mistyped address."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from zarr.abc.store import Store
from zarr.storage.local.store import LocalStore
from zarr.storage.path import StorePath
from zarr.typedefs import AccessModeLiteral

_ARCHIVE_SUFFIXES = (".zip", ".ozx")
_INTO_ARCHIVE = re.compile(rf"(?i)({'|'.join(map(re.escape, _ARCHIVE_SUFFIXES))})(?=[/\\])")

_WINDOWS = os.name == "nt"
_SCHEMES = "https?|s3a?|gs|gcs|az|abfss?|ftp|file"
# One letter before a colon is a Windows drive.
_BROKEN_URL = re.compile(
    rf"(?i)\s*(?:([a-z][a-z0-9+]+):(?:/(?!/)|\\+)|({_SCHEMES})(?::(?![:/\\])|;?//|;/)|(https?):///+)(.*)"
)
_PADDED_URL = re.compile(r"""(?i)[\s"'<]+([a-z][a-z0-9+]+://.*?)[\s"'>]*""")
_HOST = re.compile(
    r"(?i)(www\.[\w-]+(?:\.[\w-]+)+(?<!\.zarr)(?<!\.zip)(?<!\.ozx)(?=/|$)"
    r"|[\w.-]+\.(?:com|org|net|gov|edu|io|ac\.uk)(?=/)|(?:localhost|\d+(?:\.\d+){3}):\d+(?=/|$))"
)


def check_address(text: str) -> None:
    """Raise ValueError for what looks like a mistyped address, unless there is such a file or folder."""
    if (match := _BROKEN_URL.match(text)) and not text.lower().startswith("file:/"):
        scheme = match[1] or match[2] or match[3]
        meant, cause = f"{scheme}://{match[4].replace(os.sep, '/')}", f"'{scheme}' must be followed by '://'"
    elif match := _PADDED_URL.fullmatch(text):
        meant, cause = match[1], "it has spaces or quotes around it"
    elif (match := _HOST.match(text)) and not os.path.isdir(match[1]):
        meant, cause = f"https://{text}", "it lacks a scheme"
    else:
        return
    if not os.path.lexists(text):
        from zarr.storage.remote.faults import without_secrets  # It is slow to import.

        raise ValueError(
            f"This looks like a mistyped URL: {cause}. Did you mean {without_secrets(meant)!r}? Pass a URL "
            "as a string, not as a pathlib.Path. For a folder of that name, give its absolute path."
        )


def refuse_options(options: Mapping[str, Any] | None, place: str) -> None:
    """Raise TypeError if there are storage options, which would have no effect on a place."""
    if options:
        raise TypeError(
            f"'storage_options' was provided but unused: it applies to remote URLs, not to {place}. "
            "Leave it out."
        )


def path_of_url(url: str) -> str:
    """The path in a file URL. A name with a percent sign is taken as it is, if only that exists."""
    path = re.sub(r"(?i)^file:(//localhost(?=/)|//)?", "", url)
    if _WINDOWS:
        if re.match(r"/[A-Za-z](:|%3[Aa])", path):
            path = path[1:]
        elif re.match(r"\w[\w.-]+/", path):
            path = "//" + path  # A share on another machine.
    decoded = unquote(path, errors="surrogateescape")
    return path if decoded != path and os.path.lexists(path) and not os.path.lexists(decoded) else decoded


def place_at(path: str, mode: AccessModeLiteral | None) -> StorePath:
    """A folder, an archive or a path into one. Raises FileNotFoundError if "r+" finds it absent."""
    path = os.path.expanduser(path)
    name = path.lower()
    for file, inside in paths_into_archives(path):
        from zarr.storage.zip.store import ZipStore

        # A folder that is yet to be made may be called .zip, but an .ozx is always one file.
        if (ZipStore.is_present(file) or file.lower().endswith(".ozx")) and not os.path.isdir(file):
            return StorePath(archive_at(file, mode), inside)
    if (name.endswith(_ARCHIVE_SUFFIXES) and not os.path.isdir(path)) or (
        name.endswith(".zarr") and _is_zip(path)
    ):
        return StorePath(archive_at(path, mode))
    if mode == "r+" and not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist")
    return StorePath(LocalStore(path, read_only=mode == "r"))


def paths_into_archives(path: str) -> list[tuple[str, str]]:
    """Each way to read a path, such as "a.ozx/0", as the name of an archive and a path inside that."""
    return [(path[: found.end()], path[found.end() + 1 :]) for found in _INTO_ARCHIVE.finditer(path)]


def _is_zip(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


def archive_at(path: str, mode: AccessModeLiteral | None) -> Store:
    """The store for a zip archive, whatever its name."""
    from zarr.storage.zip.store import ZipStore

    if mode == "r+" and not ZipStore.is_present(path):
        raise FileNotFoundError(f"{path} does not exist.")
    return ZipStore(path, mode="r" if mode == "r" else "a")
