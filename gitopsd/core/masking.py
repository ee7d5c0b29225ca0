"""Keeps secret values out of everything that is shown.

A value is masked by its origin, in any kind of object: one that was decrypted, or substituted from a Secret, is as
secret in a Deployment as in a Secret, and so is what one of the App's own Secrets holds. A build collects such values,
and a `Mask` finds them again in fields and in the server's messages, in their usual encodings.
"""

import base64
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote_plus, unquote_plus

from gitopsd.core.fields.fieldset import MISSING, Path, fields, holds, render
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import SECRET, Json, dig, group_kind_of
from gitopsd.core.status import AppStatus, Change, ForeignField
from gitopsd.core.text import DETAIL_LIMIT, shorten

MASK = "***"
_SHORTEST_ANYWHERE = 4  # a shorter value is masked only as a whole word, or it would shred the text around it
_SHORTEST_SUSPECT = 6  # a shorter text that merely may be a secret, or part of one, is too often something else
_PUBLIC_IN_A_SECRET = ("apiVersion", "kind", "metadata", "type", "immutable")
_FREE_TEXT_IN_A_SECRET = (fields("metadata", "annotations"), fields("metadata", "labels"))
_GO_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in map(ord, "<>&\u2028\u2029")}
_LONGEST_WORD = 11
_LONGEST_WITH_PUNCTUATION = 64  # a longer value is found by its digest only between delimiters
_LONGEST_SEARCHED_CLOSELY = 4096
_NUMBER = re.compile(r"[-+]?([0-9]{1,40}(?:\.[0-9]{1,40})?)")
_TOKEN = re.compile(r"[^\W_]+|\S")
_DELIMITED = tuple(map(re.compile, (r"""[^\s"']+""", r"""[^\s"'=:@,;]+""", r"""[^\s"'=:@,;]+=+""", r"[^\W_]+")))
_COPY_OF_THE_OBJECT = re.compile(r"last-?applied|kapp\.k14s\.io/original|objectset\.rio\.cattle\.io/applied", re.I)


class FieldSecret(str):
    """A secret value so common, such as `true`, that it is masked only under the key that it had.

    Masking it everywhere would make any text unreadable.
    """

    field: str

    def __new__(cls, value: str, field: str) -> Self:
        secret = super().__new__(cls, value)
        secret.field = field
        return secret

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FieldSecret) and (str(self), self.field) == (str(other), other.field)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((str(self), self.field))


class StoredValue(str):
    """A value of one of the App's Secrets, which may be a whole file. Its ordinary lines and words are no secret."""


class SecretDigest(str):
    """Stands for a secret value of which only a keyed digest is left, such as a Secret's previous one."""

    digest: Digester

    def __new__(cls, stored: str, digest: Digester) -> Self:
        secret = super().__new__(cls, stored)
        secret.digest = digest
        return secret

    @staticmethod
    def of(value: str, digest: Digester) -> str:
        return digest.of_bytes(value.encode(errors="replace"))[:14]


def is_ordinary(value: str) -> bool:
    """Whether a value is so short, or so much like a word, that it turns up in other texts by chance."""
    is_word = value.isalpha() and len(value) <= _LONGEST_WORD and (value[1:].islower() or value.isupper())
    return is_word or len(value) < _SHORTEST_SUSPECT


def is_commonplace(value: str) -> bool:
    """Whether a secret value should be a `FieldSecret`."""
    return len(value) <= 2 or value.lower() in ("true", "false")


def spelled(scalar: Any) -> str:
    """Returns a scalar as text, spelt as in a manifest."""
    return json.dumps(scalar) if isinstance(scalar, bool) else str(scalar)


def texts_in(value: Any) -> Iterator[str]:
    """Yields every scalar in the value as text. Keys are left out."""
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)
    elif value is not None:
        yield str(value)


