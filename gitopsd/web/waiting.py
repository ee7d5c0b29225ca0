"""Waits for slow work while the event loop stays free for the probes."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from fastapi import Request, Response

from gitopsd.core.errors import StoppedError
from gitopsd.web.models import Model
from gitopsd.web.replies import json_reply

T = TypeVar("T")


class Lane:
    """Runs a bounded number of blocking calls at once. Each kind of work has its own lane, so none starves another.

    Each call gets a daemon thread. A ThreadPoolExecutor joins its threads at exit, so one slow plan would hold up a
    shutdown.
    """

    def __init__(self, name: str, width: int, stopping: asyncio.Event) -> None:
        self._name, self._stopping = name, stopping
        self._slots = asyncio.Semaphore(width)

    async def answer(self, request: Request, build: Callable[[], Model | Response]) -> Response:
        """Builds and encodes a reply on a thread. Raises StoppedError on a shutdown, or if the caller hangs up."""

        def reply() -> Response:
            built = build()
            return built if isinstance(built, Response) else json_reply(built)

        return await wait_for(self.run(reply), request, self._stopping)

    async def run(self, call: Callable[[], T]) -> T:
        await self._slots.acquire()
        loop = asyncio.get_running_loop()
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def work() -> None:
            try:
                result.set_result(call())
            except Exception as error:
                result.set_exception(error)
            finally:
                # The slot is held until the call ends, even if its caller left. By then the loop may be closed.
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(self._slots.release)

        try:
            threading.Thread(target=work, name=f"http-{self._name}", daemon=True).start()
        except RuntimeError:
            self._slots.release()
            raise
        return await asyncio.wrap_future(result)


async def wait_for(work: Awaitable[T], request: Request, stopping: asyncio.Event, timeout: float | None = None) -> T:
    """Cancels the work on a shutdown or a hang-up (StoppedError), and after the timeout (TimeoutError)."""
    result = asyncio.ensure_future(work)
    interruptions = asyncio.create_task(stopping.wait()), asyncio.create_task(_hang_up(request))
    watched: list[asyncio.Future[Any]] = [result, *interruptions]
    try:
        done, _ = await asyncio.wait(watched, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for future in watched:
            future.cancel()
    if not done:
        raise TimeoutError
    if result not in done or result.cancelled():
        raise StoppedError("the daemon is shutting down")
    return result.result()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
