"""The paths of `helm --set`, such as `ingress.hosts[0].name`."""

import re

_SEGMENT = re.compile(r"((?:[^\\.\[\]=,]|\\.)+)((?:\[[0-9]{1,4}\])*)(?:\.(?!\Z)|\Z)")
_LONGEST = 250


def parse_value_path(text: str) -> tuple[str | int, ...]:
    """Returns the keys and list indexes of the path. Raises ValueError."""
    if len(text) > _LONGEST:
        raise ValueError(f"the path has more than {_LONGEST} characters")
    steps: list[str | int] = []
    position = 0
    while position < len(text) or not steps:
        match = _SEGMENT.match(text, position)
        if match is None:
            raise ValueError(r"write the path like db.hosts[0].name, with \. for a dot inside a key")
        steps += [re.sub(r"\\(.)", r"\1", match[1]), *map(int, re.findall("[0-9]+", match[2]))]
        position = match.end()
    return tuple(steps)
