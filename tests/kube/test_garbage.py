"""What a long-lived daemon must not be left holding."""

import gc

import urllib3

from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.connection import Connection, exchange
from gitopsd.kube.context import Context
from gitopsd.kube.informer import InformerFactory, InformerGroup
from gitopsd.kube.transport import Transport
from tests.support.file_server import FileServer


def test_a_reply_is_freed_without_a_garbage_collection(request):
    gc.disable()
    request.addfinalizer(gc.enable)
    with FileServer() as server, urllib3.connection_from_url(server.url) as pool:
        server.files["/body"] = b"kept nowhere"
        reply = exchange.exchange(pool, "GET", "/body", None, {}, urllib3.Timeout(connect=60, read=60))
    assert reply.data == b"kept nowhere"
    holders = gc.get_referrers(reply)
    assert not [holder for holder in holders if isinstance(holder, dict | exchange._Reading)]


def test_a_list_that_is_answered_after_its_group_was_closed_leaves_no_watch(proxy, namespace):
    group = InformerGroup(Transport(Connection(str(proxy.kubeconfig), None, 2)), watch_timeout=90)
    informers = InformerFactory(group, "", len, lambda *_: None)
    proxy.after = lambda *_: group.close()
    late = informers.within(CONFIG_MAPS, namespace, Context())
    proxy.after = None
    assert not informers.all()
    assert late is None
