"""Has the cosign program judge a keyless signature: its certificate's chain and identity, and the logs' receipts.

cosign is handed files, and so neither reaches the registry nor sees a login. Unless it is given a trusted root, it
fetches that of the public Sigstore.
"""

import base64
import hashlib
import json
import os
import ssl
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from gitopsd import process
from gitopsd.core.errors import ProgramError, SourceError
from gitopsd.core.limits import MIB
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.oci import OidcIdentity
from gitopsd.source.oci.signatures import Signature

_PASSED_ON = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR")
_running = threading.Lock()
"""The runs share one cache of the public trusted root, and each takes tens of megabytes."""


def objection(
    signature: Signature,
    digest: str,
    identity: OidcIdentity,
    trusted_root: bytes,
    cache_dir: Path,
    seconds_left: Callable[[], float],
) -> str | None:
    """Returns None if this identity made the signature, and otherwise cosign's reason."""
    if (bundle := signature.bundle or _bundle_of(signature)) is None:
        return "its signature lacks a certificate, or the receipt of a transparency log"
    # A statement lists the artifact's digest. The older kind is a signature of the message, which names the artifact.
    signed = digest if signature.bundle else f"sha256:{hashlib.sha256(signature.message).hexdigest()}"
    if not _running.acquire(timeout=seconds_left()):
        raise TimeoutError
    try:
        with tempfile.TemporaryDirectory(prefix="gitopsd-") as name:
            directory = Path(name)
            argv = [process.find_program("cosign", "keyless verification needs it", seconds_left())]
            (directory / "bundle.json").write_text(json.dumps(bundle))
            argv += ["verify-blob", signed, "--bundle=bundle.json"]
            argv.append(f"--certificate-oidc-issuer-regexp={identity.issuer or '.*'}")
            argv.append(f"--certificate-identity-regexp={identity.subject or '.*'}")
            if trusted_root:
                (directory / "trusted_root.json").write_bytes(trusted_root)
                argv.append("--trusted-root=trusted_root.json")
            env = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
            env |= {"HOME": name, "TUF_ROOT": str(cache_dir.absolute() / "sigstore")}
            finished = process.run(argv, env=env, cwd=directory, timeout=seconds_left(), max_output=4 * MIB)
    except ProgramError as error:
        raise SourceError(error.message, reason=error.reason) from None
    except TimeoutError:
        raise
    except OSError as error:
        raise SourceError(f"cannot write a temporary file: {error.strerror}") from None
    finally:
        _running.release()
    if finished.status == 0:
        return None
    if not trusted_root and "trusted root is required" in finished.stderr:
        return "cosign cannot fetch the public Sigstore's trusted root; let it out, or give a trustedRootSecretRef"
    said = finished.stderr.rpartition("error during command execution:")[2]
    return " ".join(said.split())[:500] or f"cosign ended with status {finished.status}"


def _bundle_of(signature: Signature) -> Json | None:
    """Puts a signature of the older kind into a bundle, since only for those does cosign take a trusted root.

    Returns None if it lacks a certificate or a log's receipt.
    """
    annotations = signature.annotations or {}
    try:
        certificate = ssl.PEM_cert_to_DER_cert(annotations["dev.sigstore.cosign/certificate"])
        receipt = json.loads(annotations["dev.sigstore.cosign/bundle"])
        entry = receipt["Payload"]
        logged = json.loads(base64.b64decode(entry["body"]))
        log_entry = {
            "logIndex": entry["logIndex"],
            "logId": {"keyId": _encoded(bytes.fromhex(entry["logID"]))},
            "kindVersion": {"kind": logged["kind"], "version": logged["apiVersion"]},
            "integratedTime": entry["integratedTime"],
            "inclusionPromise": {"signedEntryTimestamp": receipt["SignedEntryTimestamp"]},
            "canonicalizedBody": entry["body"],
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    chain = {"certificates": [{"rawBytes": _encoded(certificate)}]}
    digest = {"algorithm": "SHA2_256", "digest": _encoded(hashlib.sha256(signature.message).digest())}
    return {
        "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
        "verificationMaterial": {"x509CertificateChain": chain, "tlogEntries": [log_entry]},
        "messageSignature": {"messageDigest": digest, "signature": _encoded(signature.value)},
    }


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
