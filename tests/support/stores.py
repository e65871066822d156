"""Short, blocking ways to use a store in a test."""

import functools
import multiprocessing
import sys
import traceback

import cloudpickle
import pytest
from support.systems import WINDOWS

from zarr.buffer import cpu
from zarr.runtime.driver import collect, sync
from zarr.storage.resolve import make_store_path


def resolve(store_like, **arguments):
    return sync(make_store_path(store_like, **arguments)).store


def get(store, key, byte_range=None):
    value = sync(store.get(key, cpu.buffer_prototype, byte_range))
    return None if value is None else value.to_bytes()


def put(store, key, data):
    sync(store.set(key, cpu.Buffer.from_bytes(data)))


def append(store, key, data):
    async def change(old, _):
        return cpu.Buffer.from_bytes((b"" if old is None else old.to_bytes()) + data)

    sync(store.update(key, change))


def listed(items):
    return sorted(sync(collect(items)))


def everything_said(error):
    """The text of an error and of all that is chained to it, shown or not."""
    said = []
    while error is not None:
        said += [repr(error), *traceback.format_exception_only(error)]
        error = error.__cause__ or error.__context__
    return "\n".join(said)


def in_forks(*functions):
    """The results of functions that run at once, each in a forked child. An exception is a result too."""
    if WINDOWS:
        pytest.skip("needs fork")
    return _in_children(multiprocessing.get_context("fork"), functions)


def in_processes(*functions):
    """Like `in_forks`, for functions that need no state of the parent's. On Windows they are spawned."""
    if not WINDOWS:
        return in_forks(*functions)
    # A child cannot import a test's module, so the functions take along what they use of it.
    for function in functions:
        cloudpickle.register_pickle_by_value(sys.modules[getattr(function, "func", function).__module__])
    pickled = [functools.partial(_call_pickled, cloudpickle.dumps(function)) for function in functions]
    return _in_children(multiprocessing.get_context("spawn"), pickled)


def _call_pickled(function):
    return cloudpickle.loads(function)()


def _child(function, pipe, barrier):
    barrier.wait()
    try:
        pipe.send(function())
    except Exception as error:
        pipe.send(error)


def _in_children(context, functions):
    pipes, barrier = [context.Pipe(duplex=False) for _ in functions], context.Barrier(len(functions))
    children = [
        context.Process(target=_child, args=(f, pipe[1], barrier)) for f, pipe in zip(functions, pipes)
    ]
    for process in children:
        process.start()
    try:
        assert all(receiver.poll(60) for receiver, _ in pipes), "a child hangs"
        return [receiver.recv() for receiver, _ in pipes]
    finally:
        for process in children:
            process.join(10)
            process.kill()
