"""What a chart takes from the clock stays, however coarse its format."""

import base64
import os
import struct

import pytest

from gitopsd.build.helm.clock import MOMENTS, at_moment
from tests.helm.charts import archive, chart, config_map
from tests.support.waiting import eventually

STAMPS = """\
apiVersion: v1
kind: Secret
metadata:
  name: stamps
  annotations: {day: {{ htmlDate now | quote }}}
stringData:
  second: {{ now | date "2006-01-02T15:04:05Z" | quote }}
  encoded: {{ now | date "2006-01-02 15:04" | b64enc }}
  hashed: {{ now | date "2006" | sha256sum | quote }}
  app.ini: |
    level = {{ .Values.level }}
    made = {{ now | date "Jan 2 15:04" }}
    password = {{ randAlphaNum 20 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: stamps}
data:
  year: {{ now.Year | quote }}
  label: {{ .Values.place }}-{{ now | date "Jan2006" }}
  relic: {{ date "20060102" $.Release.Time | quote }}
  age: {{ ago 1000000000 | quote }}
  fromValues: {{ tpl .Values.stamp . | quote }}
  passedThrough: {{ printf "%s %s" .Values.level .Values.stamp | quote }}
  range: {{ .Values.range | default "now-1h" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: stamps}
spec:
  replicas: 0
  revisionHistoryLimit: {{ now.Year }}
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop}
      annotations: {deployed: {{ now | date "2006-01-02" | quote }}}
    spec:
      containers: [{name: app, image: app}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: report-{{ now | date "2006-01-02" }}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: report, image: report}]
"""
LOOKING_UP = """\
{{- $old := lookup "v1" "Secret" .Release.Namespace "shop" }}
apiVersion: v1
kind: Secret
metadata: {name: shop}
data:
  password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlphaNum 20 | print "eu-" | b64enc }}{{ end }}
  day: {{ htmlDate now | b64enc }}
"""
VALUES = {"level": "info", "place": "eu", "stamp": '{{ now | date "Monday" }}'}
DAY = config_map("{{ .Chart.Name }}", day='now | date "2006-01-02"', given='tpl (.Values.stamp | default "") .')


@pytest.fixture
def let_time_pass(helm, tmp_path, monkeypatch):
    """Moves helm into a time zone that is over a year ahead."""

    def move():
        header = b"TZif" + bytes(16) + struct.pack(">6I", 0, 0, 0, 0, 1, 4)
        (tmp_path / "zone").write_bytes(header + struct.pack(">iBB", 400 * 86400 + 3660, 0, 0) + b"FAR\0")
        wrapper = tmp_path / "later" / "helm"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nTZ={tmp_path / "zone"} exec {helm} "$@"\n')
        wrapper.chmod(0o755)
        monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")

    return move


def test_times_stay_in_a_later_year_and_the_text_beside_them_follows_git(gitops, cluster, let_time_pass):
    def data(kind):
        return cluster.get(kind, "stamps", gitops.namespace)["data"]

    gitops.repo.commit(chart(files={"templates/main.yaml": STAMPS}))
    gitops.app(path="app", helm={"values": VALUES})
    gitops.sync().ok()
    secret, settings = data("Secret"), data("ConfigMap")

    let_time_pass()
    gitops.repo.commit({"app/values.yaml": "unused: 1"})
    assert set(gitops.sync().ok().actions.values()) == {"unchanged"}

    gitops.app(path="app", helm={"values": VALUES | {"place": "us", "level": "debug"}})
    gitops.sync().ok()
    assert len(cluster.list("Job", gitops.namespace)) == 1
    changed = {key: value for key, value in data("ConfigMap").items() if value != settings[key]}
    assert changed.pop("label").startswith("us-")
    assert changed == {"passedThrough": f"debug {VALUES['stamp']}"}
    ini = base64.b64decode(secret["app.ini"]).replace(b"= info", b"= debug")
    assert data("Secret") == secret | {"app.ini": base64.b64encode(ini).decode()}


