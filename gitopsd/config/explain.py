"""Puts Pydantic's validation errors into the words of someone who is editing the file."""

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gitopsd.core.syntax.pointer import Location

_EXPECTED = {
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "tuple_type": "a list",
    "list_type": "a list",
    "dict_type": "a map",
    "model_type": "a map",
}
_MOST_EXPLAINED = 1000
_FOUND = {str: "text", bool: "a boolean", int: "a number", float: "a number", list: "a list", dict: "a map"}


class Problem(NamedTuple):
    location: Location
    message: str

    def __str__(self) -> str:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{shown(step)}" for step in self.location)
        return f"{path.removeprefix('.')}: {self.message}" if path else self.message


def masked(text: str) -> str:
    """Hides the credentials and the query of anything that looks like a URL, since one can be pasted in any field."""
    words = re.split(r"(\s+)", text)
    for index, word in enumerate(words):
        head, scheme, rest = word.partition("://")
        if scheme:
            address, query, _ = rest.rpartition("@")[2].partition("?")
            words[index] = f"{head}://{'***@' if '@' in rest else ''}{address}{'?***' if query else ''}"
        elif ":" in word.rpartition("@")[0]:
            words[index] = f"***@{word.rpartition('@')[2]}"
    return "".join(words)


def shown(text: str) -> str:
    """Makes the user's text fit for one line of a message."""
    text = masked(text)
    text = text if len(text) <= 80 else f"{text[:80]}..."
    return text if text.isprintable() else ascii(text)[1:-1]


def nearest(word: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_spelling = {name.lower(): name for name in names}
    close = difflib.get_close_matches(word[:100].lower(), by_spelling, 1, cutoff)
    return by_spelling[close[0]] if close else None


def wrong_choice(value: Any, choices: list[str]) -> str:
    listed = " or ".join(f"'{choice}'" for choice in choices)
    if not isinstance(value, str):
        return f"must be {listed}, not {describe(value)}"
    near = nearest(value, choices) if len(choices) > 1 else None
    return f"must be {listed}, not '{shown(value)}'" + (f"; did you mean '{near}'?" if near else "")


def describe(value: Any) -> str:
    return _FOUND.get(type(value), "empty")


def explain(error: ValidationError, model: type[BaseModel]) -> list[Problem]:
    details = error.errors(include_url=False)[:_MOST_EXPLAINED]
    problems, meant = [], set()
    for detail in details:
        if detail["type"] == "extra_forbidden":
            message, intended = _unknown_field(model, detail["loc"])
            problems.append(Problem(detail["loc"], message))
            meant.add(intended)
    for detail in details:
        # One mistake gets one line: a misspelt field is also missing, and a list whose only item is bad is also empty.
        follows = (detail["type"] == "missing" and detail["loc"] in meant) or (
            detail["type"] == "too_short" and len(detail["input"]) >= detail["ctx"]["min_length"]
        )
        if detail["type"] != "extra_forbidden" and not follows:
            problems.append(Problem(detail["loc"], _message(detail)))
    return problems


def _message(detail: ErrorDetails) -> str:
    kind, value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "missing":
        return "is required"
    if kind == "too_short" and context["min_length"] > 1:
        return f"needs at least {context['min_length']} items"
    if kind in ("too_short", "string_too_short"):
        return "cannot be empty"
    if kind == "literal_error":
        return wrong_choice(value, re.findall(r"'([^']*)'", context["expected"]))
    if kind == "value_error":
        return masked(str(context["error"]))
    if kind in _EXPECTED:
        advice = "; put it in quotes" if kind == "string_type" and isinstance(value, (int, float)) else ""
        return f"must be {_EXPECTED[kind]}, not {describe(value)}{advice}"
    return re.sub(r"^\w+ should", "must", detail["msg"])


def _unknown_field(model: type[BaseModel], location: Location) -> tuple[str, Location | None]:
    """Returns the message, and the field that was probably meant."""
    name = str(location[-1])
    parent = tuple(step for step in location[:-1] if isinstance(step, str))
    fields = _fields(model)
    valid = fields.get(parent, [])
    homes = [path for path, names in fields.items() if name in names]
    near = nearest(name, valid, 0.8 if len(homes) == 1 else 0.6)
    if near in valid:
        return f"unknown field; did you mean '{near}'?", (*location[:-1], near)
    if len(homes) == 1:
        place = f"under {'.'.join(homes[0])}" if homes[0] else "at the top level"
        return f"unknown field here; '{name}' belongs {place}", (*homes[0], name)
    return f"unknown field; the valid ones are {', '.join(valid)}", None


@cache
def _fields(model: type[BaseModel]) -> dict[tuple[str, ...], list[str]]:
    """Returns the names that each map of a document may have, by the map's path without list indexes."""
    found: dict[tuple[str, ...], list[str]] = {(): []}
    for name, field in model.model_fields.items():
        alias = field.alias or name
        found[()].append(alias)
        for inner in _models_in(field.annotation):
            found |= {(alias, *path): names for path, names in _fields(inner).items()}
    return found


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
