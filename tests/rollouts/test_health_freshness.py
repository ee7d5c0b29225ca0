from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.informer import Informer, ListWatch
from gitopsd.runtime.services import connect
from tests.support import objects


def test_a_list_that_our_write_overtakes_does_not_bring_the_older_state_back(proxied, proxy, cluster, namespace):
    cluster.apply(objects.config_map("one", {"key": "old"}, namespace=namespace))
    target = connect(proxied.settings()).with_timeout(60)
    informer = Informer(target.transport, ListWatch(CONFIG_MAPS, namespace), lambda obj: obj["data"], print)

    def write(*_):
        written = cluster.apply(objects.config_map("one", {"key": "new"}, namespace=namespace))
        informer.note_write(written, written["data"])

    proxy.after = write
    informer.list(target.ctx)
    assert informer.get((namespace, "one")) == {"key": "new"}
