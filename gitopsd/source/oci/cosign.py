"""Verifies that a trusted signer has signed a manifest with cosign. It serves OCI artifacts and charts alike.

As in Flux, a signature by a key needs no entry in a transparency log, and one good signature is enough.
"""

import contextlib
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from gitopsd.core.errors import ClusterError, SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.spec.oci import CosignVerify, OidcIdentity
from gitopsd.source.oci import keyless
from gitopsd.source.oci.client import Registry
from gitopsd.source.oci.signatures import Signature, signatures_of
from gitopsd.source.packs import Packs

_TRUSTED_ROOT = "trusted_root.json"
_PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey | ed25519.Ed25519PublicKey
_ReadSecret = Callable[[str], Mapping[str, bytes] | None]
"""Gives the data of a Secret by its name, or None if there is none."""


class Signer(NamedTuple):
    """A public key in PEM, or else an identity under a trusted root, where b"" is the public Sigstore's."""

    key: bytes = b""
    identity: OidcIdentity | None = None
    trusted_root: bytes = b""

    @property
    def fingerprint(self) -> str:
        identity = self.identity and (self.identity.issuer, self.identity.subject)
        return hashlib.sha256(ascii((self.key, identity, self.trusted_root)).encode()).hexdigest()


class Verifier:
    """Checks the digests of one repository. The disk cache remembers who was found to have signed which."""

    def __init__(self, verify: CosignVerify, read_secret: _ReadSecret, cache_dir: Path, *scope: object) -> None:
        """`scope` is as for `Packs`, and must name the repository."""
        self._verify, self._read_secret, self._cache_dir = verify, read_secret, cache_dir
        self._verdicts = Packs(cache_dir, "verified", *scope)
        """Has an empty pack for each digest and signer that go together."""
        self._last_signers: list[Signer] | None = None

    def signers(self, *, or_last_read: bool = False) -> list[Signer]:
        """Returns whom `verify` trusts now. With `or_last_read`, the previous ones serve if the API server is down."""
        try:
            signers = self._last_signers = _signers_of(self._verify, self._read_secret)
        except ClusterError:
            if not or_last_read or (last := self._last_signers) is None:
                raise
            return last
        except SourceError:
            self._last_signers = None
            raise
        return signers

    def is_verified(self, digest: str, signers: Sequence[Signer]) -> bool:
        """Asks only the cache."""
        return any(self._verdicts.find(f"{digest} {signer.fingerprint}") for signer in signers)

    def check(self, registry: Registry, digest: str, signers: Sequence[Signer]) -> None:
        """Raises unless one of them signed the manifest or index with this digest. Call it inside the client's `run`.

        What is then built must be fetched by that digest, since a tag may move meanwhile.
        """
        if not self.is_verified(digest, signers):
            signer = _signer_of(registry, digest, signers, self._cache_dir)
            self._verdicts.add(f"{digest} {signer.fingerprint}", RevisionInfo(digest), ())


def _signers_of(verify: CosignVerify, read: _ReadSecret) -> list[Signer]:
    def data_of(name: str) -> Mapping[str, bytes]:
        if (data := read(name)) is None:
            raise _unverified(f"the Secret {name} does not exist")
        return data

    if verify.secret_ref is None:
        root, reference = b"", verify.trusted_root_secret_ref
        if reference and not (root := data_of(reference.name).get(_TRUSTED_ROOT, b"")):
            raise _unverified(f"the Secret {reference.name} needs the key {_TRUSTED_ROOT}")
        return [Signer(identity=identity, trusted_root=root) for identity in verify.match_oidc_identity]
    secret = verify.secret_ref.name
    keys = {name: pem for name, pem in sorted(data_of(secret).items()) if name.endswith(".pub")}
    if not keys:
        raise _unverified(f"the Secret {secret} has no key whose name ends in .pub")
    for name, pem in keys.items():
        if _public_key(pem) is None:
            raise _unverified(f"the Secret {secret} has no ECDSA, RSA or Ed25519 public key in PEM under {name}")
    return [Signer(pem) for pem in keys.values()]


def _signer_of(registry: Registry, digest: str, signers: Sequence[Signer], cache_dir: Path) -> Signer:
    cause = "it has no cosign signature"
    for signature in signatures_of(registry, digest):
        for signer in signers:
            if signer.identity is None:
                objection = None if _is_made_by(signer.key, signature) else "no trusted key has signed it"
            else:
                objection = keyless.objection(
                    signature, digest, signer.identity, signer.trusted_root, cache_dir, registry.client.seconds_left
                )
            if objection is None:
                return signer
            cause = objection
    raise _unverified(f"{digest} is not verified: {cause}")


def _public_key(pem: bytes) -> _PublicKey | None:
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_pem_public_key(pem), _PublicKey):
            return key
    return None


def _is_made_by(pem: bytes, signature: Signature) -> bool:
    key = _public_key(pem)
    try:
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature.value, signature.message, ec.ECDSA(hashes.SHA256()))
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature.value, signature.message, padding.PKCS1v15(), hashes.SHA256())
        elif key is not None:
            key.verify(signature.value, signature.message)
    except InvalidSignature:
        return False
    return key is not None


def _unverified(message: str) -> SourceError:
    return SourceError(message, reason=Reason.VERIFICATION_FAILED)
