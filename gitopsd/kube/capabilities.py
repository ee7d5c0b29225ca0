"""Reads a cluster's version and APIs, which a Helm chart sees as `.Capabilities`."""

import orjson

from gitopsd.core.errors import ClusterError
from gitopsd.core.render.inputs import Capabilities
from gitopsd.kube.client import Reader

# Aggregated discovery gives all groups in one reply, and keeps the last known kinds of a group that is down.
_AGGREGATED = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)


def capabilities_of(reader: Reader) -> Capabilities:
    served = set()
    for root in ("/api", "/apis"):
        status, body = reader.raw(root, {}, _AGGREGATED)
        if status != 200:
            raise ClusterError(f"cannot list the cluster's APIs: it answered {status}")
        for group in orjson.loads(body).get("items") or ():
            for version in group.get("versions") or ():
                name = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                served.add(name)
                kinds = (resource.get("responseKind") or {} for resource in version.get("resources") or ())
                served.update(f"{name}/{kind['kind']}" for kind in kinds if kind.get("kind"))
    return Capabilities((reader.document("/version") or {}).get("gitVersion", ""), tuple(sorted(served)))
