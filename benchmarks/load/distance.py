"""A loopback proxy that stands for the distance between two datacenters."""

import asyncio
import socket
import threading
import time
from contextlib import suppress

import uvloop

_READ_BYTES = 1 << 20


class Distance:
    """Delays each byte by half a round trip, and limits no bandwidth. Runs on its own thread."""

    def __init__(self, target_port: int, round_trip_seconds: float) -> None:
        self.is_cut = False
        """While set, a connection is closed as soon as it carries anything."""
        self._target_port = target_port
        self._delay = round_trip_seconds / 2
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=lambda: uvloop.run(self._serve()), daemon=True)

    def __enter__(self) -> "Distance":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._thread.join()

    async def _serve(self) -> None:
        server = await asyncio.start_server(self._relay, sock=self._listener, limit=_READ_BYTES)
        await asyncio.to_thread(self._has_ended.wait)
        server.close()

    async def _relay(self, from_near: asyncio.StreamReader, to_near: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.CancelledError):
            from_far, to_far = await asyncio.open_connection("127.0.0.1", self._target_port)
            await asyncio.gather(self._carry(from_near, to_far), self._carry(from_far, to_near))
        to_near.close()

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def send_off() -> None:
            with suppress(OSError):
                while (data := await reader.read(_READ_BYTES)) and not self.is_cut:
                    on_the_way.put_nowait((time.monotonic() + self._delay, data))
            on_the_way.put_nowait((0, b""))

        async def deliver() -> None:
            while True:
                due, data = await on_the_way.get()
                await asyncio.sleep(due - time.monotonic())
                if not data or writer.is_closing():
                    return
                writer.write(data)

        try:
            await asyncio.gather(send_off(), deliver())
        finally:
            writer.close()
