"""Decides which generated certificates and keys must be replaced, and replaces those that belong together at once."""

import base64
import contextlib
from collections.abc import Hashable, Mapping
from typing import NamedTuple


class _Facts(NamedTuple):
    """What matters about one PEM certificate or private key."""

    ties: frozenset[Hashable]
    """Its public key, subject and issuer. Two blocks that share any of these belong to one family."""
    claims: Hashable = None
    """What the chart asked of a certificate: its subject, issuer, alternative names and days of validity."""


def outdated(live_by_fresh: Mapping[str, str | None]) -> set[str]:
    """Takes each freshly rendered text with its live counterpart, and returns the fresh ones that must be used.

    That is a whole family, if one of its members is new or has other claims than the live one.
    """
    facts = {fresh: found for fresh in live_by_fresh if (found := _facts(fresh)) is not None}
    renewed = {
        fresh
        for fresh, found in facts.items()
        if (live := _facts(live_by_fresh[fresh] or "")) is None or live.claims != found.claims
    }
    while True:
        ties = {tie for fresh in renewed for tie in facts[fresh].ties}
        relatives = {fresh for fresh in facts.keys() - renewed if facts[fresh].ties & ties}
        if not relatives:
            return renewed
        renewed |= relatives


def _facts(text: str) -> _Facts | None:
    """Returns None unless the text is a certificate or a private key in PEM, plain or in base64."""
    data = text.encode()
    if text.startswith("LS0tLS1CRUdJTi"):  # "-----BEGIN" in base64
        with contextlib.suppress(ValueError):
            data = base64.b64decode(text)
    if not data.startswith(b"-----BEGIN "):
        return None
    # This import takes several MiB, which most processes never need.
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    spelling = (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if b"PRIVATE KEY" in data[:50]:
            key = serialization.load_pem_private_key(data, None, unsafe_skip_rsa_key_validation=True)
            return _Facts(frozenset({key.public_key().public_bytes(*spelling)}))
        certificate = x509.load_pem_x509_certificate(data)
        values = (extension.value for extension in certificate.extensions)
        names = frozenset(name for value in values if isinstance(value, x509.SubjectAlternativeName) for name in value)
        days = round((certificate.not_valid_after_utc - certificate.not_valid_before_utc).total_seconds() / 86400)
        ties = {certificate.public_key().public_bytes(*spelling), certificate.subject, certificate.issuer}
        return _Facts(frozenset(ties), (certificate.subject, certificate.issuer, names, days))
    return None
