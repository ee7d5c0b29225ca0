"""Puts what we know of each of Flux's resources into the status that Flux's own controller would have written.

Each kind has a function from a `Subject` to its whole new status, or to None if it is to stay as it is.
"""

from collections.abc import Callable

from gitopsd.core.objects.identity import Json
from gitopsd.daemon.flux.status import charts, generator, helm_release, kustomization, oci_repository, receiver, source
from gitopsd.daemon.flux.status.common import Subject

STATUSES: dict[str, Callable[[Subject], Json | None]] = {
    "GitRepository": source.status_of,
    "OCIRepository": oci_repository.status_of,
    "Bucket": source.status_of,
    "ExternalArtifact": generator.artifact_status,
    "ArtifactGenerator": generator.generator_status,
    "HelmRepository": charts.repository_status,
    "HelmChart": charts.chart_status,
    "Kustomization": kustomization.status_of,
    "HelmRelease": helm_release.status_of,
    "Receiver": receiver.status_of,
}
