"""Says which events follow from one change to a resource's status, and from the writes that led to it.

The earlier status is the cluster's, so a start or a takeover that changes nothing tells nothing. Alerts' lists of
patterns are written for Flux's messages, so these begin with the same words.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gitopsd.core.health.status import condition
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.status import Action, ChangeSetEntry
from gitopsd.core.text import counted

_MOST_LINES = 100
_VERBS = {Action.PRUNED: "deleted", Action.RECREATED: "created"}
_HELM_CONDITIONS = ("Released", "TestSuccess", "Remediated")
_LONGEST_SUBJECT = 50


class Told(NamedTuple):
    reason: str
    message: str
    details: Mapping[str, str]
    is_error: bool = False
    is_only_for_alerts: bool = False
    """It is not worth a Kubernetes Event."""


@dataclass(frozen=True)
class Change:
    kind: str
    spec: Json
    before: Json
    after: Json
    was_failing: bool = False
    """A failure has been told since it was last ready."""
    has_written: bool = False
    """Objects were written since it was last ready."""
    written: Sequence[ChangeSetEntry] = ()
    """These writes have not been told yet."""
    left_drifted: Sequence[ChangeSetEntry] = ()
    """These were newly found to differ from the release, and were not repaired."""
    seconds: float = 0
    """How long its reconciles took since it was last ready."""
    ready_version: int | None = None
    """The version that its Helm release had when it was last ready, or else when it was first seen."""
    commit_subject: str = ""
    is_deleting: bool = False
    is_gone: bool = False
    """It is being deleted, and its objects have been."""

    def condition(self, kind: str) -> Json:
        return condition({"status": self.after}, kind)

    def earlier(self, kind: str) -> Json:
        return condition({"status": self.before}, kind)

    def changed(self, *path: str) -> bool:
        return bool(dig(self.before, *path) != dig(self.after, *path))

    @property
    def is_ready(self) -> bool:
        return self.condition("Ready").get("status") == "True" and not self.is_deleting


def events_of(change: Change) -> Iterator[Told]:
    """Yields all events but that of `failure_in`."""
    return _RULES.get(change.kind, _of_source)(change)


def failure_in(kind: str, status: Json) -> Told | None:
    """Returns what keeps the resource from being ready, unless it is at work or a Helm action's own event says so."""
    ready = condition({"status": status}, "Ready")
    reason = ready.get("reason", "")
    of_helm = [_words(condition({"status": status}, name)) for name in _HELM_CONDITIONS]
    if ready.get("status") != "False" or reason in ("Progressing", "Suspended", "Pinned") or _words(ready) in of_helm:
        return None
    message, is_waiting = ready.get("message", ""), reason == "DependencyNotReady"
    if is_waiting and kind == "Kustomization":
        message = f"Dependencies do not meet ready condition: {message}"
    details = _attempted(status) if kind == "Kustomization" and not is_waiting else {}
    return Told(reason, message, details, is_error=not is_waiting)


def latest_release(status: Json) -> Json:
    """Returns the newest entry of a HelmRelease's history, or an empty one."""
    return next(iter(status.get("history") or ()), {})


def _words(found: Json) -> tuple[object, object]:
    return found.get("reason"), found.get("message")


def _present(**details: object) -> dict[str, str]:
    return {name: str(value) for name, value in details.items() if value}


def _attempted(status: Json) -> dict[str, str]:
    revision = status.get("lastAttemptedRevision")
    origin = status.get("lastAppliedOriginRevision") if revision == status.get("lastAppliedRevision") else None
    return _present(revision=revision, originRevision=origin)


def _change_set(entries: Iterable[ChangeSetEntry], verb: str = "") -> str:
    lines = list(dict.fromkeys(f"{one.id} {verb or _VERBS.get(one.action, one.action)}" for one in entries))
    more = [f"and {counted(len(lines) - _MOST_LINES, 'other object')}"] if len(lines) > _MOST_LINES else []
    return "\n".join([*lines[:_MOST_LINES], *more])


def _of_kustomization(change: Change) -> Iterator[Told]:
    details = _attempted(change.after)
    for is_pruning in (False, True):
        if entries := [one for one in change.written if (one.action is Action.PRUNED) == is_pruning]:
            yield Told("Progressing", _change_set(entries), details)
    if not change.is_ready:
        return
    has_worked = change.has_written or change.was_failing
    if has_worked and change.condition("Healthy"):
        yield Told("Progressing", f"Health check passed in {change.seconds:.3f}s", details)
    is_news = has_worked or change.changed("observedGeneration") or change.changed("lastHandledReconcileAt")
    # A commit that changed nothing here still needs its commit status, which a required check may wait for.
    if is_news or change.changed("lastAppliedRevision"):
        message = f"Reconciliation finished in {change.seconds:.3f}s, next run in {change.spec.get('interval')}"
        yield Told(
            "ReconciliationSucceeded", message, details | {"commit_status": "update"}, is_only_for_alerts=not is_news
        )


def _of_release(change: Change) -> Iterator[Told]:
    latest = latest_release(change.after)
    name = f"{latest.get('namespace')}/{latest.get('name')}.v{latest.get('version')}"
    details = _present(
        revision=latest.get("chartVersion") or change.after.get("lastAttemptedRevision"),
        token=latest.get("configDigest"),
        **{"app-version": latest.get("appVersion"), "oci-digest": latest.get("ociDigest")},
    )
    if change.is_gone:
        if change.has_written:
            yield Told("UninstallSucceeded", f"Helm uninstall succeeded for release {name}", details)
        return
    # A takeover puts the conditions into other words, although nothing was done.
    has_acted = latest.get("version") != change.ready_version
    for kind in _HELM_CONDITIONS:
        now = change.condition(kind)
        is_error, is_success = now.get("status") == "False", now.get("status") == "True" and has_acted
        if (is_error or is_success) and _words(now) != _words(change.earlier(kind)):
            attempted = _present(revision=change.after.get("lastAttemptedRevision")) if kind == "Released" else {}
            yield Told(now["reason"], now.get("message", ""), details | attempted, is_error)
    repaired = [one for one in change.written if one.drifted]
    if drifted := [*repaired, *change.left_drifted]:
        message = f"Cluster state of release {name} has drifted from the desired state:\n"
        yield Told("DriftDetected", message + _change_set(drifted, "changed"), {}, is_error=True)
    if repaired:
        message = f"Cluster state of release {name} has been corrected:\n{_change_set(repaired)}"
        yield Told("DriftCorrected", message, details)


def _of_source(change: Change) -> Iterator[Told]:
    artifact, is_new = change.after.get("artifact") or {}, change.changed("artifact", "revision")
    if not change.is_ready or not (is_new or change.was_failing):
        return
    ready, subject = change.condition("Ready"), change.commit_subject
    reason, message = "NewArtifact" if is_new and change.kind != "HelmChart" else ready["reason"], ready["message"]
    if change.kind == "GitRepository" and subject:
        short = subject if len(subject) <= _LONGEST_SUBJECT else f"{subject[:_LONGEST_SUBJECT]}..."
        message = f"stored artifact for commit '{short}'"
    yield Told(reason, message, _present(revision=artifact.get("revision"), digest=artifact.get("digest")))


def _of_receiver(change: Change) -> Iterator[Told]:
    """The condition's own message has the secret path in it."""
    if change.is_ready and change.changed("webhookPath"):
        yield Told("Succeeded", "Reconciliation finished, and the path is in the status", {})


_RULES: dict[str, Callable[[Change], Iterator[Told]]] = {
    "Kustomization": _of_kustomization,
    "HelmRelease": _of_release,
    "Receiver": _of_receiver,
}
