"""What source-watcher writes: the ExternalArtifacts of each ArtifactGenerator, and the statuses of both kinds."""

from gitopsd.config.flux import generators
from gitopsd.config.flux.generators import ARTIFACT, Wanted
from gitopsd.core.errors import SourceError
from gitopsd.core.objects import flux
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.reason import Reason
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.oci import ORIGIN_REVISION
from gitopsd.core.text import counted
from gitopsd.daemon.controllers.status import TIMEOUT
from gitopsd.daemon.flux.resources import FluxResource
from gitopsd.daemon.flux.status.common import Subject, artifact_place, condition, refused, with_conditions
from gitopsd.daemon.flux.status.source import content_digest, origin_revision_of, revision_of
from gitopsd.kube.client import Guard
from gitopsd.kube.errors import ApiError
from gitopsd.runtime.sources import SourceState


def artifact_status(subject: Subject) -> Json | None:
    """As in Flux, it keeps its last artifact while its generator fails. Another controller's is left to that one."""
    source = subject.document
    if not isinstance(source, Source) or source.spec.compose is None or subject.ready is None:
        return None
    sources = subject.services.sources
    if (state := sources.known(source.key)) is None or state.artifact is None:
        return None
    digest = content_digest(state.artifact)
    artifact: Json = {
        "revision": revision_of(sources, source, state.artifact.revision.id),
        "digest": digest,
        **artifact_place(subject, _file_name(digest), "source-watcher"),
    }
    if origin := origin_revision_of(sources, source, state.artifact.revision.id):
        artifact["metadata"] = {ORIGIN_REVISION: origin}
    known = subject.before.get("artifact") or {}
    artifact["lastUpdateTime"] = known["lastUpdateTime"] if known.get("digest") == digest else subject.now
    return with_conditions(subject, condition("Ready", True, "Succeeded", "Artifact is ready")) | {"artifact": artifact}


def generator_status(subject: Subject) -> Json | None:
    """Also makes the ExternalArtifacts that can be composed, and deletes those that the generator no longer lists."""
    live = subject.resource
    subject.resources.set_finalizer(subject.services.home.with_timeout(TIMEOUT), live, is_wanted=True)
    if generators.is_disabled(live.declared.annotations):
        disabled = condition("Ready", True, "ReconciliationDisabled", "Reconciliation is disabled")
        return subject.before if subject.before.get("conditions") else with_conditions(subject, disabled)
    if (ready := subject.ready) is not None:
        if ready.reason is Reason.NO_SOURCE:
            return _failed(subject, "SourceFetchFailed", ready.message)
        if ready.reason is Reason.INVALID:
            stalled = condition("Stalled", True, "ValidationFailed", ready.message)
            return with_conditions(subject, stalled, stalled | {"type": "Ready", "status": "False"})
        return {key: value for key, value in refused(subject, ready).items() if key != "observedGeneration"}
    try:
        wanted = _wanted(subject)
    except SourceError as error:
        return _failed(subject, "SourceFetchFailed", f"get sources failed: {error.message}")
    except ValueError as error:
        return _failed(subject, "BuildFailed", f"failed to expand path pattern: {error}")
    if wanted is None:
        return None
    inventory, failures, is_pending = [], [], False
    for one in wanted:
        digest, failure = _make(subject, one)
        if digest:
            place = {"name": one.name, "namespace": live.id.namespace}
            inventory.append(place | {"digest": digest, "filename": _file_name(digest)})
        failures += [failure] if failure else []
        is_pending |= not (digest or failure)
    if failures:
        return _failed(subject, *failures[0])
    if is_pending:
        return None
    delete_artifacts(subject, keep={one.name for one in wanted})
    message = f"reconciliation succeeded, generated {counted(len(wanted), 'artifact')}"
    return with_conditions(subject, condition("Ready", True, "Succeeded", message)) | {"inventory": inventory}


def delete_artifacts(subject: Subject, keep: set[str] | None = None) -> None:
    """Deletes the ExternalArtifacts that say they come from this generator, except those of the given names."""
    generator, served = Key(*subject.resource.id[2:]), subject.resources.served(ARTIFACT)
    for one in subject.resources.of_kind(ARTIFACT):
        if served and _generator_of(one) == generator and one.id.name not in (keep or ()):
            writer = subject.services.home.with_timeout(TIMEOUT).writer
            writer.delete(served, *one.id[2:], Guard(one.declared.uid, one.resource_version))


