"""When an Application writes and deletes."""

from gitopsd.core.objects.identity import Json
from gitopsd.importers.argocd.differences import rules
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_OPTIONS: dict[str, Json] = {
    "CreateNamespace=true": {"createNamespace": True},
    "Force=true": {"force": True},
    "PruneLast=true": {"wait": True},
    "Prune=false": {"prune": False},
    "Prune=confirm": {"pruneGuard": {"maxPercent": 0, "alwaysAllow": 0}},
    "Delete=false": {"deletionPolicy": "Orphan"},
}
# What gitopsd does anyway, or a choice of mechanism that leaves the same objects.
_WITHOUT_EFFECT = {
    *("ApplyOutOfSyncOnly", "ServerSideApply", "ClientSideApplyMigration", "SkipDryRunOnMissingResource"),
    *("FailOnSharedResource", "RespectIgnoreDifferences"),
    *("PrunePropagationPolicy=foreground", "PrunePropagationPolicy=background", "Validate=true", "Prune=true"),
    *("CreateNamespace=false", "Force=false", "PruneLast=false", "Replace=false", "Delete=true"),
}


def policy_fields(subject: Subject, finalizers: list[str]) -> Json:
    policy = subject.spec.child("syncPolicy")
    automated = policy.child("automated")
    prune, heals, allows_empty = automated.flag("prune"), automated.flag("selfHeal"), automated.flag("allowEmpty")
    is_automated = automated.flag("enabled", True) and isinstance(policy.raw.get("automated"), dict)
    options = [subject.settled(text, "syncOptions").replace(" ", "") for text in policy.texts("syncOptions")]
    deletes = any(name.partition("/")[0] == FINALIZER for name in finalizers) and "Delete=confirm" not in options
    fields: Json = {
        "mode": "sync" if is_automated else "manual",
        "selfHeal": heals or not is_automated,
        "prune": prune and is_automated,
        "deletionPolicy": "Delete" if deletes else "Orphan",
        "retryInterval": _retry_interval(policy.child("retry"), subject),
        "fieldManagers": {"mode": "report", "allow": _managers(subject.spec)},
        "ignore": rules(subject.spec),
    }
    for option in options:
        fields |= _OPTIONS.get(option, {})
    fields["pruneGuard"] = fields.get("pruneGuard", {}) | {"allowEmpty": allows_empty}
    lost = [one for one in options if one not in _OPTIONS and not {one, one.partition("=")[0]} & _WITHOUT_EFFECT]
    if idle := [one for one in options if one not in _OPTIONS and one not in lost]:
        policy.pass_over("syncOptions", part=", ".join(idle))
    if not is_automated:
        automated.pass_over("prune", "selfHeal")
    if lost:
        policy.lose("syncOptions", f"gitopsd has no counterpart of {', '.join(lost)}")
    if fields["ignore"] and "RespectIgnoreDifferences=true" not in options:
        subject.original.note("a sync no longer sets ignored paths to Git's values, as with RespectIgnoreDifferences")
    return fields


def _managers(spec: Fields) -> list[str]:
    entries = spec.children("ignoreDifferences")
    return sorted({name for entry in entries for name in entry.texts("managedFieldsManagers")})


def _retry_interval(retry: Fields, subject: Subject) -> str | None:
    backoff = retry.child("backoff")
    retry.pass_over("refresh")
    if retry.number("limit") > 0:
        retry.lose("limit", "a failed pass is retried until it succeeds")
    if backoff.pick("duration", "factor"):
        subject.original.note("retries come after 1, 2, 4... seconds, whatever backoff.duration and factor were")
    longest = str(backoff.take("maxDuration") or "")
    return f"{longest}s" if longest.isdigit() else longest or None
