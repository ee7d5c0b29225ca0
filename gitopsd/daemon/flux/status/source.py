"""The status of a resource that became a Source."""

import contextlib
import hashlib

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.render.chart_revision import ChartRevision
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.oci import ORIGIN_REVISION
from gitopsd.daemon.flux.status.common import Subject, artifact_place, condition, refused, with_conditions
from gitopsd.runtime.sources import Sources
from gitopsd.source.composed.driver import ComposedArtifact

_FAILURES = {
    "GitRepository": "GitOperationFailed",
    "OCIRepository": "OCIArtifactPullFailed",
    "Bucket": "BucketOperationFailed",
}
_REASONS = {Reason.AUTHENTICATION_FAILED: "AuthenticationFailed", Reason.VERIFICATION_FAILED: "VerificationError"}


def revision_text(source: Source, revision: RevisionInfo) -> str:
    """Spells a revision as Flux does, such as `main@sha1:HASH`."""
    if source.spec.chart:
        return ChartRevision.parse(revision.id).chart.version
    if source.spec.archive and revision.ref:
        return revision.ref
    ref, commit = source.spec.ref, revision.id.partition("+")[0]  # The commits of its includes follow.
    if ref.name:
        name: str | None = ref.name
    else:
        name = ref.branch if ref.commit else revision.ref if ref.semver else ref.tag or ref.branch
    return f"{name}@" * bool(name) + f"{'sha256' if len(commit) == 64 else 'sha1'}:{commit}"


def revision_of(sources: Sources, source: Source, revision_id: str) -> str:
    """Is like `revision_text`, for any Source and the id of any revision that it has had."""
    if source.spec.compose is None or source.spec.url:
        return revision_text(source, _described(sources, source, revision_id))
    artifact = _composed(sources, source, revision_id)
    if named := _part(sources, source, artifact, source.spec.compose.revision):
        return revision_of(sources, named[0], named[1].id)
    return f"latest@{content_digest(artifact)}" if artifact else ""


def origin_revision_of(sources: Sources, source: Source, revision_id: str) -> str:
    """Returns the commit that an artifact's annotation or a composed Source's `originRevision` names, if any."""
    if source.spec.compose is None:
        return dict(_described(sources, source, revision_id).annotations).get(ORIGIN_REVISION, "")
    named = _part(sources, source, _composed(sources, source, revision_id), source.spec.compose.origin_revision)
    if named is None:
        return ""
    origin, revision = named
    if origin.spec.compose is None and (annotated := dict(revision.annotations).get(ORIGIN_REVISION)):
        return annotated
    return origin_revision_of(sources, origin, revision.id) or revision_of(sources, origin, revision.id)


def content_digest(artifact: Artifact) -> str:
    """Stands for the digest of the archive that Flux would make. It changes when that one does, but is another."""
    root = artifact.entry("")
    return "sha256:" + hashlib.sha256((root.digest if root else "").encode()).hexdigest()


def _described(sources: Sources, source: Source, revision_id: str) -> RevisionInfo:
    state = sources.known(source.key)
    known = (*([state.artifact.revision] if state.artifact else []), *state.recent) if state else ()
    return next((one for one in known if one.id == revision_id), RevisionInfo(revision_id))


def _composed(sources: Sources, source: Source, revision_id: str) -> ComposedArtifact | None:
    state, found = sources.known(source.key), None
    if state is not None:
        with contextlib.suppress(GitopsdError):
            is_head = state.artifact is not None and state.artifact.revision.id == revision_id
            found = state.artifact if is_head else state.driver.cached(revision_id)
    return found if isinstance(found, ComposedArtifact) else None


def _part(
    sources: Sources, source: Source, artifact: ComposedArtifact | None, alias: str | None
) -> tuple[Source, RevisionInfo] | None:
    """Returns the input that `@ALIAS` names, and the revision of it that went into the artifact."""
    for one in source.spec.compose.sources if source.spec.compose and artifact else ():
        key = source.key_of(one)
        if f"@{one.alias}" == alias and artifact and key in artifact.parts and (state := sources.known(key)):
            return state.source, artifact.parts[key].revision
    return None


def status_of(subject: Subject) -> Json | None:
    ready, source = subject.ready, subject.document
    if subject.resource.is_suspended:
        return subject.before | {"observedGeneration": subject.generation}
    if ready is None:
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
    """While the revision is the one that Flux stored, its entry stays."""
    revision, known = revision_text(source, artifact.revision), subject.before.get("artifact") or {}
    # The cache does not say by which tag a commit was found.
    if known.get("revision") == revision or (
        source.spec.ref.semver and known.get("revision", "").endswith(f"@{revision}")
    ):
        return known
    return {
        "revision": revision,
        "digest": f"sha256:{hashlib.sha256(revision.encode()).hexdigest()}",
        "lastUpdateTime": subject.now,
        **artifact_place(subject, f"{artifact.revision.id}.tar.gz"),
    }