def secret_values(obj: Json) -> Iterator[str]:
    """Yields the values of a Secret, as stored and decoded. Any other kind yields nothing."""
    if group_kind_of(obj) != SECRET:
        return
    for text in texts_in({key: value for key, value in obj.items() if key not in _PUBLIC_IN_A_SECRET}):
        yield text
        with contextlib.suppress(ValueError):
            yield base64.b64decode(text, validate=True).decode()


def live_secrets(live: Json, declared: Json | None, *, was_sensitive: bool) -> frozenset[str]:
    """Returns the secret values of a live object that the current build may not know, and that a server may quote.

    Those are a Secret's live data, copies of the object in annotations, and values that an earlier build put there.
    """
    annotations = dig(live, "metadata", "annotations") or {}
    found = {*secret_values(live), *(text for key, text in annotations.items() if _COPY_OF_THE_OBJECT.search(key))}
    if was_sensitive:
        content = [value for key, value in live.items() if key not in ("apiVersion", "kind", "metadata", "status")]
        suspects = set(texts_in([content, annotations, dig(live, "metadata", "labels")]))
        suspects -= {*texts_in(declared), dig(live, "metadata", "name"), dig(live, "metadata", "namespace")}
        found.update(text for text in suspects if len(text) >= _SHORTEST_SUSPECT)
    return frozenset(found)


def encodings(secrets: Iterable[str]) -> Iterator[str]:
    """Yields what a template makes of each value when it puts it in a URL, or in base64 along with other text."""
    for data in (secret.strip().encode(errors="replace") for secret in secrets):
        if len(data) >= _SHORTEST_SUSPECT:
            yield quote_plus(data)
            for offset, start in enumerate((0, 2, 3)):  # The characters at each end also depend on the neighbours.
                yield base64.b64encode(bytes(offset) + data)[start : (offset + len(data)) * 4 // 3].decode()


def as_go_floats(value: str) -> Iterator[str]:
    """Yields how a chart prints a long number, less its sign. helm holds every number as a float."""
    if len(value) >= _SHORTEST_SUSPECT and (match := _NUMBER.fullmatch(value)):
        number = Decimal(repr(float(match[1]))).normalize()
        if len(rounded := f"{number:f}") >= _SHORTEST_SUSPECT:
            yield rounded
        if not -4 <= number.adjusted() < 6:
            yield f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03}"


def _reshaped(value: str) -> Iterator[str]:
    """Yields what a variable's expression or a chart makes of a value by changing its case, or its type."""
    text = value.strip()
    is_word = isinstance(value, StoredValue) and is_ordinary(value)
    if _SHORTEST_SUSPECT <= len(text) <= _LONGEST_SEARCHED_CLOSELY and not is_word:
        yield from (text.upper(), text.lower(), text[0].upper() + text[1:], text[0].lower() + text[1:])
        yield from as_go_floats(text)


def _spellings(value: str) -> Iterator[str]:
    """Yields the forms in which a message may quote the value: plain, in base64, escaped for JSON, or line by line."""
    yield value
    yield value.strip()
    yield from _reshaped(value)
    yield base64.b64encode(value.encode()).decode()
    yield json.dumps(value)[1:-1]
    quoted = json.dumps(value, ensure_ascii=False)[1:-1]
    yield from (quoted, quoted.translate(_GO_JSON_ESCAPES))
    lines = (line.strip() for line in value.splitlines())
    if not isinstance(value, StoredValue):
        yield from (line for line in lines if len(line) >= 8)
        return
    yield from (line for line in lines if len(line) >= 40 and " " not in line)
    yield base64.b64encode(f"{value}\n".encode()).decode()
    if not is_ordinary(value):
        yield from encodings([value])


