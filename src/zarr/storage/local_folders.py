"""Writing a folder that is not there yet, with one lock and one rename for all of its files.

The folder `F` is locked as a file of that name would be. The files go into a temporary folder, which is then
renamed to `F`. That fails if `F` holds anything by then, and whoever changes a file in `F` has its temporary
file there from before it reads the old value. So no other writer's change can be lost.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping

from zarr.runtime.cancel import checkpoint
from zarr.storage.local_files import FileDraft, folder_under_lock
from zarr.types import BytesLike

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def write_new_folder(folder: str, files: Mapping[str, BytesLike]) -> bool:
    """Make a folder with these files. False, with nothing stored, if anything is in the way."""
    try:
        with FileDraft(folder, False) as lock:
            return not os.path.lexists(folder) and _publish(folder_under_lock(lock.partial), folder, files)
    except OSError:
        # If the fault is real, writing the files one by one meets it too, and names the file.
        return False


def _publish(temporary: str, folder: str, files: Mapping[str, BytesLike]) -> bool:
    published = False
    try:
        os.mkdir(temporary)
        for name, data in files.items():
            checkpoint()
            descriptor = os.open(f"{temporary}/{name}", _CREATE, 0o666)
            try:
                if os.write(descriptor, data) != len(data):
                    return False
            finally:
                os.close(descriptor)
        os.rename(temporary, folder)
        published = True
    finally:
        if not published:
            shutil.rmtree(temporary, ignore_errors=True)
    return True
