"""A loopback HTTP server for a folder, which logs its requests and misbehaves on request."""

from __future__ import annotations

import contextlib
import hashlib
import re
import socket
import threading
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit


@dataclass
class Request:
    method: str
    key: str
    range: str | None
    query: str
    headers: dict[str, str]
    client_port: int


class HttpServer(ThreadingHTTPServer):
    """Serves `root` at `url`. Set the attributes below, or call `fail`, to change how."""

    request_queue_size = 512
    etag: str | None = "strong"  # or "weak", or None
    ignores_range = False
    states_length = True
    states_range = True
    time_zone = "GMT"
    # Statuses. For a suffix range, 200 ignores it.
    answer_to_absent = 404
    answer_to_head: int | None = None
    answer_to_suffix: int | None = None
    lists = False
    # If set, each request waits here, so it is answered only when that many are in flight at once.
    barrier: threading.Barrier | None = None

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Sent with every file.
        self.headers: dict[str, str] = {}
        self.requests: list[Request] = []
        self._faults: dict[str, list[int | str]] = {}
        self._connections: list[socket.socket] = []
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def fail(self, key: str, fault: int | str, times: int = 1000) -> None:
        """Answer a key with a status, or "drop" the connection, "cut" the body short, or "stall"."""
        self._faults[key] = [fault] * times

    def next_fault(self, key: str) -> int | str | None:
        faults = self._faults.get(key)
        return faults.pop() if faults else None

    def take_requests(self) -> list[Request]:
        """The requests since the last call."""
        taken, self.requests = self.requests, []
        return taken

    def process_request(self, request, client_address) -> None:
        self._connections.append(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address) -> None:
        """Clients hang up on faults; that is not worth a traceback."""

    def stop(self) -> None:
        self.stopping.set()
        self.shutdown()
        self.server_close()
        # Clients pool their connections, which would outlive the test.
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: HttpServer

    def log_message(self, *_) -> None:
        pass

    def do_GET(self) -> None:
        server, target = self.server, urlsplit(self.path)
        key = unquote(target.path).lstrip("/")
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.requests.append(
            Request(self.command, key, headers.get("range"), target.query, headers, self.client_address[1])
        )
        if server.barrier is not None:
            with contextlib.suppress(threading.BrokenBarrierError):
                server.barrier.wait(20)
        fault, path = server.next_fault(key), server.root / key
        if self.command == "HEAD":
            fault = server.answer_to_head or fault
        if isinstance(fault, int):
            # Like many real servers, it echoes the request, secrets and all.
            self._send(fault, f"Cannot serve {self.path} with {headers}".encode())
        elif fault in ("drop", "stall"):
            server.stopping.wait(30 if fault == "stall" else 0)
            self.close_connection = True
        elif path.is_file():
            self._send_file(path, cut=fault == "cut")
        elif path.is_dir() and server.lists:
            names = [quote(child.name) + "/" * child.is_dir() for child in sorted(path.iterdir())]
            page = "".join(f'<a href="{name}">{name}</a>' for name in ["../", "?C=N", *names])
            self._send(200, page.encode(), {"Content-Type": "text/html"})
        else:
            self._send(server.answer_to_absent, b"")

    do_HEAD = do_GET

    def do_PUT(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self._send(405, b"")

    do_DELETE = do_PUT

    def _send_file(self, path: Path, cut: bool) -> None:
        server, data, status = self.server, path.read_bytes(), 200
        modified = formatdate(path.stat().st_mtime, usegmt=True).replace("GMT", server.time_zone)
        headers = {**server.headers, "Last-Modified": modified}
        if server.etag:
            headers["ETag"] = "W/" * (server.etag == "weak") + f'"{hashlib.sha1(data).hexdigest()}"'
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if wanted and not wanted[1] and server.answer_to_suffix:
            status = server.answer_to_suffix
            data = data if status == 200 else b""
        elif wanted and not server.ignores_range:
            first, last = wanted.groups()
            start = int(first) if first else max(len(data) - int(last), 0)
            stop = min(int(last) + 1, len(data)) if first and last else len(data)
            if start >= stop:
                return self._send(416, b"", {"Content-Range": f"bytes */{len(data)}"})
            if server.states_range:
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data, status = data[start:stop], 206
        return self._send(status, data, headers, cut)

    def _send(self, status: int, body: bytes, headers: dict | None = None, cut: bool = False) -> None:
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if self.server.states_length:
            self.send_header("Content-Length", str(len(body)))
        else:
            self.send_header("Transfer-Encoding", "chunked")
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut
