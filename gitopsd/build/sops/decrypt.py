"""Recognises and decrypts SOPS files, and keeps ciphertext from being applied in place of live values."""

import base64
import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import orjson

from gitopsd.build.manifests import is_list
from gitopsd.build.recipe import Rendering, parse, unreadable
from gitopsd.build.sops.keys import key_secret, lines_without_cloud_keys, without_cloud_keys
from gitopsd.build.sops.program import run_sops
from gitopsd.build.tree import shown
from gitopsd.core.errors import BuildError
from gitopsd.core.masking import FieldSecret, is_commonplace, spelled, texts_in
from gitopsd.core.objects.identity import SECRET, dig, group_kind_of
from gitopsd.core.render.manifest import Manifest
from gitopsd.core.syntax.yaml.reader import Document, YamlError, decode_text
from gitopsd.core.syntax.yaml.writer import write_documents

_CIPHERTEXT = "ENC[AES256_GCM,"
# The trailing zero bytes are dropped, so that either byte order matches.
_CIPHERTEXT_BYTES = [_CIPHERTEXT.encode(name).rstrip(b"\0") for name in ("utf-8", "utf-16-le", "utf-32-le")]
_ENCRYPTED_LINE = re.compile(r"""^[^\S\n]*["']?[\w.-]+["']?\s*[:=]\s*["']?ENC\[AES256_GCM,data:""", re.MULTILINE)
_FLAT_FORMATS = {
    "dotenv": re.compile(r"^sops_mac=ENC\[", re.MULTILINE),
    "ini": re.compile(r"^\[sops\][ \t]*\n(?:(?!\[).*\n)*?mac[ \t]*=[ \t]*ENC\[", re.MULTILINE),
}
_SOPS_OWN_LINE = re.compile(r"\Asops_|ENC\[AES256_GCM,")
_CHECKSUM = re.compile(rb'mac"?\s*[:=]\s*"?ENC\[')
_DECRYPT = "kustomize.toolkit.fluxcd.io/decrypt"
_DOCUMENT_START = re.compile(r"^(?=---(?:\s|\Z))", re.MULTILINE)
# Every report shows these fields, so they are not masked even if they were encrypted.
_IDENTITY = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}

Decrypted = tuple[bytes, frozenset[str]]
"""A file's plain content, and the values in it that must be masked."""


def decrypted(path: str, data: bytes, rendering: Rendering) -> Decrypted:
    """Decrypts a file if it is encrypted. Any other file comes back as it is."""
    if not any(mark in data for mark in _CIPHERTEXT_BYTES):
        return data, frozenset()
    return rendering.once(("sops", path, data), lambda: _decrypt(path, data, rendering))


def decrypted_documents(path: str, data: bytes, rendering: Rendering) -> tuple[bytes, list[Document], frozenset[str]]:
    """Decrypts and parses a YAML or JSON file. The documents keep the lines that they have in the repository."""
    plain, secrets = decrypted(path, data, rendering)
    documents = parse(path, plain, rendering.budget)
    if plain != data and len(as_written := _parse_aside(path, data, rendering)) == len(documents):
        documents = [replace(new, line=old.line) for new, old in zip(documents, as_written, strict=True)]
    return plain, documents, secrets


def decrypted_object(manifest: Manifest, rendering: Rendering) -> tuple[Manifest, set[str]]:
    """Decrypts a built object as Flux does: by its own `sops` block, or else each whole file in a Secret's data.

    An App with no `decryption` applies any other kind as it is, since an operator may be meant to decrypt it.
    """
    body, where, secrets = manifest.body, f"{manifest.origin}: {_title(manifest.body)}", set[str]()
    if str(dig(body, "metadata", "annotations", _DECRYPT)).lower() == "disabled":
        return manifest, secrets
    is_secret = group_kind_of(body) == SECRET
    if dig(body, "sops", "mac") and (is_secret or rendering.app.spec.decryption):
        plain = run_sops(where, orjson.dumps(without_cloud_keys(body, rendering)), "json", rendering)
        [document] = _parse_aside(manifest.origin, plain, rendering)
        return replace(manifest, body=document.value), set(_secrets_of(body, document.value))
    if is_secret and _is_encrypted(body):
        raise BuildError(f"{where} is encrypted with SOPS, but has no sops block of its own")
    if is_secret and rendering.app.spec.decryption and isinstance(data := body.get("data"), dict):
        for key, value in data.items():
            try:
                content = base64.b64decode(value)
            except (ValueError, TypeError):
                continue
            if _CHECKSUM.search(content):
                plain, found = decrypted(f"{where}: {key}", content, rendering)
                data[key] = base64.b64encode(plain).decode()
                secrets.update(secret for secret in found if not is_commonplace(secret))
    return manifest, secrets


