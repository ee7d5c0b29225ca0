"""A fleet in a namespace that is crowded with large Secrets and busy Pods, which no App reads.

Each App reads a Secret of its own and waits for its Deployment. No controller runs, so their part is played here.
"""

import base64
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench import product, workload
from bench.daemon import Daemon
from bench.errors import require
from bench.model import Reading, Setup
from bench.workload import DEPLOYMENT, Json, Kind
from bench.workplace import Workplace
from gitopsd.sandbox.client import MERGE_PATCH

_SECRET = Kind("v1", "Secret", "secrets")
_POD = Kind("v1", "Pod", "pods")
_REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets")
_SECRET_BYTES = 900_000
_SECRETS_PER_APP = 0.3
_PODS_PER_APP = 5
_REVISION = {"annotations": {"deployment.kubernetes.io/revision": "1"}}
_POD_SPEC = {"containers": [{"name": "web", "image": workload.image(workload.FIRST_TAG)}]}
_ROLLING = {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1}


def _layout(app: str, tag: str) -> workload.Files:
    objects = workload.objects_of(app, tag)
    objects[DEPLOYMENT]["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": app}}]
    return {f"{workload.ROOT}/{app}/objects.yaml": workload.to_yaml(objects.values())}


def _large_secret() -> Json:
    return {"data": {"key": base64.b64encode(os.urandom(_SECRET_BYTES)).decode()}}


def _each(work: Callable[[str], object], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(4) as pool:
        for _ in pool.map(work, names):
            pass


class Crowd:
    def __init__(self, place: Workplace) -> None:
        self._place, self._client = place, place.cluster.client
        self._secrets = [f"large-{number}" for number in range(round(len(place.apps) * _SECRETS_PER_APP))]
        self._pods = [f"busy-{number}" for number in range(len(place.apps) * _PODS_PER_APP)]

    def peak_memory(self) -> Reading:
        """Covers the start, changes to the crowd while every App waits for its Pods, and a restart of one."""
        place, last = self._place, self._place.apps[-1]
        self._create(workload.ACCOUNT, {}, "default")
        _each(partial(self._create, _SECRET, {"stringData": {"key": "first"}}), place.apps)
        _each(lambda name: self._create(_SECRET, _large_secret(), name), self._secrets)
        _each(partial(self._create, _POD, {"spec": _POD_SPEC}), self._pods)
        revision = place.commit(workload.files_of(place.apps, _layout))
        spec = {"restartOnConfigChange": True, "wait": True, "timeout": "1h"}
        product.configure(place, {app: {"path": f"{workload.ROOT}/{app}", **spec} for app in place.apps})

        daemon = Daemon(place)
        self._wait_until_told(daemon, place.apps, f"{DEPLOYMENT.name}/")
        _each(partial(self._set_status, DEPLOYMENT, {"metadata": _REVISION, "status": _ROLLING}), place.apps)
        _each(partial(self._set_status, _POD, {"status": {"phase": "Running"}}), self._pods)
        _each(lambda name: self._patch(_SECRET, _large_secret(), name), self._secrets[::10])
        # The daemon hears of these two changes only after all those of the crowd.
        self._add_stuck_pod(last)
        self._wait_until_told(daemon, [last], "ImagePullBackOff")
        available = _ROLLING | {"readyReplicas": 1, "availableReplicas": 1}
        _each(partial(self._set_status, DEPLOYMENT, {"status": available}), place.apps)
        product.require_ready(daemon.wait_until_ready(place.apps), revision)
        with place.cluster.watching_image(last) as wait_for_change:
            self._patch(_SECRET, {"stringData": {"key": "second"}}, last)
            wait_for_change(workload.FIRST_TAG)
        template = self._client.request("GET", f"{DEPLOYMENT.path}/{last}")["spec"]["template"]
        require(template["metadata"].get("annotations"), f"the changed Secret did not restart {last}")
        return Reading(daemon.peak_memory())

    def _add_stuck_pod(self, app: str) -> None:
        labels, owner = {"app": app}, self._client.request("GET", f"{DEPLOYMENT.path}/{app}")
        replicas = {"selector": {"matchLabels": labels}, "template": owner["spec"]["template"]}
        for kind, spec in ((_REPLICA_SET, replicas), (_POD, _POD_SPEC)):
            reference = {key: owner[key] for key in ("apiVersion", "kind")}
            reference |= {"name": app, "uid": owner["metadata"]["uid"], "controller": True}
            metadata = {"labels": labels, "ownerReferences": [reference], **_REVISION}
            owner = self._create(kind, {"metadata": metadata, "spec": spec}, app)
        waiting = {**_POD_SPEC["containers"][0], "state": {"waiting": {"reason": "ImagePullBackOff"}}}
        self._set_status(_POD, {"status": {"containerStatuses": [waiting]}}, app)

    def _wait_until_told(self, daemon: Daemon, apps: list[str], text: str) -> None:
        deadline = time.monotonic() + self._place.patience
        while missing := set(apps) - {app["name"] for app in daemon.report()["apps"] if text in app["message"]}:
            require(time.monotonic() < deadline, f"App {min(missing)} did not report {text}")
            time.sleep(1)

    def _create(self, kind: Kind, body: Json, name: str) -> Json:
        metadata = {**body.get("metadata", {}), "name": name}
        created: Json = self._client.request("POST", kind.path, {**body, "metadata": metadata})
        return created

    def _patch(self, kind: Kind, patch: Json, name: str) -> None:
        self._client.request("PATCH", f"{kind.path}/{name}", patch, content_type=MERGE_PATCH)

    def _set_status(self, kind: Kind, patch: Json, name: str) -> None:
        self._patch(kind, patch, f"{name}/status")


CROWDED = Setup("crowd", Crowd)
