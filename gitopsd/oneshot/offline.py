"""`build`: an App's desired objects, with a cluster only for the Secrets and ConfigMaps that it names."""

import contextlib
from functools import partial
from pathlib import Path

from gitopsd.build import builder
from gitopsd.build.memory import BuildMemory
from gitopsd.core.errors import BuildError
from gitopsd.core.fleet.configuration import Configuration
from gitopsd.core.masking import Mask, Secrets
from gitopsd.core.objects import kinds
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, Owner
from gitopsd.core.objects.resource import Resource
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.render.desired import Catalogue, prepare
from gitopsd.core.render.inputs import Capabilities
from gitopsd.core.render.secret_values import with_secret_values
from gitopsd.core.spec.app import App
from gitopsd.core.spec.settings import Settings
from gitopsd.oneshot.selection import SourceOverride
from gitopsd.runtime.clusters.registry import ClusterRegistry, WatchOptions
from gitopsd.runtime.holds import Holds
from gitopsd.runtime.render.inputs import BuildRequest, InputRecorder, InputResolver
from gitopsd.runtime.services import connect
from gitopsd.runtime.sources import Sources


class Offline:
    """Reads no kubeconfig until a Secret or a ConfigMap is asked for."""

    def __init__(self, settings: Settings, configuration: Configuration) -> None:
        self._home = connect(settings, lazily=True)
        self.sources = Sources(settings.cache_dir, self._home, lambda: configuration.sources)
        clusters = ClusterRegistry(self._home, "", Digester(), WatchOptions())
        self.inputs = InputResolver(
            settings.cache_dir, self.sources, clusters, lambda: configuration, Holds(closes_unheld=False)
        )

    def inputs_for(self, app: App, artifact: Artifact, kube_version: str = "") -> InputRecorder:
        build_request = BuildRequest(app, artifact, self._home.ctx.with_timeout(app.spec.timeout))
        return InputRecorder(self.inputs, build_request, without_cluster=Capabilities(kube_version))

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
        inputs = offline.inputs_for(app, artifact, kube_version)
        attempt = partial(builder.build, app, artifact, inputs, timeout=app.spec.timeout)
        built = BuildMemory.of_this_process(settings.build_memory).run(app.key, attempt, lambda: app.spec.timeout)
    # Without a cluster the scope of a custom kind is unknown, so its manifest has the last word.
    named = {(m.body["apiVersion"], m.body["kind"]) for m in built.manifests if m.body["metadata"].get("namespace")}

    def resource(api_version: str, kind: str) -> Resource:
        guessed = kinds.guess_resource(api_version, kind)
        return guessed or Resource(api_version, kind, "", namespaced=(api_version, kind) in named)

    catalogue = Catalogue(resource, lambda _: None)
    desired = prepare(built, Owner(app.key, ""), app.spec.namespace, catalogue, Digester())
    if desired.rejected:
        raise BuildError(f"{desired.rejected[0].id}: {desired.rejected[0].message}")
    objects = [item.body() for item in (*desired.objects.values(), *desired.hooks.values())]
    if not show_secrets:
        secrets = Secrets(with_secret_values(desired).secrets)
        objects = [Mask(obj, secrets=secrets).value((), obj) for obj in objects]
    return objects, desired.notes
