import queue
import threading

from gitopsd.core.objects.identity import Key
from gitopsd.daemon.queue.per_cluster import PerClusterQueue
from gitopsd.daemon.queue.requests import Cause
from gitopsd.daemon.queue.workqueue import WorkQueue
from tests.support.waiting import eventually

APP = Key("team", "web")


def test_a_clusters_workers_run_what_waits_and_end_with_its_last_app():
    apps, ran = PerClusterQueue(4), queue.SimpleQueue()
    apps.assign(APP, "there")
    apps.add(APP, Cause.COMMIT)
    apps.assign(APP, None)
    before = set(threading.enumerate())
    apps.start(lambda key, _: ran.put(key))
    assert ran.get(timeout=20) == APP
    eventually(lambda: len(set(threading.enumerate()) - before) == 6)
    apps.close()


def test_each_cluster_has_the_whole_grace_to_finish(monkeypatch):
    apps, granted = PerClusterQueue(4), []
    for number in range(9):
        apps.assign(Key("team", f"app-{number}"), f"cluster-{number}")
    monkeypatch.setattr(WorkQueue, "wait_until_idle", lambda _, seconds: granted.append(seconds) or True)
    assert apps.wait_until_idle(1000)
    assert len(granted) == 10
    assert min(granted) > 900
