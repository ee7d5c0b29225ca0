"""What the API server itself says happened."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from bench import workload
from bench.errors import BenchError, require
from bench.model import Reading
from bench.traffic import Traffic
from gitopsd.sandbox.client import Client

T = TypeVar("T")

_WAIT_SECONDS = 600


class Cluster:
    def __init__(self, client: Client, apps: list[str]) -> None:
        self.client = client
        self._apps = apps
        # The server creates a Service of its own just after it is ready, which would be counted against a contender.
        deadline = time.monotonic() + _WAIT_SECONDS
        while client.send("GET", "/api/v1/namespaces/default/services/kubernetes").status != 200:
            require(time.monotonic() < deadline, "the API server did not create its own Service")
            time.sleep(0.1)
        client.request("POST", "/api/v1/namespaces", {"metadata": {"name": workload.NAMESPACE}})
        require(not self._live(), "the new cluster is not empty")

    def traffic(self) -> Traffic:
        return Traffic.parse(self.client.request("GET", "/metrics", headers={"Accept": "text/plain"}))

    def timed(self, work: Callable[[], T]) -> tuple[Reading, T]:
        before, started = self.traffic(), time.perf_counter()
        result = work()
        seconds = time.perf_counter() - started
        return Reading(seconds, self.traffic().since(before)), result

    def require_applied(self, manager: str, reading: Reading) -> None:
        """Every object exists and was applied by `manager`, and the server's counters show it."""
        expected, live = {f"{kind.name}/{app}" for kind in workload.KINDS for app in self._apps}, self._live()
        applied = {
            name
            for name, metadata in live.items()
            if any((entry["manager"], entry["operation"]) == (manager, "Apply") for entry in metadata["managedFields"])
        }
        if missing := expected - applied:
            raise BenchError(f"{manager} did not apply {len(missing)} of {len(expected)} objects: {min(missing)}, ...")
        require(live.keys() == expected, f"{manager} left {len(live)} objects, not {len(expected)}")
        counted = reading.traffic.managed if reading.traffic else 0
        require(counted >= len(expected), f"the server counted only {counted} requests for {len(expected)} objects")

    def require_dry_runs(self, who: str, reading: Reading) -> None:
        counted, objects = reading.traffic.dry_runs if reading.traffic else 0, len(self._apps) * len(workload.KINDS)
        require(counted >= objects, f"{who} sent only {counted} dry-runs for {objects} objects")

    @contextlib.contextmanager
    def unchanged_by(self, who: str) -> Iterator[None]:
        before = self._live()
        yield
        require(self._live() == before, f"{who} changed objects, though it had nothing to change")

    @contextlib.contextmanager
    def watching_image(self, app: str) -> Iterator[Callable[[str], None]]:
        """Yields a function that waits until the App's Deployment next changes to an image tag."""
        query = {"watch": "true", "fieldSelector": f"metadata.name={app}", "timeoutSeconds": str(_WAIT_SECONDS)}
        # From the server's cache as it is: waiting for that to prove itself current can time out on a quiet kind.
        query["resourceVersion"] = "0"
        path = workload.DEPLOYMENT.path
        response = self.client.send("GET", path, query=query, stream=True, timeout=_WAIT_SECONDS + 10)
        with contextlib.closing(response):
            require(response.status == 200, f"the API server answered a watch with {response.status}")
            images = _images(response.stream())
            # The first event is the present state. With it, the watch is open before any clock starts.
            require(next(images, None), f"there is no Deployment {app}")
            yield lambda tag: require(
                workload.image(tag) in images, f"Deployment {app} did not get the tag {tag} within {_WAIT_SECONDS}s"
            )

    def _live(self) -> dict[str, workload.Json]:
        headers = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
        return {
            f"{kind.name}/{item['metadata']['name']}": item["metadata"]
            for kind in workload.KINDS
            for item in self.client.request("GET", kind.path, headers=headers)["items"] or ()
        }


def _images(chunks: Iterator[bytes]) -> Iterator[str]:
    pending = b""
    for chunk in chunks:
        *lines, pending = (pending + chunk).split(b"\n")
        for event in map(json.loads, lines):
            require(event["type"] in ("ADDED", "MODIFIED"), f"a watched Deployment gave the event {event['type']}")
            yield workload.image_of(event["object"])
