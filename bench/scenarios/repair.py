"""From sending a hand edit of a Deployment's image until a watch shows Git's image again."""

import statistics
import time

from bench import workload
from bench.model import Figure, Measure, Reading, Scenario
from bench.setups import fleet, kubectl

_EDITED = "edited"
_STRATEGIC = "application/strategic-merge-patch+json"
_EDIT = {"spec": {"template": {"spec": {"containers": [{"name": "web", "image": workload.image(_EDITED)}]}}}}
# Lets the daemon finish recording one repair before the next is timed.
_PAUSE_SECONDS = 0.3


def repair(running: fleet.Fleet) -> Reading:
    cluster, seconds = running.place.cluster, []
    for app in workload.sampled(running.place.apps):
        path = f"{workload.DEPLOYMENT.path}/{app}"
        tag = workload.image_of(cluster.client.request("GET", path)).rpartition(":")[2]
        with cluster.watching_image(app) as wait_for:
            started = time.perf_counter()
            cluster.client.request("PATCH", f"{path}?fieldManager=kubectl-edit", _EDIT, content_type=_STRATEGIC)
            wait_for(_EDITED)
            wait_for(tag)
            seconds.append(time.perf_counter() - started)
        time.sleep(_PAUSE_SECONDS)
    return Reading(statistics.median(seconds))


_REPAIR = Measure("hand edit to repaired", fleet.PLAIN, repair)

SCENARIO = Scenario(90, (Figure("among {apps} Apps: hand edit to repaired", _REPAIR, kubectl.FOUR_OBJECTS, 2),))
