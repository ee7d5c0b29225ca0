"""Fills an AppSet's template with each set of parameters, and validates the Apps that result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gitopsd.config.explain import shown
from gitopsd.config.validation import validate
from gitopsd.core.appset.generators import SizeLimit
from gitopsd.core.appset.templates import names_in, render
from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet

_MOST_PARAMETERS_SHOWN = 8


@dataclass
class Generated:
    apps: dict[Key, App] = field(default_factory=dict)
    parameters: dict[Key, str] = field(default_factory=dict)
    """The parameters that gave each App, as text for messages."""
    problems: list[str] = field(default_factory=list)


def generate(app_set: AppSet, sets: Sequence[Json]) -> Generated:
    """A set that gives no valid App is a problem of the result. Raises ConfigError if there is too much."""
    template, generated, made = app_set.spec.template.model_dump(), Generated(), SizeLimit("the generated Apps")
    provenance, namespace = app_set.provenance._replace(app_set=app_set.key), app_set.metadata.namespace
    naming = {*names_in(template["metadata"]["name"]), *names_in(template["metadata"]["namespace"])}
    for parameters in sets:
        said = _in_words(parameters, naming)
        try:
            document = {"apiVersion": app_set.api_version, "kind": "App", **render(template, parameters)}
        except ConfigError as error:
            made.add(template)  # The work was done all the same.
            generated.problems.append(f"with {said}: {error.message}")
            continue
        app = validate(made.add(document), namespace, "")
        if not isinstance(app, App):
            assert isinstance(app, list)
            name = shown(document["metadata"]["name"])
            generated.problems.append(f"with {said}: the App '{name}' is invalid: {'; '.join(map(str, app))}")
        elif provenance.is_tenant and app.key.namespace != namespace:
            generated.problems.append(f"with {said}: a tenant's Apps must stay in the namespace {namespace}")
        elif app.key in generated.parameters:
            generated.apps.pop(app.key, None)
            first = generated.parameters[app.key]
            generated.problems.append(f"two Apps are named {app.key}: one with {first}, and one with {said}")
        else:
            generated.apps[app.key], generated.parameters[app.key] = app.coming_from(provenance), said
    return generated


def _in_words(parameters: Json, naming: set[str]) -> str:
    """Lists first the parameters that name the App, and then those that say where in Git it is from."""
    leaves = [
        (name, value)
        for name, value in _leaves("", parameters)
        if name in naming or not name.endswith(("Normalized", ".basename"))
    ]
    leaves.sort(key=lambda leaf: (leaf[0] not in naming, ".path." not in leaf[0]))
    words = [f"{shown(name[1:])}={shown(str(value))}" for name, value in leaves[:_MOST_PARAMETERS_SHOWN]]
    if len(leaves) > len(words):
        words.append("...")
    return f"({', '.join(words)})"


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(f"{name}.{key}", item)
    elif not isinstance(value, list):
        yield name, value
