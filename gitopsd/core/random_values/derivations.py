"""Recognises a random value that follows from others: a text or an encoding that contains them, or a hash of one.

Two renders show only that both are random. What ties them is found by computing the one from the other.
"""

import base64
import contextlib
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from urllib.parse import quote_plus, unquote_plus

_BCRYPT = re.compile(r"\$2[aby]\$[0-9]{2}\$[./A-Za-z0-9]{53}")
_LONGEST_FOR_BCRYPT = 72
_MOST_BCRYPT_TRIES = 24  # Each takes about 60 ms.
_HEX = re.compile(r"[0-9a-f]{8,}")
_HASHES = ("sha256", "sha1", "sha512")

Chosen = Mapping[str, str]
"""For the fresh text of each source, the value that it becomes."""


class Derivation(Protocol):
    @property
    def sources(self) -> tuple[str, ...]:
        """The fresh values that it follows from."""

    def fits(self, live: str, chosen: Chosen) -> bool:
        """Whether a live version of the derived value follows from the chosen sources."""

    def make(self, chosen: Chosen) -> str: ...

    def recover(self, live: str, source: str) -> str | None:
        """Reads a source back out of a live version of the derived value, if that is possible."""


def _bytes(text: str) -> bytes:
    """A Secret's values have one character for each byte already."""
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def _to_base64(text: str) -> str:
    return base64.b64encode(_bytes(text)).decode()


def _from_base64(text: str) -> str:
    with contextlib.suppress(ValueError):
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True).decode("latin-1")
    return ""


class _Encoding(NamedTuple):
    encode: Callable[[str], str]
    decode: Callable[[str], str]


def _encodings_of(text: str) -> list[_Encoding]:
    found = [
        _Encoding(str, str),
        _Encoding(_to_base64, _from_base64),
        # The padding can have been taken for fixed text.
        _Encoding(lambda plain: _to_base64(plain).rstrip("="), _from_base64),
        _Encoding(quote_plus, unquote_plus),
    ]
    if indent := re.search(r"\n[ \t]+", text):
        start = indent[0]
        found.append(_Encoding(lambda plain: plain.replace("\n", start), lambda it: it.replace(start, "\n")))
    return [encoding for encoding in found if encoding.encode(encoding.decode(text)) == text]


@dataclass(frozen=True)
class _Embedding:
    plain: str
    """The fresh value, decoded."""
    encoding: _Encoding
    sources: tuple[str, ...]

    def fits(self, live: str, chosen: Chosen) -> bool:
        if live == self.make(chosen):
            return True
        # The rest of the text may be random too, and then stays as it is.
        is_more_than_an_encoding = self.sources != (self.plain,)
        return is_more_than_an_encoding and all(chosen[one] in self.encoding.decode(live) for one in self.sources)

    def make(self, chosen: Chosen) -> str:
        anywhere = "|".join(map(re.escape, self.sources))
        return self.encoding.encode(re.sub(anywhere, lambda found: chosen[found[0]], self.plain))

    def recover(self, live: str, source: str) -> str | None:
        text, (before, _, after) = self.encoding.decode(live), self.plain.partition(source)
        is_framed = text.startswith(before) and text.endswith(after)
        if not (is_framed or len(text) == len(self.plain)):
            return None
        found = text[len(before) : len(text) - len(after)]
        return found if found and (_is_text(found) or not _is_text(source)) else None


def _is_text(value: str) -> bool:
    return value.isascii() and value.replace("\n", "").isprintable()


@dataclass(frozen=True)
class _Digest:
    """A hexadecimal digest, or its start, of the source or of its base64."""

    fresh: str
    digits: str
    algorithm: str
    of_base64: bool
    sources: tuple[str]

    def digits_of(self, source: str) -> str:
        data = _bytes(_to_base64(source) if self.of_base64 else source)
        return hashlib.new(self.algorithm, data).hexdigest()[: len(self.digits)]

    def fits(self, live: str, chosen: Chosen) -> bool:
        return self.digits_of(chosen[self.sources[0]]) in live

    def make(self, chosen: Chosen) -> str:
        return self.fresh.replace(self.digits, self.digits_of(chosen[self.sources[0]]))

    def recover(self, live: str, source: str) -> None:
        return None


@dataclass(frozen=True)
class _Bcrypt:
    """What `htpasswd` and `bcrypt` yield. Its salt is random, so it differs between renders whatever the password."""

    fresh: str
    password: str
    sources: tuple[str, ...]
    """It is empty if the password is not random."""

    def fits(self, live: str, chosen: Chosen) -> bool:
        return _is_bcrypt_of(live, chosen.get(self.password, self.password))

    def make(self, chosen: Chosen) -> str:
        import bcrypt

        password = _bytes(chosen.get(self.password, self.password))[:_LONGEST_FOR_BCRYPT]
        hashed = bcrypt.hashpw(password, bcrypt.gensalt(10, b"2a")).decode()
        return _BCRYPT.sub(lambda _: hashed, self.fresh, count=1)

    def recover(self, live: str, source: str) -> None:
        return None


def _is_bcrypt_of(text: str, password: str) -> bool:
    import bcrypt

    found = _BCRYPT.search(text)
    # A live hash names its own cost, and a high one would take hours.
    if found is None or int(found[0][4:6]) > 14:
        return False
    with contextlib.suppress(ValueError):
        return bcrypt.checkpw(_bytes(password)[:_LONGEST_FOR_BCRYPT], found[0].encode())
    return False


def looks_like_a_hash(value: str) -> bool:
    return bool(_BCRYPT.search(value) or (_HEX.fullmatch(value) and len(value) in (40, 64, 128)))


def derivation_of(value: str, values: Sequence[str], fixed: Sequence[str]) -> Derivation | None:
    """`values` are the random values of one render, and `fixed` are the other values of its Secrets."""
    others = [other for other in values if other != value]
    for encoding in _encodings_of(value):
        plain = rest = encoding.decode(value)
        sources = []
        for other in sorted(others, key=len, reverse=True):
            if other in rest:
                sources.append(other)
                rest = rest.replace(other, "\0")
        if sources:
            return _Embedding(plain, encoding, tuple(sources))
    if _BCRYPT.search(value):
        short = [one for one in (*others, *fixed) if len(one) <= _LONGEST_FOR_BCRYPT and not _BCRYPT.search(one)]
        password = next((one for one in short[:_MOST_BCRYPT_TRIES] if _is_bcrypt_of(value, one)), None)
        return None if password is None else _Bcrypt(value, password, (password,) if password in others else ())
    for digits in _HEX.findall(value) if len(value) <= 256 else ():
        for algorithm in _HASHES:
            for other in others:
                for of_base64 in (False, True):
                    digest = _Digest(value, digits, algorithm, of_base64, (other,))
                    if digest.digits_of(other) == digits:
                        return digest
    return None
