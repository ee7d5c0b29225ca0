"""Patterns in gitignore syntax. As in Flux, the last one that matches a file, or a directory above it, decides."""

import re
from typing import NamedTuple


class Rule(NamedTuple):
    base: str
    """The directory that the pattern is relative to, with its trailing slash; "" for the root."""
    regex: re.Pattern[str]
    excludes: bool
    """False for a pattern with `!`, which brings files back."""


def parse(text: str, directory: str = "") -> tuple[Rule, ...]:
    """Returns the rules of an ignore file that lies in `directory`. Raises ValueError."""
    if not text:
        return ()
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern  # Here, since most Sources ignore nothing.

    rules = []
    for number, line in enumerate(re.split(r"\r?\n", text), 1):
        try:
            pattern = GitIgnoreSpecPattern(line)
        except (ValueError, re.error):
            raise ValueError(f"line {number} is not a valid gitignore pattern") from None
        if pattern.regex is not None:
            rules.append(Rule(f"{directory}/" if directory else "", pattern.regex, bool(pattern.include)))
    return tuple(rules)


def check(text: str) -> str:
    parse(text)
    return text


def excludes(rules: tuple[Rule, ...], path: str) -> bool | None:
    """Whether the rules exclude the path. A directory is given with a trailing slash.

    None means that the directory is excluded, but a later rule may bring back part of it.
    """
    later_exception = False
    for rule in reversed(rules):
        if rule.regex.search(path[len(rule.base) :]):
            return None if rule.excludes and later_exception and path.endswith("/") else rule.excludes
        later_exception |= not rule.excludes
    return False
