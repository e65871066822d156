"""Whether this process can use obstore itself.

obstore's threads do not survive a fork, so a child of a process that has used it waits for ever. Whether
it was used cannot be told, so having imported it counts.
"""

from __future__ import annotations

import sys

from zarr.runtime.forks import after_fork

obstore_is_inherited = False


def _reset_in_child() -> None:
    global obstore_is_inherited
    obstore_is_inherited = "obstore" in sys.modules


after_fork(_reset_in_child)
