"""A store that logs and counts the calls to another."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self, TypeVar

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.storage.wrapper import T_Store, WrapperStore

T = TypeVar("T")

_counting = threading.Lock()


class LoggingStore(WrapperStore[T_Store]):
    """Logs the start and the end of every call to `store`, and counts them by method in `counter`.

    Args:
        store: The store that holds the data.
        log_level: The level of `logger`. The messages are at "INFO".
        log_handler: Where they go. By default standard output, unless logging is set up already.
    """

    counter: defaultdict[str, int]
    _intercepts = True

    def __init__(
        self, store: T_Store, log_level: str = "DEBUG", log_handler: logging.Handler | None = None
    ) -> None:
        super().__init__(store)
        self.counter = defaultdict(int)
        self.log_level, self.log_handler = log_level, log_handler
        self._set_up_logger()

    def _set_up_logger(self) -> None:
        self.logger = logging.getLogger(f"LoggingStore({self._store})")
        self.logger.setLevel(self.log_level)
        if self.log_handler is not None:
            self.logger.addHandler(self.log_handler)
        elif not self.logger.hasHandlers():
            handler = logging.StreamHandler(sys.stdout)
            handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
            self.logger.addHandler(handler)

    @classmethod
    async def open(cls, store_cls: type[T_Store], *args: Any, **kwargs: Any) -> Self:
        """Open a `store_cls` and wrap it. `log_level` and `log_handler` are for the wrapper."""
        own = {name: kwargs.pop(name) for name in ("log_level", "log_handler") if name in kwargs}
        return cls(await store_cls.open(*args, **kwargs), **own)

    def log(self, hint: Any = "") -> AbstractContextManager[None]:
        """Log and count a `with` block as a call of the method that it is in, with `hint` as its argument."""
        return self._logged(sys._getframe(1).f_code.co_name, hint)

    @contextmanager
    def _logged(self, method: str, hint: Any) -> Iterator[None]:
        call = f"{type(self._store).__name__}.{method}" + (f"({hint})" if hint else "")
        with _counting:
            self.counter[method] += 1
        self.logger.info("Calling %s", call)
        start = time.perf_counter()
        try:
            yield
        finally:
            self.logger.info("Finished %s [%.2f s]", call, time.perf_counter() - start)

    async def _listing(self, method: str, prefix: str, items: AsyncIterator[T]) -> AsyncIterator[T]:
        with self._logged(method, prefix):
            async for item in items:
                yield item

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        with self.log(key):
            return await super().get(key, prototype, byte_range)

    async def exists(self, key: str) -> bool:
        with self.log(key):
            return await super().exists(key)

    async def getsize(self, key: str) -> int:
        with self.log(key):
            return await super().getsize(key)

    async def set(self, key: str, value: Buffer) -> None:
        with self.log(key):
            await super().set(key, value)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        with self.log(key):
            await super().set_if_not_exists(key, value)

    async def delete(self, key: str) -> None:
        with self.log(key):
            await super().delete(key)

    async def delete_many(self, keys: Iterable[str]) -> None:
        with self.log():
            await super().delete_many(keys)

    async def delete_dir(self, prefix: str) -> None:
        with self.log(prefix):
            await super().delete_dir(prefix)

    async def clear(self) -> None:
        with self.log():
            await super().clear()

    async def is_empty(self, prefix: str = "") -> bool:
        with self.log(prefix):
            return await super().is_empty(prefix)

    def list(self) -> AsyncIterator[str]:
        return self._listing("list", "", super().list())

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._listing("list_prefix", prefix, super().list_prefix(prefix))

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._listing("list_dir", prefix, super().list_dir(prefix))

    def list_sizes(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        return self._listing("list_sizes", prefix, super().list_sizes(prefix))

    def list_change_tokens(self, prefix: str) -> AsyncIterator[Any]:
        return self._listing("list_sizes", prefix, super().list_change_tokens(prefix))

    def __getstate__(self) -> dict[str, Any]:
        # A handler holds a lock and a stream. In this process, the logger still has it.
        return {**vars(self), "log_handler": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.logger.setLevel(self.log_level)
        if not self.logger.hasHandlers():
            self._set_up_logger()

    def __str__(self) -> str:
        return f"logging-{self._store}"
