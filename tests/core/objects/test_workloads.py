from gitopsd.core.objects.identity import ObjectId
from gitopsd.core.objects.workloads import configuration_used_by, scaled_by
from tests.core.support import obj


def test_every_way_to_read_configuration_is_found():
    pod = {
        "imagePullSecrets": [{"name": "pull"}],
        "initContainers": [{"name": "init", "envFrom": [{"configMapRef": {"name": "all"}}]}],
        "containers": [{"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "one", "key": "k"}}}]}],
        "volumes": [
            {"name": "a", "secret": {"secretName": "mounted"}},
            {"name": "b", "projected": {"sources": [{"configMap": {"name": "projected"}}]}},
            {"name": "c", "azureFile": {"secretName": "share"}},
        ],
    }
    used = configuration_used_by(obj("Deployment", "apps/v1", spec={"template": {"spec": pod}}))
    assert used == {
        "Secret/pull",
        "ConfigMap/all",
        "Secret/one",
        "Secret/mounted",
        "ConfigMap/projected",
        "Secret/share",
    }


def test_an_autoscaler_scales_in_its_own_namespace():
    target = {"apiVersion": "example.com/v1", "kind": "Rollout", "name": "web"}
    autoscaler = obj("HorizontalPodAutoscaler", "autoscaling/v2", {"namespace": "ns"}, spec={"scaleTargetRef": target})
    assert scaled_by(autoscaler) == ObjectId("example.com", "Rollout", "ns", "web")
