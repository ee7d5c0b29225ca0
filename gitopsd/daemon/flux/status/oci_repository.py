"""The status of an OCIRepository: that of any source, with the artifact's annotations and Flux's words for it."""

from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.source import Source
from gitopsd.daemon.flux.status import source
from gitopsd.daemon.flux.status.common import Subject

_OBSERVED = {"observedIgnore": "ignore", "observedLayerSelector": "layerSelector"}


def status_of(subject: Subject) -> Json | None:
    status, document = source.status_of(subject), subject.document
    state = subject.services.sources.known(document.key) if isinstance(document, Source) else None
    if status is None or "artifact" not in status or state is None or (artifact := state.artifact) is None:
        return status
    revision, spec = status["artifact"]["revision"], subject.resource.declared.spec
    stored = f"stored artifact for digest '{revision}'"
    verified = f"verified signature of revision {revision}"
    messages = {"Ready": stored, "ArtifactInStorage": stored, "SourceVerified": verified}
    conditions = [
        one | {"message": messages[one["type"]]} if one["status"] == "True" and one["type"] in messages else one
        for one in status["conditions"]
    ]
    status = {key: value for key, value in status.items() if key not in _OBSERVED} | {"conditions": conditions}
    if annotations := artifact.revision.annotations:
        status["artifact"] = status["artifact"] | {"metadata": dict(annotations)}
    return status | {key: spec[field] for key, field in _OBSERVED.items() if field in spec}
