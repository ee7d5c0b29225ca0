"""Reads another tool's object and remembers what was read, so that the rest can be listed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gitopsd.config.explain import Problem
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.pointer import Location

_EXPECTED = {str: "text", bool: "true or false", int: "a whole number", list: "a list", dict: "a map"}
NO_COUNTERPART = "gitopsd has no counterpart"


def field_name(at: Location) -> str:
    return str(Problem(at, "")).removesuffix(": ")


@dataclass
class _Ledger:
    taken: set[Location] = field(default_factory=set)
    entered: set[Location] = field(default_factory=set)
    lost: dict[Location, str] = field(default_factory=dict)
    passed: dict[Location, str] = field(default_factory=dict)


class Fields:
    """One map of an object. A missing key reads as the default, and one of the wrong type is listed as lost."""

    def __init__(self, value: Json, at: Location = (), ledger: _Ledger | None = None) -> None:
        self.raw = value
        """Looking here consumes nothing."""
        self._at = at
        self._ledger = ledger or _Ledger()
        self._ledger.entered.add(at)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __contains__(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def take(self, key: str) -> Any:
        """The whole value, whatever it holds."""
        self.skip(key)
        return self.raw.get(key)

    def skip(self, *keys: str) -> None:
        """For fields whose meaning is kept, although they are not read here. The output does not mention them."""
        self._ledger.taken.update((*self._at, key) for key in keys)

    def pass_over(self, *keys: str, part: str = "") -> None:
        """For fields that make no difference to what is deployed. The output names them, or that part of one."""
        self.skip(*keys)
        self._ledger.passed.update({(*self._at, key): part for key in keys if key in self})

    def unread_keys(self) -> list[str]:
        return [key for key in self.raw if (*self._at, key) not in self._ledger.taken]

    def lose(self, key: str, why: str = NO_COUNTERPART) -> None:
        """Lists the field. `why` must not quote a value that may be secret."""
        self.skip(key)
        self._ledger.lost[(*self._at, key)] = why

    def object_to(self, why: str) -> None:
        """Lists a loss that belongs to no one field, and consumes nothing."""
        earlier = self._ledger.lost.get(self._at)
        self._ledger.lost[self._at] = f"{earlier}; {why}" if earlier else why

    def text(self, key: str, default: str = "") -> str:
        return str(self._typed(key, str) or default)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._typed(key, bool)
        return default if value is None else bool(value)

    def number(self, key: str, default: int = 0) -> int:
        value = self._typed(key, int)
        return default if value is None else int(value)

    def mapping(self, key: str) -> Json:
        """A map whose keys are the user's own, such as labels or Helm values."""
        return dict(self._typed(key, dict) or {})

    def texts(self, key: str) -> list[str]:
        items = self._typed(key, list) or []
        if not all(isinstance(item, str) for item in items):
            self.lose(key, "expected a list of texts")
        return [item for item in items if isinstance(item, str)]

    def pick(self, *keys: str) -> Json:
        """Those of the keys that are set, for fields that mean the same to us."""
        return {key: value for key in keys if (value := self.take(key)) not in (None, "")}

    def child(self, key: str) -> "Fields":
        """A nested map, each of whose keys has to be read in turn. It is false if missing or empty."""
        return Fields(self._typed(key, dict, whole=False) or {}, (*self._at, key), self._ledger)

    def children(self, key: str) -> list["Fields"]:
        """Likewise for a list of maps."""
        items, at = self._typed(key, list, whole=False) or [], (*self._at, key)
        self._ledger.entered.add(at)
        return [Fields(item, (*at, index), self._ledger) for index, item in enumerate(items) if isinstance(item, dict)]

    def losses(self) -> list[Problem]:
        """Of the outermost map: what was listed, and what nobody read."""
        listed = [Problem(at, why) for at, why in self._ledger.lost.items()]
        return listed + [Problem(at, NO_COUNTERPART) for at in self._unread(self.raw, self._at)]

    def passed_over(self) -> list[str]:
        """Of the outermost map."""
        passed = [(at, part) for at, part in self._ledger.passed.items() if part or at not in self._ledger.lost]
        return sorted(field_name(at) + (f" ({part})" if part else "") for at, part in passed)

    def _unread(self, value: Any, at: Location) -> Iterator[Location]:
        if at in self._ledger.taken or value is None:
            return
        if at not in self._ledger.entered:
            yield at
            return
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from self._unread(item, (*at, step))

    def _typed(self, key: str, expected: type, *, whole: bool = True) -> Any:
        value = self.raw.get(key)
        if whole:
            self.skip(key)
        if value is None or (isinstance(value, expected) and (expected is bool or not isinstance(value, bool))):
            return value
        self.lose(key, f"expected {_EXPECTED[expected]}")
        return None
