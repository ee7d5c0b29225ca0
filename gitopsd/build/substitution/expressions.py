"""Parses and evaluates text with shell-like `${...}` expressions, and tracks which results come from a Secret."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from gitopsd.core.limits import MAX_NESTING, MIB, format_size

_DEFAULTS = (":=", ":-", "=", "-")
_CASES = ("^^", "^", ",,", ",")
_TRIMS = ("##", "#", "%%", "%")
_REPLACEMENTS = ("//", "/#", "/%", "/")
_SLICE = ":"
_LENGTH = "length"
_REFUSED = (":?", ":+", "?", "+")
_REFUSED_BY_FLUX = ("-", "?", "+")
_DEFAULTS_TO_FLUX = (":?", ":+")

_OPERATOR = "|".join(map(re.escape, (*_DEFAULTS, *_CASES, *_TRIMS, *_REPLACEMENTS, *_REFUSED, _SLICE)))
_HEAD = re.compile(rf"#(?P<measured>\w+)|(?P<name>\w+)(?P<operator>{_OPERATOR})?")
# Each pattern finds the next special piece. The group `escaped` is a literal, and `end` is left for the caller.
_TEXT = re.compile(r"\$(?P<escaped>\$)|\$\{|(?P<end>\Z)")
_LAST_ARGUMENT = re.compile(r"\$\{|(?P<end>\}|\Z)")
_OFFSET = re.compile(r"\$\{|(?P<end>[:}]|\Z)")
_ESCAPE = r"(?:\$(?=\$)|\\(?=[/\\]))(?P<escaped>.)"
_SOUGHT = re.compile(rf"{_ESCAPE}|\$\{{|(?P<end>[/}}]|\Z)")
_REPLACEMENT = re.compile(rf"{_ESCAPE}|\$\{{|(?P<end>\}}|\Z)")
_MOST_EXPRESSIONS = 100_000
_HOW_TO_KEEP = "write $${ for a literal ${"

_MOST_CHARACTERS = 16 * MIB
_LONGEST_PATTERN = 1000
_QUOTES = ('"', "'")
_INDEX = re.compile(r"\s*[-+]?[0-9]{1,18}\s*", re.ASCII)
_TOKEN = re.compile(r"\[(?P<negated>[!^])?(?P<members>[^\]\[]+)\]|\\?(?P<single>.)", re.DOTALL)
_RANGE = re.compile(r"\\?(.)(?:-\\?(.))?", re.DOTALL)


class SubstitutionError(ValueError):
    """An expression cannot be evaluated. The message may name a variable, but never quotes a value."""


@dataclass(frozen=True, slots=True)
class Expression:
    name: str
    operator: str = ""
    arguments: tuple["Parts", ...] = ()
    as_flux: bool = False
    """Where Flux departs from a shell, it is evaluated as Flux does it."""


Parts = tuple[str | Expression, ...]
"""A parsed text: its literals and expressions in order."""


def has_variables(text: str) -> bool:
    """Returns whether the text has an expression, or a `$$` that substitution would unescape."""
    return "${" in text or "$$" in text


class _Parser:
    def __init__(self, text: str, *, as_flux: bool = False) -> None:
        self._text, self._as_flux = text, as_flux
        self._at = self._expressions = 0

    def sequence(self, special: re.Pattern[str], depth: int) -> Parts:
        """Reads literals and expressions until the group `end` of `special` matches."""
        parts: list[str | Expression] = []
        literal: list[str] = []
        while True:
            found = special.search(self._text, self._at)
            assert found is not None, "every pattern matches at the end"
            literal.append(self._text[self._at : found.start()])
            self._at = found.start() if found.lastgroup == "end" else found.end()
            if found.lastgroup == "escaped":
                literal.append(found["escaped"])
                continue
            if joined := "".join(literal):
                parts.append(joined)
            if found.lastgroup == "end":
                return tuple(parts)
            literal.clear()
            parts.append(self._expression(depth + 1))

    def _expression(self, depth: int) -> Expression:
        if depth > MAX_NESTING:
            raise SubstitutionError(f"variables are nested deeper than the limit of {MAX_NESTING}")
        self._expressions += 1
        if self._expressions > _MOST_EXPRESSIONS:
            raise SubstitutionError(f"the value has more than the limit of {_MOST_EXPRESSIONS:,} variables")
        start, head = self._at, _HEAD.match(self._text, self._at)
        if head is None:
            raise self._malformed(start, "is not followed by a variable's name")
        self._at = head.end()
        operator = _LENGTH if head["measured"] else head["operator"] or ""
        if self._as_flux and operator in _DEFAULTS_TO_FLUX:
            operator = ":-"
        if operator in (_REFUSED_BY_FLUX if self._as_flux else _REFUSED):
            raise self._malformed(start, f"uses the form {operator}, which is not supported")
        arguments = self._arguments(operator, depth)
        if not self._take("}"):
            raise self._malformed(start, "is not closed" if self._at == len(self._text) else "has no known form")
        return Expression(head["measured"] or head["name"], operator, arguments, self._as_flux)

    def _arguments(self, operator: str, depth: int) -> tuple[Parts, ...]:
        if operator in _DEFAULTS or operator in _TRIMS:
            return (self.sequence(_LAST_ARGUMENT, depth),)
        if operator in _REPLACEMENTS:
            sought = self.sequence(_SOUGHT, depth)
            has_replacement = self._take("/")
            while self._as_flux and self._take("/"):
                pass
            return sought, self.sequence(_REPLACEMENT, depth) if has_replacement else ()
        if operator == _SLICE:
            offset = self.sequence(_OFFSET, depth)
            return (offset, self.sequence(_LAST_ARGUMENT, depth)) if self._take(":") else (offset,)
        return ()

    def _take(self, character: str) -> bool:
        taken = self._text.startswith(character, self._at)
        if taken:
            self._at += 1
        return taken

    def _malformed(self, start: int, fault: str) -> SubstitutionError:
        line = self._text.count("\n", 0, start) + 1
        column = start - 2 - self._text.rfind("\n", 0, start)
        return SubstitutionError(f"the ${{ at line {line}, column {column} of the value {fault}; {_HOW_TO_KEEP}")


@dataclass(frozen=True, slots=True)
class Variable:
    content: bytes = field(repr=False)
    """The value stays in bytes until it is used, since a Secret may hold a key store beside its variables."""
    is_secret: bool = False


Variables = Mapping[str, Variable]


@dataclass(frozen=True, slots=True)
class Expanded:
    """The result of expanding a text."""

    text: str = field(repr=False)
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """The Secrets' values that went into the text, and what each expression made of them."""
    is_quoted: bool = False
    """The manifest quoted the value, so it stays text even if it reads as a number."""


