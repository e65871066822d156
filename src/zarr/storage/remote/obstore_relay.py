"""obstore for a forked child, where it would hang: a fresh interpreter makes the requests instead.

That keeps every service, option and credential as it is in the parent, and needs no second client library.
The interpreter ends when the child does.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future, InvalidStateError
from typing import Any

from zarr.runtime.machine import spare_descriptors
from zarr.storage.remote import obstore_calls
from zarr.storage.remote.obstore_state import obstore_state

# The failure as `obstore_calls.describe` gives it, or None; and the result.
Reply = tuple[tuple[str, str] | None, Any]

_ENDED: Reply = (("ConnectionError", "the process that makes this forked child's requests has ended"), None)


class _Relay:
    def __init__(self) -> None:
        # The relay gets a session of its own, so that Ctrl-C reaches only the process that uses it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", obstore_calls.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.ended = False
        self._waiting: dict[int, Future[Reply]] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._send((sys.path, spare_descriptors()))
        threading.Thread(target=self._receive, name="zarr-relay", daemon=True).start()

    def _send(self, message: object) -> None:
        assert self._process.stdin is not None
        data = memoryview(pickle.dumps(message))
        # If it has ended, `_receive` tells those who wait.
        with self._lock, contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self._process.stdin.fileno(), data) :]

    def _receive(self) -> None:
        assert self._process.stdout is not None
        # A second file object, since at exit the interpreter closes `stdout` while this thread still reads.
        with (
            open(self._process.stdout.fileno(), "rb", closefd=False) as answers,
            contextlib.suppress(EOFError, pickle.UnpicklingError),
        ):
            while True:
                number, failure, result = pickle.load(answers)
                self._answer(number, (failure, result))
        self.ended = True
        self._process.wait()
        for number in [*self._waiting]:
            self._answer(number, _ENDED)

    def _answer(self, number: int, reply: Reply) -> None:
        with contextlib.suppress(KeyError, InvalidStateError):
            self._waiting.pop(number).set_result(reply)

    def submit(self, store: bytes, name: str, args: tuple[Any, ...]) -> Future[Reply]:
        number = next(self._numbers)
        future = self._waiting[number] = Future()
        self._send((number, store, name, args))
        if self.ended:
            self._answer(number, _ENDED)
        return future


async def call(store: Any, name: str, args: tuple[Any, ...]) -> Reply:
    """Have the function `name` of `obstore_calls` called with what `store` unpickles as, and `args`."""
    try:
        pickled = pickle.dumps(store)
    except (TypeError, AttributeError, pickle.PicklingError):
        reason = (
            "obstore does not work in a forked child, and this store cannot be pickled to use it elsewhere"
        )
        return ("OSError", f"{reason}. Start the workers with the 'spawn' method"), None
    with obstore_state.relay_lock:
        relay: _Relay | None = obstore_state.relay
        if relay is None or relay.ended:
            relay = obstore_state.relay = _Relay()
    args = tuple(bytes(arg) if isinstance(arg, memoryview) else arg for arg in args)
    return await asyncio.wrap_future(relay.submit(pickled, name, args))
