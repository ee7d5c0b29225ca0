"""Compiles and evaluates CEL. The library is large, so it is imported at the first expression."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar

_MACROS = frozenset({"has", "dyn", "all", "exists", "exists_one", "filter", "map"})
T = TypeVar("T", str, bool)


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Any:
    """Returns the expression as a program that can be evaluated. Raises ValueError."""
    import celpy
    from celpy.celparser import CELParseError
    from celpy.evaluation import base_functions

    from gitopsd.core.syntax.cel_functions import FUNCTIONS

    environment = celpy.Environment()
    try:
        tree = environment.compile(expression)
    except CELParseError as error:
        where = f" at line {error.line}, column {error.column} of the expression" if error.line else ""
        raise ValueError(f"not valid CEL{where}") from None
    # The library would only notice these when it evaluates, where they look like a missing field.
    for call in tree.iter_subtrees():
        if call.data in ("ident_arg", "member_dot_arg"):
            name = str(call.children[0 if call.data == "ident_arg" else 1])
            if name not in base_functions and name not in FUNCTIONS and name not in _MACROS:
                raise ValueError(f"the CEL function {name} is not supported")
    return environment.program(tree, FUNCTIONS)


def check_expression(expression: str) -> str:
    compiled(expression)
    return expression


def as_value(value: Any) -> Any:
    """Converts a JSON value for `evaluate`, which saves work if it is used many times. Raises ValueError."""
    from celpy.adapter import json_to_cel
    from celpy.celtypes import MapType

    try:
        return value if isinstance(value, MapType) else json_to_cel(value)
    except (ValueError, RecursionError):
        raise ValueError("CEL cannot hold a number this large, or a value nested this deeply") from None


def evaluate(expression: str, variables: Mapping[str, Any], expected: type[T]) -> T:
    """The variables are JSON values. Raises ValueError, whose message quotes none of them."""
    from celpy.celtypes import BoolType

    program = compiled(expression)
    try:
        result = program.evaluate({name: as_value(value) for name, value in variables.items()})
    except Exception as error:  # The library lets Python's errors through.
        is_missing = any(cause is KeyError or cause is IndexError for cause in error.args)
        raise ValueError("it reads a field that is missing" if is_missing else "it cannot be evaluated") from None
    value = bool(result) if isinstance(result, BoolType) else result
    if not isinstance(value, expected):
        raise ValueError("it gives neither true nor false" if expected is bool else "it does not give a string")
    return expected(value)
