"""A random name holds for the revision, in the object and in all that mentions it."""

import base64
import re

from tests.helm.charts import chart
from tests.support.waiting import eventually

NAMED = """\
{{- $run := randAlphaNum 6 | lower }}
{{- $login := printf "login-%s" (uuidv4) }}
{{- define "spec" }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: {{ .image | quote }}, envFrom: [{secretRef: {name: {{ .login }}}}]}]
{{- end }}
apiVersion: batch/v1
kind: Job
metadata: {name: seed-{{ $run }}}
{{- template "spec" dict "image" "seed" "login" $login }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate-{{ randAlpha 5 | lower }}
  annotations: {helm.sh/hook: "post-install,post-upgrade"}
{{- template "spec" dict "image" "migrate" "login" $login }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $login }}}
stringData: {password: {{ randAlphaNum 20 | quote }}, job: seed-{{ $run }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {wait: kubectl wait job/seed-{{ $run }}, run: {{ quote $run }}, level: {{ .Values.level | default "info" }}}
"""


def test_a_name_holds_through_repairs_restarts_and_unrelated_commits(gitops, cluster, namespace):
    def state():
        jobs = {job["metadata"]["name"]: job for job in cluster.list("Job", namespace)}
        [secret] = cluster.list("Secret", namespace)
        settings = cluster.get("ConfigMap", "settings", namespace)["data"]
        seed = f"seed-{settings['run']}"
        assert re.fullmatch("seed-[a-z0-9]{6}", seed) and settings["wait"].endswith(seed)
        assert seed in jobs and base64.b64decode(secret["data"]["job"]).decode() == seed
        for job in jobs.values():
            [source] = job["spec"]["template"]["spec"]["containers"][0]["envFrom"]
            assert source["secretRef"]["name"] == secret["metadata"]["name"]
        uids = {name: job["metadata"]["uid"] for name, job in jobs.items()}
        return uids, (secret["metadata"]["uid"], secret["data"]["password"])

    def start():
        daemon = gitops.daemon()
        daemon.ready()
        return daemon

    def revisions(daemon):
        return len(daemon.request("GET", daemon.path_of() + "/history")[1]["history"])

    gitops.repo.commit(chart(files={"templates/main.yaml": NAMED}))
    gitops.app(path="app")
    daemon = start()
    jobs, secret = state()
    assert len(jobs) == 2

    cluster.delete("ConfigMap", "settings", namespace)
    eventually(lambda: cluster.get("ConfigMap", "settings", namespace))
    daemon.stop()
    gitops.repo.commit({"app/values.yaml": "unused: 1"})
    daemon = start()
    daemon.sync().ok()
    assert (state(), revisions(daemon)) == ((jobs, secret), 1)

    gitops.repo.commit({"app/values.yaml": "level: debug"})
    daemon.sync()
    eventually(lambda: revisions(daemon) == 2 and len(cluster.list("Job", namespace)) == 2 and daemon.app()["ready"])
    later_jobs, later_secret = state()
    assert later_jobs.keys().isdisjoint(jobs) and later_secret == secret


def test_a_plan_shows_the_names_that_are_then_applied(gitops):
    gitops.repo.commit(chart(files={"templates/main.yaml": NAMED}))
    gitops.app(path="app")
    gitops.sync().ok()
    gitops.repo.commit({"app/values.yaml": "level: debug"})
    assert gitops.plan().actions == gitops.sync().ok().actions