def refuse_ciphertext(where: str, value: Any) -> None:
    """Raises BuildError if a document that will not be decrypted any further is still encrypted."""
    if _is_encrypted(value):
        cause = "only whole files of manifests, patches, values or generator data, with their sops block, are decrypted"
        raise BuildError(f"{where}: {_title(value)} is encrypted with SOPS, but {cause}")


def _parse_aside(path: str, data: bytes, rendering: Rendering) -> list[Document]:
    with rendering.budget.aside() as budget:
        return parse(path, data, budget)


def _decrypt(path: str, data: bytes, rendering: Rendering) -> Decrypted:
    try:
        text = decode_text(data)
    except YamlError as error:
        if _ENCRYPTED_LINE.search(data.decode(errors="replace")):
            raise unreadable(path, error) from None
        return data, frozenset()
    for form, marker in _FLAT_FORMATS.items():
        if marker.search(text):
            return _decrypt_flat(path, text, form, rendering)
    try:
        documents = _parse_aside(path, data, rendering)
    except BuildError as error:
        if _ENCRYPTED_LINE.search(text):
            raise BuildError(f"{error.message} (the file is encrypted with SOPS)", reason=error.reason) from None
        return data, frozenset()
    for document in documents:
        if _checksum(document) is None and _holds_ciphertext(document.value):
            raise BuildError(f"{_place(path, document)} is encrypted with SOPS, but has no sops block of its own")
    if not any(map(_checksum, documents)):
        if _ENCRYPTED_LINE.search(text) and not any(isinstance(document.value, dict) for document in documents):
            cause = "its sops entries are missing or damaged"
            raise BuildError(f"{shown(path)}: the file is encrypted with SOPS, but {cause}")
        return data, frozenset()
    if text.lstrip().startswith("{"):
        return _decrypt_json(path, documents, rendering)
    return _decrypt_yaml(path, text, documents, rendering)


def _decrypt_flat(path: str, text: str, form: str, rendering: Rendering) -> Decrypted:
    """Decrypts a dotenv or INI file."""
    # Spaces at the end of a line count only in a variable that is not encrypted.
    lines = [
        line if form == "dotenv" and "=" in line and not _SOPS_OWN_LINE.search(line) else line.rstrip()
        for line in text.split("\n")
    ]
    lines = lines_without_cloud_keys(lines, form, rendering)
    plain = run_sops(f"{shown(path)}: the file", "\n".join(lines).encode(), form, rendering)
    encrypted = {name for name, value in _assignments(lines) if value.startswith(_CIPHERTEXT)}
    pairs = _assignments(plain.decode(errors="replace").split("\n"))
    found = [(name, piece) for name, value in pairs if name in encrypted for piece in (value, value.strip("\"'"))]
    return plain, frozenset(_secret(name, value) for name, value in found if value)


