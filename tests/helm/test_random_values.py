import base64
import json
import shutil

import pytest
from cryptography import x509

from tests.helm.charts import chart
from tests.support.proxy import Response
from tests.support.waiting import eventually

SECRET = """\
{{- $ca := genCA "shop-ca" 365 }}
{{- $key := genPrivateKey "ecdsa" }}
{{- $cert := genSignedCertWithKey "shop" nil (list .Values.host) 365 $ca $key }}
{{- $password := .Values.password | default (randAlphaNum 20) }}
apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData:
  password: {{ $password | quote }}
  tls.crt: {{ $cert.Cert | quote }}
  tls.key: {{ $cert.Key | quote }}
  app.ini: {{ printf "level = %s\\nurl = db://shop:%s@db/main\\n" .Values.level $password | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data:
  ca.crt: {{ $ca.Cert | quote }}
{{- if .Values.copy }}
---
apiVersion: v1
kind: Secret
metadata: {name: copy}
stringData: {password: {{ $password | quote }}}
{{- end }}
"""
LOOKING_UP = """\
{{- $old := lookup "v1" "Secret" .Release.Namespace "shop" }}
apiVersion: v1
kind: Secret
metadata: {name: shop}
data:
  password: {{ if .Values.password }}{{ b64enc .Values.password }}
    {{- else if $old }}{{ $old.data.password }}{{ else }}{{ randAlphaNum 20 | b64enc }}{{ end }}
"""
TOKEN = """\
apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData: {token: {{ .Values.place | default "eu-" }}{{ randAlphaNum 12 }}}
"""
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels: {note: {{ .Values.note | quote }}}
spec:
  replicas: 0
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop}
      annotations:
        checksum: {{ include (print .Template.BasePath "/secret.yaml") . | sha256sum }}
    spec:
      containers: [{name: app, image: app, envFrom: [{secretRef: {name: shop}}]}]
"""


class Shop:
    def __init__(self, gitops, cluster, secret):
        self.gitops, self._cluster = gitops, cluster
        values = {"host": "shop.example", "level": "info", "note": "a"}
        files = {"templates/secret.yaml": secret, "templates/main.yaml": DEPLOYMENT, "values.yaml": json.dumps(values)}
        gitops.repo.commit(chart(files=files))
        self.first_report = self.sync()

    def sync(self, **values):
        self.gitops.app(path="app", helm={"values": values})
        return self.gitops.sync().ok()

    def get(self, kind, name):
        return self._cluster.get(kind, name, self.gitops.namespace)

    def delete(self, kind, name):
        self._cluster.delete(kind, name, self.gitops.namespace)

    def state(self):
        secret, trust = self.get("Secret", "shop"), self.get("ConfigMap", "trust")
        found = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
        found["checksum"] = self.get("Deployment", "shop")["spec"]["template"]["metadata"]["annotations"]["checksum"]
        if trust:
            found |= trust["data"]
            leaf, authority = (x509.load_pem_x509_certificate(found[key].encode()) for key in ("tls.crt", "ca.crt"))
            leaf.verify_directly_issued_by(authority)
            assert f":{found['password']}@" in found["app.ini"]
        return found

    def changed_by(self, **values):
        before = self.state()
        self.sync(**values)
        return {key for key, value in self.state().items() if value != before[key]}


@pytest.fixture
def shop(gitops, cluster):
    return Shop(gitops, cluster, SECRET)


def test_they_stay_through_unrelated_changes_and_the_loss_of_cache_and_inventory(shop, cluster):
    gitops, first = shop.gitops, shop.state()
    shutil.rmtree(gitops.directory / "cache")
    assert shop.changed_by(note="b") == set()
    stored = cluster.list("ConfigMap", gitops.state_namespace, "gitopsd.dev/state=inventory")
    cluster.delete("ConfigMap", stored[0]["metadata"]["name"], gitops.state_namespace)
    assert set(shop.sync(note="b").actions.values()) == {"unchanged"}
    assert shop.changed_by(copy=True) == set()
    assert shop.get("Secret", "copy")["data"]["password"] == shop.get("Secret", "shop")["data"]["password"]
    assert first["password"] not in json.dumps([shop.first_report, gitops.plan()])


def test_a_real_change_goes_through_and_takes_only_what_follows_from_it(shop):
    assert shop.changed_by(level="debug") == {"app.ini", "checksum"}
    assert shop.changed_by(level="debug", host="new.example") == {"tls.crt", "tls.key", "ca.crt", "checksum"}
    assert shop.changed_by(level="debug", host="new.example", password="chosen-one") == {
        "password",
        "app.ini",
        "checksum",
    }


def test_a_lost_authority_renews_its_certificates_and_a_lost_workload_nothing(shop):
    first = shop.state()
    daemon = shop.gitops.daemon()
    daemon.ready()
    shop.delete("Deployment", "shop")
    eventually(lambda: shop.get("Deployment", "shop"))
    assert shop.state()["password"] == first["password"]
    first = shop.state()
    shop.delete("ConfigMap", "trust")
    eventually(lambda: shop.get("ConfigMap", "trust"))
    daemon.sync().ok()
    changed = {key for key, value in shop.state().items() if value != first[key]}
    assert changed == {"tls.crt", "tls.key", "ca.crt", "checksum"}


def test_a_renewal_that_is_cut_short_is_done_again_as_a_whole(proxied, proxy, cluster):
    shop = Shop(proxied, cluster, SECRET)
    shop.delete("Secret", "shop")
    proxy.before = lambda request: Response(403) if request.is_write and request.path.endswith("/trust") else None
    assert not proxied.sync()["ready"]
    proxy.before = None
    shop.sync()
    assert shop.state()["ca.crt"]


def test_a_checksum_stays_once_lookup_finds_the_secret_and_follows_a_real_change(gitops, cluster):
    shop = Shop(gitops, cluster, LOOKING_UP)
    assert shop.changed_by(note="b") == set()
    assert shop.changed_by(note="c") == set()
    before = shop.state()
    cluster.patch("Secret", "shop", gitops.namespace, {"stringData": {"password": "rotated-by-hand"}})
    shop.sync(note="c")
    assert shop.state()["password"] == "rotated-by-hand"
    assert shop.state()["checksum"] != before["checksum"]
    assert shop.changed_by(password="chosen-one") == {"password", "checksum"}


def test_fixed_text_in_the_same_word_is_applied_as_a_revision_or_else_held(gitops, cluster):
    shop = Shop(gitops, cluster, TOKEN)
    token = shop.state()["token"]
    assert shop.changed_by(place="us") == {"token", "checksum"}
    assert shop.state()["token"] == token.replace("eu-", "us")

    gitops.app(path="app", helm={"values": {"place": "asia"}})
    daemon = gitops.daemon()
    assert daemon.sync().actions["Secret/shop"] == "held"
    assert shop.state()["token"] == token.replace("eu-", "us")
    assert len(daemon.request("GET", daemon.path_of() + "/history")[1]["history"]) == 3
    assert daemon.request("POST", daemon.path_of() + "/approve")[0] < 300
    eventually(lambda: shop.state()["token"].startswith("asia"))
    daemon.sync().ok()


def test_a_hooks_secret_keeps_a_word_that_would_be_replaced_and_says_so(gitops, cluster):
    hook = '{name: shop, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}'
    shop = Shop(gitops, cluster, TOKEN.replace("{name: shop}", hook))
    shop.sync(place="us")
    token = shop.state()["token"]
    assert token.startswith("us")
    assert "keeps its live value" in shop.sync(place="asia")["notes"][0]
    assert shop.state()["token"] == token
