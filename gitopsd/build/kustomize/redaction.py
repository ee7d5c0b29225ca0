"""Takes Secrets' values out of kustomize's messages, which can quote a literal, a patch or a whole object."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from gitopsd.build.kustomize.references import is_inline, texts, values
from gitopsd.core.masking import MASK, texts_in
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

# From the start of an object's data, in YAML, JSON or Go's notation, to the end of the message.
_QUOTED_DATA = re.compile(r"""(?:\b|(?<=\\n))(?:stringData|data)\\*["']?:.*""", re.DOTALL)
_QUOTED_PIECES = re.compile(
    r"""
      (?<=config:\ )`\n.*?\n`           # a plugin's whole configuration
    | (?<=patch:\ )"(?:[^"\\]|\\.)*"    # a patch, which may set any value
    | (?<=!!(?:str|int)\ )`[^`]*`       # the start of a value of the wrong type
    | \[\d+(?:\ \d+){3,}\]              # bytes, as Go prints them
    """,
    re.VERBOSE | re.DOTALL,
)
_SHORTEST_WORD = 6


class Redactor:
    """Collects the secret values of a build's documents and files. It keeps no document, as they can be large."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()

    def add_document(self, document: Any) -> None:
        self._secrets.update(_secrets_in(document))

    def add_file(self, data: bytes) -> None:
        self._secrets.add(data.decode(errors="replace"))

    def clean(self, message: str) -> str:
        if not self._secrets:
            return message
        message = _QUOTED_DATA.sub(MASK, _QUOTED_PIECES.sub(MASK, message))
        forms = {form for secret in self._secrets for form in _forms(secret) if form and form in message}
        for form in sorted(forms, key=len, reverse=True):
            if len(form) >= _SHORTEST_WORD:
                message = message.replace(form, MASK)
            else:
                message = re.sub(rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])", MASK, message)
        return message


def _secrets_in(value: Any) -> Iterator[str]:
    """Yields the secret values in an object, a List, a kustomization, a plugin's configuration or a patch."""
    if isinstance(value, list):
        for item in value:
            yield from _secrets_in(item)
    if not isinstance(value, dict):
        return
    # A patch need not state its kind.
    if value.get("kind") in ("Secret", None) or "stringData" in value:
        yield from texts_in([value.get("data"), value.get("stringData")])
    if "op" in value and str(value.get("path")).startswith(("/data", "/stringData")):
        yield from texts_in(value.get("value"))
    for generator in (value,) if value.get("kind") == "SecretGenerator" else values(value, "secretGenerator"):
        yield from texts_in(list(values(generator, "literals")))
    for field in ("items", "patches", "patchesJson6902"):
        yield from _secrets_in(list(values(value, field)))
    for field in ("patch", "patches", "paths", "jsonOp", "patchesStrategicMerge", "generators", "transformers"):
        for text in texts(value, field):
            if is_inline(text) or field in ("patch", "jsonOp"):
                yield from _secrets_in_text(text)


def _secrets_in_text(text: str) -> Iterator[str]:
    try:
        yield from _secrets_in([document.value for document in read_documents(text.encode())])
    except YamlError:
        yield text


def _forms(secret: str) -> Iterator[str]:
    """Yields the value, and the pieces and spellings in which it can be printed."""
    pieces = {secret, secret.partition("=")[2]}
    for line in secret.splitlines():
        pieces.update((line.strip(), line.partition("=")[2].strip().strip("\"'")))
    pieces.update(word for word in secret.split() if len(word) >= _SHORTEST_WORD)
    for piece in pieces:
        yield piece
        yield json.dumps(piece, ensure_ascii=False)[1:-1]
        yield base64.b64encode(piece.encode()).decode()
