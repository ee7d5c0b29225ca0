"""An Application as one App, or as several where it has sources that one App cannot hold."""

from gitopsd.core.objects.identity import Json, Key
from gitopsd.importers.argocd.building import builds
from gitopsd.importers.argocd.installation import Installation
from gitopsd.importers.argocd.nesting import TRACKING_LABELS
from gitopsd.importers.argocd.parameters import UnmappableError
from gitopsd.importers.argocd.policy import FINALIZER, policy_fields
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields
from gitopsd.importers.input_object import InputObject, pass_over_annotations

_ANNOTATIONS = {
    "notifications.argoproj.io/subscribe": "write a Notifier",
    "argocd-image-updater.argoproj.io/image-list": "gitopsd does not follow image tags",
    "argocd.argoproj.io/sync-wave": "order Apps with dependsOn",
}
_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
_NEVER_DELETED = {"Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"}
# A loss under one of these changes what would be written.
_DECISIVE = {"source", "sources", "destination", "ignoreDifferences"}


def import_application(original: InputObject, argo: Installation) -> None:
    if not original.name:
        original.refuse(f"metadata.name: it is missing in {original.where}")
        return
    if argo.nesting.only_deploys_children(original):
        return
    is_own = original.namespace in argo.namespaces
    instance = original.name if is_own else f"{original.namespace}_{original.name}"
    subject, metadata = Subject(original, original.spec, original.name, instance), original.fields.child("metadata")
    original.fields.pass_over("operation")
    try:
        specs = app_specs(subject, metadata, metadata.texts("finalizers"), argo)
    except UnmappableError as error:
        original.refuse(str(error))
        return
    for index, spec in enumerate(specs):
        # Not in Argo CD's namespace: deleting that at the end of the move would delete the Apps.
        wanted = Key(argo.result.state_namespace, part_name(original.name, index))
        key = argo.result.key_for("App", wanted, (original.key, index), original.namespace)
        settle_release_name(spec, key.name, subject)
        argo.add("App", key, spec, subject).labels = labels_of(metadata)


def part_name(name: str, index: int) -> str:
    return f"{name}-{index + 1}" if index else name


def labels_of(metadata: Fields) -> Json:
    return {key: value for key, value in metadata.mapping("labels").items() if key not in TRACKING_LABELS}


def settle_release_name(spec: Json, name: str, subject: Subject) -> None:
    if "helm" in spec and spec["helm"]["releaseName"] == name:
        del spec["helm"]["releaseName"]
    elif "helm" not in spec and name != subject.name and "directory" in spec and spec["kustomize"]:
        subject.original.note(f"if the path of the App {name} is a chart, set helm.releaseName to {subject.name}")


def app_specs(subject: Subject, metadata: Fields, finalizers: list[str], argo: Installation) -> list[Json]:
    """Raises UnmappableError."""
    found = builds(subject, argo)
    common = policy_fields(subject, finalizers) | _placement(subject, argo) | _from_metadata(metadata, finalizers)
    common["ignore"] += argo.ignore
    common["createNamespace"] = common.get("createNamespace", False) and bool(common["defaultNamespace"])
    subject.spec.pass_over("info", "revisionHistoryLimit")
    if len(found) > 1:
        subject.original.note(
            "each source is an App of its own, so waves and hooks do not span them, and an object that two of them "
            "hold is refused where the last one used to win"
        )
    for build in found:
        argo.nesting.leave_out_children(subject, build, common["defaultNamespace"] or "")
    if any(_DECISIVE & set(loss.location[:4]) for loss in subject.original.fields.losses()):
        common["mode"] = "observe"
        subject.original.note("it has mode: observe, since without what is listed it could write something else")
    return [common | build for build in found]


def _placement(subject: Subject, argo: Installation) -> Json:
    destination = subject.spec.child("destination")
    at = "spec.template.spec" if subject.parameters else "spec"
    server, name = (subject.settled(destination.text(key), f"{at}.destination.{key}") for key in ("server", "name"))
    if not (server or name):
        raise UnmappableError(f"{at}.destination", "it names no cluster")
    namespace, project_name = destination.text("namespace"), subject.spec.text("project", "default")
    if argo.projects:
        project_name = subject.settled(project_name, f"{at}.project")
    fields: Json = {"defaultNamespace": namespace or None}
    if (project := argo.projects.get(project_name)) is not None:
        subject.uses.append(project.original)
        fields["windows"] = project.windows_for(subject, namespace, [one for one in (server, name) if one])
    elif project_name != "default":
        subject.original.note(f"its AppProject {project_name}, with any sync windows and limits, is not in the input")
    return fields | {"kubeConfig": argo.credentials.kube_config(server, name, subject)}


def _from_metadata(metadata: Fields, finalizers: list[str]) -> Json:
    annotations = metadata.child("annotations")
    metadata.skip("annotations")
    for key in annotations.raw:
        if why := next((why for start, why in _ANNOTATIONS.items() if key.startswith(start)), ""):
            annotations.lose(key, why)
    if any(name.partition("/")[0] != FINALIZER for name in finalizers):
        metadata.lose("finalizers", "only the resources finalizer has a counterpart; no hook runs at deletion")
    fields: Json = {"suspend": str(annotations.take("argocd.argoproj.io/skip-reconcile")).lower() == "true"}
    # Dropping it from its parent's Git then left it, and so its workloads, in place.
    if {word.strip() for word in str(annotations.raw.get(_SYNC_OPTIONS)).split(",")} & _NEVER_DELETED:
        annotations.skip(_SYNC_OPTIONS)
        fields["deletionPolicy"] = "Orphan"
    pass_over_annotations(metadata)
    return fields
