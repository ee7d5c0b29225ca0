"""`build`: an App's desired objects, with a cluster only for the Secrets and ConfigMaps that it names."""

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gitopsd.build import builder
from gitopsd.build.memory import BuildMemory, Reservation
from gitopsd.build.recipe import Budget, Rendering
from gitopsd.core.errors import BuildError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.masking import Mask, Secrets
from gitopsd.core.objects import kinds
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import SECRET, Json, Owner, group_kind_of
from gitopsd.core.objects.resource import Resource
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.desired import Catalogue, DesiredSet, prepare
from gitopsd.core.render.inputs import Capabilities
from gitopsd.core.render.manifest import Build
from gitopsd.core.render.secret_values import with_secret_values
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.oneshot.selection import SourceOverride
from gitopsd.runtime.clusters.registry import ClusterRegistry, WatchOptions
from gitopsd.runtime.holds import Holds
from gitopsd.runtime.render.inputs import BuildRequest, InputRecorder, InputResolver
from gitopsd.runtime.services import connect
from gitopsd.runtime.sources import Sources

_RANDOM = "random"
"""It is valid in a name too."""


class Offline:
    """Reads no kubeconfig until a Secret or a ConfigMap is asked for."""

    def __init__(self, settings: Settings, configuration: Configuration) -> None:
        self._home = connect(settings, lazily=True)
        self.configuration, self._memory = configuration, BuildMemory.of_this_process(settings.build_memory)
        self.sources = Sources(settings.cache_dir, self._home, lambda: self.configuration.sources)
        clusters = ClusterRegistry(self._home, "", Digester(), WatchOptions())
        self.inputs = InputResolver(
            settings.cache_dir, self.sources, clusters, lambda: self.configuration, Holds(closes_unheld=False)
        )

    def inputs_for(self, app: App, artifact: Artifact, kube_version: str = "") -> InputRecorder:
        build_request = BuildRequest(app, artifact, self._home.ctx.with_timeout(app.spec.timeout))
        return InputRecorder(self.inputs, build_request, without_cluster=Capabilities(kube_version))

    def desired(
        self, app: App, artifact: Artifact, kube_version: str, *, marks_random_values: bool = False
    ) -> DesiredSet:
        """Raises GitopsdError. `marks_random_values` puts one fixed word for each text that differs between renders."""
        inputs, timeout = self.inputs_for(app, artifact, kube_version), app.spec.timeout
        attempt = partial(builder.build, app, artifact, inputs, timeout=timeout, with_rerenders=marks_random_values)
        built = _with_random_values_marked(self._memory.run(app.key, attempt, lambda: timeout))
        desired = prepare(built, Owner(app.key, ""), app.spec.namespace, _catalogue(built), Digester())
        if desired.rejected:
            raise BuildError(f"{desired.rejected[0].id}: {desired.rejected[0].message}")
        return with_secret_values(desired)

    def unsubstituted(self, app: App, artifact: Artifact) -> Build:
        inputs, timeout = self.inputs_for(app, artifact), app.spec.timeout

        def attempt(memory: Reservation) -> Build:
            return builder.unsubstituted(artifact, Rendering(app, inputs, Budget(timeout, memory)))

        return self._memory.run(app.key, attempt, lambda: timeout)

    def close(self) -> None:
        self.inputs.close()
        self.sources.keep_only(())


def expanded(settings: Settings, configuration: Configuration, name: str | None, local: Path | None) -> Configuration:
    """Fetches nothing for an App that is listed."""
    if any(name in (key.name, str(key)) for key in configuration.apps):
        return configuration
    with contextlib.closing(Offline(settings, configuration)) as offline:
        return SourceOverride(offline.sources, local=local).expanded(configuration, ())


def build(
    settings: Settings,
    configuration: Configuration,
    app: App,
    *,
    local: Path | None,
    show_secrets: bool,
    kube_version: str = "",
) -> tuple[list[Json], tuple[str, ...]]:
    """The objects, and the build's notes."""
    with contextlib.closing(Offline(settings, configuration)) as offline:
        source = configuration.all_sources[app.source_key]
        override = SourceOverride(offline.sources, local=local)
        override.narrow_to(configuration, [app])
        artifact = override.artifact_of(source)
        offline.inputs.stand_ins = SourceOverride(offline.sources, local=local).chart_stand_ins(configuration, [app])
        desired = offline.desired(app, artifact, kube_version)
    objects = [item.body() for item in (*desired.objects.values(), *desired.hooks.values())]
    if not show_secrets:
        secrets = Secrets(desired.secrets)
        objects = [Mask(obj, secrets=secrets).value((), obj) for obj in objects]
    return objects, desired.notes


def _catalogue(built: Build) -> Catalogue:
    """Without a cluster the scope of a custom kind is unknown, so its manifest has the last word."""
    named = {(m.body["apiVersion"], m.body["kind"]) for m in built.manifests if m.body["metadata"].get("namespace")}

    def resource(api_version: str, kind: str) -> Resource:
        guessed = kinds.guess_resource(api_version, kind)
        return guessed or Resource(api_version, kind, "", namespaced=(api_version, kind) in named)

    return Catalogue(resource, lambda _: None)


def _with_random_values_marked(built: Build) -> Build:
    """A Secret is left alone, since its values have to be known to be masked elsewhere."""
    if built.rerenders is None:
        return built
    first, *others = (render.manifests for render in built.rerenders.ordinary)
    if any(len(other) != len(built.manifests) for other in (first, *others)):
        return built
    manifests = (
        one
        if group_kind_of(one.body) == SECRET
        else replace(one, body=_marked(one.body, [twin.body for twin in twins]))
        for one, *twins in zip(built.manifests, first, *others, strict=True)
    )
    return replace(built, manifests=tuple(manifests))


def _marked(value: Any, twins: list[Any]) -> Any:
    if all(twin == value for twin in twins):
        return value
    if isinstance(value, dict) and all(isinstance(twin, dict) for twin in twins):
        return {key: _marked(inner, [twin.get(key) for twin in twins]) for key, inner in value.items()}
    if isinstance(value, list) and all(isinstance(twin, list) and len(twin) == len(value) for twin in twins):
        return [_marked(inner, others) for inner, *others in zip(value, *twins, strict=True)]
    return _RANDOM if isinstance(value, str) else value
