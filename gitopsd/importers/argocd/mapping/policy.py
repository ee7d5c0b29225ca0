"""Maps when an Application writes and deletes, and which differences it ignores."""

import re

from gitopsd.config.input_object import Fields
from gitopsd.config.tidying import is_valid_rule
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.pointer import escape
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.importers.argocd.mapping.application import Application

FINALIZER = "resources-finalizer.argocd.argoproj.io"
_OPTIONS: dict[str, Json] = {
    "CreateNamespace=true": {"createNamespace": True},
    "Force=true": {"force": True},
    "SkipDryRunOnMissingResource=true": {"skipDryRunOnMissingResource": True},
    "PruneLast=true": {"wait": True},
    "Prune=false": {"prune": False},
    "Prune=confirm": {"pruneGuard": {"maxPercent": 0, "alwaysAllow": 0}},
    "Delete=false": {"deletionPolicy": "Orphan"},
}
# These options ask for what gitopsd does anyway, or choose a mechanism that leaves the same objects.
_WITHOUT_EFFECT = {
    *("ApplyOutOfSyncOnly", "ServerSideApply", "ClientSideApplyMigration"),
    *("FailOnSharedResource", "RespectIgnoreDifferences", "SkipDryRunOnMissingResource=false"),
    *("PrunePropagationPolicy=foreground", "PrunePropagationPolicy=background", "Validate=true", "Prune=true"),
    *("CreateNamespace=false", "Force=false", "PruneLast=false", "Replace=false", "Delete=true"),
}

_GLOBAL = "resource.customizations.ignoreDifferences."
_QUOTED = r'"([^"\\\[\]*]+)"'
_STEP = re.compile(
    rf"\s*(?:\|\s*(?=\.))?(?:\.([A-Za-z_]\w*)|\.{_QUOTED}|\.?\[{_QUOTED}\]|\.?\[([0-9]+)\]|\.?\[(\s*)\])\??"
)
_SELECT = re.compile(r'\s*\|\s*select\(\s*\.(\w+)\s*==\s*"([^"\\\[\],=\s\']+)"\s*\)')


def policy_fields(application: Application, finalizers: list[str]) -> Json:
    policy = application.spec.child("syncPolicy")
    automated = policy.child("automated")
    prune, heals, allows_empty = automated.flag("prune"), automated.flag("selfHeal"), automated.flag("allowEmpty")
    is_automated = automated.flag("enabled", True) and isinstance(policy.raw.get("automated"), dict)
    options = [application.constant(text, "syncOptions").replace(" ", "") for text in policy.texts("syncOptions")]
    deletes = any(name.partition("/")[0] == FINALIZER for name in finalizers) and "Delete=confirm" not in options
    fields: Json = {
        "mode": "sync" if is_automated else "manual",
        "selfHeal": heals or not is_automated,
        "prune": prune and is_automated,
        "deletionPolicy": "Delete" if deletes else "Orphan",
        "retryInterval": _retry_interval(policy.child("retry"), application),
        "fieldManagers": {"mode": "report", "allow": _managers(application.spec)},
        "ignore": _ignore_rules(application.spec),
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
        application.obj.note("a sync no longer sets ignored paths to Git's values, as with RespectIgnoreDifferences")
    return fields


def _managers(spec: Fields) -> list[str]:
    entries = spec.children("ignoreDifferences")
    return sorted({name for entry in entries for name in entry.texts("managedFieldsManagers")})


def _retry_interval(retry: Fields, application: Application) -> str | None:
    backoff = retry.child("backoff")
    retry.pass_over("refresh")
    if retry.number("limit") > 0:
        retry.lose("limit", "a failed pass is retried until it succeeds")
    if backoff.pick("duration", "factor"):
        application.obj.note("retries come after 1, 2, 4... seconds, whatever backoff.duration and factor were")
    longest = str(backoff.take("maxDuration") or "")
    return f"{longest}s" if longest.isdigit() else longest or None


def _rule_of(entry: Fields, target: Json) -> list[Json]:
    """Maps one entry of `ignoreDifferences` to one rule, or to none if none of its paths maps."""
    paths = []
    for key, translate in (("jsonPointers", _from_pointer), ("jqPathExpressions", _from_jq)):
        translated = {text: translate(text) for text in entry.texts(key)}
        paths += [path for path in translated.values() if is_valid_rule([path])]
        if failed := [text for text, path in translated.items() if not is_valid_rule([path])]:
            entry.lose(key, f"no path of an ignore rule means the same as {'; '.join(failed)}")
    if entry.texts("managedFieldsManagers"):
        entry.lose("managedFieldsManagers", "a field that Git declares is restored whoever wrote it; name its path")
    return [{"target": target, "paths": paths}] if paths else []


def _ignore_rules(spec: Fields) -> list[Json]:
    found = []
    for entry in spec.children("ignoreDifferences"):
        # To Argo CD a missing group is the core group, and to us it is any group.
        target = {"group": entry.text("group"), **entry.pick("kind", "namespace", "name")}
        found += _rule_of(entry, {key: value for key, value in target.items() if value != "*"})
    return found


def global_ignore_rules(settings: Fields) -> list[Json]:
    """Maps the `ignoreDifferences` customizations in the data of argocd-cm."""
    found = []
    for key in (key for key in settings.raw if key.startswith(_GLOBAL)):
        group, _, kind = key.removeprefix(_GLOBAL).rpartition("_")
        try:
            [document] = read_documents(settings.text(key).encode(errors="replace"))
            entry = Fields(dict(document.value))
        except (YamlError, ValueError, TypeError):
            settings.lose(key, "expected one map")
            continue
        found += _rule_of(entry, {} if kind == "all" else {"group": group, "kind": kind})
        if losses := entry.losses():
            settings.lose(key, "; ".join(map(str, losses)))
    return found


def _from_pointer(text: str) -> str:
    """Returns "" for a pointer with `*` or `[`, which are plain keys to Argo CD and special to us."""
    return "" if "*" in text.split("/") or "[" in text else text


def _from_jq(expression: str) -> str:
    """Translates keys, indexes, `[]` and `[] | select(.key == "text")`. Returns "" for anything else."""
    segments: list[str] = []
    rest = expression.strip()
    while rest:
        if (match := _SELECT.match(rest)) and segments[-1:] == ["*"]:
            segments[-1] = f"[{match[1]}={escape(match[2])}]"
        elif match := _STEP.match(rest):
            segments.append("*" if match[5] is not None else escape(next(filter(None, match.groups()))))
        else:
            return ""
        rest = rest[match.end() :]
    return "".join(f"/{segment}" for segment in segments)
