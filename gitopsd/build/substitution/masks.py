"""Finds the forms in which a Secret's value can be printed once it has been substituted into a field."""

import re
from collections.abc import Iterator
from fractions import Fraction

from gitopsd.build.substitution.expressions import Expanded
from gitopsd.build.substitution.fields import FieldPath
from gitopsd.core.masking import FieldSecret, is_commonplace, spelled
from gitopsd.core.syntax.yaml.scalars import Scalar

FAILED_IN_SECRET = "a secret value holds a ${ that cannot be substituted; set its variable, or write $${ to keep it"
_FOUND_ANYWHERE = 4  # Masks find a shorter value only as a whole word.
_DECIMAL_UNITS = {unit: Fraction(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)}
_BINARY_UNITS = {unit: Fraction(1024) ** power for power, unit in enumerate(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])}
_QUANTITY = re.compile(r"([-+]?(?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20}))([numkMGTPE]|[KMGTPE]i|)")


def to_mask(expanded: Expanded, value: Scalar, path: FieldPath) -> Iterator[str]:
    """Yields each form in which a Secret's value that went into this field can be printed."""
    field = next(step for step in reversed(path) if isinstance(step, str))
    for form in filter(None, _forms(expanded, value)):
        yield FieldSecret(form, field) if is_commonplace(form) else form


def _forms(expanded: Expanded, value: Scalar) -> Iterator[str]:
    yield from expanded.secrets
    if any(0 < len(secret) < _FOUND_ANYWHERE or secret.isspace() for secret in expanded.secrets):
        yield expanded.text
    if not isinstance(value, str | None):
        yield spelled(value)
    if quantity := _QUANTITY.fullmatch(expanded.text.strip()):
        yield from _as_the_server_writes(*quantity.groups())


def _as_the_server_writes(number: str, unit: str) -> Iterator[str]:
    """Yields a quantity as a plan will show it: the API server turns 0.5 into 500m, and 2048Mi into 2Gi."""
    amount = Fraction(number) * (_DECIMAL_UNITS | _BINARY_UNITS)[unit]
    for units in (_DECIMAL_UNITS, _BINARY_UNITS) if unit.endswith("i") else (_DECIMAL_UNITS,):
        whole = [f"{amount / size}{name}" for name, size in units.items() if (amount / size).denominator == 1]
        yield from whole[-1:]
