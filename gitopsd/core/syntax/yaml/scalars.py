"""What a scalar means to kubectl: YAML 1.1's booleans, Go's number syntax, and no dates or base-60 numbers.

Every ValueError raised here has a message for the user that does not quote the scalar.
"""

import base64
import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

TAG_PREFIX = "tag:yaml.org,2002:"


def _spellings(words: str, value: Scalar) -> dict[str, Scalar]:
    return {form: value for word in words.split() for form in (word, word.title(), word.upper())}


_WORDS: dict[str, Scalar] = {
    "": None,
    **_spellings("~ null", None),
    **_spellings("y yes true on", True),
    **_spellings("n no false off", False),
    **_spellings(".inf +.inf", math.inf),
    **_spellings("-.inf", -math.inf),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_SIGNED_BINARY = re.compile(r"0b[-+][01]{1,63}")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(?:_[0-9]+)*(?:[eE][-+]?[0-9]+(?:_[0-9]+)*)?")
_NUMBER_STARTS = frozenset("+-0123456789")
_TAGGED_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
}


def resolve_plain(text: str) -> Scalar:
    """Returns the meaning of a scalar that has neither quotes nor a tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in _NUMBER_STARTS:
        digits = text.replace("_", "")
        if match := _INTEGER.fullmatch(digits):
            integer = int(digits, 8 if match["octal"] else 0)
            if -(2**63) <= integer < (2**63 if digits[0] == "+" else 2**64):
                return integer
        if _SIGNED_BINARY.fullmatch(digits):
            return int(digits[2:], 2)
        if not _FLOAT.fullmatch(digits):
            return text
    elif text[0] == "." and _FRACTION.fullmatch(text):
        digits = text
    else:
        return text
    number = float(digits)
    return number if math.isfinite(number) else text


def resolve_tagged(text: str, tag: str) -> Scalar:
    name = tag[len(TAG_PREFIX) :] if tag.startswith(TAG_PREFIX) else ""
    if name == "binary":
        try:
            return base64.b64decode(re.sub(r"[\r\n]", "", text), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError("a value tagged !!binary is not base64") from None
    if name not in _TAGGED_TYPES:
        return text
    value = resolve_plain(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(f"a value tagged !!{name} is not of that type")
    return value


def as_value(scalar: Scalar) -> Scalar:
    """Returns a number as it is after a trip through Go's JSON: int64 if it is whole and fits, and else float64."""
    if type(scalar) is float:
        if not math.isfinite(scalar):
            raise ValueError("JSON has no infinity or NaN; put the value in quotes if it is text")
        if scalar.is_integer() and abs(scalar) < 2**63:
            return int(Decimal(repr(scalar)))
    elif type(scalar) is int and not -(2**63) <= scalar < 2**63:
        return float(scalar)
    return scalar


def as_key(scalar: Scalar) -> str:
    """Returns the text that a scalar becomes as a map's key."""
    if isinstance(scalar, str):
        return scalar
    if scalar is None:
        raise ValueError("a key cannot be empty or null; put it in quotes if it is text")
    return _float_key(scalar) if isinstance(scalar, float) else str(scalar).lower()


def _float_key(number: float) -> str:
    """kubectl prints such a key as the shortest text that gives the same 32-bit float."""
    number = _single_precision(number)
    if not math.isfinite(number):
        return str(number).replace("inf", ".inf").replace("nan", ".nan")
    forms = (f"{number:.{digits}e}" for digits in range(9))
    shortest = next(form for form in forms if _single_precision(float(form)) == number)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest


def _single_precision(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
