"""Whether a live value could be what the server made of a declared one, for when the server may not be asked."""

import re
from decimal import Decimal
from typing import Any

from gitopsd.core.fields.fieldset import MISSING

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([numkMGTPE]|[KMGTPE]i)?")
_FACTORS = {suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)} | {
    f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)
}
_HOLD_QUANTITIES = frozenset(
    {"requests", "limits", "hard", "capacity", "overhead", "sizeLimit", "divisor", "averageValue", "target"}
    | {"default", "defaultRequest", "min", "max", "maxLimitRequestRatio"}
)


def could_become(declared: Any, live: Any, keys: tuple[str, ...]) -> bool:
    """The server drops empty values, respells quantities, and adds defaults to list items. `keys` lead to the value."""
    if live is MISSING:
        return not declared
    if isinstance(declared, dict) and isinstance(live, dict):
        # A selector is owned as one piece, and gets no defaults.
        is_closed = bool(keys) and keys[-1] in ("selector", "matchLabels", "nodeSelector")
        return not (is_closed and live.keys() - declared.keys()) and all(
            could_become(value, live.get(key, MISSING), (*keys, key)) for key, value in declared.items()
        )
    if isinstance(declared, list) and isinstance(live, list):
        return len(declared) == len(live) and all(
            could_become(one, other, keys) for one, other in zip(declared, live, strict=True)
        )
    if declared == live:
        return True
    amount = _amount(declared) if _HOLD_QUANTITIES.intersection(keys[-2:]) else None
    return amount is not None and amount == _amount(live)


def _amount(value: Any) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(value))
    return Decimal(found[1]) * _FACTORS[found[2] or ""] if found else None
