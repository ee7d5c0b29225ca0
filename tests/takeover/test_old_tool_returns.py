"""The old tool writes again after the takeover."""

from dataclasses import replace

from gitopsd.core.fields.fieldset import fields
from gitopsd.core.fields.managed_fields import ManagedFieldsEntry
from gitopsd.core.fields.ownership.legacy import Legacy, writes_since_takeover
from gitopsd.core.spec.app import FieldManagers
from tests.support import objects
from tests.support.waiting import eventually
from tests.takeover.deployers import DEPLOYERS

FLUX = DEPLOYERS["flux"]


def settings(level, name="settings"):
    return objects.config_map(name, {"level": level})


def test_each_tool_is_named_and_left_alone_until_the_app_is_synced_by_name(scene):
    for name, deployer in DEPLOYERS.items():
        deployer.write(scene, settings("git", name))
    scene.deploy(*(settings("git", name) for name in DEPLOYERS))
    for name, deployer in DEPLOYERS.items():
        deployer.write(scene, settings("theirs", name))
    scene.proxy.clear()

    for report in (scene.gitops.sync("web"), scene.gitops.sync(), scene.sync_trusting_no_cache()):
        assert (report["ready"], report["reason"]) == (False, "Contested")
        for name, deployer in DEPLOYERS.items():
            assert report.row(name)["message"].startswith(f"{deployer.manager} wrote it again")
    assert scene.object_writes() == []

    scene.gitops.sync("web").ok()
    assert {scene.live(settings("", name))["data"]["level"] for name in DEPLOYERS} == {"git"}
    scene.assert_settled()


def test_the_daemon_names_it_across_a_restart_and_a_commit_still_goes_out(scene):
    FLUX.write(scene, settings("git"))
    scene.commit(settings("git"))
    api = scene.gitops.daemon()
    api.ready()
    FLUX.write(scene, settings("theirs"))
    eventually(lambda: "kustomize-controller wrote it again" in api.app()["message"], 60)
    events = eventually(lambda: scene.cluster.list("Event", scene.namespace), 60)
    assert (events[0]["reason"], events[0]["message"].split()[0]) == ("Contested", "kustomize-controller")
    api.stop()

    command = scene.gitops.command("sync", "--log-format=json", "--log-level=info")
    assert command.returncode == 1
    assert "kustomize-controller" in command.stdout and "kustomize-controller wrote it again" in command.stderr

    api = scene.gitops.daemon()
    assert api.sync()["reason"] == "Contested"
    assert scene.live(settings(""))["data"] == {"level": "theirs"}
    api.stop()
    report = scene.deploy(settings("next"))
    assert "kustomize-controller wrote it again" in report["notes"][0]
    assert scene.live(settings(""))["data"] == {"level": "next"}


def test_kubectl_apply_and_a_denied_deployer_are_hand_edits(scene):
    scene.app(fieldManagers={"deny": ["kustomize-controller"]})
    scene.kubectl("apply", "-f-", input=settings("git"))
    FLUX.write(scene, settings("git", "flux"))
    scene.deploy(settings("git"), settings("git", "flux"))
    scene.kubectl("apply", "-f-", input=settings("mine"))
    FLUX.write(scene, settings("theirs", "flux"))
    assert set(scene.gitops.sync().ok().actions.values()) == {"configured"}
    live = scene.live(settings("", "flux"))
    assert live["data"] == scene.live(settings(""))["data"] == {"level": "git"}
    assert not FLUX.labels.keys() & live["metadata"]["labels"].keys()


def test_only_a_later_write_to_what_is_deployed_counts():
    then, later = "2025-01-01T00:00:00Z", "2025-01-01T00:00:01Z"
    entry = ManagedFieldsEntry("helm-controller", "Update", "v1", frozenset({fields("data", "level")}), later)

    def rivals(entry, **policy):
        return writes_since_takeover(
            Legacy({"helm-controller": then}), settings("git"), (entry,), FieldManagers(**policy), ()
        )

    assert rivals(entry) == {"helm-controller": later}
    assert not rivals(replace(entry, time=then))
    assert not rivals(replace(entry, paths=frozenset({fields("metadata", "finalizers")})))
    assert not rivals(replace(entry, subresource="status"))
    assert not rivals(entry, allow=["helm-*"])
