"""What a long-lived daemon must not be left holding."""

import gc

import urllib3

from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.connection import Connection, exchange
from gitopsd.kube.context import Context
from gitopsd.kube.informer import InformerFactory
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


def test_a_list_that_is_answered_after_the_end_of_a_term_leaves_no_watch(proxy, namespace):
    transport, ctx = Transport(Connection(str(proxy.kubeconfig), None, 2)), Context()
    subscriptions = InformerFactory(transport, "", len, lambda *_: None, watch_timeout=90)

    def end_the_term(*_):
        ctx.cancelled.set()
        subscriptions.keep_only(set())

    proxy.after = end_the_term
    late = subscriptions.within(CONFIG_MAPS, namespace, ctx)
    proxy.after = None
    try:
        assert not subscriptions.all()
        assert not late.current
    finally:
        late.close()
