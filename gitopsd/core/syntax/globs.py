"""Globs as Go's `doublestar` reads them. `*` also matches a leading dot, and a backslash quotes what follows it."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

_MOST_ALTERNATIVES = 256
_TOKEN = re.compile(r"\\.|\[[!^]?(?:\\.|[^\]\\])+\]|.", re.DOTALL)


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[]")


def check(pattern: str) -> str:
    """Raises ValueError for a malformed pattern."""
    for alternative in alternatives(pattern):
        for name in alternative.split("/"):
            _for_fnmatch(name)
    return pattern


def matches_name(pattern: str, name: str) -> bool:
    """Matches one name of a path. Braces mean nothing here, and `**` is like `*`."""
    return fnmatchcase(name, _for_fnmatch(pattern))


def matches(pattern: str, path: str) -> bool:
    """`{a,b}` stands for either text, and `**` as a whole name for any number of names, or none."""
    names = path.split("/")
    for alternative in alternatives(pattern):
        reached = {0}
        for part in alternative.split("/"):
            if part == "**" and reached:
                reached = set(range(min(reached), len(names) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(names) and matches_name(part, names[at])}
        if len(names) in reached:
            return True
    return False


@lru_cache(maxsize=1024)
def alternatives(pattern: str) -> tuple[str, ...]:
    """Returns the patterns without braces that this one stands for."""
    texts = [""]
    open_groups: list[tuple[list[str], list[str]]] = []  # For each, what precedes it and its finished alternatives.
    for token in _TOKEN.findall(pattern):
        if token == "{":
            open_groups.append((texts, []))
            texts = [""]
        elif token == "," and open_groups:
            open_groups[-1][1].extend(texts)
            texts = [""]
        elif token == "}" and open_groups:
            before, finished = open_groups.pop()
            if len(before) * (len(finished) + len(texts)) > _MOST_ALTERNATIVES:
                raise ValueError(f"a glob's braces may stand for at most {_MOST_ALTERNATIVES} patterns")
            texts = [start + end for start in before for end in (*finished, *texts)]
        else:
            texts = [text + token for text in texts]
    if open_groups:
        raise ValueError("the glob has a '{' that is not closed")
    return tuple(texts)


@lru_cache(maxsize=1024)
def _for_fnmatch(pattern: str) -> str:
    """fnmatch negates only with `!` and has no quoting, but takes linear time whatever the pattern."""
    translated = []
    for token in _TOKEN.findall(pattern):
        if token in ("[", "\\"):
            raise ValueError(f"the glob has a '{token}' that is not complete")
        if token[0] == "\\":
            translated.append(f"[{token[1]}]" if token[1] in "*?[" else token[1])
        elif token[0] == "[":
            translated.append(re.sub(r"\\(.)", r"\1", re.sub(r"^\[\^", "[!", token)))
        else:
            translated.append(token)
    return "".join(translated)
