"""Stands in for the scheduler and for the kubelet of one node, so that the real controllers can roll workloads out."""

import threading
from datetime import UTC, datetime
from typing import Any

import structlog
import urllib3

from gitopsd.sandbox import pods
from gitopsd.sandbox.client import MERGE_PATCH, Client, RefusedError

NODE = "sandbox"
_WATCH_SECONDS = 45


class Kubelet:
    """Watches all Pods in one thread. It binds them, reports their status and finishes their deletion."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sandbox-kubelet", daemon=True)

    def start(self) -> None:
        # The node has no address, so the API server has nothing to dial for logs or exec.
        labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": NODE}
        status = {"conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}]}
        self._client.request("POST", "/api/v1/nodes", {"metadata": {"name": NODE, "labels": labels}, "status": status})
        # Admission taints a new node as not ready.
        self._client.request("PATCH", f"/api/v1/nodes/{NODE}", {"spec": {"taints": None}}, content_type=MERGE_PATCH)
        self._thread.start()

    def stop(self) -> None:
        """Call this after the API server is gone, because only that ends the watch."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(10)
        self._client.close()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._list_and_watch()
            except (urllib3.exceptions.HTTPError, RefusedError):  # The API server is restarting, or going away.
                self._stopping.wait(0.2)

    def _list_and_watch(self) -> None:
        listed = self._client.request("GET", "/api/v1/pods")
        for pod in listed["items"]:
            self._handle(pod)
        for event in self._client.watch("/api/v1/pods", listed["metadata"]["resourceVersion"], _WATCH_SECONDS):
            if event["type"] in ("ADDED", "MODIFIED"):
                self._handle(event["object"])

    def _handle(self, pod: dict[str, Any]) -> None:
        try:
            self._take_next_step(pod)
        except RefusedError as error:
            if error.status >= 500:
                raise
            # A Pod that changed or went meanwhile has another event on its way.
            if error.status not in (404, 409):
                structlog.get_logger().warning("the stand-in kubelet was refused", error=error.message)

    def _take_next_step(self, pod: dict[str, Any]) -> None:
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        finished = pod["status"].get("phase") in ("Succeeded", "Failed")
        if "deletionTimestamp" in metadata:
            if not finished:
                self._report(path, pod, {"phase": "Failed", "conditions": [{"type": "Ready", "status": "False"}]})
            elif metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                self._client.request("DELETE", path, options)
        elif finished or pod["spec"].get("schedulingGates"):
            return
        elif pod["spec"].get("nodeName"):
            self._report(path, pod, pods.next_status(pod, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")))
        elif pods.is_unschedulable(pod):
            self._report(path, pod, pods.unschedulable_status())
        else:
            binding = {"metadata": {"name": metadata["name"], "uid": metadata["uid"]}, "target": {"name": NODE}}
            self._client.request("POST", f"{path}/binding", binding)

    def _report(self, path: str, pod: dict[str, Any], status: dict[str, Any]) -> None:
        if not _includes(pod["status"], status):
            patch = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}
            self._client.request("PATCH", f"{path}/status", patch, content_type=MERGE_PATCH)


def _includes(live: Any, wanted: Any) -> bool:
    """Compares like `==`, but ignores the keys that only `live` has, such as empty fields that the server adds."""
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(_includes(live.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return isinstance(live, list) and len(live) == len(wanted) and all(map(_includes, live, wanted))
    return bool(live == wanted)
