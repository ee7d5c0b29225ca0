"""Checks a request's parameters. None is ever ignored, since a sync that lost its `app=` would cover every App."""

import difflib
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from starlette.requests import ClientDisconnect

from gitopsd.core.objects.identity import Key
from gitopsd.core.syntax.duration import parse_duration
from gitopsd.web.replies import bad_request

_LONGEST_VALUE = 255
_LONGEST_OBJECT = 1024
"""An object is named by its kind, its group, its namespace and its name."""


async def _app_key(namespace: str, name: str) -> Key:
    return Key(namespace, name)


APP = "/apps/{namespace}/{name}"
AppKey = Annotated[Key, Depends(_app_key)]
"""Gives a route under `APP` the key of the App in its path."""
PlanId = Annotated[str | None, Query(description="A plan's `planId`: act only if that is still the plan")]


def takes(*names: str, may_be_empty: bool = False, repeated: str = "") -> Any:
    """A dependency that lets only these query parameters through, each with a value, and all but `repeated` once."""

    async def check(request: Request) -> None:
        for name, value in request.query_params.multi_items():
            if name not in names:
                near = difflib.get_close_matches(name[:64].lower(), names, 1)
                hint = f"did you mean {near[0]!r}?" if near else f"this route takes {', '.join(names) or 'none'}"
                raise bad_request(f"unknown parameter {name[:64]!r}; {hint}")
            if name != repeated and len(request.query_params.getlist(name)) > 1:
                raise bad_request(f"the parameter {name!r} is given more than once")
            if not (value.strip() or may_be_empty):
                raise bad_request(f"the parameter {name!r} is empty")
            longest = _LONGEST_OBJECT if name == "object" else _LONGEST_VALUE
            if len(value) > longest or not value.isprintable():
                raise bad_request(f"the parameter {name!r} must be at most {longest} printable characters")
        await _refuse_body(request)

    return Depends(check)


async def _refuse_body(request: Request) -> None:
    """Some clients cannot POST without a body, so an empty JSON object is accepted."""
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > 16 or not b"{}".startswith(body.strip()):
                raise bad_request("this route takes no body; options go in the query, like ?app=NAME")
    except ClientDisconnect:
        raise bad_request("the request was cut short") from None


def seconds_of(name: str, text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise bad_request(f"{name}: {error}") from None
    if seconds <= 0:
        raise bad_request(f"{name}: the duration must be longer than zero")
    return seconds
