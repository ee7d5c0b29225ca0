"""Reads one request from a forge within limits of size and time, and decodes it."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator
from urllib.parse import unquote_to_bytes

from fastapi import Request
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect

from gitopsd.core.errors import StoppedError
from gitopsd.core.limits import format_size
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.yaml.tally import json_has_more_than
from gitopsd.web.replies import HttpError, bad_request

LARGEST_BODY = 25 * 2**20
"""This is GitHub's own limit."""
MOST_VALUES = 1_000_000
READ_SECONDS = 10.0
SHARED_BYTES = 2 * LARGEST_BODY
"""The limit on all large bodies in memory together. A sender cannot be verified until its whole body is in."""
_SMALL_BODY = 2**17
"""A body up to this size always has room, so that large ones cannot shut out the usual push."""
_SLICE = 2**16


class Delivery:
    def __init__(self, headers: Headers, body: bytes) -> None:
        self.headers, self.body = headers, body
        # A cached_property would not do: before Python 3.12 all instances share its lock,
        # and a large form decodes slowly.
        self._field: bytes | None = None

    def document(self) -> bytes:
        """Returns the JSON text: the body itself, or a form's `payload` field."""
        is_form = self.headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded")
        # curl calls any body a form unless told otherwise.
        if not is_form or re.match(rb"\s*\{", self.body):
            return self.body
        if self._field is None:
            field = re.search(rb"(?:^|&)payload=([^&]*)", self.body)
            self._field = _unquote(field[1]) if field else b""
        return self._field

    def payload(self) -> Json:
        # A commit message in some other encoding must not cost the push.
        text = self.document().decode(errors="replace")
        if json_has_more_than(text, MOST_VALUES):
            message = f"the body has more than the limit of {MOST_VALUES:,} keys and values"
            raise HttpError(413, Reason.TOO_LARGE, message)
        try:
            payload = json.loads(text, strict=False)
        except (ValueError, RecursionError):
            payload = None
        if not isinstance(payload, dict):
            raise bad_request("the body must be a JSON object, or a form with one in its 'payload' field")
        return payload


def _unquote(field: bytes) -> bytes:
    """Decodes in slices, since urllib makes an object of each escape, which takes many times the field's size."""
    decoded, start = bytearray(), 0
    while start < len(field):
        end = start + _SLICE
        if (escape := field.find(b"%", end - 2, end)) != -1:
            end = escape
        decoded += unquote_to_bytes(field[start:end].replace(b"+", b" "))
        start = end
    return bytes(decoded)


class Intake:
    """Reads the bodies of all deliveries, and keeps count of the large ones. Only the event loop uses it."""

    def __init__(self, stopping: asyncio.Event) -> None:
        self._stopping = stopping
        self._large: dict[int, int] = {}

    @contextlib.asynccontextmanager
    async def receive(self, request: Request, largest: int | None = None) -> AsyncIterator[Delivery]:
        """The body counts against the shared room until the block ends."""
        largest = largest or LARGEST_BODY
        _check_size(int(request.headers.get("content-length", 0)), largest)
        reading, stopped = asyncio.create_task(self._read(request, largest)), asyncio.create_task(self._stopping.wait())
        try:
            await asyncio.wait([reading, stopped], timeout=READ_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if self._stopping.is_set() and not reading.done():
                raise StoppedError("the daemon is shutting down")
            if not reading.done():
                raise HttpError(408, Reason.REQUEST_TIMEOUT, f"the body did not arrive within {READ_SECONDS:g} seconds")
            yield Delivery(request.headers, reading.result())
        finally:
            reading.cancel()
            stopped.cancel()
            self._large.pop(id(request), None)

    async def _read(self, request: Request, largest: int) -> bytes:
        body = bytearray()
        try:
            async for chunk in request.stream():
                size = len(body) + len(chunk)
                _check_size(size, largest)
                if size > _SMALL_BODY:
                    self._large[id(request)] = size
                    if sum(self._large.values()) > SHARED_BYTES:
                        raise HttpError(503, Reason.BUSY, "too many large deliveries are arriving at once; try again")
                body += chunk
            return bytes(body)
        except ClientDisconnect:
            raise bad_request("the request was cut short") from None
        finally:
            body.clear()  # A traceback would keep it until the next garbage collection.


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise HttpError(413, Reason.TOO_LARGE, f"the body is larger than the limit of {format_size(largest)}")
