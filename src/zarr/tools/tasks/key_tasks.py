"""Cutting a copy of keys into tasks that a later run can resume with other memory."""

from __future__ import annotations

from collections.abc import Sequence

from zarr.tools.tasks.runner import Stage, Task, in_sequence, runs_of
from zarr.tools.tasks.transfer import Keys


def key_stage(keys: Keys, sizes: Sequence[int], cut: int, max_mem: int) -> Stage:
    """The tasks that a `max_mem` of `cut` gives, each of which uses no more than `max_mem`."""
    runs, total = runs_of(sizes, cut)

    def make(number: int) -> Task:
        return key_task(keys._replace(names=keys.names[runs[number]]), sizes[runs[number]], max_mem)

    return Stage(len(runs), make, total)


def key_task(keys: Keys, sizes: Sequence[int], max_mem: int) -> Task:
    """One task that copies the keys, as many at a time as fit in `max_mem`."""
    parts = keys.stage(sizes, max_mem)
    return in_sequence([parts.make(number) for number in range(parts.tasks)])
