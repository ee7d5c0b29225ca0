import pytest
import yaml

from tests.deploy.installs import install, new_name
from tests.deploy.pod import running_pod
from tests.support import objects
from tests.support.waiting import eventually


def test_a_standby_answers_for_the_leader_and_takes_over(cluster, namespace, repo, remote, tmp_path):
    home, remote.login = new_name(), ("deployer", "open sesame")
    repo.commit({"all.yaml": objects.config_map("first")})
    flags = ["--overlay=high-availability", "--git-username=deployer", "-n", namespace]
    install(cluster, home, *flags, url=remote.url, GITOPSD_GIT_PASSWORD="open sesame")
    assert cluster.get("Namespace", home)["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "restricted"
    eventually(lambda: cluster.get("PodDisruptionBudget", "gitopsd", home)["status"]["currentHealthy"] == 2, 60)

    with running_pod(cluster, home, tmp_path / "a") as leader:
        eventually(lambda: cluster.get("ConfigMap", "first", namespace), 60)
        with running_pod(cluster, home, tmp_path / "b") as standby:
            assert [app["ready"] for app in standby.synced().values()] == [True]
            leader.process.terminate()
            repo.commit({"all.yaml": objects.config_map("second")})
            eventually(lambda: standby.metric("gitopsd_leader") == 1, 60)
            eventually(lambda: cluster.get("ConfigMap", "second", namespace), 60)


def test_a_role_is_enough_and_a_missing_right_fails_only_its_app(cluster, namespace, repo, remote, tmp_path):
    cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    quota = objects.manifest("v1", "ResourceQuota", "quota", spec={"hard": {"pods": "99"}})
    web = [objects.deployment("web", replicas=0), objects.config_map("kept"), objects.config_map("dropped")]
    repo.commit({"web/all.yaml": web, "quota/all.yaml": quota})
    install(cluster, namespace, "--overlay=one-namespace", "--path=web", url=remote.url)
    install(cluster, namespace, "--path=quota", url=remote.url)
    eventually(lambda: cluster.get("Deployment", "gitopsd", namespace)["status"].get("readyReplicas"), 60)
    assert cluster.get("ClusterRoleBinding", f"gitopsd-{namespace}") is None

    with running_pod(cluster, namespace, tmp_path) as pod:
        apps = {name.split("-")[1]: app for name, app in pod.synced().items()}
        assert apps["web"]["ready"], apps["web"]
        assert not apps["quota"]["ready"]
        account = f"system:serviceaccount:{namespace}:gitopsd"
        assert f'"{account}" cannot get resource "resourcequotas"' in apps["quota"]["message"]

        cluster.delete("ConfigMap", "kept", namespace)
        eventually(lambda: cluster.get("ConfigMap", "kept", namespace), 60)
        repo.commit({"web/all.yaml": web[:2]})
        pod.synced()
        assert cluster.get("ConfigMap", "dropped", namespace) is None
        eventually(lambda: [e for e in cluster.list("Event", namespace) if e["involvedObject"]["kind"] == "App"], 60)
        assert [line for line in pod.log() if "forbidden" in str(line) and "quota" not in str(line)] == []


@pytest.mark.parametrize("overlay", ["high-availability", "one-namespace"])
def test_it_manages_itself_and_outlives_the_loss_of_its_manifests(cluster, namespace, repo, remote, tmp_path, overlay):
    flags = [f"--overlay={overlay}", "--image=gitopsd:1"]
    install(cluster, namespace, *flags, url=remote.url)
    exported = install(cluster, namespace, *flags, "--export", "--no-secrets", url=remote.url).stdout
    other = objects.config_map("other", namespace=namespace)
    repo.commit({"gitopsd.yaml": exported.replace("gitopsd:1", "gitopsd:2"), "other.yaml": other})

    with running_pod(cluster, namespace, tmp_path) as pod:
        [app] = pod.synced().values()
        assert app["ready"], app
        assert "left to the App" in install(cluster, namespace, *flags, url=remote.url).stdout
        [container] = cluster.get("Deployment", "gitopsd", namespace)["spec"]["template"]["spec"]["containers"]
        assert container["image"] == "gitopsd:2"

        revision = repo.commit({"gitopsd.yaml": None})
        [app] = pod.synced().values()
        assert app["revision"] == revision
        assert not {"pruned", "held", "failed"} & {row["action"] for row in app["objects"]}
    for obj in yaml.safe_load_all(exported):
        live = cluster.get(obj["kind"], obj["metadata"]["name"], namespace)
        assert live and "deletionTimestamp" not in live["metadata"], obj["kind"]
