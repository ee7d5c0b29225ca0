"""The statuses of a HelmRepository and a HelmChart."""

from typing import NamedTuple

from gitopsd.core.fleet.conditions import ReadyCondition
from gitopsd.core.objects.identity import Json
from gitopsd.core.reason import Reason
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.chart_revision import FILE, ChartRevision, values_files_of
from gitopsd.core.spec.source import Source
from gitopsd.daemon.flux.status.common import Subject, artifact_place, condition, refused, with_conditions
from gitopsd.daemon.flux.status.source import revision_text

_CHART_FAILURES = {
    Reason.AUTHENTICATION_FAILED: ("FetchFailed", "AuthenticationFailed"),
    Reason.NO_SOURCE: ("FetchFailed", "NoSourceArtifact"),
    Reason.NOT_FOUND: ("FetchFailed", "InvalidChartReference"),
    Reason.VERIFICATION_FAILED: ("BuildFailed", "ChartVerificationError"),
    Reason.BUILD_FAILED: ("BuildFailed", "ChartPackageError"),
    Reason.INVALID_YAML: ("BuildFailed", "ChartPackageError"),
}


class _Stored(NamedTuple):
    """What a status says of the artifact."""

    reason: str
    message: str
    fields: Json
    """A field that is None is removed."""


def repository_status(subject: Subject) -> Json | None:
    ready, source = subject.ready, subject.document
    if subject.resource.is_suspended:
        return None
    if ready is None:
        # A registry has no status. It may have one from before it became one.
        return {} if subject.resource.declared.spec.get("type") == "oci" and subject.before.get("conditions") else None
    if not isinstance(source, Source):
        return refused(subject, ready)
    stored = None
    if (index := _artifact_of(subject, source)) is not None:
        digest = index.revision.id
        artifact = _entry(subject, digest, f"index-{digest.partition(':')[2]}.yaml", {"digest": digest})
        stored = _Stored("Succeeded", f"stored artifact: revision '{digest}'", {"artifact": artifact})
    reason = "AuthenticationFailed" if ready.reason is Reason.AUTHENTICATION_FAILED else "Failed"
    return _status(subject, ready, stored, ("FetchFailed", reason))


def chart_status(subject: Subject) -> Json | None:
    ready, source = subject.ready, subject.document
    if ready is None or subject.resource.is_suspended:
        return None
    if not isinstance(source, Source):
        if ready.reason is Reason.NO_SOURCE:
            missing = ready._replace(message=f"failed to get source: {ready.message}")
            return _status(subject, missing, None, ("FetchFailed", "SourceUnavailable"))
        return refused(subject, ready)
    package = _artifact_of(subject, source)
    stored = _stored_chart(subject, source, package) if package else None
    verified = []
    if source.spec.chart and source.spec.chart.verify:
        if ready.reason is Reason.VERIFICATION_FAILED:
            verified.append(condition("SourceVerified", False, "VerificationError", ready.message))
        elif stored and ready.state == "Ready":
            message = f"verified signature of version {stored.fields['artifact']['revision']}"
            verified.append(condition("SourceVerified", True, "Succeeded", message))
    failure = _CHART_FAILURES.get(ready.reason, ("FetchFailed", "ChartPullError"))
    return _status(subject, ready, stored, failure, *verified)


def _stored_chart(subject: Subject, source: Source, package: Artifact) -> _Stored:
    chart, file, summary = ChartRevision.parse(package.revision.id).chart, package.entry(FILE), package.revision.subject
    assert file is not None and source.spec.chart is not None
    content = {"digest": f"sha256:{file.digest}", "size": file.size}
    merged = values_files_of(package.revision) if source.spec.chart.ignore_missing_values_files else []
    fields = {
        "artifact": _entry(subject, chart.version, f"{chart.name}-{chart.version}.tgz", content),
        "observedChartName": chart.name,
        "observedValuesFiles": merged or None,
        "observedSourceArtifactRevision": _input_revision(subject, source),
    }
    return _Stored("ChartPullSucceeded" if summary.startswith("pulled") else "ChartPackageSucceeded", summary, fields)


def _input_revision(subject: Subject, source: Source) -> str | None:
    for key in source.input_keys:
        if (state := subject.services.sources.known(key)) is not None and state.artifact is not None:
            revision = state.artifact.revision
            return revision.id if state.source.spec.helm_repository else revision_text(state.source, revision)
    return None


def _artifact_of(subject: Subject, source: Source) -> Artifact | None:
    source_state = subject.services.sources.known(source.key)
    return source_state.artifact if source_state else None


def _entry(subject: Subject, revision: str, file: str, content: Json) -> Json:
    """While the revision is the one that Flux stored, its entry stays."""
    place, known = artifact_place(subject, file), subject.before.get("artifact") or {}
    if (known.get("revision"), known.get("path")) == (revision, place["path"]):
        return known
    return {"revision": revision, "lastUpdateTime": subject.now} | place | content


def _status(
    subject: Subject, ready: ReadyCondition, stored: _Stored | None, failure: tuple[str, str], *others: Json
) -> Json:
    """`failure` has the type of the condition that would report one, and its reason."""
    kept = [condition("ArtifactInStorage", True, stored.reason, stored.message)] if stored else []
    if ready.state == "Ready" and kept:
        status = with_conditions(subject, kept[0] | {"type": "Ready"}, *kept, *others, is_observed=True)
    else:
        kind, reason = failure
        failed = condition("Ready", False, reason, ready.message), condition(kind, True, reason, ready.message)
        is_stalled = reason == "InvalidChartReference"
        if is_stalled:
            first = condition("Stalled", True, reason, ready.message)
        else:
            first = condition("Reconciling", True, "ProgressingWithRetry", "building artifact")
        status = with_conditions(subject, first, *failed, *kept, *others, is_observed=is_stalled)
    return {key: value for key, value in (status | (stored.fields if stored else {})).items() if value is not None}
