"""This process's share of obstore: its stores with their connections, or the relay that stands in for them.

obstore's threads do not survive a fork, so a child of a process that has used it waits for ever. Whether
it was used cannot be told, so having imported it counts.
"""

from __future__ import annotations

import sys
from typing import Any

from zarr.runtime.forks import after_fork, fork_safe_lock
from zarr.runtime.machine import spare_descriptors
from zarr.storage.remote.obstore_clients import Clients


class ObstoreState:
    """If obstore `is_inherited`, requests go through the `relay`, and otherwise through `clients`."""

    def __init__(self) -> None:
        self.is_inherited, self.clients = False, Clients(spare_descriptors)
        # `obstore_relay` starts it on first use, under the lock.
        self.relay: Any = None
        self.relay_lock = fork_safe_lock()
        # A forked child keeps its parent's objects, since dropping them would close the parent's connections.
        self._inherited: list[object] = []

    def reset_in_child(self) -> None:
        """Leave the parent's connections and its relay alone."""
        self._inherited += self.clients, self.relay
        self.is_inherited, self.clients, self.relay = (
            "obstore" in sys.modules,
            Clients(spare_descriptors),
            None,
        )


obstore_state = ObstoreState()
after_fork(obstore_state.reset_in_child)
