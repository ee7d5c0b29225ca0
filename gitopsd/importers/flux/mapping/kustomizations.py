"""Maps Kustomizations to Apps, and the order among them to `dependsOn`."""

from collections.abc import Iterator
from contextlib import suppress

from gitopsd.config.explain import shown
from gitopsd.core.fields.ownership.managers import HAND_TOOLS
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.building import VARIABLE_NAME
from gitopsd.core.syntax.duration import format_duration, parse_duration
from gitopsd.importers.flux.mapping import app_fields
from gitopsd.importers.flux.mapping.app_fields import Apps, reference_to
from gitopsd.importers.flux.mapping.installation import PART_OF, FluxInstallation, PathContents, is_flux_object, key_in
from gitopsd.importers.input_object import Fields, InputObject

_CONTROLLER = "kustomize-controller"
_STRIPPED_BY_FLUX = ("kubectl", "before-first-apply")
_SHORTEST_TIMEOUT = 30
_DELETION = "$patch: delete\napiVersion: v1\nkind: Any\nmetadata: {name: any}\n"
WITHOUT_FLUX_OBJECTS = {"patch": _DELETION, "target": {"group": r".*\.fluxcd\.io|fluxcd\.controlplane\.io"}}
_WITHOUT_FLUX_ITSELF = {"patch": _DELETION, "target": {"labelSelector": f"{PART_OF}=flux"}}


def build_fields(spec: Fields) -> Json:
    """Returns the App's fields that decide which objects are built, besides the source and the path."""
    return spec.pick("targetNamespace", "namePrefix", "nameSuffix") | {
        "commonMetadata": app_fields.common_metadata(spec),
        "patches": app_fields.patches(spec),
        "images": app_fields.images(spec),
        "components": spec.texts("components"),
        "postBuild": _post_build(spec.child("postBuild")),
    }


def app_spec(kustomization: InputObject, installation: FluxInstallation) -> Json:
    """Returns the App's spec, less its source, its path and `dependsOn`."""
    spec = kustomization.spec
    spec.pass_over("validation")
    spec.skip_if_off("ignoreMissingComponents", "buildMetadata")
    prune, wait, decryption = spec.flag("prune"), spec.flag("wait"), spec.child("decryption")
    policy = spec.text("deletionPolicy", "MirrorPrune")
    if policy not in ("MirrorPrune", "Delete", "WaitForTermination", "Orphan"):
        spec.lose("deletionPolicy")
    deletes = policy in ("Delete", "WaitForTermination") or (policy == "MirrorPrune" and prune)
    checks = [check.pick("apiVersion", "kind", "name", "namespace") for check in spec.children("healthChecks")]
    if wait:
        spec.pass_over("healthChecks")
        checks = []
    denied = installation.flag_values(_CONTROLLER, "--override-manager")
    app = build_fields(spec) | app_fields.common_fields(kustomization, installation, _CONTROLLER)
    app |= spec.pick("retryInterval", "force") | {
        "timeout": _timeout(spec),
        "decryption": app_fields.with_secret_ref(decryption, "provider"),
        "fieldManagers": {
            "allow": [tool for tool in HAND_TOOLS if not tool.startswith((*_STRIPPED_BY_FLUX, *denied))],
            "deny": [f"{manager}*" for manager in denied],
        },
        "ignore": app_fields.ignore_rules(spec),
        "prune": prune,
        "deletionPolicy": "Orphan" if app_fields.is_never_pruned(kustomization) or not deletes else "Delete",
        "wait": wait,
        "healthChecks": [check for check in checks if app["kubeConfig"] or not _names_flux_object(check)],
    }
    contents = installation.contents.get(kustomization.key)
    if app["kubeConfig"] is None:  # Flux's objects in another cluster are the business of the Flux there.
        app["patches"] += _leaving_flux_out(kustomization, contents)
        if contents and contents.may_hold_nothing_else:
            # Otherwise it would fail for good, and hold back whatever depends on it.
            app["pruneGuard"] = {"allowEmpty": True}
            kustomization.note("its App has allowEmpty, as its path may hold nothing but Flux's objects")
    if contents and contents.remotes:
        app["kustomize"] = {"allowRemote": list(contents.remotes)}
    return app


def _names_flux_object(check: Json) -> bool:
    """Returns whether a health check waits for one of Flux's own objects. `Ordering` maps those."""
    is_flux_kind = check.get("kind") in ("HelmRelease", "Kustomization")
    return is_flux_object(check) or (is_flux_kind and "apiVersion" not in check)


def _leaving_flux_out(kustomization: InputObject, contents: PathContents | None) -> list[Json]:
    """Returns the patches that keep the App from deploying Flux's objects, or Flux itself."""
    if contents is None:
        kustomization.note(
            "its path was not seen. Any Flux objects there are left out by a patch, so import those too, and set "
            "pruneGuard.allowEmpty if it holds nothing else; any remote bases need kustomize.allowRemote"
        )
        contents = PathContents(has_flux_objects=True, has_flux_itself="flux" in kustomization.name)
    elif contents.has_flux_objects:
        kustomization.note("a patch leaves out the Flux objects in its path")
    patches: list[Json] = [WITHOUT_FLUX_OBJECTS] if contents.has_flux_objects else []
    if contents.has_flux_itself:
        kustomization.note("a patch leaves out Flux's own controllers, CRDs and Namespace, or they would come back")
        patches.append(_WITHOUT_FLUX_ITSELF)
    return patches


def _post_build(post_build: Fields) -> Json | None:
    always = post_build.text("substituteStrategy") == "Always"
    variables = {
        # A parent's substitution may have left a number or a boolean.
        name: str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        for name, value in post_build.mapping("substitute").items()
    }
    if not all(map(VARIABLE_NAME.fullmatch, variables)):
        post_build.lose("substitute", "names that are not valid for a variable are left out")
    references = [one.pick("kind", "name", "optional") for one in post_build.children("substituteFrom")]
    if not (always or variables or references):
        return None
    usable = {name: value for name, value in sorted(variables.items()) if VARIABLE_NAME.fullmatch(name)}
    return {"substitute": usable, "substituteFrom": references, "unset": "empty"}


def _timeout(spec: Fields) -> object:
    """Returns the timeout, or Flux's default: 30 seconds less than the interval, and at least 30 seconds."""
    if (given := spec.take("timeout")) is None:
        with suppress(ValueError):
            return format_duration(max(parse_duration(spec.text("interval")) - _SHORTEST_TIMEOUT, _SHORTEST_TIMEOUT))
    return given


class Ordering:
    """Writes each App's `dependsOn`: what Flux's object states, and the order that came from one applying another."""

    def __init__(self, installation: FluxInstallation, apps: Apps) -> None:
        self._installation, self._apps = installation, apps
        self._needs: dict[InputObject, list[InputObject]] = {one: [] for one in apps}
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
            keys = sorted(self._apps[need].key for need in self._needs[one])
            document.spec["dependsOn"] = [reference_to(key, document.key.namespace) for key in keys]

    def _read_depends_on(self, one: InputObject) -> None:
        for reference in one.spec.children("dependsOn"):
            key = key_in(reference, one.namespace)
            need = self._installation.find(one.kind, key)
            if need is None or need not in self._apps:
                reference.lose("name", f"the {one.kind} {shown(str(key))} is not imported, so it is not waited for")
            elif not self._add(one, need):
                reference.lose("name", "it would close a cycle")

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
