import base64
import threading

from gitopsd.core.objects.identity import Key
from gitopsd.state.format import stored_name
from gitopsd.state.inventory_codec import decode
from tests.support.objects import config_map, manifest
from tests.support.proxy import Response

CONTENT = "inventory.json.gz"
OURS = "gitopsd.dev/app"


def maps(*names, **rest):
    return [config_map(str(name), **rest) for name in names]


def numbered(count):
    return maps(*(f"n{number:02}" for number in range(count)))


def uids(cluster, namespace):
    """Of the ConfigMaps that carry an App's label, by name."""
    return {obj["metadata"]["name"]: obj["metadata"]["uid"] for obj in cluster.list("ConfigMap", namespace, OURS)}


def app_of(cluster, namespace, name):
    return cluster.get("ConfigMap", name, namespace)["metadata"]["labels"][OURS]


def is_alive(cluster, kind, name, namespace=None):
    found = cluster.get(kind, name, namespace)
    return found is not None and "deletionTimestamp" not in found["metadata"]


def having(report, action):
    return {row["name"] for row in report["objects"] if row["action"] == action}


def head_name(gitops, app="web"):
    return stored_name("app", Key(gitops.state_namespace, app))


def recorded(cluster, gitops, app="web"):
    """The names in a small stored inventory."""
    head = cluster.get("ConfigMap", head_name(gitops, app), gitops.state_namespace)
    return {object_id.name for object_id in decode(base64.b64decode(head["binaryData"][CONTENT])).records}


def split(gitops, *names, **spec):
    """Replaces the default App with one App for each of these directories."""
    gitops.remove("web")
    for name in names:
        gitops.app(name, path=name, **spec)


def reader_of(name, *, image="app:1"):
    """A Deployment whose pods read this ConfigMap."""
    container = {"name": "app", "image": image, "envFrom": [{"configMapRef": {"name": name}}]}
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
    return manifest(
        "apps/v1", "Deployment", "web", spec={"selector": {"matchLabels": {"app": "web"}}, "template": template}
    )


class Cut:
    """While in force, ends the client's contact with the server at the first write that `is_last` picks.

    To the cluster that is the death of the process. The answer is 401, since a client gives up on that at once.
    """

    def __init__(self, proxy, is_last, *, lands, then=lambda: None):
        self._proxy, self._is_last, self._lands, self._then = proxy, is_last, lands, then
        self._lock = threading.Lock()
        self.last = None

    def __enter__(self):
        self._proxy.before, self._proxy.after = self._before, self._after
        return self

    def __exit__(self, *_):
        self._proxy.before = self._proxy.after = None

    def _before(self, request):
        with self._lock:
            if self.last is not None:
                return Response(401)
            if not (request.is_write and self._is_last(request)):
                return None
            self.last = request
        return None if self._lands else self._after(request, None)

    def _after(self, request, _response):
        if request is not self.last:
            return None
        self._then()
        return Response(401)


def nth(number):
    """Picks the write with this index."""
    count = iter(range(1_000_000))
    return lambda _request: next(count) == number
