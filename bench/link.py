"""A network between a contender and its API server, as a TCP proxy on loopback."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Iterator
from urllib.parse import urlsplit


class Link:
    """Delays all bytes by half the round trip each way. Any number can be under way, so throughput is not limited."""

    def __init__(self, server: str, round_trip: float) -> None:
        self._server, self._delay = urlsplit(server), round_trip / 2
        self.url = ""
        self.is_down = False
        """While it is set, the connections stay open and deliver nothing."""
        self.bytes_lost = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator["Link"]:
        stop = threading.Event()
        with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
            self.url = f"https://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=asyncio.run, args=(self._serve(listener, stop),), daemon=True)
            thread.start()
            try:
                yield self
            finally:
                stop.set()
                thread.join()

    async def _serve(self, listener: socket.socket, stop: threading.Event) -> None:
        server = await asyncio.start_server(self._connect, sock=listener, backlog=256)
        await asyncio.to_thread(stop.wait)
        server.close()

    async def _connect(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with contextlib.closing(to_client), contextlib.suppress(OSError, asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection(self._server.hostname, self._server.port)
            with contextlib.closing(to_server):
                # asyncio sets this only on sockets that it has made itself.
                to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await asyncio.sleep(2 * self._delay)  # TCP's handshake.
                await asyncio.gather(self._carry(from_client, to_server), self._carry(from_server, to_client))

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        while data := await reader.read(1 << 20):
            if self.is_down:
                self.bytes_lost += len(data)
            else:
                loop.call_later(self._delay, _deliver, writer, data)
        await asyncio.sleep(self._delay)
        writer.close()


def _deliver(writer: asyncio.StreamWriter, data: bytes) -> None:
    if not writer.is_closing():
        writer.write(data)
