"""A service that does as little as one can: it asks once, and tells the receiver of a yes."""

import asyncio
import json
import os
from urllib.parse import urlsplit

BANK = urlsplit(os.environ["BANK_URL"])

finished: dict[bytes, bool] = {}
idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []  # connections to the bank


async def read_message(reader: asyncio.StreamReader) -> list[bytes]:
    """The words of its first line."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
    await reader.readexactly(int(length or 0))
    return head.split(maxsplit=2)[:2]


async def pay(order: bytes) -> None:
    reader, writer = idle.pop() if idle else await asyncio.open_connection(BANK.hostname, BANK.port)
    writer.write(b"POST /pay%s HTTP/1.1\r\nContent-Length: 0\r\n\r\n" % order)
    await read_message(reader)
    idle.append((reader, writer))


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            method, order = await read_message(reader)
            if method == b"PUT":
                finished.setdefault(order, False)
            elif method == b"POST":
                await pay(order)
                finished[order] = True
            done = finished.get(order)
            body = json.dumps({"ticket": None if done else "pay", "done": done}).encode()
            head = b"HTTP/1.1 %d \r\nContent-Length: %d\r\n\r\n"
            writer.write(head % (404 if done is None else 200, len(body)) + body)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]))
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
