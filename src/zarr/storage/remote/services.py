"""What this process knows of the services that it has reached. All stores on a service share that."""

from __future__ import annotations

from collections.abc import Hashable
from concurrent.futures import Future

from zarr.runtime.forks import after_fork
from zarr.storage.remote.window import Window

_BUCKETS = ("s3://", "gs://", "az://")


class Services:
    """A forked child keeps what was found out, and forgets the requests that were under way."""

    def __init__(self) -> None:
        # By `Backend.doubted_as`: whether a probe has found that the service obeys conditions.
        self.obeys_conditions: dict[Hashable, bool] = {}
        # Those that compare If-Match with an ETag without its quotes, as some versions of Ceph do.
        self.wants_bare_etags: set[Hashable] = set()
        # The URLs at which a lease could not be taken.
        self.without_leases: set[str] = set()
        # The regions of buckets, by endpoint and bucket.
        self.regions: dict[tuple[str | None, str], str] = {}
        self.forget_requests()

    def forget_requests(self) -> None:
        """Start with no request in flight."""
        # The probes under way. Each is done once it has its result, or has failed.
        self.probes: dict[Hashable, Future[None]] = {}
        self._windows: dict[str, Window] = {}
        self._busy_windows: set[Window] = set()

    def window_for(self, url: str) -> Window:
        """The window of the host or the bucket that a URL names."""
        service = "/".join(url.split("/", 3)[:3])
        return self._windows.get(service) or self._windows.setdefault(
            service, Window(self._busy_windows, url.startswith(_BUCKETS))
        )


services = Services()
after_fork(services.forget_requests)
