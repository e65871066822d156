"""As much of S3 as a copy needs, in memory on loopback, with each answer late. moto would be the bottleneck.

    python benchmarks/late_bucket.py SECONDS

It prints its port, and stops when its input ends. `GET /` gives the number of requests and the objects.
"""

import asyncio
import re
import sys
import zlib

from aiohttp import web

objects = {}
requests = 0


def tag(key):
    return f'"{zlib.crc32(objects[key])}"'


def listing(prefix, delimiter):
    keys = [key for key in objects if key.startswith(prefix)]
    folders = {
        key[: key.index("/", len(prefix)) + 1] for key in keys if delimiter and "/" in key[len(prefix) :]
    }
    entries = [f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>" for folder in sorted(folders)]
    entries += [
        f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size>"
        "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
        for key in sorted(keys)
        if not key.startswith(tuple(folders))
    ]
    return web.Response(text=f"<ListBucketResult>{''.join(entries)}</ListBucketResult>")


async def answer(request):
    global requests
    if request.path == "/":
        return web.json_response([requests, {key: value.hex() for key, value in objects.items()}])
    requests += 1
    if "Expect" in request.headers:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    key, body = request.path.removeprefix("/bucket").lstrip("/"), await request.read()
    await asyncio.sleep(float(sys.argv[1]))
    if "list-type" in request.query:
        return listing(request.query.get("prefix", ""), request.query.get("delimiter"))
    if request.method in ("DELETE", "POST"):
        doomed = [key] if key else re.findall("<Key>(.*?)</Key>", body.decode())
        for key in doomed:
            objects.pop(key, None)
        entries = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in doomed)
        return web.Response(text=f"<DeleteResult>{entries}</DeleteResult>")
    if request.method == "PUT":
        current = tag(key) if key in objects else None
        if request.headers.get("If-Match", current) != current or (
            current and "If-None-Match" in request.headers
        ):
            return web.Response(status=412)
        objects[key] = body
        return web.Response(headers={"ETag": tag(key)})
    if key not in objects:
        return web.Response(status=404)
    headers = {"ETag": tag(key), "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
    return web.Response(body=objects[key], headers=headers)


async def main():
    server = await asyncio.get_running_loop().create_server(web.Server(answer), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
