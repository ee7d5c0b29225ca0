"""Replies that a healthy API server seldom gives, and those of whatever stands in front of it."""

import base64
import json

import pytest

from gitopsd.core.objects.resource import CONFIG_MAPS, NAMESPACES, Resource
from gitopsd.kube import client
from gitopsd.kube.client import ABSENT, Writer
from gitopsd.kube.context import Context
from gitopsd.kube.errors import ApiError
from gitopsd.kube.informer import Informer, ListWatch
from tests.kube.conftest import reader_for
from tests.support import objects
from tests.support.proxy import Response
from tests.support.waiting import eventually


@pytest.fixture
def reader(proxy, monkeypatch):
    monkeypatch.setattr("gitopsd.kube.transport._back_off", lambda _: 0)
    return reader_for(proxy.kubeconfig)


@pytest.fixture
def informer(reader, cluster, namespace):
    cluster.create(objects.config_map("settings", {"key": "old"}, namespace=namespace))
    topic = ListWatch(CONFIG_MAPS, namespace)
    informer = Informer(reader.transport, topic, lambda obj: obj["data"].get("key"), lambda *_: None)
    yield informer
    informer.close()


def test_a_gateways_404_does_not_mean_that_an_object_is_gone(reader, proxy):
    assert reader.document("/apis/absent.example.com/v1") is None
    proxy.before = lambda _: Response(404, b"404 page not found\n")
    with pytest.raises(ApiError, match="in front of") as raised:
        reader.get(NAMESPACES, "", "default")
    assert raised.value.api_status.is_transient


@pytest.mark.parametrize("details", ["quota", [{"reason": "quota"}], {"causes": ["quota"]}])
def test_a_gateways_json_need_not_be_a_status(reader, proxy, details):
    proxy.before = lambda _: Response(403, {"message": "over quota", "details": details})
    with pytest.raises(ApiError, match="over quota"):
        reader.document("/version")


@pytest.mark.parametrize("mebibytes", [2, 2.5, 16])
def test_an_object_that_is_too_large_is_refused_once_and_for_its_size(cluster, namespace, mebibytes):
    role = objects.manifest("rbac.authorization.k8s.io/v1", "Role", "large", namespace=namespace)
    names = ["x" * int(mebibytes * 2**20 * 0.9)]
    role["rules"] = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": names}]
    roles = Resource("rbac.authorization.k8s.io/v1", "Role", "roles", namespaced=True)
    with pytest.raises(ApiError, match="large") as raised:
        Writer(reader_for(cluster.kubeconfig).transport, Context()).apply(roles, role, ABSENT)
    assert not raised.value.was_resent


def test_a_list_goes_on_after_its_token_has_expired(reader, proxy, cluster, namespace, monkeypatch):
    monkeypatch.setattr(client, "_PAGE_SIZE", 1)
    for name in "abc":
        cluster.create(objects.config_map(name, namespace=namespace))

    def expire_once(request):
        if token := request.query.get("continue"):
            proxy.before = None
            # As the server does, offer the same place in whatever is stored by now.
            place = json.loads(base64.urlsafe_b64decode(token + "==")) | {"rv": -1}
            offer = base64.urlsafe_b64encode(json.dumps(place).encode()).decode().rstrip("=")
            return Response(410, {"kind": "Status", "reason": "Expired", "metadata": {"continue": offer}})
        return None

    proxy.before = expire_once
    assert [item["metadata"]["name"] for item in reader.items(CONFIG_MAPS, namespace)][:3] == ["a", "b", "c"]
    proxy.before = expire_once
    with pytest.raises(ApiError):  # A watch could not start from such a list.
        list(reader.pages(CONFIG_MAPS, namespace))


def test_a_list_is_believed_after_etcd_was_restored_to_lower_versions(informer, proxy, cluster, namespace):
    def before_the_restore(_, response):
        page = response.json()
        for obj in (page, *page["items"]):
            obj["metadata"]["resourceVersion"] += "000"
        return Response(200, page)

    proxy.after = before_the_restore
    informer.list(Context())
    proxy.after = None
    cluster.patch("ConfigMap", "settings", namespace, {"data": {"key": "restored"}})
    informer.list(Context())
    assert informer.get((namespace, "settings")) == "restored"


def test_a_write_that_overtakes_a_list_is_kept(informer, proxy, cluster, namespace):
    def write(*_):
        informer.note_write(cluster.patch("ConfigMap", "settings", namespace, {"data": {"key": "new"}}), "new")

    proxy.after = write
    informer.list(Context())
    assert informer.get((namespace, "settings")) == "new"


def test_a_watch_outlives_a_line_that_is_no_event(informer, proxy, cluster, namespace):
    replies = [Response(200, b'{"status": "ok"}\n')]
    proxy.before = lambda request: replies.pop() if request.is_watch and replies else None
    informer.list(Context())
    cluster.patch("ConfigMap", "settings", namespace, {"data": {"key": "new"}})
    informer.follow(60)
    eventually(lambda: informer.get((namespace, "settings")) == "new")
