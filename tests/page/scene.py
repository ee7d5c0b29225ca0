"""A small fleet with an App in each state that the page has to show."""

import contextlib
from dataclasses import dataclass

from gitopsd.daemon.daemon import Daemon
from gitopsd.web.server import WebServer
from tests.support import objects
from tests.support.installation import Api, Installation
from tests.support.repo import Repo
from tests.support.waiting import eventually

PASSWORD = "correct-horse-battery"
HAND_MADE_SECRET = "added-by-hand-4711"


class Site:
    """An installation's daemon, which may be served at several addresses."""

    def __init__(self, installation):
        self._installation = installation
        self._daemon = Daemon(installation.settings(leader_election=False), installation.loader())
        self.api = self.serve()
        self._daemon.start("")
        installation.running.callback(self._daemon.stop)

    def serve(self, listen="127.0.0.1:0", token_file=None, **options):
        server = WebServer(self._daemon, listen, token_file, **options)
        server.start()
        self._installation.running.callback(server.stop)
        return Api(server.address, self._installation.state_namespace, server.stop)

    def url(self, app=None, kind=None, name=None, group=""):
        """Of the fleet, an App or an object."""
        query = f"?app={self._installation.state_namespace}/{app}" if app else ""
        if kind:
            query += f"&kind={kind}&object={name}&namespace={self._installation.namespace}&group={group}"
        return f"{self.api.url}/{query}"

    def states(self):
        return {app["name"]: app["state"] for app in self.api.request("GET", "/api/v1/fleet")[1]["apps"]}

    def overview(self, app="web"):
        return self.api.request("GET", f"{self.api.path_of(app)}/overview")[1]


@dataclass
class Scene:
    site: Site
    namespace: str
    first: str
    """The commit that brought every App."""
    release: str
    """The one that changed `shop`, broke `checkout` and took the claim from `reports`."""


STATES = {
    "checkout": "failed",
    "reports": "held",
    "search": "drifted",
    "mailer": "suspended",
    "database": "ready",
    "queue": "ready",
    "shop": "ready",
}
_NEEDS = {"shop": ["database", "queue"], "checkout": ["shop"], "mailer": ["queue"]}


def _shop(version):
    deployment = objects.deployment("shop", image=f"shop:{version}", replicas=2)
    deployment["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "LOG_LEVEL", "value": "info"}]
    settings = objects.config_map("shop", {"currency": "EUR", "retries": "3", "banner.txt": "Open\nall day\n"})
    return [deployment, objects.service("shop"), settings, objects.secret("shop", {"password": PASSWORD})]


def _commit(repo, message, **apps):
    return repo.commit({f"apps/{name}/all.yaml": manifests for name, manifests in apps.items()}, message)


@contextlib.contextmanager
def staged(cluster, directory, namespace):
    repo = Repo(directory / "fleet")
    installation = Installation(directory, cluster.kubeconfig, repo, namespace)
    installation.remove("web")
    for name in STATES:
        needs = [{"name": needed} for needed in _NEEDS.get(name, ())]
        installation.app(name, path=f"apps/{name}", dependsOn=needs, selfHeal=name != "search")
    apps = {name: [objects.config_map(name), objects.service(name)] for name in STATES}
    claim = objects.persistent_volume_claim("archive")
    claim["spec"]["storageClassName"] = ""
    first = _commit(
        repo, "Add the shop and its services", **apps | {"shop": _shop("1.4"), "reports": [*apps["reports"], claim]}
    )
    with installation.running:
        site = Site(installation)
        eventually(lambda: all(site.api.app(name)["ready"] for name in STATES), 60)
        eventually(lambda: site.states()["shop"] == "ready", 60)
        site.api.request("POST", f"{site.api.path_of('mailer')}/suspend?for=2h&reason=moving+the+queue")
        release = _commit(
            repo,
            "Release shop 1.5",
            shop=_shop("1.5"),
            checkout=[objects.config_map("checkout"), objects.service("checkout", port=70000)],
            reports=apps["reports"],
        )
        repo.commit({"README.md": "The fleet.\n"}, "Describe the repository")
        site.api.sync()
        _edit_by_hand(cluster, namespace)
        eventually(lambda: len({strip["kind"] for strip in site.overview("shop")["stripped"]}) == 2, 60)
        eventually(lambda: _has_settled(cluster.get("Deployment", "shop", namespace)), 60)
        eventually(lambda: site.states() == STATES, 60)
        yield Scene(site, namespace, first, release)


def _has_settled(deployment):
    return deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]


def _edit_by_hand(cluster, namespace):
    def edit(kind, name, manager, body):
        cluster.patch(kind, name, namespace, body, manager=manager, type="strategic")

    container = {"name": "app", "env": [{"name": "DEBUG", "value": "true"}]}
    edit("Deployment", "shop", "kubectl-edit", {"spec": {"template": {"spec": {"containers": [container]}}}})
    edit("Deployment", "shop", "cost-script", {"metadata": {"labels": {"cost-centre": "retail"}}})
    injected = objects.manifest("apps/v1", "Deployment", "shop", namespace=namespace)
    injected["metadata"]["annotations"] = {"mesh.example.com/inject": "enabled"}
    cluster.apply(injected, manager="mesh-operator")
    edit("Secret", "shop", "kubectl-edit", {"stringData": {"extra": HAND_MADE_SECRET}})
    edit("ConfigMap", "search", "kubectl-edit", {"data": {"key": "edited", "debug": "on"}})
