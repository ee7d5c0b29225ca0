"""Undoes Flux's nesting: an imported App applies none of Flux's objects, and `dependsOn` keeps their order."""

from collections.abc import Iterator, Mapping

from gitopsd.config.explain import shown
from gitopsd.config.flux.app_fields import readiness, reference_to
from gitopsd.config.flux.installation import FluxInstallation, PathContents, is_flux_object, key_in
from gitopsd.config.input_object import InputObject
from gitopsd.core.objects.flux import PART_OF
from gitopsd.core.objects.identity import Json
from gitopsd.importers.result import OutputDocument

Apps = Mapping[InputObject, OutputDocument]
"""The App that each Kustomization and HelmRelease became."""
_DELETION = "$patch: delete\napiVersion: v1\nkind: Any\nmetadata: {name: any}\n"
WITHOUT_FLUX_OBJECTS = {"patch": _DELETION, "target": {"group": r".*\.fluxcd\.io|fluxcd\.controlplane\.io"}}
_WITHOUT_FLUX_ITSELF = {"patch": _DELETION, "target": {"labelSelector": f"{PART_OF}=flux"}}


def without_flux_checks(one: InputObject, app: Json) -> None:
    """Drops the App's health checks and expressions for Flux's objects, which will be gone."""
    expressions = app["healthCheckExprs"]
    if any(map(is_flux_object, expressions)):
        one.spec.pass_over("healthCheckExprs", part="those for Flux's kinds")
    app["healthCheckExprs"] = [rule for rule in expressions if not is_flux_object(rule)]
    if app["kubeConfig"] is None:
        app["healthChecks"] = [check for check in app.get("healthChecks", ()) if not _names_flux_object(check)]


def without_flux_objects(kustomization: InputObject, app: Json, installation: FluxInstallation) -> None:
    """Keeps a Kustomization's App from applying Flux's objects."""
    contents = installation.contents.get(kustomization.key)
    if app["kubeConfig"] is None:  # Flux's objects in another cluster are the business of the Flux there.
        app["patches"] += _leaving_flux_out(kustomization, contents)
        if contents and contents.may_hold_nothing_else:
            # Otherwise it would fail for good, and hold back whatever depends on it.
            app["pruneGuard"] = {"allowEmpty": True}
            kustomization.note("its App has allowEmpty, as its path holds nothing but Flux's objects")
    if contents and contents.remotes:
        app["kustomize"] = {"allowRemote": list(contents.remotes)}


def _names_flux_object(check: Json) -> bool:
    """Returns whether a health check waits for one of Flux's own objects. `Ordering` maps those."""
    is_flux_kind = check.get("kind") in ("HelmRelease", "Kustomization")
    return is_flux_object(check) or (is_flux_kind and "apiVersion" not in check)


def _leaving_flux_out(kustomization: InputObject, contents: PathContents | None) -> list[Json]:
    """Returns the patches that keep the App from deploying Flux's objects, or Flux itself."""
    if contents is None:
        kustomization.note(
            "a patch leaves out any Flux objects in its unseen path. Set pruneGuard.allowEmpty if it holds nothing "
            "else; any remote bases need kustomize.allowRemote"
        )
        contents = PathContents(has_flux_objects=True, has_flux_itself="flux" in kustomization.name)
    elif contents.has_flux_objects:
        kustomization.note("a patch leaves out the Flux objects in its path")
    patches: list[Json] = [WITHOUT_FLUX_OBJECTS] if contents.has_flux_objects else []
    if contents.has_flux_itself:
        kustomization.note("a patch leaves out Flux's own controllers, CRDs and Namespace, or they would come back")
        patches.append(_WITHOUT_FLUX_ITSELF)
    return patches


class Ordering:
    """Writes each App's `dependsOn`: what Flux's object states, and the order that came from one applying another."""

    def __init__(self, installation: FluxInstallation, apps: Apps) -> None:
        self._installation, self._apps = installation, apps
        self._needs: dict[InputObject, list[InputObject]] = {one: [] for one in apps}
        self._readiness: dict[tuple[InputObject, InputObject], Json] = {}
        self._children: dict[InputObject | None, list[InputObject]] = {}
        for one in apps:
            self._children.setdefault(installation.parent_of(one), []).append(one)

    def write(self) -> None:
        for one in self._apps:
            self._read_depends_on(one)
        stated = {one: list(needs) for one, needs in self._needs.items()}
        awaited = {one: list(self._awaited_by(one)) for one in self._apps}
        for one, document in self._apps.items():
            # Under Flux, an object came to exist only once the dependencies of whatever applies it were ready.
            wanted = [need for owner in (one, *self._installation.ancestors_of(one)) for need in stated.get(owner, ())]
            for need in wanted:
                self._add(one, need)
                wanted += [inner for inner in awaited[need] if inner not in wanted]
            document.spec["dependsOn"] = [
                reference_to(self._apps[need].key, document.key.namespace) | self._readiness.get((one, need), {})
                for need in sorted(self._needs[one], key=lambda need: self._apps[need].key)
            ]

    def _read_depends_on(self, one: InputObject) -> None:
        for reference in one.spec.children("dependsOn"):
            key = key_in(reference, one.namespace)
            need = self._installation.find(one.kind, key)
            if need is None or need not in self._apps:
                reference.lose("name", f"the {one.kind} {shown(str(key))} is not imported, so it is not waited for")
            elif not self._add(one, need):
                reference.lose("name", "it would close a cycle")
            else:
                self._readiness[one, need] = readiness(reference, one, self._installation)

    def _awaited_by(self, one: InputObject) -> Iterator[InputObject]:
        """Yields the objects whose readiness was part of this one's."""
        if one.kind != "Kustomization" or "kubeConfig" in one.spec:
            return
        if one.spec.flag("wait"):
            yield from self._children.get(one, ())
            return
        for check in one.spec.children("healthChecks"):
            if _names_flux_object(check.raw):
                found = self._installation.find(check.text("kind"), key_in(check, one.namespace))
                if found is not None and found in self._apps:
                    yield found
                else:
                    check.lose("name", "this Flux object does not become an App, so it is not waited for")

    def _add(self, one: InputObject, need: InputObject) -> bool:
        """Adds a dependency, or returns False if it would close a cycle."""
        reached, queue = {need}, [need]
        for step in queue:
            queue += [further for further in self._needs[step] if further not in reached]
            reached.update(self._needs[step])
        if one not in reached and need not in self._needs[one]:
            self._needs[one].append(need)
        return one not in reached
