"""An ArtifactGenerator's `pathPattern`, such as `apps/{app}/envs/{env}`. The functions raise ValueError."""

import re
from collections.abc import Mapping

from gitopsd.core.syntax import go_regex

_CAPTURE = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
_LABEL_VALUE = re.compile(r"[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?")


def names_in(pattern: str) -> list[str]:
    """Returns the names of the captures, after checking the pattern."""
    names = _CAPTURE.findall(pattern)
    filled(pattern, dict.fromkeys(names, ""))
    if len(set(names)) < len(names):
        raise ValueError("a capture is there twice")
    return names


def filled(template: str, captures: Mapping[str, str]) -> str:
    if re.search("[{}]", _CAPTURE.sub("", template)):
        raise ValueError("a brace is not part of a capture like {app}")
    if unknown := [name for name in _CAPTURE.findall(template) if name not in captures]:
        raise ValueError(f"pathPattern has no capture {{{unknown[0]}}}")
    return _CAPTURE.sub(lambda match: captures[match[1]], template)


def captures_in(pattern: str, path: str) -> dict[str, str] | None:
    """Returns None if the path does not match."""
    names_in(pattern)
    pieces = _CAPTURE.split(pattern)
    regex = "".join(f"(?P<{piece}>[^/]+)" if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))
    match = go_regex.compiled(regex).fullmatch(path) if path.isprintable() else None
    return dict(match.groupdict()) if match else None


def as_labels(captures: Mapping[str, str]) -> dict[str, str]:
    labels = {name: value.lower() for name, value in captures.items()}
    for name, value in labels.items():
        if not _LABEL_VALUE.fullmatch(value):
            raise ValueError(f"{value[:100]!r}, which {{{name}}} captured, cannot be the value of a label")
    return labels
