"""What this process may use of the machine."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that the process may run on, or as many as its container's CPU quota amounts to."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError):
        return min([cores, *cpu_quotas(Path("/proc/self/cgroup").read_text(), _CGROUPS)])
    return cores


def cpu_quotas(membership: str, root: Path) -> list[int]:
    """The quota, in cores, of each control group named in `membership`, and of each group above it."""
    quotas = []
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 1 has a folder for each controller, and version 2 names none.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((root / controllers / folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


CORES = usable_cores()


def spare_descriptors() -> int:
    """How many files or connections we may hold open at once: half of what the process is allowed."""
    if sys.platform == "win32":
        return 1 << 12
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1 << 20 if limit == resource.RLIM_INFINITY else max(limit // 2, 1)


def cache_folder() -> Path | None:
    """The folder for this user's cached files, which need not exist. None without a home folder."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "zarr") if os.path.isabs(cache) else None
