"""The one way in which long work runs: numbered tasks, made as they are needed.

Without an executor, tasks run one at a time and each spreads its chunks over the pool or the event loop,
so memory is that of one task. With one, a few are submitted at a time. Running a task twice does no harm.
"""

from __future__ import annotations

import concurrent.futures as futures
import contextlib
import traceback
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from zarr.display.progress import Progress
from zarr.errors import CopyError
from zarr.nodes.paths import takes_any_key
from zarr.runtime import pool
from zarr.runtime.cancel import checkpoint
from zarr.settings import parse_size
from zarr.storage.path import StorePath
from zarr.tools.sources.locations import is_private, probe_key

Task: TypeAlias = Callable[[], Any]
Results: TypeAlias = Generator[tuple[int, Any], None, None]

DEFAULT_MAX_MEM = "1GiB"
# Tasks that carry their values wait in this process, so there are few.
LOADED_TASKS = 4
_KEYS_PER_TASK = 1000


def runs_of(sizes: Sequence[int], max_mem: int) -> tuple[list[slice], int]:
    """Neighbouring objects, grouped into what one task handles, and the size of them all."""
    runs, start, held = [], 0, 0
    for at, size in enumerate(sizes):
        if at > start and (held + size > max_mem // 4 or at - start == _KEYS_PER_TASK):
            runs.append(slice(start, at))
            start, held = at, 0
        held += size
    return [*runs, slice(start, len(sizes))] if sizes else [], sum(sizes)


class Stage(NamedTuple):
    """Tasks that may run in any order."""

    tasks: int
    make: Callable[[int], Task]
    nbytes: int = 0
    # How many may be with an executor at once. 0 keeps them in this process.
    window: int = 256
    # The key by which tasks are started, if not by their numbers.
    order: Callable[[int], Any] | None = None


def in_sequence(tasks: Sequence[Task]) -> Task:
    """One task that runs these, one after the other. The dicts that they may return are merged."""
    return tasks[0] if len(tasks) == 1 else partial(_run_all, tasks)


def _run_all(tasks: Sequence[Task]) -> dict[Any, Any]:
    results: dict[Any, Any] = {}
    for task in tasks:
        checkpoint()
        results |= task() or {}
    return results


class Runner:
    """Runs stages, here or on an executor.

    Args:
        max_mem: The memory that one task may use.
        executor: A `concurrent.futures.Executor`, a dask.distributed Client, or None.
        progress: As `show` of `Progress`.
    """

    def __init__(self, max_mem: int | str, executor: Any, progress: bool | None) -> None:
        if hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}.")
        self.max_mem, self._executor, self._show = parse_size(max_mem, "max_mem"), executor, progress
        self._progress = Progress(0, "", False)

    @property
    def is_sequential(self) -> bool:
        """Whether tasks run here, one at a time."""
        return self._executor is None

    @property
    def leaves_process(self) -> bool:
        """Whether tasks may run in other processes."""
        return self._executor is not None and not isinstance(self._executor, futures.ThreadPoolExecutor)

    def check_reaches(self, place: StorePath) -> None:
        """Raise ValueError if a place is not of a kind that tasks can write to. Changes nothing."""
        can_be_tried = place.store.supports_deletes and takes_any_key(place)
        if self.leaves_process and (is_private(place) or not can_be_tried):
            raise _out_of_reach(place)

    def try_reaching(self, place: StorePath) -> None:
        """Raise ValueError unless what a task writes to a place can be seen here.

        No class tells that: a worker gets a copy of the store, which may keep what is written to itself.
        """
        if self.leaves_process:
            with probe_key(place) as key:
                list(self.run(Stage(1, lambda _: partial(_write_mark, key))))
                if not key.run(key.exists()):
                    raise _out_of_reach(place)

    def showing(self, total: int, label: str) -> Progress:
        """The bar, to be entered, for the stages that follow."""
        self._progress = Progress(total, label, self._show)
        return self._progress

    def skip(self, stage: Stage) -> None:
        """Count a stage that was finished earlier."""
        self._progress.advance(stage.nbytes)

    def run(self, stage: Stage, done: Container[int] = (), probe_keys: Sequence[StorePath] = ()) -> Results:
        """Run the tasks that are not `done`, and yield the number and the result of each.

        `probe_keys` are keys that exist. A worker that does not see them has another file system.
        """
        share, rest = divmod(stage.nbytes, stage.tasks or 1)
        self._progress.advance(rest)

        def waiting() -> Iterator[int]:
            for number in sorted(range(stage.tasks), key=stage.order) if stage.order else range(stage.tasks):
                checkpoint()
                if number in done:
                    self._progress.advance(share)
                else:
                    yield number

        if self._executor is None or not stage.window:
            results: Results = ((number, stage.make(number)()) for number in waiting())
        else:
            results = self._submit(stage, waiting(), probe_keys if self.leaves_process else ())
        with contextlib.closing(results):
            for result in results:
                self._progress.advance(share)
                yield result

    def _submit(self, stage: Stage, numbers: Iterator[int], probe_keys: Sequence[StorePath]) -> Results:
        running: dict[futures.Future[Any], int] = {}
        resubmitted: set[int] = set()

        def submit(number: int) -> None:
            running[self._executor.submit(_SubmittedTask(stage.make(number), probe_keys))] = number

        try:
            while True:
                while len(running) < stage.window and (number := next(numbers, None)) is not None:
                    submit(number)
                if not running:
                    return
                checkpoint()
                with pool.blocked():
                    finished, _ = futures.wait(running, 0.2, futures.FIRST_COMPLETED)
                for future in sorted(finished, key=running.__getitem__):
                    if (number := running.pop(future)) in resubmitted or not _was_lost(future):
                        yield number, future.result()
                    else:
                        resubmitted.add(number)
                        submit(number)
        finally:
            with pool.blocked():
                futures.wait([future for future in running if not future.cancel()])


def _was_lost(future: futures.Future[Any]) -> bool:
    """Whether dask's executor has dropped a result, since its worker died just after it was fetched.

    The executor then takes the result for an exception, and fails to unpack it.
    """
    if not isinstance(error := future.exception(), TypeError | ValueError | AttributeError):
        return False
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return modules[-1:] == ["distributed.cfexecutor"]


def _out_of_reach(place: StorePath) -> ValueError:
    return ValueError(
        f"Other processes cannot write to {place}. Leave the executor out, or use a folder or a URL."
    )


def _write_mark(key: StorePath) -> None:
    key.run(key.set_bytes(b"{}"))


class _SubmittedTask:
    """A task on its way to a worker. It is opaque, so that no scheduler looks through its arguments."""

    def __init__(self, task: Task, probe_keys: Sequence[StorePath]) -> None:
        self._task, self._probe_keys = task, probe_keys
        self.__name__ = "zarr"

    def __call__(self) -> Any:
        for key in self._probe_keys:
            if not key.run(key.exists()):
                raise CopyError(f"A worker cannot see {key}. Use stores that all the workers can reach.")
        return self._task()
