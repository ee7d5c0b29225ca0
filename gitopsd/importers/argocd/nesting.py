"""Applications that deploy Applications. Deploying those again would have Argo CD apply each child beside us."""

import posixpath
from pathlib import PurePath

from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.importers.argocd.subject import GROUP, KINDS, Subject
from gitopsd.importers.input_object import InputObject

TRACKING_LABELS = ("app.kubernetes.io/instance", "argocd.argoproj.io/instance")
_WITHOUT_CHILDREN = {
    "target": {"group": GROUP, "kind": "|".join(KINDS)},
    "patch": f"$patch: delete\napiVersion: {GROUP}/v1alpha1\nkind: Application\nmetadata: {{name: any}}\n",
}


class Nesting:
    def __init__(self, originals: list[InputObject], own_namespaces: set[str]) -> None:
        self._own_namespaces = own_namespaces
        self._present = {(one.kind, one.key) for one in originals}
        self._parents = {name for one in originals for name in _trackers(one)}
        self._files = [(one, PurePath(one.where.rpartition(":")[0])) for one in originals if one.where]

    def only_deploys_children(self, application: InputObject) -> bool:
        """Known from its status. Such a one is accounted for here."""
        resources = _resources(application)
        if not resources or not all(map(_is_child, resources)):
            return False
        application.needless = "it deploys only Argo CD's own objects, which are imported in its place"
        application.note("files added to its path are no longer deployed; keep the imported documents in Git instead")
        if missing := self._missing(application):
            application.refuse(missing)
        return True

    def is_parent(self, application: InputObject, instance: str) -> bool:
        return instance in self._parents or any(map(_is_child, _resources(application)))

    def leave_out_children(self, subject: Subject, build: Json, namespace: str) -> None:
        application = subject.original
        is_parent = self.is_parent(application, subject.instance)
        is_parent = is_parent or ("path" in build and self._holds_files(build["path"], application))
        is_suspect = namespace in self._own_namespaces and not _resources(application)
        if not (is_parent or is_suspect):
            return
        build["patches"] = [*build.get("patches", []), _WITHOUT_CHILDREN]
        application.note("a patch leaves Argo CD's own kinds out of its build, so that no child is applied twice")
        if not _resources(application):
            application.note("if its path holds nothing else, remove its App, which would fail with EmptyBuild")
        if missing := self._missing(application):
            application.fields.child("status").lose("resources", missing)
        elif not is_parent:
            why = "it deploys to Argo CD's namespace; if it builds Applications, import them too, as they are left out"
            subject.spec.child("destination").lose("namespace", why)

    def _holds_files(self, path: str, application: InputObject) -> bool:
        parts = PurePath(posixpath.normpath(path.strip("/") or ".")).parts
        others = (file for one, file in self._files if one is not application)
        return bool(parts) and any(above.parts[-len(parts) :] == parts for file in others for above in file.parents)

    def _missing(self, application: InputObject) -> str:
        children = [one for one in _resources(application) if _is_child(one)]
        keys = [(str(one["kind"]), Key(str(one.get("namespace")), str(one.get("name")))) for one in children]
        missing = [f"{kind} {key}" for kind, key in keys if (kind, key) not in self._present]
        return f"it deploys {', '.join(missing)}, which the input lacks" if missing else ""


def _trackers(one: InputObject) -> set[str]:
    names = {one.metadata("labels").get(label, "") for label in TRACKING_LABELS}
    return names | {one.metadata("annotations").get("argocd.argoproj.io/tracking-id", "").partition(":")[0]}


def _resources(application: InputObject) -> list[Json]:
    found = dig(application.body, "status", "resources") if application.kind == "Application" else None
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []


def _is_child(resource: Json) -> bool:
    return resource.get("group") == GROUP and resource.get("kind") in KINDS