def _candidates(text: str) -> Iterator[tuple[str, str]]:
    """Yields each part of the text that could be a secret value, with that value, which may have been encoded."""
    parts = {text.strip(), *(part for pattern in _DELIMITED for part in pattern.findall(text))}
    for part in parts:
        with contextlib.suppress(ValueError):
            yield part, base64.b64decode(part, validate=True).decode().strip()
    tokens = list(_TOKEN.finditer(text)) if len(text) <= _LONGEST_SEARCHED_CLOSELY else []
    for index, first in enumerate(tokens):
        for last in tokens[index : index + _LONGEST_WITH_PUNCTUATION]:
            if last.end() - first.start() > _LONGEST_WITH_PUNCTUATION:
                break
            parts.add(text[first.start() : last.end()])
    for part in parts:
        yield part, part
        if "%" in part:
            yield part, unquote_plus(part)
        if "\\" in part:
            with contextlib.suppress(ValueError):
                yield part, json.loads(f'"{part}"')


def _word(text: str) -> str:
    """Returns a pattern that matches the text only where it stands alone, and not as part of a name or path."""
    return rf"(?<![\w.\[/-]){re.escape(text)}(?![\w\]/-])"


class Secrets(frozenset[str]):
    """Secret values, with an index of their spellings that all masks share, since an App may have thousands."""

    @cached_property
    def _by_start(self) -> dict[str, set[str]]:
        index: dict[str, set[str]] = {}
        for value in self:
            for spelling in () if isinstance(value, FieldSecret | SecretDigest) else _spellings(value):
                if spelling.strip():
                    start = spelling[:_SHORTEST_ANYWHERE] if len(spelling) >= _SHORTEST_ANYWHERE else ""
                    index.setdefault(start, set()).add(spelling)
        return index

    @cached_property
    def _digests(self) -> frozenset[SecretDigest]:
        return frozenset(secret for secret in self if isinstance(secret, SecretDigest))

    @cached_property
    def _found_by_digest(self) -> dict[str, set[str]]:
        return {}

    @cached_property
    def in_fields(self) -> frozenset[FieldSecret]:
        return frozenset(secret for secret in self if isinstance(secret, FieldSecret))

    @cached_property
    def words(self) -> frozenset[str]:
        """Those that are masked only where they stand alone."""
        return frozenset(secret for secret in self if isinstance(secret, StoredValue) and is_ordinary(secret))

    def found_in(self, text: str) -> set[str]:
        """Returns the spellings of these values that the text has."""
        starts: Iterable[str] = self._by_start
        if len(text) < len(self._by_start):
            starts = {"", *(text[index : index + _SHORTEST_ANYWHERE] for index in range(len(text)))}
        found = {spelling for start in starts for spelling in self._by_start.get(start, ()) if spelling in text}
        if not self._digests or len(text) < _SHORTEST_SUSPECT:
            return found
        if text not in self._found_by_digest:
            digest = next(iter(self._digests)).digest
            self._found_by_digest[text] = {
                part
                for part, value in _candidates(text)
                if len(value) >= _SHORTEST_SUSPECT and SecretDigest.of(value, digest) in self._digests
            }
        return found | self._found_by_digest[text]


