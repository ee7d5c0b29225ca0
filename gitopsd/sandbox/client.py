"""A small client for the sandbox's API server. It shares no code with the client that the sandbox is there to test."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from gitopsd.sandbox.errors import SandboxError

MERGE_PATCH = "application/merge-patch+json"


class RefusedError(SandboxError):
    """The server answered with an error status."""

    def __init__(self, method: str, path: str, response: urllib3.BaseHTTPResponse) -> None:
        super().__init__(f"{method} {path}: {response.status} {response.data.decode(errors='replace')}")
        self.status = response.status


class Client:
    def __init__(self, url: str, ca_file: Path, token: str, user_agent: str = "gitopsd-sandbox") -> None:
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": user_agent, "Accept": "application/json"}
        self._pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, retries=False)

    def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        headers: Mapping[str, str] | None = None,
        stream: bool = False,
        timeout: float = 60,
    ) -> urllib3.BaseHTTPResponse:
        """Returns the response, whatever its status."""
        return self._pool.request(
            method,
            self._url + path + (f"?{urlencode(query)}" if query else ""),
            body=body if body is None or isinstance(body, bytes) else json.dumps(body).encode(),
            headers={**self._headers, "Content-Type": content_type, **(headers or {})},
            preload_content=not stream,
            timeout=timeout,
        )

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Returns the decoded reply, or its text if it is not JSON. Raises RefusedError for an error status."""
        response = self.send(method, path, body, **options)
        if response.status >= 400:
            raise RefusedError(method, path, response)
        return response.json() if "json" in response.headers.get("Content-Type", "") else response.data.decode()

    def watch(self, path: str, resource_version: str, seconds: int) -> Iterator[dict[str, Any]]:
        query = {"watch": "true", "resourceVersion": resource_version, "timeoutSeconds": str(seconds)}
        response = self.send("GET", path, query=query, stream=True)
        try:
            if response.status >= 400:
                raise RefusedError("GET", path, response)
            pending = b""
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(json.loads, lines)
        finally:
            response.close()

    def close(self) -> None:
        self._pool.clear()
