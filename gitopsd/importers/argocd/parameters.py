"""An ApplicationSet's placeholders in our spelling, and what is known of their values beforehand."""

import json
import re
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from gitopsd.core.appset.templates import look_up
from gitopsd.core.objects.identity import Json

PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}", re.DOTALL)
_BRACES = '{{"{{"}}'
_NAME = r"(?:\.[\w-]+)+"
_OF_PATH = re.compile(r"path|(?:base|file)name(?:Normalized)?|segments\.[0-9]+")
_MOST_CASES = 10_000


class UnmappableError(Exception):
    """Nothing that we could write would deploy the same."""

    def __init__(self, field: str, why: str) -> None:
        super().__init__(f"{field}: {why}")
        self._field, self._why = field, why

    def below(self, parent: str) -> "UnmappableError":
        return UnmappableError(f"{parent}.{self._field}", self._why)


@dataclass
class Parameters:
    is_go: bool
    elements: list[Json] = field(default_factory=list)
    """Of every list generator, and the `values` of every git generator."""
    paths: set[str] = field(default_factory=set)
    """The names under which git generators describe a path."""
    reads_files: bool = False

    def translated(self, value: Any, at: str) -> Any:
        if isinstance(value, dict):
            if any("{{" in key for key in value):
                raise UnmappableError(at, "an AppSet has no parameters in keys")
            return {key: self.translated(item, f"{at}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.translated(item, f"{at}[{index}]") for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        return PLACEHOLDER.sub(lambda match: self._go(match[1], at) if self.is_go else self._fast(match, at), value)

    def name_of(self, flat: str, at: str) -> str:
        """Our dotted name for one of those that Argo CD uses without goTemplate."""
        for path in () if self.is_go else self.paths:
            if flat == path and self._listed(flat):
                raise UnmappableError(at, f"both a list and a git generator give the parameter {flat}")
            if flat == path:
                return f"{path}.path"
            if match := re.fullmatch(rf"{re.escape(path)}\[([0-9]+)\]", flat):
                return f"{path}.segments.{match[1]}"
        return flat

    def _fast(self, match: re.Match[str], at: str) -> str:
        name = self.name_of(match[1], at)
        if not self._is_known(name):  # It stays as it is, for a chart or an alert to read.
            return match[0].replace("{{", _BRACES)
        index = re.fullmatch(r"(.*\.segments)\.([0-9]+)", name)
        return f"{{{{index .{index[1]} {index[2]}}}}}" if index else f"{{{{.{name}}}}}"

    def _go(self, action: str, at: str) -> str:
        if literal := re.fullmatch(r'`([^`]*)`|"([^"\\]*)"', action):
            return (literal[1] or literal[2] or "").replace("{{", _BRACES)
        if keyed := re.fullmatch(rf'index\s+({_NAME}|\.)\s+"([\w-]+)"', action):
            action = f"{keyed[1].rstrip('.')}.{keyed[2]}"
        if normal := re.fullmatch(rf"normalize\s+({_NAME})|({_NAME})\s*\|\s*normalize", action):
            name = (normal[1] or normal[2])[1:]
            action = f".{name}Normalized" if self._is_of_path(f"{name}Normalized") else action
        name = _name_in(action)
        if not name:
            raise UnmappableError(at, "an AppSet's template has no functions or conditions")
        if not self._is_known(name):
            raise UnmappableError(at, f"no generator gives the parameter {name}")
        return f"{{{{{action}}}}}"

    def _is_of_path(self, name: str) -> bool:
        return any(name.startswith(f"{path}.") and _OF_PATH.fullmatch(name[len(path) + 1 :]) for path in self.paths)

    def _is_known(self, name: str) -> bool:
        is_name = re.fullmatch(_NAME, f".{name}") is not None
        return is_name and bool(self.reads_files or self._is_of_path(name) or self._listed(name))

    def _listed(self, name: str) -> set[str]:
        found = (look_up(element, name.split(".")) for element in self.elements)
        return {value if isinstance(value, str) else json.dumps(value) for value in found if value is not None}

    def cases(self, text: str, *, any_path: str | None = None) -> set[str] | None:
        """Every text that this one can become, or None if Git decides. `any_path` stands in for parts of a path."""
        choices: list[set[str]] = []
        for index, piece in enumerate(PLACEHOLDER.split(text)):
            name = _name_in(piece)
            if index % 2 == 0 or not name:
                choices.append({"{{" if index % 2 else piece})
            elif self._is_of_path(name) and any_path is not None:
                choices.append({any_path})
            elif self.reads_files or not (listed := self._listed(name)) or any("{{" in one for one in listed):
                return None
            else:
                choices.append(listed)
        found = ["".join(parts) for parts in islice(product(*choices), _MOST_CASES + 1)]
        return set(found) if len(found) <= _MOST_CASES else None

    def settled(self, text: str, what: str) -> str:
        cases = self.cases(text)
        if cases is None or len(cases) != 1:
            raise UnmappableError(what, "it may differ among the Applications, and in an AppSet it cannot")
        return cases.pop()


def _name_in(action: str) -> str:
    match = re.fullmatch(rf"({_NAME})|index\s+({_NAME})\s+([0-9]+)", action)
    return (match[1] or f"{match[2]}.{match[3]}")[1:] if match else ""
