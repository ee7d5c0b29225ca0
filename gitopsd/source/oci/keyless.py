"""Has the cosign program judge a keyless signature: its certificate's chain and identity, and the logs' receipts.

cosign is handed files, and so neither reaches the registry nor sees a login. Unless it is given a trusted root, it
fetches that of the public Sigstore.
"""

import hashlib
import json
import os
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

_LOG_RECEIPT = "dev.sigstore.cosign/bundle"
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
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
    if signature.bundle is None and _LOG_RECEIPT not in (signature.annotations or {}):
        return "the signature carries no receipt of a transparency log"
    if not _running.acquire(timeout=seconds_left()):
        raise TimeoutError
    try:
        with tempfile.TemporaryDirectory(prefix="gitopsd-") as name:
            directory = Path(name)
            argv = [process.find_program("cosign", "keyless verification needs it", seconds_left())]
            argv += _prepare(signature, digest, directory)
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
    said = finished.stderr.rpartition("error during command execution:")[2]
    return " ".join(said.split())[:500] or f"cosign ended with status {finished.status}"


def _prepare(signature: Signature, digest: str, directory: Path) -> list[str]:
    """Writes the signature's files, and returns the arguments that verify it."""
    if signature.bundle is not None:
        (directory / "bundle.json").write_text(json.dumps(signature.bundle))
        return ["verify-blob", digest, "--bundle=bundle.json"]

    def stored(media_type: str, content: bytes) -> Json:
        digits = hashlib.sha256(content).hexdigest()
        (directory / "blobs/sha256" / digits).write_bytes(content)
        return {"mediaType": media_type, "digest": f"sha256:{digits}", "size": len(content)}

    # Only `verify` takes a trusted root for the older kind, and it wants the layout that `cosign save` writes. The
    # signature's manifest stands in for the artifact there, as the digest in the message has been compared already.
    (directory / "blobs/sha256").mkdir(parents=True)
    layer = stored("application/vnd.dev.cosign.simplesigning.v1+json", signature.message)
    config = stored("application/vnd.oci.image.config.v1+json", b"{}")
    layers = [layer | {"annotations": signature.annotations}]
    manifest = stored(_MANIFEST, json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode())
    listed = [manifest | {"annotations": {"kind": f"dev.cosignproject.cosign/{kind}"}} for kind in ("image", "sigs")]
    (directory / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": listed}))
    return ["verify", "--local-image", ".", "--check-claims=false"]
