"""Maps an Application to one App, or to several where it has sources that one App cannot hold."""

from gitopsd.config.input_object import Fields, InputObject, UnmappableError, pass_over_annotations
from gitopsd.core.objects.identity import Json, Key
from gitopsd.importers.argocd.mapping.application import Application
from gitopsd.importers.argocd.mapping.installation import ArgoInstallation
from gitopsd.importers.argocd.mapping.nesting import TRACKING_LABELS
from gitopsd.importers.argocd.mapping.policy import FINALIZER, policy_fields
from gitopsd.importers.argocd.mapping.sources import builds

_ANNOTATIONS = {
    "notifications.argoproj.io/subscribe": "write a Notifier",
    "argocd-image-updater.argoproj.io/image-list": "gitopsd does not follow image tags",
    "argocd.argoproj.io/sync-wave": "order Apps with dependsOn",
}
_SYNC_OPTIONS = "argocd.argoproj.io/sync-options"
_NEVER_DELETED = {"Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"}
# A loss under one of these changes what would be written.
_DECISIVE = {"source", "sources", "destination", "ignoreDifferences"}


def import_application(obj: InputObject, argo: ArgoInstallation) -> None:
    """Adds the Application's Apps and Sources to the result, or records why it has none."""
    if not obj.name:
        obj.refuse(f"metadata.name: it is missing in {obj.where}")
        return
    if argo.nesting.only_deploys_children(obj):
        return
    application = Application(obj, obj.spec, obj.name, argo.instance_name(obj.namespace, obj.name))
    metadata = obj.fields.child("metadata")
    obj.fields.pass_over("operation")
    try:
        specs = app_specs(application, metadata, metadata.texts("finalizers"), argo)
    except UnmappableError as error:
        obj.refuse(str(error))
        return
    for index, spec in enumerate(specs):
        key = part_key("App", obj, index, argo)
        settle_release_name(spec, key.name, application)
        argo.add("App", key, spec, application).labels = labels_of(metadata)


def part_name(name: str, index: int) -> str:
    """Names one of the documents that an object becomes: `web`, `web-2` and so on."""
    return f"{name}-{index + 1}" if index else name


def part_key(kind: str, obj: InputObject, index: int, argo: ArgoInstallation) -> Key:
    """Reserves a key in our state namespace, since deleting Argo CD's after the move would delete the Apps."""
    wanted = Key(argo.result.state_namespace, part_name(obj.name, index))
    return argo.result.key_for(kind, wanted, (obj.key, index), obj.namespace)


def labels_of(metadata: Fields) -> Json:
    return {key: value for key, value in metadata.mapping("labels").items() if key not in TRACKING_LABELS}


def settle_release_name(spec: Json, name: str, application: Application) -> None:
    """Drops a release name that is the App's default, or warns if a renamed App may change a chart's."""
    if "helm" in spec and spec["helm"]["releaseName"] == name:
        del spec["helm"]["releaseName"]
    elif "helm" not in spec and name != application.name and "directory" in spec and spec["kustomize"]:
        application.obj.note(f"if the path of the App {name} is a chart, set helm.releaseName to {application.name}")


def app_specs(application: Application, metadata: Fields, finalizers: list[str], argo: ArgoInstallation) -> list[Json]:
    """Returns the spec of each App that the Application becomes. Raises UnmappableError."""
    found = builds(application, argo)
    common = policy_fields(application, finalizers) | _placement(application, argo)
    common |= _from_metadata(metadata, finalizers)
    common["ignore"] += argo.ignore
    common["createNamespace"] = common.get("createNamespace", False) and bool(common["defaultNamespace"])
    application.spec.pass_over("info", "revisionHistoryLimit")
    if len(found) > 1:
        application.obj.note(
            "each source is an App of its own, so waves and hooks do not span them, and an object that two of them "
            "hold is refused where the last one used to win"
        )
    for build in found:
        argo.nesting.leave_out_children(application, build, common["defaultNamespace"] or "")
    if any(_DECISIVE & set(loss.location[:4]) for loss in application.obj.fields.losses()):
        common["mode"] = "observe"
        application.obj.note("it has mode: observe, since without what is listed it could write something else")
    return [common | build for build in found]


def _placement(application: Application, argo: ArgoInstallation) -> Json:
    """Maps the destination, and the project's sync windows."""
    destination = application.spec.child("destination")
    at = f"{application.at}.destination"
    server, name = (application.constant(destination.text(key), f"{at}.{key}") for key in ("server", "name"))
    if not (server or name):
        raise UnmappableError(at, "it names no cluster")
    namespace, project_name = destination.text("namespace"), application.spec.text("project", "default")
    if argo.projects:
        project_name = application.constant(project_name, f"{application.at}.project")
    fields: Json = {"defaultNamespace": namespace or None}
    if (project := argo.projects.get(project_name)) is not None:
        application.uses.append(project.obj)
        fields["windows"] = project.windows_for(application, namespace, [one for one in (server, name) if one])
    elif project_name != "default":
        application.obj.note(f"its AppProject {project_name}, with any sync windows and limits, is not in the input")
    return fields | {"kubeConfig": argo.credentials.kube_config(server, name, application)}


def _from_metadata(metadata: Fields, finalizers: list[str]) -> Json:
    annotations = metadata.child("annotations")
    metadata.skip("annotations")
    for key in annotations.raw:
        if why := next((why for start, why in _ANNOTATIONS.items() if key.startswith(start)), ""):
            annotations.lose(key, why)
    if any(name.partition("/")[0] != FINALIZER for name in finalizers):
        metadata.lose("finalizers", "only the resources finalizer has a counterpart; no hook runs at deletion")
    fields: Json = {"suspend": str(annotations.take("argocd.argoproj.io/skip-reconcile")).lower() == "true"}
    # With these options, dropping the Application from its parent's Git leaves its workloads in place.
    if {word.strip() for word in str(annotations.raw.get(_SYNC_OPTIONS)).split(",")} & _NEVER_DELETED:
        annotations.skip(_SYNC_OPTIONS)
        fields["deletionPolicy"] = "Orphan"
    pass_over_annotations(metadata)
    return fields
