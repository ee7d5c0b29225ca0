"""Adds to a configuration the Apps that its AppSets generate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gitopsd.config.explain import shown
from gitopsd.config.validation import validate
from gitopsd.core.appset.generators import SizeLimit, generate_parameters
from gitopsd.core.appset.inputs import GeneratorDigests, GeneratorInputs
from gitopsd.core.appset.templates import names_in, render
from gitopsd.core.errors import ConfigError, GitopsdError
from gitopsd.core.fleet.configuration import EMPTY, Configuration, Expansion
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec import trust
from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet
from gitopsd.core.spec.source import Source

ArtifactOf = Callable[[Source], Artifact | None]
"""Returns None while the Source has not been fetched. May raise a GitopsdError."""

_MOST_PROBLEMS_SHOWN = 5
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


@dataclass
class _Known:
    """The latest run of an AppSet's generators that succeeded."""

    app_set: AppSet
    digests: GeneratorDigests
    parameters: list[Json]
    generated: Generated


@dataclass
class _Offer:
    """What one AppSet generates, before clashes with other documents are settled."""

    expansion: Expansion
    generated: Generated = field(default_factory=Generated)
    problems: list[str] = field(default_factory=list)


class AppSets:
    """Remembers each AppSet's Apps, which stay in force while it has a problem. It is not thread-safe."""

    def __init__(self, earlier: Configuration = EMPTY) -> None:
        """It goes on from the Apps that were generated for `earlier`."""
        self._known: dict[Key, _Known] = {}
        self._apps: dict[Key, dict[Key, App]] = {}
        for key, app in earlier.every_app.items():
            if app.provenance.app_set is not None:
                self._apps.setdefault(app.provenance.app_set, {})[key] = app

    def expand(self, configuration: Configuration, artifact_of: ArtifactOf) -> Configuration:
        invalid = {key: why for (kind, key), why in configuration.unusable.items() if kind == "AppSet"}
        self._known = {key: known for key, known in self._known.items() if key in configuration.app_sets}
        before, self._apps = self._apps, {}
        if not (configuration.app_sets or invalid):
            return configuration
        offers = {
            key: _Offer(Expansion(key, {}, is_complete=False, is_confined=True), problems=[why])
            for key, why in invalid.items()
        }
        offers |= {key: self._offer(one, configuration, artifact_of) for key, one in configuration.app_sets.items()}
        wanted = {
            key: offer.generated.apps if offer.expansion.is_complete else before.get(key, {}) | offer.generated.apps
            for key, offer in sorted(offers.items())
        }
        owners = _owners(wanted, before)
        apps, unusable, expansions = dict(configuration.apps), dict(configuration.unusable), {}
        for key, offer in offers.items():
            own = self._apps[key] = {}
            for name, app in wanted[key].items():
                if name in configuration.apps or ("App", name) in configuration.unusable:
                    problem: str | None = "it is also configured on its own, and that one counts"
                elif owners[name] != key:
                    problem = f"the AppSet {owners[name]} generates it too, and that one counts"
                else:
                    own[name] = app
                    if (problem := trust.problem_with(app, configuration.sources)) is None:
                        apps[name] = app
                        continue
                    unusable["App", name] = problem
                said = offer.generated.parameters.get(name, "earlier parameters")
                offer.problems.append(f"with {said}: the App {name}: {problem}")
            expansions[key] = replace(
                offer.expansion,
                apps=len(own),
                problem=_summary(offer.problems),
                deploys_from=frozenset(app.source_key for app in own.values()),
            )
            if offer.problems:
                unusable["AppSet", key] = expansions[key].problem
        return replace(configuration, apps=apps, unusable=unusable, expansions=expansions)

    def _offer(self, app_set: AppSet, configuration: Configuration, artifact_of: ArtifactOf) -> _Offer:
        artifacts: dict[Key, Artifact] = {}
        commits: dict[Key, str | None] = {}
        problems = []
        for key in sorted(app_set.source_keys):
            try:
                if problem := trust.source_problem(app_set, key, configuration.sources):
                    raise ConfigError(problem)
                commits[key] = None
                if (artifact := artifact_of(configuration.sources[key])) is not None:
                    artifacts[key], commits[key] = artifact, artifact.revision.id
            except GitopsdError as error:
                problems.append(f"the Source {key}: {error.message}")
        unknown = Expansion(app_set.key, commits, is_complete=False, is_confined=app_set.provenance.is_tenant)
        if len(artifacts) < len(app_set.source_keys):
            return _Offer(replace(unknown, is_pending=not problems), problems=problems)
        try:
            generated = self._generated(app_set, artifacts)
        except GitopsdError as error:
            return _Offer(unknown, problems=[error.message])
        return _Offer(replace(unknown, is_complete=not generated.problems), generated, list(generated.problems))

    def _generated(self, app_set: AppSet, artifacts: Mapping[Key, Artifact]) -> Generated:
        known = self._known.get(app_set.key)
        if known is not None and known.app_set != app_set:
            known = None
        inputs = GeneratorInputs(artifacts.__getitem__)
        if known and inputs.are_unchanged(known.digests):
            return known.generated
        parameters = generate_parameters(app_set, inputs)
        # Most commits change what is inside a directory, and so no App. `repr` tells 1 from true.
        is_same = known is not None and repr(known.parameters) == repr(parameters)
        generated = known.generated if known and is_same else generate(app_set, parameters)
        self._known[app_set.key] = _Known(app_set, inputs.digests, parameters, generated)
        return generated


def _owners(wanted: Mapping[Key, Mapping[Key, App]], before: Mapping[Key, Mapping[Key, App]]) -> dict[Key, Key]:
    """Of several AppSets that generate one name, the operator's goes before a tenant's, then the one that had it."""
    ranks: dict[Key, tuple[bool, bool, Key]] = {}
    for key, apps in wanted.items():
        had = before.get(key, {})
        for name, app in apps.items():
            rank = (app.provenance.is_tenant, name not in had, key)
            ranks[name] = min(rank, ranks.get(name, rank))
    return {name: rank[2] for name, rank in ranks.items()}


def _summary(problems: list[str]) -> str:
    more = len(problems) - _MOST_PROBLEMS_SHOWN
    return "; ".join(problems[:_MOST_PROBLEMS_SHOWN]) + (f"; and {more:,} more" if more > 0 else "")
