"""A fleet with one App for each kind of state, and what can be seen of it from outside.

Every release has to understand these manifests and specs, so they use only what the first one had.
"""

import re

from tests.support import objects
from tests.support.repo import write_files
from tests.support.waiting import eventually

# The directories of the repository, each with one App of the same name.
PLAIN_APPS = ("web", "pinned", "suspended", "held", "variables", "resource")
GENERATED_APPS = ("team-a", "team-b")  # By an AppSet in a file, and by one that is a custom resource.
APPS = (*PLAIN_APPS, *GENERATED_APPS, "chart")

WIDGETS = objects.crd("Widget", "example.com")
_MANAGED_KINDS = ("ConfigMap", "Secret", "Service", "Deployment", "Job", "Widget")

_CHART_TEMPLATE = """\
apiVersion: v1
kind: Secret
metadata: {name: chart}
stringData:
  password: {{ randAlphaNum 20 | quote }}
  token: eu-{{ randAlphaNum 20 }}
  year: {{ now | date "2006" | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: chart}
data:
  version: {{ .Values.version | quote }}
"""


def settings(app, version):
    """The file with the App's ConfigMap, whose `version` shows which commit is live."""
    if app == "chart":
        return {"chart/values.yaml": {"version": version}}
    return {f"{app}/settings.yaml": objects.config_map(app, {"version": version})}


def first_commit():
    """Every App has a hook, which would run again if a daemon took the deployed revision for a new one."""
    files = {}
    for app in APPS:
        files |= settings(app, "1")
    for app in (*PLAIN_APPS, *GENERATED_APPS):
        files[f"{app}/hook.yaml"] = objects.job(f"{app}-hook", annotations={"gitopsd.dev/hook": "PreSync"})

    workload = objects.deployment("web")
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "web"}}]
    # Nothing but the stored state tells that this one has run.
    vanishing_hook = {"gitopsd.dev/hook": "PostSync", "gitopsd.dev/hook-delete-policy": "HookSucceeded"}
    substituted = {"region": "${REGION}", "tier": "${TIER}", "token": "${TOKEN}"}
    return files | {
        "web/workload.yaml": [workload, objects.service("web")],
        "web/widget.yaml": [WIDGETS, objects.custom_resource(WIDGETS, "web")],
        "web/smoke-test.yaml": objects.job("smoke-test", annotations=vanishing_hook),
        "held/data.yaml": objects.config_map("data", annotations={"argocd.argoproj.io/sync-options": "Prune=confirm"}),
        "variables/substituted.yaml": objects.config_map("substituted", substituted),
        "chart/Chart.yaml": {"apiVersion": "v2", "name": "chart", "version": "1.0.0"},
        "chart/templates/main.yaml": _CHART_TEMPLATE,
        "chart/templates/seed.yaml": objects.job("seed-{{ randAlphaNum 6 | lower }}"),
        "chart/templates/hook.yaml": objects.job("chart-hook", annotations={"helm.sh/hook": "pre-install,pre-upgrade"}),
    }


