"""The status of a HelmRelease."""

from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.app import App
from gitopsd.daemon.flux.status.common import Subject, condition, refused, with_conditions


def status_of(subject: Subject) -> Json | None:
    ready = subject.ready
    if subject.resource.is_suspended:
        return subject.before
    if ready is None:
        return None
    if not isinstance(subject.document, App):
        return refused(subject, ready)
    is_ready = None if ready.state == "Reconciling" else ready.state == "Ready"
    found = condition("Ready", is_ready, ready.reason, ready.message)
    return with_conditions(subject, found, is_observed=bool(is_ready))
