"""Twenty large kustomize Apps at once: at the start, and again after a commit that changes them all."""

from bench import large_apps, product, workload
from bench.daemon import Daemon
from bench.errors import require
from bench.model import Figure, Measure, Reading, Scenario, Setup
from bench.workplace import Workplace

_APPS = [f"operator-{number}" for number in range(20)]
_NAMES_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


def _require_applied(place: Workplace, release: str) -> None:
    query = {"labelSelector": f"release={release}"}
    found = len(place.cluster.client.request("GET", large_apps.PATH, query=query, headers=_NAMES_ONLY)["items"] or ())
    require(found == len(_APPS) * large_apps.DEFINITIONS, f"only {found} objects are at release {release}")


def _prepare(place: Workplace) -> Reading:
    place.install("kustomize")
    place.cluster.client.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", large_apps.KIND)
    for app in _APPS:
        place.write(large_apps.definitions(app))
    revision = place.commit(workload.files_of(_APPS, large_apps.kustomization))
    # As a server would have it. Otherwise the fetch spends its time on packing.
    place.run(["git", "-C", str(place.repository), "repack", "-a", "-d", "--quiet", "--window=0"])
    product.configure(place, {app: {"path": f"{workload.ROOT}/{app}"} for app in _APPS})
    daemon = Daemon(place)
    with daemon.sampling_memory() as samples:
        product.require_ready(daemon.wait_until_ready(_APPS), revision)
        _require_applied(place, workload.FIRST_TAG)
        for app in _APPS:
            place.write(large_apps.kustomization(app, "2"))
        revision = place.commit({})
        product.require_ready(daemon.sync(), revision)
        _require_applied(place, "2")
    return Reading(max(*samples, daemon.peak_memory()))


_PEAK = Measure("peak memory with children", Setup("large-builds", _prepare), lambda peak: peak, "MiB")

SCENARIO = Scenario(
    115, (Figure("20 kustomize Apps of 6 MB: peak memory of the daemon and its children", _PEAK, target=600),)
)
