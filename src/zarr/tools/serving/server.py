"""`serve`, and the server that it starts."""

from __future__ import annotations

import html
import secrets
import socket
import threading
from typing import Any, Self

from zarr.metadata import GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.registry import require
from zarr.runtime import driver
from zarr.storage.path import StorePath
from zarr.tools.images.labels import label_paths
from zarr.tools.serving.viewers import viewer_links
from zarr.tools.sources.locations import node_at

# How long `close` lets answers go on that have begun.
_GRACE_SECONDS = 1.0


class Server:
    """A running server, as `zarr.serve` gives it. It stops at `close`, or at the end of its `with` block.

    Attributes:
        url: The address of the array or the group. Whoever has it, on this machine, can read all below it.
        links: By the name of a viewer, the address that opens `url` in it, or the command that does.
    """

    def __init__(self, place: StorePath, node: NodeMetadata, port: int) -> None:
        web = require("aiohttp.web", "serve", "Serving a store")
        from zarr.tools.serving.responses import Responses

        # The URL ends in ".zarr", because some viewers detect the format from that.
        responses = Responses(place, secret := f"{secrets.token_hex(16)}.zarr")
        labels = label_paths(place, node.zarr_format) if isinstance(node, GroupMetadata) else []
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise OSError(
                f"Cannot listen on port {port}: {error}. Choose another, or leave it out."
            ) from None
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/{secret}"
        self.links = viewer_links(self.url, node, labels)
        self._closed, responses.front_page = threading.Event(), str(self)

        async def start() -> Any:
            runner = web.ServerRunner(
                web.Server(responses.respond, access_log=None), shutdown_timeout=_GRACE_SECONDS
            )
            await runner.setup()
            await web.SockSite(runner, listener).start()
            return runner

        self._runner = driver.sync(start())

    def wait(self) -> None:
        """Keep a script serving: block until Ctrl-C, or until another thread closes the server."""
        # On Windows, Ctrl-C does not end a wait that has no timeout.
        while not self._closed.wait(0.5):
            pass

    def close(self) -> None:
        """Stop listening, and end all connections. Closing twice does no harm."""
        if not self._closed.is_set():
            self._closed.set()
            driver.sync(self._runner.cleanup())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await driver.offload(self.close)

    def __str__(self) -> str:
        return "\n".join(
            [f"Serving at {self.url}", *(f"  {name}: {link}" for name, link in self.links.items())]
        )

    def __repr__(self) -> str:
        return f"<Server {'closed' if self._closed.is_set() else self.url}>"

    def _repr_html_(self) -> str:
        links = {name: html.escape(link) for name, link in self.links.items() if link.startswith("https:")}
        anchors = (f' &middot; <a href="{link}" target="_blank">{name}</a>' for name, link in links.items())
        return f"<code>{html.escape(repr(self))}</code>{'' if self._closed.is_set() else ''.join(anchors)}"


def serve(source: Any, *, port: int = 0, quiet: bool = False) -> Server:
    """Serve an array or a hierarchy over HTTP, with the ranges and the CORS that viewers in a browser need.

    The server only reads, and listens on 127.0.0.1. Its URL holds a random secret, since any web page can
    ask a local port. It runs in the background until it is closed or the program ends.

    Args:
        source: An array or a group; or a store, a path or a URL with one, such as that of an .ozx file.
        port: By default any that is free.
        quiet: Do not print the URL and the links for viewers.

    Raises:
        ImportError: The `serve` extra is not installed.
        NodeNotFoundError: There is no array or group.
        OSError: The port is taken.

    Examples:
        >>> with zarr.serve(zarr.array([1, 2, 3]), quiet=True) as server:
        ...     zarr.open_array(server.url, mode="r")[:].tolist()
        [1, 2, 3]
    """
    server = Server(*node_at(source), port)
    if not quiet:
        print(server, flush=True)
    return server
