"""`run --flux` beside Flux's own controllers, on the same resources."""

from collections.abc import Callable

from bench.model import Figure, Measure, Reading, Scenario, Unit
from bench.setups import in_place
from bench.setups.in_place import Running
from tests.support.flux_controllers import why_missing


def _figure(title: str, take: Callable[[Running], Reading], unit: Unit = "s") -> Figure:
    return Figure(
        title,
        Measure(title.replace("{apps} ", ""), in_place.OURS, take, unit),
        Measure("Flux", in_place.THEIRS, take, unit),
        0.5,
    )


SCENARIO = Scenario(
    200,
    (
        _figure("start to {apps} Kustomizations and a fifth as many HelmReleases ready", lambda running: running.start),
        _figure("a commit to one of them applied", lambda running: in_place.commit_times(running)[0]),
        _figure("that commit in every Kustomization's status", lambda running: in_place.commit_times(running)[1]),
        _figure("peak memory of all processes meanwhile", lambda running: Reading(max(running.memory)), "MiB"),
    ),
    on_request=bool(why_missing(in_place.CONTROLLERS)),
)
