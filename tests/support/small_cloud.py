"""A bucket in memory, on loopback, that speaks a little of S3 and of GCS's JSON API.

It is much quicker than moto, and a test can bend its answers: `hook(request, answer)` returns a Reply, or
None to hang up, and `answer()` carries the request out.
"""

import email
import hashlib
import http.server
import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

_numbers = itertools.count(1)


@dataclass
class Request:
    method: str
    key: str
    query: dict
    headers: dict
    body: bytes

    def puts(self, ending):
        return self.method == "PUT" and self.key.endswith(ending)


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def refusal(status, code="Refused"):
    return Reply(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode())


class Stored:
    def __init__(self, data, metadata):
        self.data, self.metadata, self.generation = data, metadata, str(next(_numbers))
        self.etag = f'"{hashlib.md5(data).hexdigest()}"'


class SmallCloud:
    def __init__(self):
        self.objects, self.requests, self._uploads = {}, [], {}
        self.hook = lambda request, answer: answer()
        self.bucket, cloud, turn = f"bucket-{next(_numbers)}", self, threading.Lock()

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def respond(self):
                url, headers = urlsplit(self.path), {k.lower(): v for k, v in self.headers.items()}
                key = unquote(url.path).partition(cloud.bucket)[2].lstrip("/")
                body = self.rfile.read(int(headers.get("content-length", 0)))
                request = Request(self.command, key, dict(parse_qsl(url.query, True)), headers, body)
                cloud.requests.append(request)

                def answer():
                    with turn:
                        return (cloud._gcs if "/storage/v1/" in url.path else cloud._s3)(request)

                if (reply := cloud.hook(request, answer)) is None:
                    self.close_connection = True
                    return
                self.send_response(reply.status)
                for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else reply.body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(256)
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        self.endpoint, self.url = f"http://127.0.0.1:{self._server.server_port}", f"s3://{self.bucket}"
        self.options = {"endpoint_url": self.endpoint, "key": "dummy-key", "secret": "dummy-secret"}

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def _s3(self, request):
        key, query, stored = request.key, request.query, self.objects.get(request.key)
        metadata = {name: value for name, value in request.headers.items() if name.startswith("x-amz-meta-")}
        if "uploads" in query:
            self._uploads[name := str(next(_numbers))] = {}, metadata
            return Reply(200, f"<Result><UploadId>{name}</UploadId></Result>".encode())
        if "uploadId" in query:
            return self._part(request, *self._uploads[query["uploadId"]])
        if request.method == "PUT":
            return self._put(request, request.body, metadata)
        if request.method in ("POST", "DELETE"):
            keys = re.findall("<Key>(.*?)</Key>", request.body.decode()) or [key]
            gone = "".join(f"<Deleted><Key>{k}</Key></Deleted>" for k in keys if [self.objects.pop(k, None)])
            return Reply(200, f"<DeleteResult>{gone}</DeleteResult>".encode())
        if not key:
            return self._listing(query)
        if stored is None:
            return refusal(404, "NoSuchKey")
        headers = {"ETag": stored.etag, "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT", **stored.metadata}
        return Reply(200, stored.data, headers)

    def _put(self, request, data, metadata):
        etag = self.objects[request.key].etag if request.key in self.objects else None
        if request.headers.get("if-match", etag) != etag or (etag and "if-none-match" in request.headers):
            return refusal(412, "PreconditionFailed")
        stored = self.objects[request.key] = Stored(data, metadata)
        body = f"<Result><ETag>{stored.etag}</ETag></Result>" if request.method == "POST" else ""
        return Reply(200, body.encode(), {"ETag": stored.etag})

    def _part(self, request, parts, metadata):
        if request.method == "POST":
            return self._put(request, b"".join(parts[number] for number in sorted(parts)), metadata)
        parts[int(request.query.get("partNumber", 0))] = request.body
        return Reply(200, headers={"ETag": '"part"'})

    def _listing(self, query):
        prefix, rows = query.get("prefix", ""), {}
        for key, stored in sorted(self.objects.items()):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and slash and query.get("delimiter"):
                rows[name + slash] = f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
            elif key.startswith(prefix) and key > query.get("start-after", ""):
                about = f"<Size>{len(stored.data)}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
                rows[key] = f"<Contents><Key>{key}</Key>{about}<ETag>{stored.etag}</ETag></Contents>"
        return Reply(200, f"<ListBucketResult>{''.join(rows.values())}</ListBucketResult>".encode())

    def _gcs(self, request):
        key = request.key.removeprefix("o").lstrip("/")
        if request.method == "POST":
            start = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
            parts = email.message_from_bytes(start + request.body).get_payload()
            about, data = json.loads(parts[0].get_payload()), parts[1].get_payload(decode=True)
            key = about["name"]
            generation = self.objects[key].generation if key in self.objects else "0"
            if request.query.get("ifGenerationMatch", generation) != generation:
                return Reply(412)
            self.objects[key] = Stored(data, about.get("metadata", {}))
        if not key:
            keys = [key for key in sorted(self.objects) if key.startswith(request.query.get("prefix", ""))]
            listing = {"kind": "storage#objects", "items": [*map(self._resource, keys)]}
            return Reply(200, json.dumps(listing).encode())
        if key not in self.objects:
            return Reply(404)
        if request.method == "DELETE":
            del self.objects[key]
            return Reply(204)
        is_download = request.query.get("alt") == "media"
        return Reply(200, self.objects[key].data if is_download else json.dumps(self._resource(key)).encode())

    def _resource(self, key):
        stored = self.objects[key]
        about = {"name": key, "bucket": self.bucket, "size": str(len(stored.data)), "kind": "storage#object"}
        return {**about, "generation": stored.generation, "metadata": stored.metadata}
