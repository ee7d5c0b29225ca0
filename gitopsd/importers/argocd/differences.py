"""`ignoreDifferences` as `ignore` rules."""

import re

from pydantic import ValidationError

from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.app import PathRule
from gitopsd.core.syntax.pointer import escape
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.importers.fields import Fields

_GLOBAL = "resource.customizations.ignoreDifferences."
_QUOTED = r'"([^"\\\[\]*]+)"'
_STEP = re.compile(
    rf"\s*(?:\|\s*(?=\.))?(?:\.([A-Za-z_]\w*)|\.{_QUOTED}|\.?\[{_QUOTED}\]|\.?\[([0-9]+)\]|\.?\[(\s*)\])\??"
)
_SELECT = re.compile(r'\s*\|\s*select\(\s*\.(\w+)\s*==\s*"([^"\\\[\],=\s\']+)"\s*\)')


def rule_of(entry: Fields, target: Json) -> list[Json]:
    """One rule, or none if no path maps."""
    paths = []
    for key, translate in (("jsonPointers", _from_pointer), ("jqPathExpressions", _from_jq)):
        translated = {text: translate(text) for text in entry.texts(key)}
        paths += [path for path in translated.values() if _is_valid(path)]
        if failed := [text for text, path in translated.items() if not _is_valid(path)]:
            entry.lose(key, f"no path of an ignore rule means the same as {'; '.join(failed)}")
    if entry.texts("managedFieldsManagers"):
        entry.lose("managedFieldsManagers", "a field that Git declares is restored whoever wrote it; name its path")
    return [{"target": target, "paths": paths}] if paths else []


def rules(spec: Fields) -> list[Json]:
    found = []
    for entry in spec.children("ignoreDifferences"):
        # No group means the core group there, and any group here.
        target = {"group": entry.text("group"), **entry.pick("kind", "namespace", "name")}
        found += rule_of(entry, {key: value for key, value in target.items() if value != "*"})
    return found


def global_rules(settings: Fields) -> list[Json]:
    """From the data of argocd-cm."""
    found = []
    for key in (key for key in settings.raw if key.startswith(_GLOBAL)):
        group, _, kind = key.removeprefix(_GLOBAL).rpartition("_")
        try:
            [document] = read_documents(settings.text(key).encode(errors="replace"))
            entry = Fields(dict(document.value))
        except (YamlError, ValueError, TypeError):
            settings.lose(key, "expected one map")
            continue
        found += rule_of(entry, {} if kind == "all" else {"group": group, "kind": kind})
        if losses := entry.losses():
            settings.lose(key, "; ".join(map(str, losses)))
    return found


def _from_pointer(text: str) -> str:
    """To Argo CD, our wildcards and picks are plain keys."""
    return "" if "*" in text.split("/") or "[" in text else text


def _from_jq(expression: str) -> str:
    """Keys, indexes, `[]` and `[] | select(.key == "text")`."""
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


def _is_valid(path: str) -> bool:
    try:
        PathRule(paths=(path,))
    except ValidationError:
        return False
    return True
