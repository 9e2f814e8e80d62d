"""A TCP proxy on loopback that delays, throttles or cuts what it carries."""

import asyncio
import contextlib
import math
import random
import selectors
import threading
import time
from typing import Self


class Proxy:
    """`delay` is added to a round trip. A connection is cut within `cut_after` bytes, if set.

    Each way of a connection carries `bits_a_second`.

    Attributes:
        bytes_carried: The count of those in both ways.
    """

    def __init__(
        self,
        target: str,
        *,
        delay: float = 0.0,
        bits_a_second: float = math.inf,
        cut_after: int = 0,
    ) -> None:
        self.cuts = self.bytes_carried = 0
        self.carried = bytearray()
        """The first bytes that went through."""
        self._port = int(target.rpartition(":")[2])
        self._delay, self._cut_after = delay, cut_after
        self._seconds_a_byte = 8 / bits_a_second
        self._random = random.Random(0)
        self._writers: set[asyncio.StreamWriter] = set()
        # The usual selector rounds every wait up to whole milliseconds.
        self._loop = asyncio.SelectorEventLoop(selectors.SelectSelector() if delay else None)
        listening = asyncio.start_server(self._connect, "127.0.0.1", 0, limit=4 << 20)
        self._server = self._loop.run_until_complete(listening)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)

    def sever(self) -> None:
        """Cuts every connection, and takes no more."""

        async def close_all() -> None:
            self._server.close()
            for writer in self._writers:
                writer.close()

        asyncio.run_coroutine_threadsafe(close_all(), self._loop).result()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers = {writer, *(each for each in self._writers if not each.is_closing())}
        with contextlib.closing(writer), contextlib.suppress(OSError):
            replies, onward = await asyncio.open_connection("127.0.0.1", self._port, limit=4 << 20)
            with contextlib.closing(onward):
                ways = map(
                    asyncio.create_task, (self._pass(reader, onward), self._pass(replies, writer))
                )
                await asyncio.wait(list(ways), return_when=asyncio.FIRST_COMPLETED)

    async def _pass(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        left = self._random.randrange(self._cut_after) if self._cut_after else math.inf
        due: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            while (item := await due.get())[1]:
                if (wait := item[0] - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                if not writer.is_closing():
                    writer.write(item[1])

        delivery, sent_at = asyncio.create_task(deliver()), 0.0
        with contextlib.suppress(OSError):
            while left > 0 and (data := await reader.read(int(min(left, 4 << 20)))):
                left -= len(data)
                self.carried += data[: max(100_000 - len(self.carried), 0)]
                self.bytes_carried += len(data)
                sent_at = max(sent_at, time.monotonic()) + len(data) * self._seconds_a_byte
                due.put_nowait((sent_at + self._delay / 2, data))
        self.cuts += left <= 0
        due.put_nowait((0, b""))
        await delivery
