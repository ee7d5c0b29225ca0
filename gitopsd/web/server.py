"""The HTTP server, on a thread of its own."""

import asyncio
import contextlib
import socket
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import uvicorn

from gitopsd.core.errors import ConfigError
from gitopsd.web.application import create_application
from gitopsd.web.auth.authentication import Tokens
from gitopsd.web.auth.credentials import SecretFile
from gitopsd.web.backend import Backend
from gitopsd.web.connections import ACCEPTED_AT_ONCE, Connection, Connections
from gitopsd.web.listener import bind, parse_listen, reachable_at
from gitopsd.web.prefix import PathPrefix, parse_prefix

_GRACE_SECONDS = 1


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # asyncio takes `backlog` both as the number to accept at once and as the length of the system's queue.
        for listener in sockets or ():
            listener.listen(socket.SOMAXCONN)


class WebServer:
    """The constructor binds, so that a bad address is known before any work starts. Raises ConfigError."""

    def __init__(
        self,
        backend: Backend,
        listen: str,
        token_file: Path | None,
        webhook_secret_file: Path | None = None,
        *,
        read_token_file: Path | None = None,
        path_prefix: str = "",
    ) -> None:
        wanted, prefix = parse_listen(listen), parse_prefix(path_prefix)
        tokens = Tokens(token_file, read_token_file) if token_file or read_token_file else None
        if tokens is None and not wanted.host.is_loopback:
            raise ConfigError(f"{wanted} is reachable from other machines, so the API needs --api-token-file")
        secrets = None if webhook_secret_file is None else SecretFile(webhook_secret_file)
        self._stopping = asyncio.Event()
        application = create_application(backend, tokens, secrets, self._stopping)
        config = uvicorn.Config(
            PathPrefix(application, prefix) if prefix else application,
            log_config=None,
            access_log=False,
            lifespan="off",
            http=cast(type[asyncio.Protocol], partial(Connection, Connections())),
            backlog=ACCEPTED_AT_ONCE,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        config.load()
        self._server = _Server(config)
        self._listener = bind(wanted)
        bound = replace(wanted, port=self._listener.getsockname()[1])
        self.address, self.advertised = str(bound), reachable_at(bound)
        self._loop = asyncio.new_event_loop()
        # Off the main thread, uvicorn leaves signals alone.
        self._thread = threading.Thread(target=self._serve, name="http", daemon=True)

    def start(self) -> None:
        """Returns at once. The socket is already listening, so early callers only wait a moment."""
        self._thread.start()

    def stop(self) -> None:
        """Callers that are still waiting get 503. It may be called again, and without `start`."""
        self._server.should_exit = True
        if self._thread.ident is None:
            self._loop.close()
        else:
            with contextlib.suppress(RuntimeError):  # the loop has already ended
                self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join(_GRACE_SECONDS + 4)
        self._listener.close()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._server.serve([self._listener]))
