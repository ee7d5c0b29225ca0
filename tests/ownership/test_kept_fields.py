"""Fields that left Git, and that the server keeps."""

from tests.ownership.scene import fields, rule, web
from tests.support import objects


def service(name="web", port=80, **spec):
    manifest = objects.service(name, port=port)
    manifest["spec"] |= spec
    return manifest


def test_a_kept_field_is_reported_at_every_sync_until_force_recreates_the_object(scene):
    scene.deploy(service(clusterIP="None"), service("dual", ipFamilyPolicy="PreferDualStack"))
    scene.commit(service(port=81), service("dual"))
    reports = [scene.gitops.plan(), scene.gitops.sync()]
    scene.proxy.clear()
    for report in (*reports, scene.gitops.sync(), scene.sync_trusting_no_cache()):
        assert report["reason"] == "OutOfSync"
        assert "the server keeps .spec.clusterIP" in report["message"] and "force" in report["message"]
        assert fields(report.row("web"), "reported") == {("", ".spec.clusterIP")}
        assert fields(report.row("dual"), "reported") == {("", ".spec.ipFamilyPolicy")}
    assert scene.object_writes() == []
    assert scene.live(service())["spec"]["ports"][0]["port"] == 81

    scene.app(force=True)
    assert set(scene.converge().actions.values()) == {"recreated"}
    assert scene.live(service())["spec"]["clusterIP"] != "None"


def test_a_headless_service_that_nobody_asks_for_is_reported_unless_it_is_ignored(scene):
    scene.deploy(service())
    scene.cluster.delete("Service", "web", scene.namespace)
    scene.cluster.create(scene.placed(service(clusterIP="None")), "earlier")
    scene.gitops.sync().ok()

    scene.disown(service(), "earlier")
    assert scene.gitops.sync()["reason"] == "OutOfSync"
    scene.app(ignore=rule("/spec/clusterIP"))
    scene.converge()


def test_force_turns_a_headless_service_into_one_with_node_ports(scene):
    scene.deploy(service(clusterIP="None"))
    assert "force" in scene.gitops.deploy(service(type="NodePort"))["message"]
    scene.app(force=True)
    assert scene.converge().actions == {"Service/web": "recreated"}


def test_allocated_values_and_defaults_may_leave_git(scene):
    scene.app(force=True)
    scene.deploy(plain := service(type="NodePort"), web())
    spelt_out = scene.live(plain)["spec"]
    assert spelt_out["clusterIP"] and spelt_out["ports"][0]["nodePort"]
    scene.deploy(plain | {"spec": spelt_out}, web() | {"spec": scene.live(web())["spec"]})
    assert set(scene.converge(plain, web()).actions.values()) == {"configured"}
