from gitopsd.core.objects.resource import CONFIG_MAPS
from gitopsd.kube.informer import Subscription, Topic
from gitopsd.runtime.services import connect
from tests.support import objects


def test_a_list_that_our_write_overtakes_does_not_bring_the_older_state_back(proxied, proxy, cluster, namespace):
    cluster.apply(objects.config_map("one", {"key": "old"}, namespace=namespace))
    target = connect(proxied.settings()).lasting(60)
    subscription = Subscription(target.transport, Topic(CONFIG_MAPS, namespace), lambda obj: obj["data"], print)

    def write(*_):
        written = cluster.apply(objects.config_map("one", {"key": "new"}, namespace=namespace))
        subscription.note_write(written, written["data"])

    proxy.after = write
    subscription.list(target.permit)
    assert subscription.get((namespace, "one")) == {"key": "new"}
