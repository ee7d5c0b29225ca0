"""One object leaves a base that every App shares. The Apps share a `substituteFrom` as well."""

from bench import product, workload
from bench.daemon import Daemon
from bench.errors import require
from bench.model import Figure, Measure, Reading, Scenario, Setup
from bench.workplace import Workplace

_VARIABLES = {"metadata": {"name": "variables"}, "data": {"tag": workload.FIRST_TAG}}


def _file_of(kind: workload.Kind) -> str:
    return f"base/{kind.resource}.yaml"


def _prepare(place: Workplace) -> tuple[Workplace, Daemon]:
    client, namespace = place.cluster.client, product.STATE_NAMESPACE
    client.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    client.request("POST", f"/api/v1/namespaces/{namespace}/configmaps", _VARIABLES)
    objects = workload.objects_of("${app}", "${tag}")
    revision = place.commit({_file_of(kind): workload.to_yaml([body]) for kind, body in objects.items()})
    shared = {"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]}
    product.configure(
        place, {app: {"path": "base", "postBuild": {**shared, "substitute": {"app": app}}} for app in place.apps}
    )
    daemon = Daemon(place)
    product.require_ready(daemon.wait_until_ready(place.apps), revision)
    return place, daemon


def _remove_one(running: tuple[Workplace, Daemon]) -> Reading:
    place, daemon = running
    (place.repository / _file_of(workload.INGRESS)).unlink()
    revision = place.commit({})
    reading, report = place.cluster.timed(daemon.sync)
    product.require_ready(report, revision)
    require(not place.cluster.client.request("GET", workload.INGRESS.path)["items"], "some Ingresses are left")
    assert reading.traffic is not None
    return Reading(reading.traffic.counts.total() / len(place.apps), reading.traffic)


_REMOVAL = Measure("requests an App", Setup("shared-base", _prepare), _remove_one, "requests")

SCENARIO = Scenario(
    112,
    (
        Figure(
            "one object leaves a base that {apps} Apps share: requests of any kind, for each App", _REMOVAL, target=10
        ),
    ),
)
