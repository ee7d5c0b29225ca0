"""Makes, changes and deletes the HelmChart of each HelmRelease, as `config.flux.chart_templates` wants it."""

from gitopsd.config.flux import chart_templates
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Declared
from gitopsd.core.objects.identity import Key
from gitopsd.daemon.flux.resources import FluxResource, FluxResources
from gitopsd.kube.client import ABSENT, Guard
from gitopsd.kube.cluster_client import ClusterClient

_MANAGER = "helm-controller"
"""After a handback, Flux then owns the fields, and can remove those that a release drops."""


def bring_about(home: ClusterClient, resources: FluxResources, flags: Flags, key: Key, wanted: Declared) -> None:
    """Writes nothing unless the cluster's resources, as they are now, call for just this HelmChart."""
    served, live = resources.served(chart_templates.KIND), resources.get(chart_templates.KIND, key)
    if served is None or (release := chart_templates.owner_of(key, wanted.labels)) is None:
        return
    if live is not None and live.declared.is_deleting:
        return
    owner = resources.get("HelmRelease", release)
    present = {(one.id.kind, Key(*one.id[2:])): one.declared for one in (live, owner) if one is not None}
    if chart_templates.with_charts(present, flags).get((chart_templates.KIND, key)) != wanted:
        return
    if live is not None and wanted.is_deleting:
        home.writer.delete(served, *key, _guard(live))
        return
    assert owner is not None
    metadata, spec = chart_templates.chart_metadata(release, owner.declared.spec), wanted.spec
    fields = {field: spec[field] for field in chart_templates.FIELDS if field in spec}
    body = {"apiVersion": served.api_version, "kind": served.kind, "metadata": key._asdict() | metadata, "spec": fields}
    written = resources.note_write(home.writer.apply_as(_MANAGER, served, body, _guard(live) if live else ABSENT))
    # An apply leaves the fields that others have set.
    if left := [field for field in chart_templates.FIELDS if field in written.declared.spec and field not in fields]:
        patch = {"metadata": key._asdict(), "spec": dict.fromkeys(left)}
        resources.note_write(home.writer.merge(served, patch, _guard(written)))


def _guard(one: FluxResource) -> Guard:
    return Guard(one.declared.uid, one.resource_version)
