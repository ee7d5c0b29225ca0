"""The Prometheus metrics. Their names, labels and help texts are public."""

import collections
import contextlib
import functools
import platform
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gitopsd import __version__
from gitopsd.core.health.status import Health
from gitopsd.core.objects.identity import Key
from gitopsd.core.status import WRITES, Action, AppStatus

_APP = ["app_namespace", "name"]
_SOURCE = ["source_namespace", "source", "result"]
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
MANAGERS_NAMED = 30
"""Anyone who can write an object can invent a manager's name. Those past this many are counted as `other`."""

_COUNTERS = {
    "gitopsd_reconcile": ("result", "Passes over the App."),
    "gitopsd_objects": ("action", "Objects by what a pass did with them."),
    "gitopsd_fields_stripped": ("manager", "Fields removed because Git does not declare them."),
    "gitopsd_drift_corrections": ("manager", "Objects restored after a change outside Git."),
    "gitopsd_fights": ("manager", "Times that repairs backed off from a writer who keeps resetting a field."),
}
_GAUGES: dict[str, tuple[str, Callable[[AppStatus], int]]] = {
    "gitopsd_app_ready": ("1 if the cluster equals Git for the App.", lambda app: app.ready),
    "gitopsd_app_healthy": ("1 if all its objects are Current.", lambda app: app.health is Health.CURRENT),
    "gitopsd_app_suspended": ("1 if the App is suspended.", lambda app: app.suspended),
    "gitopsd_app_pinned": ("1 if a rollback keeps the App from following Git.", lambda app: app.pinned),
    "gitopsd_drifted_objects": (
        "Objects that differ from Git and were left so.",
        lambda app: sum(entry.drifted and entry.action not in WRITES for entry in app.objects),
    ),
    "gitopsd_prune_held_objects": (
        "Deletions that await approval.",
        lambda app: sum(entry.action is Action.HELD for entry in app.objects),
    ),
    "gitopsd_contested_objects": (
        "Objects that another writer keeps resetting.",
        lambda app: sum(entry.contested for entry in app.objects),
    ),
}


@dataclass
class _Tally:
    """One App's counters, by the metric's name and the value of its last label."""

    counts: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    last_success: float = 0


class Metrics(Collector):
    """Counters are fed by any thread. The Apps' gauges are read from `statuses` at each scrape."""

    def __init__(self, statuses: Callable[[], Sequence[AppStatus]], queue_depth: Callable[[], int]) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._statuses = statuses
        self._tallies: dict[Key, _Tally] = {}
        self._managers: set[str] = set()
        self._lock = threading.Lock()
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._stages = Histogram(
            "gitopsd_reconcile_duration_seconds", "Time in each stage.", ["stage"], buckets=_SECONDS, registry=registry
        )
        self._fetches = Counter("gitopsd_source_fetch", "Polls of the Source.", _SOURCE, registry=registry)
        self._fetch_seconds = Histogram(
            "gitopsd_source_fetch_duration_seconds", "Time to poll it.", _SOURCE, buckets=_SECONDS, registry=registry
        )
        requests = Counter("gitopsd_api_requests", "Requests to Kubernetes.", ["verb", "code"], registry=registry)
        self._requests_of = functools.cache(requests.labels)
        self._notifications = Counter(
            "gitopsd_notifications", "Deliveries.", ["notifier_namespace", "notifier", "result"], registry=registry
        )
        self.config_valid = Gauge("gitopsd_config_valid", "0 while the files are invalid.", registry=registry)
        self.leader = Gauge("gitopsd_leader", "1 while this process is the one that writes.", registry=registry)
        Gauge("gitopsd_queue_depth", "Apps that wait for a worker.", registry=registry).set_function(queue_depth)
        build = Gauge("gitopsd_build_info", "Always 1.", ["version", "python"], registry=registry)
        build.labels(__version__, platform.python_version()).set(1)

    def text(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)

    def count_request(self, verb: str, status: int) -> None:
        self._requests_of(verb, status).inc()

    def count_notification(self, notifier: Key, result: str) -> None:
        self._notifications.labels(*notifier, result).inc()

    def count_fetch(self, source: Key, seconds: float, *, succeeded: bool) -> None:
        labels = (*source, "success" if succeeded else "failure")
        self._fetches.labels(*labels).inc()
        self._fetch_seconds.labels(*labels).observe(seconds)

    def count_reconcile(self, status: AppStatus, timings: Mapping[str, float], rivals: Sequence[str]) -> None:
        """Counts one reconcile. `rivals` are the managers that it began a fight with."""
        for stage, seconds in timings.items():
            self._stages.labels(stage).observe(seconds)
        with self._lock:
            tally = self._tallies.setdefault(status.app, _Tally())
            counts = tally.counts
            # Both series exist from the first reconcile on, so that a query sees the first failure as an increase.
            counts.update({("gitopsd_reconcile", "success"): 0, ("gitopsd_reconcile", "failure"): 0})
            counts["gitopsd_reconcile", "failure" if status.failed else "success"] += 1
            if not status.failed:
                tally.last_success = time.time()
            counts.update(("gitopsd_fights", self._bounded(rival)) for rival in rivals)
            for entry in status.objects:
                counts["gitopsd_objects", entry.action.value] += 1
                counts.update(("gitopsd_fields_stripped", self._bounded(found.manager)) for found in entry.stripped)
                if entry.drifted and entry.action in WRITES:
                    managers = {*entry.drifted_by, *(found.manager for found in entry.stripped)} or {""}
                    counts.update(("gitopsd_drift_corrections", self._bounded(manager)) for manager in managers)

    def forget_app(self, app: Key) -> None:
        with self._lock:
            self._tallies.pop(app, None)

    def forget_source(self, source: Key) -> None:
        for metric in (self._fetches, self._fetch_seconds):
            for result in ("success", "failure"):
                with contextlib.suppress(KeyError):
                    metric.remove(*source, result)

    def collect(self) -> Iterator[Metric]:
        statuses = self._statuses()
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(name, meaning, labels=_APP)
            for status in statuses:
                gauge.add_metric(status.app, int(read(status)))
            yield gauge
        counters = {name: CounterMetricFamily(name, text, labels=[*_APP, by]) for name, (by, text) in _COUNTERS.items()}
        last = GaugeMetricFamily(
            "gitopsd_app_last_success_timestamp_seconds", "When a pass last ended without an error.", labels=_APP
        )
        with self._lock:
            for status in statuses:
                tally = self._tallies.get(status.app) or _Tally()
                last.add_metric(status.app, tally.last_success)
                for (name, label), count in tally.counts.items():
                    counters[name].add_metric([*status.app, label], count)
        yield from (last, *counters.values())

    def _bounded(self, manager: str) -> str:
        if not manager:
            return "unknown"
        if len(self._managers) < MANAGERS_NAMED:
            self._managers.add(manager)
        return manager if manager in self._managers else "other"
