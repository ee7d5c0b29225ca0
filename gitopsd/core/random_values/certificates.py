"""Decides which generated certificates and keys must be replaced together, and replaces as few as it can."""

import base64
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class _Block(NamedTuple):
    """One PEM certificate or private key."""

    public_key: bytes
    certificate: Any = None
    private_key: Any = None
    claims: object = None
    """What the chart asked of a certificate: its subject, issuer, alternative names and days of validity."""


class Certificates:
    """The certificates and keys among a build's random values, each known by its freshly rendered text."""

    def __init__(self, live_by_fresh: Mapping[str, str | None]) -> None:
        self._fresh = {text: block for text in live_by_fresh if (block := _parsed(text))}
        self._live = {text: _parsed(live_by_fresh[text] or "") for text in self._fresh}
        self._unchanged = {text for text in self._fresh if text == live_by_fresh[text]}

    def outdated(self) -> set[str]:
        """Returns those that have no live version, or one with other claims."""
        return {text for text, live in self._live.items() if live is None or live.claims != self._fresh[text].claims}

    def going_with(self, replaced: Iterable[str]) -> set[str]:
        """Returns these, and all that must be replaced with them.

        A certificate goes with its key, and with its issuer. The issuer goes with it unless it can sign the new one.
        """
        found = {text for text in replaced if text in self._fresh}
        while True:
            keys = {self._fresh[text].public_key for text in found}
            more = {text for text, block in self._fresh.items() if block.public_key in keys}
            for text in self._fresh if found else ():
                if (issuer := self._issuer_of(text)) is None:
                    continue
                if issuer in found:
                    more.add(text)
                elif text in found and issuer not in self._unchanged and self._signer_of(text, issuer) is None:
                    more.add(issuer)
            if more <= found:
                return found
            found |= more

    def replacement(self, fresh: str, replaced: set[str]) -> str:
        """Returns the fresh text, signed by the live issuer if that stays."""
        issuer = self._issuer_of(fresh)
        if issuer is None or issuer in replaced or issuer in self._unchanged:
            return fresh
        authority = self._live[issuer]
        assert authority is not None
        return _signed_anew(self._fresh[fresh].certificate, authority.certificate, self._signer_of(fresh, issuer))

    def _issuer_of(self, text: str) -> str | None:
        from cryptography.exceptions import InvalidSignature

        certificate = self._fresh[text].certificate
        for other, block in self._fresh.items() if certificate else ():
            if block.certificate and block.certificate != certificate:
                with contextlib.suppress(ValueError, TypeError, InvalidSignature):
                    certificate.verify_directly_issued_by(block.certificate)
                    return other
        return None

    def _signer_of(self, text: str, issuer: str) -> Any:
        """Returns the live issuer's private key, if there is one and the certificate is in plain PEM."""
        authority = self._live[issuer]
        if authority is None or authority.certificate is None or _pem(self._fresh[text].certificate) != text:
            return None
        keys = (block for block in self._live.values() if block and block.private_key)
        return next((key.private_key for key in keys if key.public_key == authority.public_key), None)


def _parsed(text: str) -> _Block | None:
    """Returns None unless the text is a certificate or a private key in PEM, plain or in base64."""
    data = text.encode()
    if text.startswith("LS0tLS1CRUdJTi"):  # "-----BEGIN" in base64
        with contextlib.suppress(ValueError):
            data = base64.b64decode(text + "==")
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
            return _Block(key.public_key().public_bytes(*spelling), private_key=key)
        certificate = x509.load_pem_x509_certificate(data)
        values = (extension.value for extension in certificate.extensions)
        names = frozenset(name for value in values if isinstance(value, x509.SubjectAlternativeName) for name in value)
        days = round((certificate.not_valid_after_utc - certificate.not_valid_before_utc).total_seconds() / 86400)
        claims = (certificate.subject, certificate.issuer, names, days)
        return _Block(certificate.public_key().public_bytes(*spelling), certificate, claims=claims)
    return None


def _pem(certificate: Any) -> str:
    from cryptography.hazmat.primitives import serialization

    return str(certificate.public_bytes(serialization.Encoding.PEM).decode().strip())


def _signed_anew(certificate: Any, authority: Any, key: Any) -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ed25519

    builder = x509.CertificateBuilder(
        authority.subject,
        certificate.subject,
        certificate.public_key(),
        x509.random_serial_number(),
        certificate.not_valid_before_utc,
        certificate.not_valid_after_utc,
    )
    for extension in certificate.extensions:
        if not isinstance(extension.value, x509.AuthorityKeyIdentifier):
            builder = builder.add_extension(extension.value, extension.critical)
    for extension in authority.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            identifier = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
            builder = builder.add_extension(identifier, critical=False)
    return _pem(builder.sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()))