class _Quota:
    """Limits the characters that the expressions of one value read and write, all of them together."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, characters: int) -> None:
        self._spent += characters
        if self._spent > _MOST_CHARACTERS:
            raise SubstitutionError(f"the variables take more text than the limit of {format_size(_MOST_CHARACTERS)}")


def expand(text: str, variables: Variables) -> Expanded:
    """Evaluates the expressions in a text. A variable's value is never searched for variables itself."""
    parts = _Parser(text).sequence(_TEXT, 0)
    pieces = _pieces(parts, variables, _Quota())
    # Flux reads its result as YAML, so manifests written for it ask for text in these two ways.
    match parts:
        case (Expression() as first, _, *_, last) if first == last and pieces[0].text in _QUOTES:
            inner = _joined(pieces[1:-1])
            return Expanded(inner.text, inner.secrets, is_quoted=True)
        case (Expression(arguments=((str(default),),)) as only,) if _falls_back(only, variables):
            if len(default) > 1 and default[0] == default[-1] and default[0] in _QUOTES:
                return Expanded(default[1:-1], is_quoted=True)
    return _joined(pieces)


def expand_as_flux(text: str, variables: Variables) -> Expanded:
    """Evaluates the expressions in a piece of YAML, which the caller then parses."""
    return _joined(_pieces(_Parser(text, as_flux=True).sequence(_TEXT, 0), variables, _Quota()))


def _pieces(parts: Parts, variables: Variables, quota: _Quota) -> list[Expanded]:
    return [Expanded(part) if isinstance(part, str) else _evaluate(part, variables, quota) for part in parts]


def _joined(pieces: list[Expanded]) -> Expanded:
    return Expanded("".join(piece.text for piece in pieces), frozenset().union(*(piece.secrets for piece in pieces)))


def _falls_back(expression: Expression, variables: Variables) -> bool:
    """Returns whether the expression's default takes the place of its variable."""
    if expression.operator not in _DEFAULTS:
        return False
    variable = variables.get(expression.name)
    return variable is None or (not variable.content and expression.operator != "-")