def _assignments(lines: list[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        name, _, value = line.partition("=")
        yield name.strip(), value.strip()


def _decrypt_json(path: str, documents: list[Document], rendering: Rendering) -> Decrypted:
    parts, secrets = [], set[str]()
    for document in documents:
        value = document.value
        if _checksum(document) is None:
            parts.append(orjson.dumps(value))
            continue
        # sops wraps a file of any other type in JSON.
        is_wrapped = value.keys() == {"data", "sops"} and isinstance(value["data"], str)
        form = "binary" if is_wrapped and not path.lower().endswith(".json") else "json"
        given = orjson.dumps(without_cloud_keys(value, rendering))
        plain = run_sops(_place(path, document), given, form, rendering)
        parts.append(plain)
        if form == "binary":
            secrets.update(_secrets_in_file(plain.decode(errors="replace")))
        else:
            secrets.update(_secrets(path, [document], plain, rendering))
    return b"\n".join(parts), frozenset(secrets)


def _secrets_in_file(text: str) -> Iterator[str]:
    """Yields the whole text and each assigned value, since the file may be read as variables or Helm values."""
    yield text
    for line in text.splitlines():
        if match := re.fullmatch(r"\s*([\w.-]+)\s*(?:=|: )\s*(\S.*?)\s*", line):
            yield _secret(match[1], match[2].strip("\"'"))


def _decrypt_yaml(path: str, text: str, documents: list[Document], rendering: Rendering) -> Decrypted:
    """Decrypts each run of documents that share a checksum, which means that they were encrypted together.

    A file may join several such runs, and plain documents too.
    """
    parts, secrets = list[bytes](), set[str]()
    for checksum, run in itertools.groupby(_with_texts(text, documents), key=lambda pair: _checksum(pair[0])):
        members, texts = zip(*run, strict=True)
        part = "".join(texts).encode()
        if checksum is not None:
            if key_secret(rendering):
                kept = [without_cloud_keys(member.value, rendering) for member in members]
                if any(member.duplicates or member.value != value for member, value in zip(members, kept, strict=True)):
                    part = write_documents(kept).encode()
            part = run_sops(_place(path, members[0]), part, "yaml", rendering)
            secrets.update(_secrets(path, list(members), part, rendering))
        parts.append(b"---\n" + part if parts and not part.startswith(b"---") else part)
    return b"".join(parts), frozenset(secrets)


def _with_texts(text: str, documents: list[Document]) -> Iterator[tuple[Document, str]]:
    """Pairs each document with its text. Empty documents are left out."""
    ahead, end = documents[::-1], 1
    for piece in _DOCUMENT_START.split(text if text.endswith("\n") else text + "\n"):
        end += piece.count("\n")
        while ahead and ahead[-1].line < end:
            yield ahead.pop(), piece
            piece = ""


def _secrets(path: str, encrypted: list[Document], plain: bytes, rendering: Rendering) -> Iterator[str]:
    """Yields the values to mask, found by comparing the documents before and after decryption."""
    documents = _parse_aside(path, plain, rendering)
    if len(documents) != len(encrypted):
        raise BuildError(f"{_place(path, encrypted[0])} is encrypted with SOPS together with an empty document")
    for before, after in zip(encrypted, documents, strict=True):
        yield from _secrets_of(before.value, after.value)


def _secrets_of(before: Any, after: Any) -> Iterator[str]:
    is_object = all(isinstance(dig(after, name), str) for name in ("apiVersion", "kind"))
    is_secret = is_object and group_kind_of(after) == SECRET
    for steps, value in _revealed(before, after, ()):
        if not is_object:
            yield value  # A chart may put it in a field of any name.
        elif steps not in _IDENTITY and not (is_secret and steps == ("type",)):
            yield _secret(steps[-1], value)
            if steps[0] == "data" and is_secret:
                with contextlib.suppress(ValueError):
                    yield _secret(steps[-1], base64.b64decode(value).decode())


def _revealed(before: Any, after: Any, steps: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields the path and the plain text of each value that decryption changed."""
    if isinstance(after, dict):
        for key, item in after.items():
            yield from _revealed(before.get(key) if isinstance(before, dict) else None, item, (*steps, key))
    elif isinstance(after, list):
        # sops stores a list's comments as items.
        items = [item for item in before or () if not str(item).endswith("type:comment]")]
        for index, item in enumerate(after):
            yield from _revealed(items[index] if index < len(items) else None, item, steps)
    elif after != before and after not in (None, ""):
        yield steps, spelled(after)


def _secret(field: str, value: str) -> str:
    """Marks a commonplace value to be masked only in a field of this name."""
    return FieldSecret(value, field) if is_commonplace(value) else value


def _checksum(document: Document) -> str | None:
    checksum = dig(document.value, "sops", "mac")
    return None if checksum is None else str(checksum)


def _place(path: str, document: Document) -> str:
    return f"{shown(path)}:{document.line}: {_title(document.value)}"


def _title(value: Any) -> str:
    """Names the object for a message, unless its name is encrypted too."""
    names = dig(value, "kind"), dig(value, "metadata", "name")
    readable = all(isinstance(name, str) and not name.startswith(_CIPHERTEXT) for name in names)
    return "/".join(names) if readable else "the document"


def _holds_ciphertext(value: Any) -> bool:
    return any(text.startswith(f"{_CIPHERTEXT}data:") for text in texts_in(value))


def _is_encrypted(value: object) -> bool:
    if dig(value, "sops", "mac") is not None:
        return True
    if is_list(value) and isinstance(items := dig(value, "items"), list):
        return any(map(_is_encrypted, items))
    if dig(value, "kind") != "Secret":
        return False
    # A Secret may have lost its `sops` block and still hold ciphertext.
    sections = (dig(value, "data"), dig(value, "stringData"))
    return any(
        str(item).startswith(_CIPHERTEXT) for data in sections if isinstance(data, dict) for item in data.values()
    )
