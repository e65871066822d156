"""moto's S3 server, in a process of its own on loopback, with a log of its requests.

moto's conditional puts are not atomic under load, so it answers one request at a time.
"""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
import threading
import urllib.request
from dataclasses import dataclass

_numbers = itertools.count()
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _ask(url: str, method: str = "GET", body: object = None) -> bytes:
    data = None if body is None else json.dumps(body).encode()
    with _opener.open(urllib.request.Request(url, data, method=method)) as response:
        return response.read()


@dataclass
class Request:
    method: str
    key: str
    query: str
    range: str | None
    condition: str | None
    # The access key, the date and the region that it was signed with.
    signer: str


@dataclass
class Bucket:
    """A bucket of its own for one test. Open `url` with `storage_options=options`."""

    endpoint: str
    name: str

    @property
    def url(self) -> str:
        return f"s3://{self.name}"

    @property
    def options(self) -> dict:
        return {"endpoint_url": self.endpoint, "key": "dummy-key", "secret": "dummy-secret"}

    def take_requests(self) -> list[Request]:
        """The requests since the last call."""
        return [Request(*row) for row in json.loads(_ask(f"{self.endpoint}/_requests/{self.name}"))]

    def fail(self, method: str, key: str, status: int, code: str, times: int = 1000) -> None:
        """Answer requests for a key with an S3 error, which says that the bucket is in eu-north-1."""
        _ask(f"{self.endpoint}/_fail/{self.name}", "PUT", [method, key, status, code, times])

    def mark_folders(self, *folders: str) -> None:
        """Store an empty object for each name, which ends in a slash, as S3's console does."""
        for folder in folders:
            _ask(f"{self.endpoint}/{self.name}/{folder}", "PUT")

    def fill(self, keys: list[str]) -> None:
        """Store each key's own name under it, far more quickly than by requests."""
        _ask(f"{self.endpoint}/_fill/{self.name}", "PUT", keys)


class S3Server:
    def __init__(self) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen([sys.executable, __file__], text=True, **pipes)
        self.endpoint = f"http://127.0.0.1:{int(self._process.stdout.readline())}"

    def new_bucket(self) -> Bucket:
        bucket = Bucket(self.endpoint, f"bucket-{next(_numbers)}")
        _ask(f"{self.endpoint}/{bucket.name}", "PUT")
        bucket.take_requests()
        return bucket

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


def _serve() -> None:
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.moto_server.werkzeug_app import create_backend_app
    from moto.s3.models import s3_backends
    from werkzeug import Request as Incoming
    from werkzeug import Response
    from werkzeug.serving import make_server

    moto, lock, logs, faults = create_backend_app("s3"), threading.Lock(), {}, {}

    def control(command: str, bucket: str, body: bytes) -> object:
        if command == "_requests":
            return logs.pop(bucket, [])
        if command == "_fail":
            method, key, status, code, times = json.loads(body)
            faults[bucket, method, key] = [(status, code)] * times
        else:
            for key in json.loads(body):
                s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(bucket, key, key.encode())
        return None

    def answer(request: Incoming) -> Response:
        bucket, _, key = request.path.lstrip("/").partition("/")
        if bucket.startswith("_"):
            return Response(json.dumps(control(bucket, key, request.get_data())))
        headers = request.headers
        condition = headers.get("If-Match") or headers.get("If-None-Match")
        row = [request.method, key, request.query_string.decode(), headers.get("Range"), condition]
        signer = headers.get("Authorization", "").partition("Credential=")[2].partition("/s3")[0]
        logs.setdefault(bucket, []).append([*row, signer])
        if pending := faults.get((bucket, request.method, key)):
            request.get_data()
            status, code = pending.pop()
            region = {"x-amz-bucket-region": "eu-north-1"}
            # S3 echoes what was signed, credentials included.
            echo = f"<CanonicalRequest>{headers}</CanonicalRequest>"
            return Response(f"<Error><Code>{code}</Code><Message>No.</Message>{echo}</Error>", status, region)
        return Response.from_app(moto, request.environ, buffered=True)

    def application(environ, start_response):
        with lock:
            response = answer(Incoming(environ))
        return response(environ, start_response)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    server.socket.listen(1024)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve()