def _evaluate(expression: Expression, variables: Variables, quota: _Quota) -> Expanded:
    name, operator = expression.name, expression.operator
    if _falls_back(expression, variables):
        return _joined(_pieces(expression.arguments[0], variables, quota))
    try:
        variable = variables[name]
    except KeyError:
        advice = f"set it in postBuild, give a default as in ${{{name}:=value}}, or write $${{{name}}} to keep it"
        raise SubstitutionError(f"the variable {name} is not set; {advice}") from None
    try:
        value = variable.content.decode()
    except UnicodeDecodeError:
        raise SubstitutionError(f"the variable {name} is not UTF-8 text") from None
    quota.spend(len(value))
    needed = () if operator in _DEFAULTS else expression.arguments
    arguments = [_joined(_pieces(argument, variables, quota)) for argument in needed]
    apply = _apply_as_flux if expression.as_flux else _apply
    text = apply(expression, value, [argument.text for argument in arguments], quota)
    secrets = {secret for argument in arguments for secret in argument.secrets}
    if variable.is_secret:
        secrets.add(value)
    return Expanded(text, frozenset({*secrets, text} if secrets else ()))


def _apply(expression: Expression, value: str, arguments: list[str], quota: _Quota) -> str:
    operator = expression.operator
    if operator == _LENGTH:
        return str(len(value))
    if operator in _CASES:
        change = str.upper if operator[0] == "^" else str.lower
        count = len(value) if len(operator) == 2 else 1
        # The case changes letter by letter, as in a shell, so ß does not become SS.
        letters = {ord(old): new for old in set(value[:count]) if len(new := change(old)) == 1}
        return value[:count].translate(letters) + value[count:]
    if operator in _TRIMS:
        if len(arguments[0]) > _LONGEST_PATTERN:
            raise SubstitutionError(f"a pattern is longer than the limit of {_LONGEST_PATTERN:,} characters")
        quota.spend(max(len(value), 1) * len(arguments[0]))
        return trim(value, arguments[0], from_end=operator[0] == "%", longest=len(operator) == 2)
    if operator in _REPLACEMENTS:
        return _replace(quota, operator, value, *arguments)
    if operator == _SLICE:
        if not all(map(_INDEX.fullmatch, arguments)):
            raise SubstitutionError(f"the offset and the length in ${{{expression.name}:...}} must be whole numbers")
        offset, *length = map(int, arguments)
        return value[offset:][: length[0] if length else None]
    return value


def _apply_as_flux(expression: Expression, value: str, arguments: list[str], quota: _Quota) -> str:
    """Flux counts bytes, and leaves the value as it is where it makes no sense of a form."""
    operator = expression.operator
    if operator == _LENGTH:
        return str(len(value.encode()))
    if operator == _SLICE:
        if not all(_INDEX.fullmatch(text) and text == text.strip() for text in arguments):
            return value
        offset, *length = map(int, arguments)
        if length and length[0] < 0:
            raise SubstitutionError(f"the length in ${{{expression.name}:...}} cannot be negative")
        try:
            return value.encode()[offset:][: length[0] if length else None].decode()
        except UnicodeDecodeError:
            raise SubstitutionError(f"${{{expression.name}:...}} cuts a character in two") from None
    if operator in ("/#", "/%") and not expression.arguments[1]:
        return value
    if operator in ("%", "%%") and "[" in arguments[0]:
        return value  # It reverses such a pattern letter by letter, which breaks the brackets.
    return _apply(expression, value, arguments, quota)


def _replace(quota: _Quota, operator: str, value: str, sought: str, replacement: str) -> str:
    if operator == "/#":
        return replacement + value.removeprefix(sought) if value.startswith(sought) else value
    if operator == "/%":
        return value.removesuffix(sought) + replacement if value.endswith(sought) else value
    if not sought:
        return value
    count = value.count(sought) if operator == "//" else 1
    quota.spend(count * len(replacement))
    return value.replace(sought, replacement, count)


def trim(text: str, pattern: str, *, from_end: bool, longest: bool) -> str:
    """Cuts what a shell pattern matches off one end of a text. It never backtracks, so no pattern is slow."""
    step = -1 if from_end else 1
    subject, alphabet = text[::step], set(text)
    # Bit n is set if the pattern so far matches the first n characters.
    matched = 1
    for token in list(_TOKEN.finditer(pattern))[::step]:
        if token[0] == "*":
            matched = (2 << len(subject)) - (matched & -matched)
        else:
            bits = subject.translate({ord(char): "1" if _accepts(token, char) else "0" for char in alphabet})
            matched = (matched & int(bits[::-1] or "0", 2)) << 1
        if not matched:
            return text
    matched &= ~1  # As in Flux, the shortest match is never the empty one.
    length = (matched if longest else matched & -matched).bit_length() - 1
    return subject[max(length, 0) :][::step]


def _accepts(token: re.Match[str], char: str) -> bool:
    if token["members"] is None:
        return token[0] == "?" or token["single"] == char
    return any(low <= char <= (high or low) for low, high in _RANGE.findall(token["members"])) != bool(token["negated"])
