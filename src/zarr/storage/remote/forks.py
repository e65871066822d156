"""Whether this process can use obstore itself.

obstore's threads do not survive a fork, so a child of a process that has used it waits for ever. Whether
it was used cannot be told, so having imported it counts.
"""

from __future__ import annotations

import os
import sys

obstore_is_inherited = False


def _after_fork() -> None:
    global obstore_is_inherited
    obstore_is_inherited = "obstore" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
