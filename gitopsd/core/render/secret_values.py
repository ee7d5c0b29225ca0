"""Collects the values of an App's own Secrets, so that they are masked in its other objects too, also once replaced."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import orjson

from gitopsd.core.masking import FieldSecret, Mask, SecretDigest, Secrets, StoredValue, is_commonplace, is_ordinary
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import SECRET
from gitopsd.core.render.desired import DesiredSet

_FORMER_KEPT = 200
_SHORTEST = 4
_NONE = "-"
"""Is stored for Secrets with no value worth a digest, so that they are known to have been looked at."""
_CREDENTIAL = r"(?:pass|pwd|secret|token|key|auth|credential|(?<![a-z])(?:pw|pin)(?![a-z]))"
_NAMES_A_CREDENTIAL = re.compile(_CREDENTIAL, re.I)
_CREDENTIALS_IN_A_TEXT = (
    re.compile(rf"""{_CREDENTIAL}(?:word|phrase|wd)?["']?[ \t]*[:=][ \t]*["']?([^\s"',;]+)""", re.I),
    re.compile(r"://[^\s:/@]*:([^\s@]+)@"),
)


def with_secret_values(desired: DesiredSet) -> DesiredSet:
    """Adds to the build's secrets what its Secrets hold, except for what would hide more than it protects."""
    everything = [*desired.objects.values(), *desired.hooks.values()]
    secrets = (item.body() for item in everything if item.id.group_kind == SECRET)
    found = {pair for body in secrets for key, value in body.get("data", {}).items() for pair in _values(key, value)}
    if not found:
        return desired
    names = "\n".join(name for item in everything for name in (item.id.namespace, item.id.name))
    in_the_open = [item.encoded for item in everything if item.id.group_kind != SECRET]

    def is_worth_masking(value: str, is_credential: bool) -> bool:
        if len(value) < _SHORTEST or is_commonplace(value) or value in names:
            return False
        if not is_ordinary(value):
            return True
        word = value.encode()
        return is_credential and not any(word in encoded for encoded in in_the_open)

    values = {StoredValue(value) for value, is_credential in found if is_worth_masking(value, is_credential)}
    return replace(desired, secrets=desired.secrets | values)


def _values(key: str, encoded: str) -> Iterator[tuple[str, bool]]:
    """Yields a key's value and the credentials inside it, each with whether its name says that it is one."""
    try:
        text = base64.b64decode(encoded).decode().strip()
    except ValueError:
        yield encoded, True
        return
    yield text, _NAMES_A_CREDENTIAL.search(key) is not None
    for pattern in _CREDENTIALS_IN_A_TEXT:
        yield from ((inner, True) for inner in pattern.findall(text))


def secrets_within(secrets: frozenset[str], value: Any) -> frozenset[str]:
    """Returns those of the secret values that a JSON value has."""
    encoded = orjson.dumps(value)
    texts = ((secret, secret.field if isinstance(secret, FieldSecret) else str(secret)) for secret in secrets if secret)
    return frozenset(secret for secret, text in texts if orjson.dumps(text)[1:-1] in encoded)


def digests_to_store(desired: DesiredSet, stored: Sequence[str], digest: Digester) -> tuple[str, ...]:
    """Returns the digests of a build's secret values, and then those of the latest values that it no longer has."""
    current = _digests_of(desired.secrets, digest)
    former = [one for one in stored if one not in current and one != _NONE]
    has_secrets = any(object_id.group_kind == SECRET for object_id in desired.objects)
    return (*sorted(current), *former[:_FORMER_KEPT]) or ((_NONE,) if has_secrets else ())


def with_remembered(secrets: frozenset[str], stored: Sequence[str], digest: Digester) -> Secrets:
    """Adds the values that are known only by their stored digests."""
    known = {_NONE, *_digests_of(secrets, digest)}
    return Secrets([*secrets, *(SecretDigest(one, digest) for one in stored if one not in known)])


def mask_for_statuses(desired: DesiredSet | None, stored: Sequence[str], digest: Digester) -> Mask:
    """Goes by digests alone, so that it needs no build, and leaves the ordinary words of our own messages."""
    digests = stored if desired is None else digests_to_store(desired, stored, digest)
    return Mask(secrets=with_remembered(frozenset(), digests, digest))


def _digests_of(secrets: frozenset[str], digest: Digester) -> set[str]:
    values = (one.strip() for one in secrets if not isinstance(one, FieldSecret | SecretDigest))
    return {SecretDigest.of(value, digest) for value in values if not is_ordinary(value)}
