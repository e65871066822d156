"""Work on one destination that can be resumed, and its record.

While a job is unfinished, its destination holds the key `.zarr-unfinished`, which says which job that is
and which tasks are done. The metadata is a job's last stage, so until then nothing opens the destination.
"""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Sequence
from typing import Any

from zarr.nodes.paths import NODE_JOB
from zarr.nodes.replacing.unfinished import can_mark
from zarr.storage.path import RECORD, StorePath
from zarr.tools.tasks.runner import Runner, Stage
from zarr.tools.tasks.transfer import Receipts

_SAVE_SECONDS = 0.25


class Record:
    """The record at a place."""

    def __init__(self, place: StorePath) -> None:
        self.key = place / RECORD
        self.is_kept = can_mark(place)

    @property
    def stored(self) -> dict[str, Any] | None:
        """Its JSON when it was first asked for: None if there is none, and empty if it is unreadable."""
        # Not a `cached_property`: in Python 3.11 all records would share one lock, and wait for each other.
        if not hasattr(self, "_stored"):
            self._stored = self._read()
        return self._stored

    def _read(self) -> dict[str, Any] | None:
        if not self.is_kept or (data := self.key.run(self.key.get_bytes())) is None:
            return None
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(bytes(data)))
        return {}

    def says(self, **fields: Any) -> bool:
        """Whether there is a record with these values. An unknown value, None, matches nothing."""
        stored = self.stored or {}
        return all(value is not None and stored.get(name) == value for name, value in fields.items())

    @property
    def owns_place(self) -> bool:
        """Whether the record is that of a node's copy, which wrote all else that is there."""
        return str((self.stored or {}).get("job")).startswith(NODE_JOB)

    @property
    def max_mem(self) -> int | None:
        """The `max_mem` by which the recorded job was cut into tasks."""
        value = (self.stored or {}).get("max_mem")
        return value if isinstance(value, int) and value > 0 else None

    def save(self, **fields: Any) -> None:
        """Replace the record."""
        if self.is_kept:
            self.key.run(self.key.set_bytes(json.dumps(fields).encode()))

    def remove(self) -> None:
        """Declare the work finished."""
        if self.is_kept:
            self.key.run(self.key.delete())


class _Done:
    """The finished tasks of a stage: all `below` a number, and a few `others`."""

    def __init__(self, below: int = 0, others: Sequence[int] = ()) -> None:
        self.below, self.others = below, set(others)

    def __contains__(self, number: Any) -> bool:
        return number < self.below or number in self.others

    def add(self, number: int) -> None:
        self.others.add(number)
        while self.below in self.others:
            self.others.remove(self.below)
            self.below += 1


class Job:
    """Stages that fill a place, one after the other.

    Args:
        place: The destination.
        name: Equal for two jobs if they were asked to do the same.
        version: Equal if, besides, the source is unchanged and the tasks are the same. None if unknown.
        stages: The work.
        max_mem: That by which the work was cut into tasks, so that a later run can cut it in the same way.
        probe_keys: Keys of the source that every worker must see.

    Attributes:
        receipts: Those of the keys that this run has copied.
    """

    def __init__(
        self,
        place: StorePath,
        name: str,
        version: str | None,
        stages: Sequence[Stage],
        max_mem: int,
        probe_keys: Sequence[StorePath] = (),
    ) -> None:
        self.record = Record(place)
        self.name, self.version, self.stages = name, version, stages
        self._max_mem, self.receipts = max_mem, Receipts()
        self._probe_keys = [*probe_keys, *[self.record.key] * self.record.is_kept]

    @property
    def nbytes(self) -> int:
        """The size of the work, for a progress bar."""
        return sum(stage.nbytes for stage in self.stages)

    @property
    def stage_reached(self) -> int | None:
        """The stage at which this very job was interrupted, or None if it was not."""
        if self.record.stored is None or not self.record.says(job=self.name, version=self.version):
            return None
        return int(self.record.stored["stage"])

    def run(self, runner: Runner, *, resume: bool) -> None:
        """Do the work, or with `resume` what the record leaves of it, and remove the record."""
        stored = self.record.stored if resume else None
        first, done = (stored["stage"], _Done(*stored["done"])) if stored else (0, _Done())
        for position, stage in enumerate(self.stages):
            if position < first:
                runner.skip(stage)
            else:
                self._run_stage(runner, position, done if position == first else _Done())
        self.record.remove()

    def _run_stage(self, runner: Runner, position: int, done: _Done) -> None:
        def save() -> float:
            progress = done.below, sorted(done.others)
            self.record.save(
                job=self.name, version=self.version, stage=position, done=progress, max_mem=self._max_mem
            )
            return time.monotonic()

        saved_at = save()
        try:
            with contextlib.closing(runner.run(self.stages[position], done, self._probe_keys)) as results:
                for number, receipts in results:
                    self.receipts |= receipts or {}
                    done.add(number)
                    if time.monotonic() - saved_at > _SAVE_SECONDS:
                        saved_at = save()
        except BaseException:
            with contextlib.suppress(Exception):
                save()
            raise
