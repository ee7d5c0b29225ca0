"""The two Apps that have numbered releases, and the fleet of small Apps that two shards share.

`shop` is a chart with random values, a hook and a Job with a TTL. `operator` has a CRD, of which other people have
resources. Both roll back automatically. Each of their objects but the CRD says which release it was written from.
"""

import base64
from typing import NamedTuple

from tests.support import objects

RELEASED_APPS = ("shop", "operator")
VERSION = "model.example.com/version"
BROKEN_IMAGE, FAILING_HOOK = "broken image", "failing hook"
VARIABLES = "variables"
"""The ConfigMap in the state namespace that `shop` substitutes from."""
HOLDERS = {"db": "password", "db-url": "password", "api": "token"}
"""By Secret, the generated value that it holds."""
GADGET_FIELDS = ("a", "b", "c")
GADGETS = ("first-gadget", "second-gadget", "third-gadget")
SHARDS = ("default", "other")
MEMBERS = tuple(f"member-{number}" for number in range(6))
"""Together they are too many to remove without approval. Either shard's share of them is not."""

_TEMPLATES = """\
{{- define "version" }}VERSION: "{{ .Values.version }}"{{ end }}
{{- $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: db, annotations: { {{ include "version" . }} }}
data: {value: {{ $password | b64enc }}}
---
apiVersion: v1
kind: Secret
metadata: {name: db-url, annotations: { {{ include "version" . }} }}
data: {value: {{ printf "postgres://db/shop?password=%s" $password | b64enc }}}
---
apiVersion: v1
kind: Secret
metadata: {name: api, annotations: { {{ include "version" . }} }}
data: {value: {{ printf "%s=%s" .Values.label (randAlphaNum (len .Values.label | add 20 | int)) | b64enc }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: stamp, annotations: { {{ include "version" . }} }}
data: {built: {{ now | quote }}, region: "${REGION}"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: seed-{{ .Values.version }}, annotations: { {{ include "version" . }} }}
spec:
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: "app:1", env: [{name: RUN, value: {{ uuidv4 | quote }}}]}]
""".replace("VERSION", VERSION)


class Release(NamedTuple):
    version: int
    flaw: str = ""
    label: str = "token"
    """The word before the token, which also sets its length. Under another, a new token would replace the live one."""
    schema: tuple | None = GADGET_FIELDS
    """The fields of the CRD, or None if the release has no CRD."""


def files_of(app, release, group):
    marked = {VERSION: str(release.version)}
    # A Pod that was stuck before a revision fails that revision only at its timeout, so each has its own broken image.
    image = f"app{release.version}:broken" if release.flaw == BROKEN_IMAGE else "app:1"
    manifests = [objects.deployment(app, image=image, annotations=marked)]
    if app == "operator":
        return {"manifests.yaml": manifests + ([] if release.schema is None else [_definition(group, release.schema)])}
    hook = objects.job(
        "migrate",
        image="app:crash" if release.flaw == FAILING_HOOK else "app:1",
        annotations=marked | {"helm.sh/hook": "pre-install,pre-upgrade"},
    )
    hook["spec"]["ttlSecondsAfterFinished"] = 3600
    return {
        "Chart.yaml": {"apiVersion": "v2", "name": app, "version": "1.0.0"},
        "values.yaml": {"version": release.version, "label": release.label},
        "templates/random.yaml": _TEMPLATES,
        "templates/fixed.yaml": [*manifests, hook],
    }


def _definition(group, fields):
    spec = {"type": "object", "properties": {field: {"type": "string"} for field in ("size", *fields)}}
    return objects.crd("Gadget", group, schema={"type": "object", "properties": {"spec": spec}})


def schema_of(definition):
    if definition is None:
        return None
    [version] = definition["spec"]["versions"]
    found = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    return tuple(field for field in GADGET_FIELDS if field in found)


def version_of(obj):
    text = obj and obj["metadata"].get("annotations", {}).get(VERSION)
    return int(text) if text else None


def value_of(secret):
    return base64.b64decode(secret["data"]["value"]).decode().rpartition("=")[2]


def is_hook(obj):
    return "helm.sh/hook" in obj["metadata"].get("annotations", {})


def app_sets(namespace):
    """Each directory under `fleet/SHARD` is an App of that shard, whose objects go with it."""
    spec = {
        "sourceRef": {"name": "fleet"},
        "path": "{{.path.path}}",
        "defaultNamespace": namespace,
        "interval": "24h",
        "retryInterval": "2s",
        "deletionPolicy": "Delete",
    }

    def part(shard):
        return {"git": {"sourceRef": {"name": "fleet"}, "directories": [{"path": f"fleet/{shard}/*"}]}}

    def template(shard):
        labels = {} if shard == "default" else {"gitopsd.dev/shard": shard}
        return {"metadata": {"name": "{{.path.basename}}", "labels": labels}, "spec": spec}

    return [
        objects.manifest(
            "gitopsd.dev/v1", "AppSet", shard, spec={"generators": [part(shard)], "template": template(shard)}
        )
        for shard in SHARDS
    ]
