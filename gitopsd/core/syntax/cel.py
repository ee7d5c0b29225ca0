"""Compiles CEL. The library is large, so it is imported at the first expression."""

from functools import lru_cache
from typing import Any

_MACROS = frozenset({"has", "dyn", "all", "exists", "exists_one", "filter", "map"})


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Any:
    """Returns the expression as a program that can be evaluated. Raises ValueError."""
    import celpy
    from celpy.celparser import CELParseError
    from celpy.evaluation import base_functions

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
            if name not in base_functions and name not in _MACROS:
                raise ValueError(f"the CEL function {name} is not supported")
    return environment.program(tree)


def check_expression(expression: str) -> str:
    compiled(expression)
    return expression
