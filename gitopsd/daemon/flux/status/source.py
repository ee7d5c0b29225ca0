"""The status of a resource that became a Source."""

import hashlib

from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.source import Source
from gitopsd.daemon.flux.status.common import Subject, condition, refused, with_conditions

_FAILURES = {
    "GitRepository": "GitOperationFailed",
    "OCIRepository": "OCIArtifactPullFailed",
    "Bucket": "BucketOperationFailed",
}
_REASONS = {Reason.AUTHENTICATION_FAILED: "AuthenticationFailed", Reason.VERIFICATION_FAILED: "VerificationError"}


def revision_text(source: Source, revision: RevisionInfo) -> str:
    """Spells a revision as Flux does, such as `main@sha1:HASH`."""
    ref = source.spec.ref
    name = ref.branch if ref.commit else ref.name or ref.tag or ref.branch
    return f"{name}@sha1:{revision.id}" if name else f"sha1:{revision.id}"


def status_of(subject: Subject) -> Json | None:
    ready, source = subject.ready, subject.document
    if ready is None or subject.resource.is_suspended:
        return None
    if not isinstance(source, Source):
        return refused(subject, ready)
    source_state = subject.services.sources.known(source.key)
    stored, fields = [], {}
    if source_state is not None and (artifact := source_state.artifact) is not None:
        fields["artifact"] = _artifact(subject, source, artifact)
        message = f"stored artifact for revision '{fields['artifact']['revision']}'"
        stored.append(condition("ArtifactInStorage", True, "Succeeded", message))
    if ready.state == "Ready" and stored:
        if source.spec.verify is not None:
            stored.append(condition("SourceVerified", True, "Succeeded", "verified signature of the revision"))
        return with_conditions(subject, stored[0] | {"type": "Ready"}, *stored, is_observed=True) | fields
    reason = _REASONS.get(ready.reason) or _FAILURES.get(subject.resource.id.kind, "Failed")
    if ready.reason is Reason.VERIFICATION_FAILED:
        cause = condition("SourceVerified", False, reason, ready.message)
    else:
        cause = condition("FetchFailed", True, reason, ready.message)
    retrying = condition("Reconciling", True, "ProgressingWithRetry", "building artifact")
    return with_conditions(subject, retrying, condition("Ready", False, reason, ready.message), cause, *stored) | fields


def _artifact(subject: Subject, source: Source, artifact: Artifact) -> Json:
    """We make no archive, so there is no URL. While the revision is the one that Flux stored, its entry stays."""
    revision, known = revision_text(source, artifact.revision), subject.before.get("artifact") or {}
    if known.get("revision") == revision:
        return known
    place = subject.resource.id
    return {
        "revision": revision,
        "digest": f"sha256:{hashlib.sha256(revision.encode()).hexdigest()}",
        "lastUpdateTime": subject.now,
        "path": f"{place.kind.lower()}/{place.namespace}/{place.name}/{artifact.revision.id}.tar.gz",
        "url": "",
    }