class Mask:
    """Masks one object's values, and any text that quotes them.

    `versions` are the declared object and then the live one. `secrets` are the secret values of the build.
    `was_sensitive` says that the live object may hold those of an earlier build, which we cannot recognise.
    """

    def __init__(self, *versions: Json | None, secrets: Iterable[str] = (), was_sensitive: bool = False) -> None:
        self._versions = [version for version in versions if version is not None]
        self._is_secret = any(group_kind_of(version) == SECRET for version in self._versions)
        self._secrets = secrets
        self.was_sensitive = was_sensitive

    @cached_property
    def _known(self) -> Secrets:
        return self._secrets if isinstance(self._secrets, Secrets) else Secrets(self._secrets)

    @cached_property
    def _own(self) -> Secrets:
        return Secrets(value for version in self._versions for value in secret_values(version))

    def text(self, text: str) -> str:
        """Masks the known secret values in the text. The longest goes first, so that no part of it is left over."""
        own = self._own.found_in(text)
        for known in sorted(own | self._known.found_in(text), key=len, reverse=True):
            if len(known) >= _SHORTEST_ANYWHERE and (known in own or known not in self._known.words):
                text = text.replace(known, MASK)
            else:
                text = re.sub(_word(known), MASK, text)
        for secret in self._known.in_fields:
            if secret.field in text and re.search(rf"(?<!\w){re.escape(secret.field)}(?!\w)", text):
                text = re.sub(_word(str(secret)), MASK, text)
        return text

    def live_secrets(self) -> frozenset[str]:
        """Returns `live_secrets` of the versions after the first, which is the declared one."""
        declared, *live = self._versions or [{}]
        return frozenset().union(*(live_secrets(one, declared, was_sensitive=self.was_sensitive) for one in live))

    def message(self, text: str) -> str:
        """Masks a server's message, which may quote the live object too, and puts it on one line."""
        mask = Mask(*self._versions, secrets={*self._secrets, *self.live_secrets()})
        return shorten(mask.text(text), DETAIL_LIMIT)

    def status(self, status: AppStatus) -> AppStatus:
        """Masks the messages of an App's status. A refusal to delete is masked without a build, so it needs this."""
        if not self._secrets:
            return status
        objects = tuple(
            replace(entry, message=self.text(entry.message), detail=self.text(entry.detail)) if entry.message else entry
            for entry in status.objects
        )
        return replace(status, message=self.text(status.message), detail=self.text(status.detail), objects=objects)

    def path(self, path: Path) -> str:
        """Renders a path, masked: a list item's key can hold a substituted value.

        A Secret's key names are not secret.
        """
        return render(path) if self._is_secret else self.text(render(path))

    def key(self, key: str) -> str:
        return key if self._is_secret else self.text(key)

    def value(self, path: Path, value: Any) -> Any:
        """Returns the declared value at this path as it may be shown. None stands for an absent value."""
        if value is MISSING or value is None:
            return None
        if isinstance(value, dict):
            return {self.key(key): self.value((*path, f"f:{key}"), inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value((*path, f"i:{index}"), inner) for index, inner in enumerate(value)]
        if self._is_secret and path and path[0][2:] not in _PUBLIC_IN_A_SECRET:
            return MASK
        if path[-3:-1] == fields("metadata", "annotations") and _COPY_OF_THE_OBJECT.search(path[-1]):
            return MASK
        if self._is_secret and path[:2] not in _FREE_TEXT_IN_A_SECRET:
            return value
        text = spelled(value)
        field = next((step[2:] for step in reversed(path) if step.startswith("f:")), "")
        return value if self.text(text) == text and FieldSecret(text, field) not in self._known.in_fields else MASK

    def live_value(self, path: Path, value: Any) -> Any:
        """Is like `value`, but masks everything if the live object may hold the secrets of an earlier build."""
        hidden = self.was_sensitive and value is not MISSING and value is not None
        return MASK if hidden else self.value(path, value)

    def foreign_field(self, manager: str, path: Path, value: Any, note: str = "") -> ForeignField:
        return ForeignField(manager, self.path(path), self.live_value(path, value), note)

    def change(self, path: Path, before: Any, after: Any) -> Change:
        """Returns a masked change. Two masked values are labelled, so that they do not look equal."""
        shown_before, shown_after = self.live_value(path, before), self.value(path, after)
        if shown_after == MASK and shown_before is not None:
            shown_before, shown_after = f"{MASK} (before)", f"{MASK} (after)"
        return Change(self.path(self._without_old_keys(path)), shown_before, shown_after)

    def _without_old_keys(self, path: Path) -> Path:
        """Masks the key of each list item that Git lacks, since that may be a secret of an earlier build."""
        if not (self.was_sensitive and self._versions):
            return path
        return tuple(
            f"i:{MASK}" if step[0] in "kv" and not holds(self._versions[0], path[: index + 1]) else step
            for index, step in enumerate(path)
        )