def _wanted(subject: Subject) -> list[Wanted] | None:
    """Returns None while the source that `pathPattern` reads has yet to be fetched."""
    spec = subject.resource.declared.spec
    if (found := generators.pattern_of(spec, subject.resource.id.namespace)) is None:
        return list(map(Wanted, generators.artifact_names(spec)))
    _, key = source = flux.document_name(found.kind, found.key)
    if problem := subject.services.configuration.unusable.get(source):
        raise SourceError(f"{found.kind} '{found.key}': {problem}")
    state = subject.services.sources.known(key)
    if state is not None and state.error is not None:
        raise SourceError(state.error.message)
    if state is None or (artifact := state.artifact) is None:
        return None
    return generators.wanted_for(spec, found.pattern, artifact)


def _make(subject: Subject, wanted: Wanted) -> tuple[str, tuple[str, str] | None]:
    """Returns the artifact's digest, or the reason and the message of a failure, or neither while it is composed."""
    generator, configuration = Key(*subject.resource.id[2:]), subject.services.configuration
    name, key = wanted.name, Key(generator.namespace, wanted.name)
    live, ours = subject.resources.get(ARTIFACT, key), flux.document_name(ARTIFACT, key)
    if live and (other := _generator_of(live)) and other != generator:
        rival = subject.resources.get(generators.GENERATOR, other)
        if rival and not rival.declared.is_deleting and _may_make(rival, name):
            return "", ("ReconciliationFailed", f"{name}: the ArtifactGenerator {other} makes an artifact of this name")
    if subject.resources.served(ARTIFACT) is None:
        return "", ("ReconciliationFailed", "the cluster does not serve ExternalArtifacts")
    if wanted.annotations:
        # Its Source is made from its marks, so here the ExternalArtifact has to come first.
        try:
            if _keep(subject, wanted, live):
                return "", None
        except ApiError as error:
            if error.status != 422:
                raise
            return "", ("BuildFailed", f"{name}: {error.message}")
    if problem := configuration.unusable.get(ours):
        return "", ("BuildFailed", f"{name} build failed: {problem}")
    if ours[1] in configuration.unpolled:  # Another shard composes it, and writes its status.
        _keep(subject, wanted, live)
        return str(dig(live.status, "artifact", "digest") or "") if live else "", None
    state = subject.services.sources.known(ours[1])
    if state is None or state.source != configuration.sources.get(ours[1]) or not state.asked_at:
        return "", None
    if state.artifact is not None:
        _keep(subject, wanted, live)
    if state.error is None and state.artifact is not None:
        return content_digest(state.artifact), None
    message = state.error.message if state.error else ""
    if _has_failing_input(subject, state):
        return "", ("SourceFetchFailed", f"get sources failed: {message}")
    return "", ("BuildFailed", f"{name} build failed: {message}")


def _keep(subject: Subject, wanted: Wanted, live: FluxResource | None) -> bool:
    """Creates the ExternalArtifact, or puts its spec, labels and annotations right. Returns whether it had to."""
    generator, served = subject.resource, subject.resources.served(ARTIFACT)
    assert served is not None
    common = dig(generator.declared.spec, "commonMetadata") or {}
    marks = {
        "app.kubernetes.io/managed-by": "source-watcher",
        f"{generator.id.group}/generator": generator.declared.uid,
    }
    labels = {**common.get("labels", {}), **wanted.labels, **marks}
    annotations = {**common.get("annotations", {}), **wanted.annotations}
    spec = generators.spec_made_by(Key(*generator.id[2:]))
    metadata = {"namespace": generator.id.namespace, "name": wanted.name, "labels": labels, "annotations": annotations}
    body = {"apiVersion": served.api_version, "kind": ARTIFACT, "metadata": metadata, "spec": spec}
    writer = subject.services.home.with_timeout(TIMEOUT).writer
    if live is None:
        subject.resources.note_write(writer.create(served, body))
        return True
    has = live.declared
    if has.spec == spec and labels.items() <= has.labels.items() and annotations.items() <= has.annotations.items():
        return False
    subject.resources.note_write(writer.merge(served, body, Guard(has.uid, live.resource_version)))
    return True


def _may_make(generator: FluxResource, name: str) -> bool:
    """One with a `pathPattern` deletes by itself what it no longer makes."""
    spec = generator.declared.spec
    return bool(dig(spec, "pathPattern")) or name in generators.artifact_names(spec)


def _has_failing_input(subject: Subject, state: SourceState) -> bool:
    sources = subject.services.sources
    return any(sources.known(key) is None or sources.error_of(key) for key in state.source.input_keys)


def _generator_of(artifact: FluxResource) -> Key | None:
    return generators.named_generator(artifact.declared.spec, artifact.id.namespace)


def _failed(subject: Subject, reason: str, message: str) -> Json:
    retrying = condition("Reconciling", True, "ProgressingWithRetry", "Reconciliation in progress")
    return with_conditions(subject, retrying, condition("Ready", False, reason, message))


def _file_name(digest: str) -> str:
    return f"{digest.rpartition(':')[2]}.tar.gz"
