"""Stands on loopback before an HTTP server, and loses answers, cuts connections and throttles at random."""

import asyncio
import contextlib
import random
import re
import time

FAULTS = ("answers lost", "answers replaced by 500", "connections cut", "requests throttled")
# The share of requests that meets each of the first three.
SHARE = 0.005
THROTTLED_SECONDS, PERIOD_SECONDS = 5, 60


def error(status, code):
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
    return b"HTTP/1.1 %d %s\r\nContent-Length: %d\r\n\r\n%s" % (status, code.encode(), len(body), body)


async def message(stream, sender, has_body=True):
    """One whole request or response."""
    head = await stream.readuntil(b"\r\n\r\n")
    if head.startswith(b"HTTP/1.1 100"):
        return await message(stream, sender, has_body)
    if re.search(rb"(?im)^expect: 100-continue", head):
        sender.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    if not has_body:
        return head
    if re.search(rb"(?im)^transfer-encoding: chunked", head):
        size = None
        while size != 0:
            line = await stream.readline()
            size = int(line, 16)
            head += line + await stream.readexactly(size + 2)
        return head
    length = re.search(rb"(?im)^content-length: (\d+)", head)
    return head + await stream.readexactly(int(length[1]) if length else 0)


def serve(listener, port, tally):
    """Pass what arrives at the socket `listener` on to `port`, counting each of FAULTS in `tally`."""
    chance, began = random.Random(0), time.monotonic()

    running = set()

    async def converse(from_client, to_client):
        # The event loop holds its tasks only weakly.
        running.add(task := asyncio.current_task())
        task.add_done_callback(running.discard)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                request, fault = await message(from_client, to_client), int(chance.random() / SHARE)
                if (time.monotonic() - began) % PERIOD_SECONDS > PERIOD_SECONDS - THROTTLED_SECONDS:
                    fault = 3
                elif fault == 3:
                    fault += 1
                if fault < len(FAULTS):
                    tally[fault] += 1
                if fault == 2:
                    break
                if fault == 3:
                    to_client.write(error(503, "SlowDown"))
                    continue
                to_server.write(request)
                answer = await message(from_server, to_server, not request.startswith(b"HEAD"))
                if fault == 0:
                    break
                to_client.write(error(500, "InternalError") if fault == 1 else answer)
        to_client.close()
        to_server.close()

    async def main():
        await (await asyncio.start_server(converse, sock=listener)).serve_forever()

    asyncio.run(main())
