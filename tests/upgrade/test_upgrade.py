"""A released daemon builds up state, and today's takes over from it.

Both are real processes, known only by their command line, their HTTP API and what they do to the cluster.
"""

import signal

import pytest

from tests.support import objects
from tests.support.git_server import GitServer
from tests.support.waiting import eventually
from tests.upgrade.scene import APPS, Scene, first_commit, settings
from tests.upgrade.versions import TODAY

HELD_BACK = {"pinned": "Pinned", "suspended": "Suspended", "held": "PruneHeld"}
ACTIVE_APPS = [app for app in APPS if app != "suspended"]


@pytest.fixture
def cluster(fresh_cluster):
    """The CRDs are cluster-wide, and a daemon that follows them sees every resource."""
    return fresh_cluster


@pytest.fixture
def scene(tools, cluster, proxy, proxied, repo):
    tools.need("helm")
    with GitServer(repo.path) as server:  # A custom resource may not name a local path.
        yield Scene(cluster, proxy, proxied, server.url)
        proxied.running.close()


def test_an_upgrade_writes_no_object_runs_no_hook_and_keeps_all_state(release, scene):
    build_up_state(scene, release)
    state = scene.state()
    scene.stop()
    managed = scene.managed_objects()
    password = scene.get("Secret", "chart")["data"]["password"]
    scene.proxy.clear()

    for step in (take_over, trigger_everything, await_periodic_passes):
        step(scene)
        scene.wait_for_reasons(**HELD_BACK)
        assert scene.managed_writes() == [], step.__name__
        assert scene.managed_objects() == managed, step.__name__
        assert without_new_fields(scene.state(), state) == state, step.__name__

    check_that_drift_is_repaired_without_hooks(scene)
    check_that_a_commit_reaches_all_but_the_pinned_and_the_suspended(scene)
    assert scene.get("Secret", "chart")["data"]["password"] == password
    check_that_variables_are_followed(scene)
    check_that_the_held_deletion_can_be_approved(scene)
    check_that_the_pin_and_the_suspension_can_be_ended(scene)
    check_that_a_revision_from_before_the_upgrade_can_be_restored(scene)


def build_up_state(scene, release):
    scene.repo.commit(first_commit())
    scene.install_crds(release)
    scene.create_variables()
    scene.configure(interval="1h")
    scene.start(release)
    scene.wait_for_reasons()

    scene.call("POST", "suspended", "suspend?for=24h&reason=maintenance")
    changes = settings("web", "2") | settings("pinned", "2") | settings("suspended", "2")
    scene.repo.commit(changes | {"held/data.yaml": None})
    scene.daemon.sync()
    scene.call("POST", "pinned", "rollback")
    scene.wait_for_reasons(**HELD_BACK)

    assert [scene.live_version(app) for app in ("web", "pinned", "suspended")] == ["2", "1", "1"]
    assert scene.get("ConfigMap", "substituted")["data"] == {"region": "eu", "tier": "gold", "token": "first-token"}
    assert any("/jobs/smoke-test" in write for write in scene.managed_writes())
    eventually(lambda: scene.get("Job", "smoke-test") is None)


def take_over(scene):
    scene.install_crds(TODAY)
    scene.start(TODAY)
    eventually(lambda: all(scene.passes(app) for app in ACTIVE_APPS), 60)


def trigger_everything(scene):
    scene.daemon.sync()
    for app in APPS:  # A trigger by name does more: it also runs the hooks that count as failed.
        scene.daemon.sync(app)


def await_periodic_passes(scene):
    """Only these ignore the stored digests. They are told by their dry-runs of objects that have not changed."""
    earlier = len(scene.dry_runs())
    reconfigure(scene, interval="2s")
    # Each App has a ConfigMap of its own name.
    eventually(lambda: set(scene.dry_runs()[earlier:]) >= set(ACTIVE_APPS), 60)
    reconfigure(scene, interval="1h")
    scene.daemon.sync()  # Returns only after the passes that were under way.


def reconfigure(scene, interval):
    scene.configure(interval)
    scene.daemon.process.send_signal(signal.SIGHUP)


def without_new_fields(new, old):
    """A later version may add fields to a reply."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_fields(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_fields, new, old))
    return new


def check_that_drift_is_repaired_without_hooks(scene):
    hook_runs = scene.hook_runs()
    scene.cluster.delete("Service", "web", scene.namespace)
    for app in ("suspended", "pinned", "resource"):
        scene.cluster.patch("ConfigMap", app, scene.namespace, {"data": {"version": "edited"}}, manager="kubectl-edit")

    eventually(lambda: scene.get("Service", "web"))
    eventually(lambda: scene.live_version("resource") == "1")
    eventually(lambda: scene.live_version("pinned") == "1")  # From the pinned revision: Git has 2.
    scene.daemon.sync()
    assert scene.live_version("suspended") == "edited"
    assert scene.hook_runs() == hook_runs


def check_that_a_commit_reaches_all_but_the_pinned_and_the_suspended(scene):
    hook_runs = scene.hook_runs()
    head = scene.repo.commit({path: content for app in APPS for path, content in settings(app, "3").items()})
    scene.daemon.sync()
    scene.wait_for_reasons(**HELD_BACK)

    left_behind = {"pinned": "1", "suspended": "edited"}
    assert {app: scene.live_version(app) for app in APPS} == dict.fromkeys(APPS, "3") | left_behind
    assert {app for app, run in scene.hook_runs().items() if run == hook_runs[app]} == set(left_behind)
    eventually(lambda: scene.cluster.get("App", "resource", scene.state_namespace)["status"]["revision"] == head)


def check_that_variables_are_followed(scene):
    scene.cluster.apply(objects.secret("variables", {"TOKEN": "second-token"}, namespace=scene.state_namespace))
    expected = {"region": "eu", "tier": "gold", "token": "second-token"}
    eventually(lambda: scene.get("ConfigMap", "substituted")["data"] == expected)


def check_that_the_held_deletion_can_be_approved(scene):
    assert scene.get("ConfigMap", "data")
    assert [obj["name"] for obj in scene.call("POST", "held", "approve")["approved"]] == ["data"]
    eventually(lambda: scene.get("ConfigMap", "data") is None)


def check_that_the_pin_and_the_suspension_can_be_ended(scene):
    for app in ("pinned", "suspended"):
        scene.call("POST", app, "resume")
    eventually(lambda: scene.live_version("pinned") == scene.live_version("suspended") == "3")
    scene.wait_for_reasons()


def check_that_a_revision_from_before_the_upgrade_can_be_restored(scene):
    oldest = scene.history("web")[-1]
    scene.call("POST", "web", f"rollback?to={oldest['id']}")
    eventually(lambda: scene.live_version("web") == "1")
