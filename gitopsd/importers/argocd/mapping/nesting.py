"""Handles Applications that deploy Applications.

If our App deployed those children too, Argo CD would go on applying each child beside us.
"""

import posixpath
from pathlib import PurePath

from gitopsd.config.input_object import InputObject
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.importers.argocd.mapping.application import GROUP, KINDS, Application

TRACKING_LABELS = ("app.kubernetes.io/instance", "argocd.argoproj.io/instance")
_WITHOUT_CHILDREN = {
    "target": {"group": GROUP, "kind": "|".join(KINDS)},
    "patch": f"$patch: delete\napiVersion: {GROUP}/v1alpha1\nkind: Application\nmetadata: {{name: any}}\n",
}


class Nesting:
    """Tells parents by their status, by their children's tracking labels, or by where the files lie."""

    def __init__(self, objects: list[InputObject], own_namespaces: set[str]) -> None:
        self._own_namespaces = own_namespaces
        self._present = {(one.kind, one.key) for one in objects}
        self._parents = {name for one in objects for name in _trackers(one)}
        self._files = [(one, PurePath(one.where.rpartition(":")[0])) for one in objects if one.where]

    def only_deploys_children(self, obj: InputObject) -> bool:
        """Returns whether its status lists only Argo CD's own kinds. If so, it is marked as needing no App."""
        resources = _resources(obj)
        if not resources or not all(map(_is_child, resources)):
            return False
        obj.needless = "it deploys only Argo CD's own objects, which are imported in its place"
        obj.note("files added to its path are no longer deployed; keep the imported documents in Git instead")
        if missing := self._missing(obj):
            obj.refuse(missing)
        return True

    def is_parent(self, obj: InputObject, instance: str) -> bool:
        return instance in self._parents or any(map(_is_child, _resources(obj)))

    def leave_out_children(self, application: Application, build: Json, namespace: str) -> None:
        """Adds a patch that removes Argo CD's kinds from the build, if the Application is or may be a parent."""
        obj = application.obj
        is_parent = self.is_parent(obj, application.instance)
        is_parent = is_parent or ("path" in build and self._holds_files(build["path"], obj))
        is_suspect = namespace in self._own_namespaces and not _resources(obj)
        if not (is_parent or is_suspect):
            return
        build["patches"] = [*build.get("patches", []), _WITHOUT_CHILDREN]
        obj.note("a patch leaves Argo CD's own kinds out of its build, so that no child is applied twice")
        if not _resources(obj):
            obj.note("if its path holds nothing else, remove its App, which would fail with EmptyBuild")
        if missing := self._missing(obj):
            obj.fields.child("status").lose("resources", missing)
        elif not is_parent:
            why = "it deploys to Argo CD's namespace; if it builds Applications, import them too, as they are left out"
            application.spec.child("destination").lose("namespace", why)

    def _holds_files(self, path: str, obj: InputObject) -> bool:
        """Returns whether the file of another object of the input seems to lie below this path."""
        parts = PurePath(posixpath.normpath(path.strip("/") or ".")).parts
        others = (file for one, file in self._files if one is not obj)
        return bool(parts) and any(above.parts[-len(parts) :] == parts for file in others for above in file.parents)

    def _missing(self, obj: InputObject) -> str:
        """Returns a complaint about children that the input lacks, or ""."""
        children = [one for one in _resources(obj) if _is_child(one)]
        keys = [(str(one["kind"]), Key(str(one.get("namespace")), str(one.get("name")))) for one in children]
        missing = [f"{kind} {key}" for kind, key in keys if (kind, key) not in self._present]
        return f"it deploys {', '.join(missing)}, which the input lacks" if missing else ""


def _trackers(one: InputObject) -> set[str]:
    """Returns the names of the Applications that an object's labels and annotations say it belongs to."""
    names = {one.metadata("labels").get(label, "") for label in TRACKING_LABELS}
    return names | {one.metadata("annotations").get("argocd.argoproj.io/tracking-id", "").partition(":")[0]}


def _resources(obj: InputObject) -> list[Json]:
    found = dig(obj.body, "status", "resources") if obj.kind == "Application" else None
    return [one for one in found if isinstance(one, dict)] if isinstance(found, list) else []


def _is_child(resource: Json) -> bool:
    return resource.get("group") == GROUP and resource.get("kind") in KINDS
