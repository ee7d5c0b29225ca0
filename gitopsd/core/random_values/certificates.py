"""Which generated certificates and keys belong together, and whether one still says what the chart asks for."""

import base64
import contextlib
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple


class _Facts(NamedTuple):
    ties: frozenset[Hashable]
    """Public keys and names. Two blocks that share one are of one family."""
    claims: Hashable = None


def outdated(live_by_fresh: Mapping[str, str | None]) -> set[str]:
    """The fresh texts that must be used, as a member of their family is new or has really changed."""
    facts = {fresh: found for fresh in live_by_fresh if (found := _facts(fresh)) is not None}
    going = {
        fresh
        for fresh, found in facts.items()
        if (live := _facts(live_by_fresh[fresh] or "")) is None or live.claims != found.claims
    }
    while relatives := {fresh for fresh in facts.keys() - going if facts[fresh].ties & _ties(map(facts.get, going))}:
        going |= relatives
    return going


def _ties(members: Iterable[_Facts | None]) -> set[Hashable]:
    return {tie for member in members if member for tie in member.ties}


def _facts(text: str) -> _Facts | None:
    data = text.encode()
    if text.startswith("LS0tLS1CRUdJTi"):  # "-----BEGIN" in base64
        with contextlib.suppress(ValueError):
            data = base64.b64decode(text)
    if not data.startswith(b"-----BEGIN "):
        return None
    # Several MiB that most processes never need.
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    spelling = (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if b"PRIVATE KEY" in data[:50]:
            key = serialization.load_pem_private_key(data, None, unsafe_skip_rsa_key_validation=True)
            return _Facts(frozenset({key.public_key().public_bytes(*spelling)}))
        certificate = x509.load_pem_x509_certificate(data)
        extensions = (extension.value for extension in certificate.extensions)
        names = frozenset(
            name for value in extensions if isinstance(value, x509.SubjectAlternativeName) for name in value
        )
        days = round((certificate.not_valid_after_utc - certificate.not_valid_before_utc).total_seconds() / 86400)
        ties = {certificate.public_key().public_bytes(*spelling), certificate.subject, certificate.issuer}
        return _Facts(frozenset(ties), (certificate.subject, certificate.issuer, names, days))
    return None
