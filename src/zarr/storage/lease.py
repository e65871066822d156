"""Leases: how writers keep each other out where the storage has no lock that all of them share.

To take the lease on the key `K`, on a mount and on a service alike:

1. Put a claim, with a name that is never used again, in the folder `K.zarr-partial`.
2. List that folder. If the claim is alone, the lease is held. Otherwise withdraw it, and wait.
3. Renew the claim, by changing it, for as long as the work takes. Then remove it.

A claim that a waiter has seen unchanged for its whole lifetime is broken, by removing it. No two clocks are
compared. The lifetime is in the claim's name, so writers need not agree on it.

`local/lease.py` and `remote/lease.py` make the calls, and say what stops a holder whose claim was broken.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Hashable, Mapping

from zarr.settings import setting

PARTIAL_SUFFIX = ".zarr-partial"
# So many renewals may be late before a claim is broken.
RENEWALS_PER_LIFETIME = 5

_CLAIM = re.compile(r"[0-9a-f]{16}-(\d{1,9})ms")


def lifetime() -> float:
    """How many seconds a claim lasts unless it is renewed."""
    seconds: float = setting("storage", "lease_seconds")
    if not 0.001 <= seconds <= 3600:
        raise ValueError(f"The setting storage.lease_seconds must be from 0.001 to 3600, got {seconds!r}.")
    return seconds


def new_claim(seconds: float) -> str:
    """A name for a claim with this lifetime."""
    return f"{os.urandom(8).hex()}-{round(seconds * 1000)}ms"


def is_claim(name: str) -> bool:
    """Whether `new_claim` could have given this name."""
    return _CLAIM.fullmatch(name) is not None


class Watch:
    """What one waiter has seen of others' claims."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Hashable, float]] = {}
        # Whether a claim has changed while it was watched, which shows that its holder lives.
        self.saw_renewal = False

    def expired(self, claims: Mapping[str, Hashable], asked: float) -> list[str]:
        """The claims that may be broken.

        Args:
            claims: The state of each claim by name, which every renewal changes.
            asked: `time.monotonic()` from before they were looked at, since an answer can be slow.
        """
        seen, now = {}, time.monotonic()
        for name, state in claims.items():
            before = self._seen.get(name)
            seen[name] = before if before is not None and before[0] == state else (state, now)
            self.saw_renewal |= before is not None and before[0] != state
        self._seen = seen
        return [name for name, (_, since) in seen.items() if asked - since > _lifetime_of(name)]


def _lifetime_of(name: str) -> float:
    return int(match[1]) / 1000 if (match := _CLAIM.fullmatch(name)) else lifetime()
