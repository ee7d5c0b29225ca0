"""Which managers' fields are stripped, reported or left alone."""

import pytest

from gitopsd.core.fields.ownership.managers import CONTROL_PLANE, matches
from tests.ownership.scene import container, fields, in_container, pod_spec, web
from tests.support import objects
from tests.support.waiting import eventually

EMPTY = objects.config_map("settings", {})
UPDATERS = ("kubectl-patch", "k9s", "script-1", "operator", "my-kubectl-patch", "kubectlx", "trusted")
UNKNOWN = {"operator", "my-kubectl-patch", "kubectlx"}
DENIED = {"kubectl-patch", "k9s", "script-1"}


def test_each_mode_takes_effect_on_the_next_pass(scene):
    scene.deploy(EMPTY)
    for mode, stripped, reported in [
        ("report", set(), DENIED | UNKNOWN),
        ("denylist", DENIED, UNKNOWN),
        ("allowlist", UNKNOWN, set()),
    ]:
        if mode == "report":
            for manager in UPDATERS:
                scene.update(EMPTY, {"data": {manager: "x"}}, manager)
            scene.cluster.apply(scene.placed(objects.config_map("settings", {"controller": "x"})), "controller")
        scene.app(fieldManagers={"mode": mode, "allow": ["trust*"], "deny": ["script-*", "trusted"]})
        row = scene.converge().row("settings")
        assert fields(row) == {(manager, f".data.{manager}") for manager in stripped}
        assert fields(row, "reported") == {(manager, f".data.{manager}") for manager in reported}
        assert scene.live(EMPTY)["data"].keys() == reported | {"trusted", "controller"}


def test_report_mode_still_restores_what_git_declares(scene):
    scene.app(fieldManagers={"mode": "report"})
    scene.deploy(settings := objects.config_map("settings"))
    scene.by_hand(settings, {"data": {"key": "edited", "extra": "x"}})
    scene.converge()
    assert scene.live(settings)["data"] == {"key": "value", "extra": "x"}
    [found] = scene.gitops.plan().row("settings")["reported"]
    assert (found["manager"], found["path"]) == ("kubectl-patch", ".data.extra")


def test_a_config_map_filled_by_an_allowed_hand_stays_filled(scene):
    scene.app(fieldManagers={"allow": ["on-call"]})
    scene.deploy(EMPTY)
    scene.kubectl("patch", "configmap/settings", "--field-manager=on-call", "-p", '{"data": {"a": "1"}}')
    scene.by_hand(EMPTY, {"data": {"b": "2"}})
    scene.converge()
    assert scene.live(EMPTY)["data"] == {"a": "1"}


