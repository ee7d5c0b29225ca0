"""Label selectors as kubectl's `-l` takes them, such as `tier in (web,api),!legacy`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

_KEY, _VALUE = r"[A-Za-z0-9][-\w./]*+", r"[-\w.]*+"
_REQUIREMENT = re.compile(
    rf"""\s*+(?: !\s*+(?P<absent>{_KEY})
               | (?P<key>{_KEY})
                 (?: \s*+(?P<operator>==|=|!=|>|<)\s*+(?P<value>{_VALUE})
                   | \s++(?P<membership>in|notin)\s*+\((?P<values>[-\w.,\s]*+)\)
                 )?
            )\s*+(?:,(?!\s*\Z)|\Z)""",
    re.VERBOSE | re.ASCII,
)
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_OPERATORS = {"=": "in", "==": "in", "!=": "notin"}


class _Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Mapping[str, object]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "exists" | "absent":
                return (self.key in labels) == (self.operator == "exists")
            case "in" | "notin":
                return (value in self.values) == (self.operator == "in")
        if not (isinstance(value, str) and _INTEGER.fullmatch(value)):
            return False
        return int(value) > int(self.values[0]) if self.operator == ">" else int(value) < int(self.values[0])


@lru_cache(maxsize=1024)
def _parse(selector: str) -> tuple[_Requirement, ...]:
    requirements, position, selector = [], 0, selector.strip()
    while position < len(selector):
        found = _REQUIREMENT.match(selector, position)
        if found is None or (found["operator"] in ("<", ">") and not _INTEGER.fullmatch(found["value"])):
            raise ValueError("this is not a selector; write it like app=web,tier in (a,b),!legacy")
        if found["membership"]:
            values = tuple(value.strip() for value in found["values"].split(","))
            requirements.append(_Requirement(found["key"], found["membership"], values))
        elif operator := found["operator"]:
            requirements.append(_Requirement(found["key"], _OPERATORS.get(operator, operator), (found["value"],)))
        else:
            requirements.append(_Requirement(found["key"] or found["absent"], "exists" if found["key"] else "absent"))
        position = found.end()
    return tuple(requirements)


def check_selector(selector: str) -> str:
    """Returns the selector, or raises ValueError."""
    _parse(selector)
    return selector


def selects(selector: str, labels: Mapping[str, object]) -> bool:
    """An empty selector selects everything."""
    return all(requirement.is_met_by(labels) for requirement in _parse(selector))
