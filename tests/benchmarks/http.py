"""An HTTP client that costs far less than the server that it loads."""

import asyncio
import re
import time
from collections import Counter
from urllib.parse import urlsplit

_LENGTH = re.compile(rb"Content-Length: (\d+)")


def request(path, body=None):
    head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
    return f"{head}Content-Length: {len(body or b'')}\r\n\r\n".encode() + (body or b"")


class Connection:
    def __init__(self, url):
        self._address = urlsplit(url)

    async def __aenter__(self):
        self._reader, self._writer = await asyncio.open_connection(self._address.hostname, self._address.port)
        return self

    async def __aexit__(self, *error):
        self._writer.close()

    def send(self, data):
        self._writer.write(data)

    async def status(self):
        head = await self._reader.readuntil(b"\r\n\r\n")
        await self._reader.readexactly(int(_LENGTH.search(head)[1]))
        return int(head[9:12])


async def flood(url, requests, connections, per_second=None):
    """Each connection sends its next request once the last is answered, and it is due. Returns each status's count."""
    statuses, remaining, began = Counter(), enumerate(requests), time.perf_counter()

    async def work():
        async with Connection(url) as connection:
            for number, each in remaining:
                if per_second:
                    await asyncio.sleep(began + number / per_second - time.perf_counter())
                connection.send(each)
                statuses[await connection.status()] += 1

    await asyncio.gather(*(work() for _ in range(connections)))
    return statuses
