"""No generated secret changes unasked: what a loss, a crash, a new chart and `rotate` do to random values."""

import base64
import contextlib
import hashlib

import bcrypt
import pytest
from cryptography import x509

from gitopsd.core.errors import GitopsdError
from gitopsd.core.objects.identity import Key
from gitopsd.reconcile import rotation
from gitopsd.runtime.services import CurrentConfiguration, Role, Services, connect
from tests.helm.charts import chart
from tests.support.proxy import Response
from tests.support.waiting import eventually

MADE = """\
{{- $password := randAlphaNum 20 }}
{{- $token := randAlphaNum 24 }}
"""
LOOKED_UP = """\
{{- $password := randAlphaNum 20 }}
{{- with lookup "v1" "Secret" .Release.Namespace "db" }}{{ $password = .data.password | default "" | b64dec }}{{ end }}
{{- $token := randAlphaNum 24 }}
{{- with lookup "v1" "Secret" .Release.Namespace "api" }}{{ $token = .data.token | b64dec }}{{ end }}
"""
OBJECTS = """\
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: {{ $password | quote }}, user: shop}
---
apiVersion: v1
kind: Secret
metadata: {name: client}
stringData: {auth: {{ printf "shop:%s" $password | b64enc }}}
---
apiVersion: v1
kind: Secret
metadata: {name: api}
stringData: {token: {{ $token }}}
---
apiVersion: v1
kind: Secret
metadata: {name: proxy}
stringData: {htpasswd: {{ htpasswd "shop" $token | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: hashes}
data: {sha: {{ sha256sum $password | quote }}}
{{- range $name := list "db" "api" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  replicas: 0
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata:
      labels: {app: {{ $name }}}
      annotations: {checksum: {{ eq $name "db" | ternary $password $token | cat "data:" | sha256sum | quote }}}
    spec:
      containers: [{name: app, image: app, envFrom: [{secretRef: {name: {{ $name }}}}]}]
{{- end }}
"""
JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {name: seed}
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: seed, image: seed, args: ["--rows={{ .Values.rows | default 1 }}", "{{ uuidv4 }}"]}]
"""
TLS = """\
{{- $ca := genCAWithKey "shop-ca" 365 (genPrivateKey "ecdsa") }}
{{- $leaf := genSignedCertWithKey "shop" nil (list .Values.host) 365 $ca (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: ca}
stringData: {ca.crt: {{ quote $ca.Cert }}, ca.key: {{ quote $ca.Key }}}
---
apiVersion: v1
kind: Secret
metadata: {name: tls}
stringData: {tls.crt: {{ quote $leaf.Cert }}, tls.key: {{ quote $leaf.Key }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data: {bundle: {{ b64enc $ca.Cert }}}
"""
OF_THE_PASSWORD = {"db/password", "client/auth", "hashes/sha", "db/checksum"}
OF_THE_TOKEN = {"api/token", "proxy/htpasswd", "api/checksum"}


class Scene:
    def __init__(self, gitops, cluster, template, **spec):
        self.gitops, self.cluster, self.namespace = gitops, cluster, gitops.namespace
        gitops.app(path="app", **spec)
        self.commit(template)
        gitops.sync("web").ok()
        self.values = self.read()

    def commit(self, template):
        return self.gitops.repo.commit(chart(files={"templates/main.yaml": template}))

    def read(self):
        found = {}
        for kind in ("Secret", "ConfigMap", "Deployment"):
            for obj in self.cluster.list(kind, self.namespace, "gitopsd.dev/app"):
                values = obj["spec"]["template"]["metadata"]["annotations"] if kind == "Deployment" else obj["data"]
                for key, value in values.items():
                    text = base64.b64decode(value).decode() if kind == "Secret" else value
                    found[f"{obj['metadata']['name']}/{key}"] = text
        return found

    def changed(self):
        """What has changed since the last call. All values must fit together."""
        before, now = self.values, self.read()
        self.values = now
        if "client/auth" in now:
            assert base64.b64decode(now["client/auth"]).decode() == f"shop:{now['db/password']}"
            assert now["hashes/sha"] == hashlib.sha256(now["db/password"].encode()).hexdigest()
            assert bcrypt.checkpw(now["api/token"].encode(), now["proxy/htpasswd"].removeprefix("shop:").encode())
        if "tls/tls.crt" in now:
            leaf, ca = (x509.load_pem_x509_certificate(now[key].encode()) for key in ("tls/tls.crt", "ca/ca.crt"))
            leaf.verify_directly_issued_by(ca)
            assert base64.b64decode(now["trust/bundle"]).decode() == now["ca/ca.crt"]
        return {key for key in before.keys() | now.keys() if before.get(key) != now.get(key)}

    def lose(self, *names):
        for name in names:
            self.cluster.delete(*name.split("/"), self.namespace)
        self.gitops.sync().ok()
        return self.changed()

    @contextlib.contextmanager
    def services(self):
        settings, configuration = self.gitops.settings(), self.gitops.loader().load()
        role = Role(1, writes=True)
        with contextlib.closing(Services(settings, CurrentConfiguration(configuration), connect(settings), role)) as it:
            yield it

    def rotate(self, name):
        with self.services() as services:
            return rotation.request(services, services.configuration.app_named("web"), name)

    def history(self):
        with self.services() as services:
            return services.stored(Key(self.gitops.state_namespace, "web")).inventory.history

    def warnings(self):
        events = [one for one in self.cluster.list("Event", self.namespace) if one["reason"] == "SecretRenewed"]
        assert all(one["type"] == "Warning" for one in events)
        return sorted(one["involvedObject"]["name"] for one in events)


def test_a_lost_object_renews_only_what_lived_in_it_alone_and_what_follows(gitops, cluster):
    scene = Scene(gitops, cluster, MADE + OBJECTS)
    assert scene.lose("Secret/db", "ConfigMap/hashes") == set()
    assert scene.lose("Secret/proxy", "Secret/client") == {"proxy/htpasswd"}  # Its salt is new, and not its password.
    assert not scene.history()[0].renewals

    assert scene.lose("Secret/api") == OF_THE_TOKEN
    cluster.patch("Secret", "db", gitops.namespace, {"data": {"password": None}})
    cluster.patch("Secret", "client", gitops.namespace, {"data": {"auth": ""}})
    assert scene.lose() == OF_THE_PASSWORD
    assert scene.warnings() == ["api", "client", "db", "proxy"]
    [revision] = scene.history()
    assert [len(renewed.changes) for renewed in revision.renewals] == [2, 2]


def test_under_a_daemon_an_expired_job_stays_gone_and_a_renewal_is_no_revision(gitops, cluster):
    stamp = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: stamp}\ndata: {at: {{ now | unixEpoch | quote }}}\n"
    scene = Scene(gitops, cluster, "---\n".join([MADE + OBJECTS, JOB]))
    daemon = gitops.daemon()
    eventually(lambda: daemon.app().actions.get("Job/seed") == "skipped", 60)
    revision = scene.commit("---\n".join([MADE + OBJECTS, JOB, stamp]))
    assert daemon.sync().ok().actions["Job/seed"] == "skipped"
    assert scene.changed() == {"stamp/at"}

    for kind, name in (("ConfigMap", "stamp"), ("Secret", "api")):
        cluster.delete(kind, name, gitops.namespace)
        eventually(lambda: cluster.get(kind, name, gitops.namespace), 60)  # noqa: B023
    assert daemon.sync().ok().actions["Job/seed"] == "skipped"
    assert scene.changed() - {"stamp/at"} == OF_THE_TOKEN
    entries = daemon.request("GET", daemon.path_of() + "/history")[1]["history"]
    assert [(entry["id"], entry["trigger"]) for entry in entries] == [(2, "renewal"), (2, "commit"), (1, "manual")]
    assert entries[0]["revision"] == revision
    assert entries[0]["changes"][0] == f"renewed Secret/{gitops.namespace}/api .data.token"
    eventually(lambda: scene.warnings() == ["api", "proxy"])
    assert daemon.metric("gitopsd_objects_total", action="created") == 3

    daemon.stop()
    gitops.app(path="app", helm={"values": {"rows": 2}})
    assert gitops.plan().actions["Job/seed"] == "created"


@pytest.mark.parametrize("start", [MADE, LOOKED_UP], ids=["made", "looked-up"])
def test_a_rotation_is_carried_out_once_even_if_it_is_cut_short(proxied, proxy, cluster, start):
    scene = Scene(proxied, cluster, start + OBJECTS, mode="manual")
    assert scene.rotate("secret/db").name == "db"

    def refuse(request):
        """One Secret is written, and then nothing more, not even the inventory."""
        if request.is_write and request.path.endswith("/secrets/db"):
            written.append(request)
        elif request.is_write and (written or scene.namespace in request.path):
            return Response(403)
        return None

    written, proxy.before = [], refuse
    assert not proxied.sync()["ready"]
    proxy.before, password = None, scene.read()["db/password"]
    proxied.sync().ok()
    assert scene.changed() == OF_THE_PASSWORD
    assert scene.values["db/password"] == password
    [renewed] = scene.history()[0].renewals
    assert (renewed.trigger, len(renewed.changes)) == ("rotate", 2)
    assert set(scene.warnings()) == {"client", "db"}
    proxied.sync("web").ok()
    assert scene.changed() == set()

    if start is LOOKED_UP:
        cluster.patch("Secret", "db", scene.namespace, {"data": {"password": ""}})
        proxied.sync("web").ok()
        assert scene.changed() == set()


def test_a_rotation_that_could_not_be_written_is_refused(gitops, cluster):
    frozen = "apiVersion: v1\nkind: Secret\nmetadata: {name: frozen}\nimmutable: true\nstringData: {a: {{ $token }}}\n"
    scene = Scene(gitops, cluster, MADE + OBJECTS + "---\n" + frozen)
    for spec, name, why in (
        ({}, "Secret/none", "is not among the objects"),
        ({}, "Deployment/db", "it has no random values"),
        ({}, "Secret/api", "frozen, which shares a value with it, is immutable"),
        ({"mode": "observe"}, "Secret/db", "only observes"),
        ({"suspend": True}, "Secret/db", "is suspended"),
        ({"mode": "manual", "commonMetadata": {"labels": {"a": "b"}}}, "Secret/db", "has a revision waiting"),
    ):
        gitops.app(path="app", **spec)
        with pytest.raises(GitopsdError, match=why):
            scene.rotate(name)
    gitops.app(path="app", force=True)
    scene.rotate("Secret/proxy")
    gitops.sync().ok()
    assert scene.changed() == OF_THE_TOKEN | {"frozen/a"}

    hook = JOB.replace("{name: seed}", "{name: seed, annotations: {helm.sh/hook: pre-upgrade}}")
    failing = hook.replace("image: seed", "image: seed:crash").replace("ttlSecondsAfterFinished", "backoffLimit")
    scene.commit("---\n".join([MADE + OBJECTS, frozen, failing]))
    assert gitops.sync()["reason"] == "HookFailed"
    with pytest.raises(GitopsdError, match="has failed, which stops its rollout"):
        scene.rotate("Secret/db")


def test_a_certificate_is_signed_by_the_authority_that_survives(gitops, cluster):
    scene = Scene(gitops, cluster, TLS, helm={"values": {"host": "shop.example"}})
    assert scene.lose("Secret/tls", "ConfigMap/trust") == {"tls/tls.crt", "tls/tls.key"}
    assert scene.lose("Secret/ca") == {"tls/tls.crt", "tls/tls.key", "ca/ca.crt", "ca/ca.key", "trust/bundle"}


def test_a_value_follows_a_chart_that_moves_it_and_is_never_replaced_unasked(gitops, cluster):
    def secret(name, **data):
        keys = "".join(f"  {key}: {value}\n" for key, value in data.items())
        return f"apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData:\n{keys}"

    scene = Scene(gitops, cluster, secret("old", password="{{ randAlphaNum 20 }}"))
    password = scene.values["old/password"]
    for name, key, text in (("new", "pw", "%s"), ("new", "ini", "password=%s"), ("new", "ini", "secret %s here")):
        scene.commit(secret(name, **{key: text % "{{ randAlphaNum 20 }}"}))
        gitops.sync().ok()
        assert scene.read() == {f"{name}/{key}": text % password}

    scene.changed()
    shared = "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: copy}\ndata: {sha: {{ sha256sum $new | quote }}}\n"
    scene.commit("{{ $new := randAlphaNum 32 }}\n" + secret("new", longer="{{ $new }}") + shared)
    assert gitops.sync().actions == {"Secret/new": "held", "ConfigMap/copy": "held"}
    assert scene.changed() == set()
    gitops.sync(approve_prune=True).ok()
    assert scene.changed() == {"new/ini", "new/longer", "copy/sha"}
    assert scene.values["copy/sha"] == hashlib.sha256(scene.values["new/longer"].encode()).hexdigest()
    assert scene.warnings() == ["new"]


def test_a_rotation_under_a_pin_runs_no_hook_and_outlasts_the_pin(gitops, cluster):
    hook = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: hook, annotations: {helm.sh/hook: "post-install,post-upgrade"}}
data: {version: "%s"}
"""
    plain = (MADE + OBJECTS).replace("annotations: {checksum:", "annotations: {checksum: fixed} # ")
    scene = Scene(gitops, cluster, f"{plain}---\n{hook % 1}", selfHeal=False, restartOnConfigChange=True)
    daemon = gitops.daemon()
    scene.commit(f"{plain}---\n{hook % 2}")
    daemon.sync().ok()
    assert daemon.request("POST", daemon.path_of() + "/rollback")[0] == 200
    eventually(lambda: daemon.app()["reason"] == "Pinned" and scene.read()["hook/version"] == "1", 60)
    run = cluster.get("ConfigMap", "hook", scene.namespace)["metadata"]["uid"]
    scene.changed()

    scene.rotate("Secret/api")
    daemon.stop()
    daemon = gitops.daemon()
    eventually(lambda: scene.warnings() == ["api", "proxy"], 60)
    assert scene.changed() == {"api/token", "proxy/htpasswd", "api/gitopsd.dev/config-digest"}
    assert cluster.get("ConfigMap", "hook", scene.namespace)["metadata"]["uid"] == run
    assert daemon.request("POST", daemon.path_of() + "/resume")[0] == 200
    daemon.sync("web").ok()
    assert scene.changed() == {"hook/version"}

    # While a loss is only reported, there is time to put the old value back.
    saved = cluster.get("Secret", "api", scene.namespace)
    cluster.delete("Secret", "api", scene.namespace)
    eventually(lambda: daemon.app()["reason"] == "OutOfSync", 60)
    cluster.create(saved | {"metadata": {"name": "api", "namespace": scene.namespace}})
    daemon.sync("web").ok()
    assert scene.changed() == set()


def test_a_hook_gets_the_live_value_and_a_job_that_ran_keeps_its_own(gitops, cluster):
    job = JOB.replace("  ttlSecondsAfterFinished: 0\n", "").replace("{{ uuidv4 }}", "{{ $token }}")
    hook = job.replace("{name: seed}", '{name: hook, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}')
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: api}\nstringData: {token: {{ $token }}}\n"

    def token_of(name):
        return cluster.get("Job", name, gitops.namespace)["spec"]["template"]["spec"]["containers"][0]["args"][1]

    scene = Scene(gitops, cluster, "---\n".join([MADE + secret, job, hook]))
    first = scene.values["api/token"]
    assert scene.lose("Secret/api") == set()
    scene.rotate("Secret/api")
    scene.commit("---\n".join([MADE + secret, job, hook.replace("image: seed", "image: seed:2")]))
    gitops.sync().ok()
    assert scene.changed() == {"api/token"}
    assert (token_of("seed"), token_of("hook")) == (first, scene.values["api/token"])
    assert scene.lose("Secret/api") == {"api/token"}
    assert scene.values["api/token"] != first