def test_the_control_plane_keeps_its_fields_under_allowlist(scene):
    scene.app(fieldManagers={"mode": "allowlist"}, orphanFields="prune")
    name = scene.namespace
    token = objects.manifest("v1", "Secret", "token", annotations={"kubernetes.io/service-account.name": "robot"})
    claim = objects.persistent_volume_claim("data")
    claim["spec"]["storageClassName"] = name
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": name}
    exposed = objects.service("web")
    exposed["spec"] |= {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
    scene.deploy(
        objects.namespace(f"{name}-own"),
        objects.service_account("robot"),
        token | {"type": "kubernetes.io/service-account-token"},
        objects.manifest("v1", "PersistentVolume", name, spec=volume | {"hostPath": {"path": "/data"}}),
        objects.crd("Gadget", f"{name}.example.com"),
        *(claim, exposed, web(), objects.stateful_set("db", replicas=0), objects.daemon_set("agent")),
        *(objects.job("once"), objects.pod("bare")),
    )
    eventually(lambda: scene.live(token).get("data") and scene.live(claim)["spec"].get("volumeName"), 60)
    scene.rolled_out(web())

    report = scene.converge()

    assert "kube-controller-manager" in scene.managers(token) & scene.managers(claim) & scene.managers(web())
    assert [row for row in report["objects"] if row["action"] != "unchanged" or row["reported"]] == []


def test_every_manager_of_the_clusters_own_objects_is_known(cluster):
    own = [
        obj for kind in ("ConfigMap", "Lease", "ServiceAccount", "Role") for obj in cluster.list(kind, "kube-system")
    ]
    own += cluster.list("FlowSchema") + cluster.list("ClusterRole", selector="kubernetes.io/bootstrapping")
    own += [cluster.get(kind, "kubernetes", "default") for kind in ("Service", "ServiceCIDR")]
    own = [obj for obj in own if obj and "gitopsd.dev/app" not in obj["metadata"].get("labels", {})]
    names = {entry["manager"] for obj in own for entry in obj["metadata"].get("managedFields", ())} - {"test"}
    assert "kube-apiserver" in names
    assert {name for name in names if not matches(name, CONTROL_PLANE)} == set()


def test_a_controllers_sidecar_stays_and_a_hand_edit_inside_it_goes(scene):
    scene.app(fieldManagers={"mode": "allowlist"})
    scene.deploy(web())
    sidecar = {"spec": {"template": {"spec": {"containers": [{"name": "mesh", "image": "mesh:1"}]}}}}
    scene.cluster.apply(scene.placed(web()) | sidecar, "mesh")
    before = pod_spec(scene.live(web()))
    scene.kubectl("set", "env", "deployment/web", "DEBUG=1")
    assert len(scene.converge().row("web")["stripped"]) == 2
    assert pod_spec(scene.live(web())) == before


@pytest.mark.parametrize("earlier", ["helm", "kustomize-controller", "kubectl-client-side-apply"])
def test_a_field_that_leaves_git_goes_although_the_earlier_deployer_wrote_it(scene, earlier):
    scene.app(fieldManagers={"mode": "report"})
    first = web(env=[{"name": "A", "value": "1"}], livenessProbe={"httpGet": {"port": 80}}, annotations={"a": "1"})
    (scene.cluster.apply if earlier == "kustomize-controller" else scene.cluster.create)(scene.placed(first), earlier)
    scene.converge(first)
    assert scene.rolled_out(first) == 1
    scene.converge(web())
    live = scene.live(first)
    assert not {"env", "livenessProbe"} & container(live).keys()
    assert "a" not in live["metadata"]["annotations"]


def test_a_field_that_leaves_git_stays_with_a_controller_that_also_applies_it(scene):
    scene.deploy(web(args=["x"]))
    scene.cluster.apply(scene.placed(web()) | in_container(args=["x"]), "controller")
    scene.converge(web())
    assert container(scene.live(web()))["args"] == ["x"]


@pytest.mark.parametrize(
    "spec",
    [
        {"fieldManagers": {"deny": ["script-[a"]}},
        {"ignore": [{"paths": ["spec/replicas"]}]},
        {"sharedLists": [{"paths": ["/spec/containers[name=a]/args"]}]},
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_a_malformed_glob_or_path_is_refused_before_any_request(scene, spec):
    scene.app(**spec)
    finished = scene.gitops.command("sync")
    assert finished.returncode == 2
    assert "gitopsd.yaml" in finished.stderr and next(iter(spec)) in finished.stderr
    assert scene.proxy.requests == []


def test_a_strip_leaves_a_controllers_fields_in_the_same_map_alone(scene):
    scene.deploy(web())
    scene.by_hand(web(), in_container(resources={"limits": {"cpu": "1"}}, securityContext={"runAsUser": 0}))
    scene.update(web(), in_container(resources={"limits": {"memory": "1Gi"}}), "tuner", "strategic")
    scene.cluster.apply(scene.placed(web()) | in_container(securityContext={"runAsGroup": 1}), "controller")
    scene.converge()
    live = container(scene.live(web()))
    assert (live["resources"], live["securityContext"]) == ({"limits": {"memory": "1Gi"}}, {"runAsGroup": 1})
