"""Runs `helm.postRenderers` over what a chart's templates render, and labels it with its HelmRelease, as Flux does."""

from dataclasses import dataclass, replace

from gitopsd.build.helm.render import ChartRecipe
from gitopsd.build.kustomize import overlay
from gitopsd.build.recipe import Recipes, Rendering
from gitopsd.build.tree import Tree
from gitopsd.core.objects.helm import ORIGIN_NAME, ORIGIN_NAMESPACE, is_helm_hook
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import App, AppSpec
from gitopsd.core.spec.building import CommonMetadata
from gitopsd.core.spec.helm import Helm
from gitopsd.core.spec.helm_release import KustomizeEdits


def scan(tree: Tree, app: App, recipes: Recipes) -> Recipes:
    """Returns the recipes, with those of charts wrapped if there is anything to do."""
    if (settings := app.spec.helm) is None or not (settings.post_renderers or _origin_of(app).labels):
        return recipes
    return [
        (path, _PostRendered(tree, path, recipe) if isinstance(recipe, ChartRecipe) else recipe)
        for path, recipe in recipes
    ]


def _origin_of(app: App) -> CommonMetadata:
    if not (app.provenance.is_flux and app.spec.release):
        return CommonMetadata()
    return CommonMetadata(labels={ORIGIN_NAME: app.provenance.name, ORIGIN_NAMESPACE: app.key.namespace})


@dataclass(frozen=True)
class _Rendered:
    """The recipe for manifests that are there already."""

    build: Build

    def render(self, rendering: Rendering) -> Build:
        return self.build


@dataclass(frozen=True)
class _PostRendered:
    tree: Tree
    path: str
    chart: ChartRecipe

    def render(self, rendering: Rendering) -> Build:
        (build, crds), origin = self.chart.render_with_crds(rendering), _origin_of(rendering.app)
        templated = [manifest for manifest in build.manifests if manifest.origin not in crds]
        manifests = [manifest for manifest in build.manifests if manifest.origin in crds]
        overlay.add_common_metadata(manifests, origin)
        runs, untouched = _runs(templated, self.chart.settings)
        for run in filter(None, runs):
            build = replace(build, manifests=tuple(run))
            for renderer in self.chart.settings.post_renderers:
                build = self._edited(build, renderer.kustomize, rendering)
                overlay.add_common_metadata(build.manifests, renderer.common_metadata)
            overlay.add_common_metadata(build.manifests, origin)
            manifests += build.manifests
        return replace(build, manifests=(*manifests, *untouched))

    def _edited(self, build: Build, edits: KustomizeEdits, rendering: Rendering) -> Build:
        """Each run of kustomize is that of an App which has only these patches and images."""
        app = rendering.app
        plain = AppSpec.model_validate({"sourceRef": {"name": app.key.name}, "defaultNamespace": app.spec.namespace})
        spec = plain.model_copy(update={"patches": edits.patches, "images": edits.images})
        [(_, recipe)] = overlay.scan(self.tree, self.path, spec, [(self.path, _Rendered(build))])
        return recipe.render(replace(rendering, app=app.model_copy(update={"spec": spec})))


def _runs(manifests: list[Manifest], settings: Helm) -> tuple[list[list[Manifest]], list[Manifest]]:
    """Returns the input of each run of the post-renderers, and the manifests that are in none."""
    if settings.post_render_strategy == "combined":
        return [manifests], []
    hooks = [manifest for manifest in manifests if is_helm_hook(manifest.body)]
    others = [manifest for manifest in manifests if not is_helm_hook(manifest.body)]
    return ([others, hooks], []) if settings.post_render_strategy == "separate" else ([others], hooks)
