"""The status of a Receiver."""

from gitopsd.core.errors import NotFoundError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.daemon.flux.status.common import Subject, condition, refused, with_conditions


def status_of(subject: Subject) -> Json | None:
    if subject.resource.is_suspended:
        return subject.before | {"observedGeneration": subject.generation}
    if subject.ready is not None:
        return _without_path(refused(subject, subject.ready))
    try:
        path = subject.receivers.path_of(Key(*subject.resource.id[2:]))
    except NotFoundError as error:
        retrying = condition("Reconciling", True, "ProgressingWithRetry", "waiting for the token")
        return _without_path(
            with_conditions(subject, retrying, condition("Ready", False, "TokenNotFound", error.message))
        )
    if path is None:
        return None
    ready = condition("Ready", True, "Succeeded", f"Receiver initialized for path: {path}")
    return with_conditions(subject, ready, is_observed=True) | {"webhookPath": path}


def _without_path(status: Json) -> Json:
    return {name: value for name, value in status.items() if name != "webhookPath"}
