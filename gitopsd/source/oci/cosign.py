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

from gitopsd.core.errors import SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.spec.oci import CosignVerify, OidcIdentity
from gitopsd.source.oci import keyless
from gitopsd.source.oci.client import Registry
from gitopsd.source.oci.signatures import Signature, signatures_of

_TRUSTED_ROOT = "trusted_root.json"
_PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey | ed25519.Ed25519PublicKey


class Signer(NamedTuple):
    """A public key in PEM, or else an identity under a trusted root, where b"" is the public Sigstore's."""

    key: bytes = b""
    identity: OidcIdentity | None = None
    trusted_root: bytes = b""

    @property
    def fingerprint(self) -> str:
        identity = self.identity and (self.identity.issuer, self.identity.subject)
        return hashlib.sha256(ascii((self.key, identity, self.trusted_root)).encode()).hexdigest()


def signers_of(verify: CosignVerify, read: Callable[[str], Mapping[str, bytes] | None]) -> list[Signer]:
    """Returns whom `verify` trusts. `read` gives the data of a Secret by its name, or None if there is none."""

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


def verify_signature(registry: Registry, digest: str, signers: Sequence[Signer], cache_dir: Path) -> Signer:
    """Returns the one who signed the manifest or index with this digest, or raises. Call it inside the client's `run`.

    What is then built must be fetched by that digest, since a tag may move meanwhile.
    """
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
