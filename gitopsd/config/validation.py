"""Validates one document on its own, without regard to the others."""

import os
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gitopsd.config.explain import Problem, describe, explain, nearest, shown, wrong_choice
from gitopsd.config.schema import MODELS
from gitopsd.core.appset import templates
from gitopsd.core.errors import ConfigError
from gitopsd.core.fleet import shards
from gitopsd.core.limits import MAX_DOCUMENT_VALUES
from gitopsd.core.objects.identity import SHARD_LABEL, dig
from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet
from gitopsd.core.spec.common import NAMESPACE_RULE, NamespaceName
from gitopsd.core.spec.notifier import Notifier
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.git_url import is_local
from gitopsd.core.syntax.yaml.tally import size_of

_COUNTERPARTS = {"GitRepository": "Source", "Kustomization": "App", "Application": "App", "ApplicationSet": "AppSet"}
_NAMESPACE = TypeAdapter[str](NamespaceName)


def check_default_namespace(namespace: str) -> None:
    """Checks the flag first, or every document would be blamed for a bad namespace."""
    try:
        _NAMESPACE.validate_python(namespace)
    except ValidationError:
        raise ConfigError(f"--state-namespace: {NAMESPACE_RULE}") from None


def validate(value: Any, default_namespace: str, directory: str) -> Source | App | AppSet | Notifier | list[Problem]:
    """Returns the document, or its problems. `directory` is where a relative local URL starts."""
    if not isinstance(value, dict):
        return [
            Problem((), f"a document must be a map with apiVersion, kind, metadata and spec, not {describe(value)}")
        ]
    if size_of(value).values > MAX_DOCUMENT_VALUES:
        return [Problem((), f"the document has more than the limit of {MAX_DOCUMENT_VALUES:,} keys and values")]
    kind = value.get("kind")
    if not isinstance(kind, str) or kind not in MODELS:
        return [_wrong_kind(value)]
    if isinstance(value.get("metadata"), dict) and value["metadata"].get("namespace") in (None, ""):
        value = {**value, "metadata": {**value["metadata"], "namespace": default_namespace}}
    if kind == "Source" and isinstance(url := dig(value, "spec", "url"), str):
        value = {**value, "spec": {**value["spec"], "url": anchored(url, directory)}}
    problems = _shard_problems(kind, dig(value, "metadata", "labels", SHARD_LABEL))
    try:
        document = MODELS[kind].model_validate(value)
    except ValidationError as error:
        return problems + explain(error, MODELS[kind])
    if isinstance(document, AppSet):
        problems += _template_problems(document)
    return problems or document


def _template_problems(app_set: AppSet) -> list[Problem]:
    """Returns the template's problems that no parameter could mend."""
    template = app_set.spec.template.model_dump()
    template["metadata"]["namespace"] = template["metadata"]["namespace"] or app_set.metadata.namespace
    found = [Problem(at, message) for at, message in templates.mistakes(template)]
    try:
        App.model_validate({"apiVersion": app_set.api_version, "kind": "App", **template})
    except ValidationError as error:
        undecided = {
            detail["loc"]
            for detail in error.errors(include_url=False)
            if detail["type"] != "extra_forbidden" and templates.may_mend(detail["type"], detail["input"])
        }
        found += [problem for problem in explain(error, App) if problem.location not in undecided]
    return [Problem(("spec", "template", *at), message) for at, message in found]


def _shard_problems(kind: str, shard: object) -> list[Problem]:
    if shard is None or (kind == "App" and shards.is_name(shard)):
        return []
    message = shards.NAME_RULE if kind == "App" else "only an App belongs to a shard; label the Apps"
    return [Problem(("metadata", "labels", SHARD_LABEL), message)]


def anchored(url: str, directory: str) -> str:
    """Makes a local path absolute. What looks like an option stays as it is, to be refused."""
    url = url.strip()
    if not url or not url.isprintable() or url.startswith("-") or "://" in url or not is_local(url):
        return url
    return os.path.normpath(os.path.join(os.path.realpath(directory), os.path.expanduser(url)))


def _wrong_kind(document: dict[str, Any]) -> Problem:
    kind = document.get("kind")
    if kind is None:
        if misspelt := nearest("kind", document.keys() - {"kind"}, 0.7):
            return Problem((misspelt,), "unknown field; did you mean 'kind'?")
        return Problem(("kind",), f"is required: {' or '.join(MODELS)}")
    if isinstance(kind, str) and kind in _COUNTERPARTS:
        return Problem(("kind",), f"'{shown(kind)}' is another tool's kind; did you mean '{_COUNTERPARTS[kind]}'?")
    return Problem(("kind",), wrong_choice(kind, list(MODELS)))