@pytest.mark.parametrize("kind", ["packaged subchart", "kustomization"])
def test_a_time_stays_wherever_the_chart_is(gitops, cluster, tools, let_time_pass, kind):
    files = chart(files={"templates/main.yaml": DAY})
    if kind == "kustomization":
        tools.need("kustomize")
        entry = {"name": "app", "releaseName": "app", "valuesInline": {"stamp": VALUES["stamp"]}}
        gitops.repo.commit(files | {"kustomization.yaml": {"helmGlobals": {"chartHome": "."}, "helmCharts": [entry]}})
        gitops.app(kustomize={"enableHelm": True})
    else:
        gitops.repo.commit(files | {"app/charts/db-1.0.0.tgz": archive("db", files={"templates/main.yaml": DAY})})
        gitops.app(path="app")
    gitops.sync().ok()
    first = cluster.get("ConfigMap", "shop", gitops.namespace)["data"]
    let_time_pass()
    gitops.repo.commit({"app/values.yaml": "unused: 1"})
    assert set(gitops.sync().ok().actions.values()) == {"unchanged"}

    for found in cluster.list("ConfigMap", gitops.namespace, "gitopsd.dev/app"):
        cluster.delete("ConfigMap", found["metadata"]["name"], gitops.namespace)
    gitops.sync().ok()
    assert cluster.get("ConfigMap", "shop", gitops.namespace)["data"]["day"] > first["day"]


def test_the_text_beside_a_bare_now_and_a_password_follows_git(gitops, cluster):
    def text_with(level):
        gitops.app(path="app", helm={"values": {"level": level}})
        gitops.sync().ok()
        return cluster.get("ConfigMap", "shop", gitops.namespace)["data"]["text"]

    text = 'printf "made: %v\\nlevel = %s\\npassword = %s\\n" now .Values.level (randAlphaNum 20)'
    gitops.repo.commit(chart(files={"templates/main.yaml": config_map("shop", text=text)}))
    assert text_with("info").replace("= info", "= debug") == text_with("debug")


def test_a_time_beside_a_looked_up_password_stays_until_it_is_rotated(gitops, cluster, let_time_pass):
    def day():
        return base64.b64decode(cluster.get("Secret", "shop", gitops.namespace)["data"]["day"]).decode()

    gitops.repo.commit(chart(files={"templates/main.yaml": LOOKING_UP}))
    gitops.app(path="app")
    gitops.sync().ok()
    first = day()
    let_time_pass()
    gitops.repo.commit({"app/values.yaml": "unused: 1"})
    daemon = gitops.daemon()
    daemon.sync().ok()
    assert day() == first
    assert daemon.request("POST", daemon.path_of() + "/rotate?object=Secret/shop")[0] < 300
    eventually(lambda: day() > first)
    daemon.sync().ok()
    assert {entry["id"] for entry in daemon.request("GET", daemon.path_of() + "/history")[1]["history"]} == {1}


def test_a_chart_that_refuses_another_time_is_applied_with_a_note(gitops):
    guard = '{{ if lt now.Year 2020 }}{{ fail "the clock is wrong" }}{{ end }}'
    gitops.repo.commit(chart(files={"templates/guard.yaml": guard}))
    gitops.app(path="app")
    assert "is not kept" in gitops.sync().ok()["notes"][0]


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("{{now}} {{- (now).Unix -}} {{ now.UTC | ago }}", 4),
        ('{{ printf "}}%s" now }} now', 1),
        ('{{ tpl "{{ now | date \\"2006 now\\" }}" . }}', 1),
        (r'{"stamp": "{{\nnow | default \"now\" }}"}', 1),
        ("{{ $root.Release.Time }} {{ .Values.now }} {{ $now }} {{ nowhere }}", 1),
        ('now {{ fail "not now" }} {{ `now` }} {{- /* it is "now */}} now {{ "" }} now', 0),
    ],
)
def test_only_calls_are_replaced(text, calls):
    assert at_moment(text.encode(), MOMENTS[0]).count(MOMENTS[0][:8].encode()) == calls
    assert at_moment(text.encode(), "") == text.encode()
