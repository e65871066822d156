"""What some tests need of the system that they run on."""

import ctypes
import functools
import os
import sys
import tempfile

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
# The exit status after `os.kill(os.getpid(), 9)`.
KILLED = 9 if WINDOWS else -9


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=reason)


def not_under_wine(reason):
    return pytest.mark.skipif(WINE, reason=reason)


needs_fork = not_on_windows("needs fork")
needs_flock = not_on_windows("needs flock")
needs_odd_names = not_on_windows("needs a file name that Windows refuses")


@functools.cache
def has_links():
    """On Windows, symbolic links take a privilege. Wine reports success and makes none."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.symlink(folder, link := os.path.join(folder, "link"))
        except OSError:
            return False
        return os.path.islink(link)
