"""Following a few objects by name."""

import pytest

from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.context import Context
from gitopsd.kube.informer import ListWatch
from gitopsd.kube.named_informer import NamedInformer
from tests.kube.conftest import reader_for
from tests.support import objects
from tests.support.proxy import Response
from tests.support.waiting import eventually


@pytest.fixture
def changes():
    return []


@pytest.fixture
def put(cluster, namespace):
    return lambda name, value: cluster.apply(objects.config_map(name, {"key": value}, namespace=namespace))


@pytest.fixture(params=[True, False], ids=["metadata", "whole"])
def informer(request, proxy, namespace, changes):
    informer = NamedInformer(
        reader_for(proxy.kubeconfig).transport,
        ListWatch(CONFIG_MAPS, namespace),
        lambda obj: obj["data"]["key"],
        lambda name, old, new: changes.append((name[1], old, new)),
        metadata_only=request.param,
    )
    informer.list(Context())
    yield informer
    informer.close()


def test_only_the_named_object_is_kept_and_announced(informer, cluster, namespace, put, changes):
    informer.follow(60)
    assert informer.read((namespace, "used"), Context()) is None
    put("other", "unread")
    put("used", "first")
    eventually(lambda: changes == [("used", None, "first")])
    assert informer.items() == [((namespace, "used"), "first")]
    cluster.delete("ConfigMap", "used", namespace)
    eventually(lambda: changes[1:] == [("used", "first", None)])
    assert informer.items() == []


def test_what_changed_while_the_watch_was_down_is_announced(informer, proxy, cluster, namespace, put, changes):
    for name in ("edited", "deleted", "same"):
        put(name, "old")
        informer.read((namespace, name), Context())
    put("edited", "new")
    cluster.delete("ConfigMap", "deleted", namespace)
    expired = [Response(410)]
    proxy.before = lambda request: expired.pop() if request.is_watch and expired else None
    informer.follow(60)
    eventually(lambda: proxy.open_watches)
    assert changes == [("edited", "old", "new"), ("deleted", "old", None)]


def test_a_read_that_a_change_overtakes_is_announced(informer, proxy, namespace, put, changes):
    put("used", "old")

    def overtake(*_):
        proxy.after = None
        put("used", "new")
        informer.read((namespace, "used"), Context())

    proxy.after = overtake
    assert informer.read((namespace, "used"), Context())["data"] == {"key": "old"}
    assert informer.get((namespace, "used")) == "new"
    assert changes


def test_an_object_that_cannot_be_read_does_not_hold_up_the_others(informer, proxy, namespace, put, changes):
    for name in ("hidden", "used"):
        put(name, "old")
        informer.read((namespace, name), Context())
    put("used", "new")
    proxy.before = lambda request: Response(403) if "hidden" in f"{request.path} {request.query}" else None
    informer.list(Context())
    assert not informer.knows((namespace, "hidden"))
    assert ("hidden", "old", None) in changes
    assert informer.items() == [((namespace, "used"), "new")]
