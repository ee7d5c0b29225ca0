"""Finds what cosign has stored beside an artifact. Nothing here says that a signature is good, or whose it is."""

import base64
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from gitopsd.core.errors import SourceError
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.reason import Reason
from gitopsd.source.http import body_of
from gitopsd.source.oci.client import Registry, list_in, parse_json

_SIGNATURE = "dev.cosignproject.cosign/signature"
_BUNDLE = "application/vnd.dev.sigstore.bundle"
_STATEMENT = "application/vnd.in-toto+json"
_MAX_SIGNATURES = 100


class Signature(NamedTuple):
    message: bytes
    """What was signed. It names the artifact's digest."""
    value: bytes
    bundle: Json | None = None
    """The Sigstore bundle that it came in, which is how cosign 3 stores a signature."""
    annotations: Json | None = None
    """Otherwise, those of its layer under the tag `sha256-….sig`. They have a keyless signature's certificate."""


def signatures_of(registry: Registry, digest: str) -> Iterator[Signature]:
    """Yields those that are about this digest. As in cosign and Flux, the older kind counts only if there is no bundle.

    Unlike Flux, it passes over a signature of the older kind that was made for another artifact and copied here.
    """
    has_bundle = False
    for referrer in _limited(registry.referrers(digest)):
        if (response := registry.manifest(referrer)).status == 404:
            continue
        layers = list_in(body_of(response), "layers")
        if len(layers) == 1 and str(dig(layers[0], "mediaType")).startswith(_BUNDLE):
            has_bundle = True
            if signature := _from_bundle(registry.blob(str(dig(layers[0], "digest"))), digest):
                yield signature
    if has_bundle or (response := registry.manifest(f"{digest.replace(':', '-')}.sig")).status == 404:
        return
    for layer in _limited(list_in(body_of(response), "layers")):
        if signature := _from_layer(layer, registry.blob(str(dig(layer, "digest"))), digest):
            yield signature


def _from_bundle(text: bytes, digest: str) -> Signature | None:
    """A bundle has a DSSE envelope around an in-toto statement, whose subjects are what it vouches for."""
    with contextlib.suppress(SourceError, ValueError, LookupError, TypeError):
        bundle = parse_json(text)
        envelope = bundle["dsseEnvelope"]
        payload, [signature] = base64.b64decode(envelope["payload"]), envelope["signatures"]
        subjects = [f"sha256:{dig(subject, 'digest', 'sha256')}" for subject in list_in(payload, "subject")]
        if envelope["payloadType"] == _STATEMENT and digest in subjects:
            message = b"DSSEv1 %d %s %d %s" % (len(_STATEMENT), _STATEMENT.encode(), len(payload), payload)
            # cosign reads a file with other keys as a bundle of an earlier design, which may bring a key of its own.
            known = {key: bundle[key] for key in ("mediaType", "verificationMaterial", "dsseEnvelope")}
            return Signature(message, base64.b64decode(signature["sig"]), bundle=known)
    return None


def _from_layer(layer: Any, payload: bytes, digest: str) -> Signature | None:
    with contextlib.suppress(SourceError, ValueError, LookupError, TypeError):
        if parse_json(payload)["critical"]["image"]["docker-manifest-digest"] == digest:
            annotations = layer["annotations"]
            return Signature(payload, base64.b64decode(annotations[_SIGNATURE]), annotations=annotations)
    return None


def _limited(items: list[Any]) -> list[Any]:
    if len(items) > _MAX_SIGNATURES:
        message = f"more than the limit of {_MAX_SIGNATURES} signatures and other things are attached to it"
        raise SourceError(message, reason=Reason.LIMIT_EXCEEDED)
    return items