class Scene:
    """`daemon` is the one that runs now. Its requests go through `proxy`; the test's own do not."""

    def __init__(self, cluster, proxy, installation, git_url):
        self.cluster, self.proxy, self.installation, self.git_url = cluster, proxy, installation, git_url
        self.repo, self.namespace = installation.repo, installation.namespace
        self.state_namespace = installation.state_namespace
        self.daemon = None

    def install_crds(self, version):
        self.cluster.kubectl("apply", "--server-side", "--kustomize", version.crds)
        self.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def start(self, version):
        self.daemon = version.start(self.installation, "--crds")

    def stop(self):
        self.daemon.process.terminate()
        assert self.daemon.process.wait(60) == 0

    def create_variables(self):
        self.cluster.create(objects.namespace(self.state_namespace))
        self.cluster.create(objects.config_map("variables", {"TIER": "gold"}, namespace=self.state_namespace))
        self.cluster.create(objects.secret("variables", {"TOKEN": "first-token"}, namespace=self.state_namespace))

    def configure(self, interval):
        """Writes the configuration file and the custom resources. `interval` is the time between full passes."""

        def document(kind, name, **spec):
            return objects.manifest("gitopsd.dev/v1", kind, name, namespace=self.state_namespace, spec=spec)

        def app_spec(path, source):
            where = {"sourceRef": {"name": source}, "path": path, "defaultNamespace": self.namespace}
            return where | {"interval": interval, "wait": True}

        def app(name, source="fleet", **spec):
            return document("App", name, **app_spec(name, source), **spec)

        def app_set(name, directory, source):
            generator = {"git": {"sourceRef": {"name": source}, "directories": [{"path": directory}]}}
            template = {"metadata": {"name": "{{.path.basename}}"}, "spec": app_spec("{{.path.path}}", source)}
            return document("AppSet", name, generators=[generator], template=template)

        references = [{"kind": kind, "name": "variables"} for kind in ("ConfigMap", "Secret")]
        in_the_file = [
            document("Source", "fleet", url=self.git_url, interval="1h"),
            app("web", restartOnConfigChange=True),
            app("variables", postBuild={"substitute": {"REGION": "eu"}, "substituteFrom": references}),
            *map(app, ("pinned", "suspended", "held", "chart")),
            app_set("from-file", "team-a", "fleet"),
        ]
        write_files(self.installation.directory, {"next.yaml": in_the_file})
        (self.installation.directory / "next.yaml").replace(self.installation.config)
        self.cluster.apply(document("Source", "served", url=self.git_url, interval="1h"))
        self.cluster.apply(app("resource", "served"))
        self.cluster.apply(app_set("from-resource", "team-b", "served"))

    def call(self, method, app, route):
        status, body = self.daemon.request(method, f"{self.daemon.path_of(app)}/{route}")
        assert status == 200, body
        return body

    def reasons(self):
        return {app: self.daemon.app(app)["reason"] for app in APPS}

    def wait_for_reasons(self, **exceptions):
        """Every App that is not named must be `Synced`."""

        def reached():
            assert self.reasons() == dict.fromkeys(APPS, "Synced") | exceptions
            return True

        eventually(reached, 60)

    def history(self, app):
        return self.call("GET", app, "history")["history"]

    def state(self):
        """What the API tells of each App's stored state."""
        found = {}
        for app in APPS:
            overview = self.call("GET", app, "overview")
            found[app] = self.call("GET", app, "history") | {
                key: overview[key] for key in ("pin", "suspension", "held")
            }
            # A report lists hooks only after the pass that ran them.
            rows = [row for row in self.daemon.app(app)["objects"] if not row.get("hook")]
            found[app]["objects"] = sorted(f"{row['kind']}/{row['name']}" for row in rows)
        return found

    def get(self, kind, name):
        return self.cluster.get(kind, name, self.namespace)

    def live_version(self, app):
        return self.get("ConfigMap", app)["data"]["version"]

    def hook_runs(self):
        """Each run of a hook is a new Job, with a new UID."""
        return {app: self.get("Job", f"{app}-hook")["metadata"]["uid"] for app in APPS}

    def managed_objects(self):
        """The UID and resourceVersion of each, hooks included."""
        found = self.cluster.list("CustomResourceDefinition", selector="gitopsd.dev/app")
        for kind in _MANAGED_KINDS:
            found += self.cluster.list(kind, self.namespace, "gitopsd.dev/app")
        return {
            f"{obj['kind']}/{obj['metadata']['name']}": (obj["metadata"]["uid"], obj["metadata"]["resourceVersion"])
            for obj in found
        }

    def managed_writes(self):
        """Every recorded write but the daemon's bookkeeping: its state, its Lease, Events and its resources' status."""
        bookkeeping = re.compile(
            rf"/namespaces/{self.state_namespace}/(configmaps|secrets|leases)(/|$)"
            r"|/events(/|$)"
            r"|^/apis/gitopsd\.dev/.*/status$"
        )
        return [f"{write.method} {write.path}" for write in self.proxy.writes() if not bookkeeping.search(write.path)]

    def dry_runs(self):
        """The names of the objects, in order."""
        return [request.path.rpartition("/")[2] for request in self.proxy.requests if request.is_dry_run]

    def passes(self, app):
        return self.daemon.metric("gitopsd_reconcile_total", name=app) or 0
