"""Compares a manifest with a live object where the role allows no dry-run, by guessing what the server would store."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from gitopsd.core.fields.diff import Difference, content
from gitopsd.core.fields.fieldset import MISSING, Shape, leaves, value_at
from gitopsd.core.objects.identity import Json

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
_FACTORS = {suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)} | {
    f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)
}
_HOLD_QUANTITIES = frozenset(
    {"requests", "limits", "hard", "capacity", "overhead", "sizeLimit", "divisor", "averageValue", "target"}
    | {"default", "defaultRequest", "min", "max", "maxLimitRequestRatio"}
)


def likely_differences(manifest: Json, live: Json, shape: Shape) -> Iterator[Difference]:
    """Yields the declared values that the server would not have turned into the live ones."""
    for path, declared in leaves(content(manifest), shape):
        if not could_become(declared, value_at(live, path), tuple(step[2:] for step in path)):
            yield Difference(path, value_at(live, path), declared)


def could_become(declared: Any, live: Any, keys: tuple[str, ...]) -> bool:
    """Whether the server could have stored `declared` as `live`. `keys` lead from the object to the value.

    The server drops empty values, respells quantities, and adds defaults to list items.
    """
    if live is MISSING:
        return not declared
    if isinstance(declared, dict) and isinstance(live, dict):
        # A selector is owned as one piece, and gets no defaults.
        is_closed = bool(keys) and keys[-1] in ("selector", "matchLabels", "nodeSelector")
        if is_closed and live.keys() - declared.keys():
            return False
        return all(could_become(value, live.get(key, MISSING), (*keys, key)) for key, value in declared.items())
    if isinstance(declared, list) and isinstance(live, list):
        pairs = zip(declared, live, strict=True)
        return len(declared) == len(live) and all(could_become(one, other, keys) for one, other in pairs)
    if declared == live:
        return True
    amount = _amount(declared) if _HOLD_QUANTITIES.intersection(keys[-2:]) else None
    return amount is not None and amount == _amount(live)


def _amount(value: Any) -> Decimal | None:
    """Returns the number that a quantity such as `500m` stands for, or None if the value is no quantity."""
    found = _QUANTITY.fullmatch(str(value))
    return Decimal(found[1]) * _FACTORS[found[2] or ""] if found else None
