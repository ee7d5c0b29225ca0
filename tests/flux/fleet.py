"""A fleet in the layout of Flux's own example: a bootstrap, generated artifacts, and charts of three origins."""

import json
import subprocess

import yaml

from tests.helm import charts
from tests.support import objects
from tests.support.repo import write_files
from tests.support.sops import ONLY_DATA

PASSWORD = "correct-horse-battery"
_WORKLOAD = """
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
        chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
      annotations:
        values: {{ toJson .Values | sha256sum }}
    spec:
      containers:
        - name: main
          image: {{ .Values.image | default "app:1" }}
          {{- with .Values.arguments }}
          args: {{ toJson . }}
          {{- end }}
"""
_TEMPLATES = {"templates/deployment.yaml": _WORKLOAD}
_NAME_REFERENCE = {
    "nameReference": [
        {"kind": "ConfigMap", "version": "v1", "fieldSpecs": [{"kind": "HelmRelease", "path": "spec/valuesFrom/name"}]}
    ]
}


class Fleet:
    """Flux's resources are in `flux.namespace`, which stands for flux-system, and in those that the fleet makes."""

    def __init__(self, flux, registry, index, age_key, directory):
        self.flux, self._registry, self._index, self._age_key, self._directory = (
            flux,
            registry,
            index,
            age_key,
            directory,
        )
        self.infra, self.shop, self.tenant = (f"{flux.namespace}-{part}" for part in ("infra", "shop", "tenant"))
        self.namespaces = (self.infra, self.shop, self.tenant)
        group = f"{flux.namespace}.example.com"
        self._issuer = objects.manifest(
            f"{group}/v1", "Issuer", "main", namespace=self.infra, spec={"server": "staging"}
        )
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Issuer", "plural": "issuers"}}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        self._definition = objects.manifest(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"issuers.{group}", spec=spec
        )
        self.issuer_kind = f"Issuer.{group}"

    def publish(self):
        """Fills the repository, the registry and the chart repository. Returns the commit."""
        files = _TEMPLATES | {"crds/issuers.yaml": json.dumps(self._definition)}
        write_files(self._directory, charts.chart("issuer", "issuer", "1.4.0", files))
        self._registry.push_chart(self._directory / "issuer", self.flux.namespace)
        self._registry.push(f"{self.flux.namespace}/tenant", "v1", {"web.yaml": json.dumps(objects.deployment("web"))})
        self._index.publish("1.0.0", files=_TEMPLATES)
        return self.flux.repo.commit(self._cluster() | self._infrastructure() | self._apps() | self._tenants())

    def bootstrap(self):
        key = objects.secret("sops-age", {"age.agekey": self._age_key.private}, namespace=self.flux.namespace)
        self.flux.apply(key, *self._sync())

    def resources(self):
        """The kind, name and namespace of each Kustomization and HelmRelease, the last to be ready first."""
        names = ("apps", "tenants", "infra-configs", "infra-controllers", "flux-system")
        found = [("Kustomization", name, self.flux.namespace) for name in names]
        found += [("Kustomization", "web", self.tenant), ("HelmRelease", "issuer", self.infra)]
        return [*found, ("HelmRelease", "shop", self.shop), ("HelmRelease", "worker", self.shop)]

    def wait_until_ready(self, commit):
        self.flux.ready("Kustomization", "flux-system", revision=commit)
        self.flux.ready("Kustomization", "tenants", revision=commit)
        for resource in self.resources():
            self.flux.ready(*resource)

    def _sync(self):
        source = {"kind": "GitRepository", "name": "flux-system"}
        root = self.flux.kustomization("flux-system", "clusters/staging", sourceRef=source)
        return [self.flux.repository("flux-system"), root]

    def _cluster(self):
        flux, git = self.flux, {"kind": "GitRepository", "name": "flux-system"}
        copies = {
            "infrastructure": [{"from": "@repo/infrastructure/**", "to": "@artifact/"}],
            "apps": [{"from": f"@repo/apps/{part}/**", "to": f"@artifact/{part}/"} for part in ("base", "staging")],
        }
        artifacts = [{"name": name, "originRevision": "@repo", "copy": copy} for name, copy in copies.items()]
        infrastructure, apps = ({"kind": "ExternalArtifact", "name": name} for name in copies)
        server = {"target": {"kind": "Issuer"}, "patch": '[{"op": "replace", "path": "/spec/server", "value": "test"}]'}
        retries = {
            "target": {"kind": "HelmRelease"},
            "patch": '[{"op": "add", "path": "/spec/maxHistory", "value": 3}]',
        }
        return {
            "clusters/staging/flux-system/gotk-sync.yaml": self._sync(),
            "clusters/staging/settings.yaml": flux.config_map("settings", DOMAIN="staging.example.com"),
            "clusters/staging/artifacts.yaml": flux.resource(
                "ArtifactGenerator", "flux-system", sources=[git | {"alias": "repo"}], artifacts=artifacts
            ),
            "clusters/staging/infrastructure.yaml": [
                flux.kustomization(
                    "infra-controllers", "controllers", sourceRef=infrastructure, wait=True, retryInterval="1s"
                ),
                flux.kustomization(
                    "infra-configs",
                    "configs",
                    sourceRef=infrastructure,
                    dependsOn=[{"name": "infra-controllers"}],
                    patches=[server],
                ),
            ],
            "clusters/staging/apps.yaml": flux.kustomization(
                "apps",
                "staging",
                sourceRef=apps,
                dependsOn=[{"name": "infra-configs"}],
                healthChecks=[
                    {
                        "apiVersion": "helm.toolkit.fluxcd.io/v2",
                        "kind": "HelmRelease",
                        "name": "shop",
                        "namespace": self.shop,
                    }
                ],
                patches=[retries],
                decryption={"provider": "sops", "secretRef": {"name": "sops-age"}},
                postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]},
            ),
            "clusters/staging/tenants.yaml": flux.kustomization("tenants", sourceRef=git),
        }

    def _infrastructure(self):
        flux, url = self.flux, self._registry.url(f"{self.flux.namespace}/issuer")
        layer = {"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "operation": "copy"}
        return {
            "infrastructure/controllers/issuer.yaml": [
                objects.namespace(self.infra),
                flux.resource(
                    "OCIRepository",
                    "issuer",
                    self.infra,
                    url=url,
                    ref={"semver": "1.x"},
                    layerSelector=layer,
                    insecure=True,
                ),
                flux.resource(
                    "HelmRelease", "issuer", self.infra, chartRef={"kind": "OCIRepository", "name": "issuer"}
                ),
            ],
            "infrastructure/configs/issuer.yaml": self._issuer,
        }

    def _apps(self):
        flux = self.flux
        from_index = {"chart": "shop", "version": "1.x", "sourceRef": {"kind": "HelmRepository", "name": "charts"}}
        git = {"kind": "GitRepository", "name": "flux-system", "namespace": flux.namespace}
        values_from = [
            {"kind": "ConfigMap", "name": "shop-values"},
            {"kind": "Secret", "name": "login", "valuesKey": "password", "targetPath": "servers[0].password"},
        ]
        values = {"host": "shop.${DOMAIN}", "servers": [{"host": "db"}]}
        login = objects.manifest("v1", "Secret", "login", stringData={"password": PASSWORD})
        return charts.chart("charts/worker", "worker", "0.1.0", _TEMPLATES) | {
            "apps/base/kustomization.yaml": {"namespace": self.shop, "resources": ["shop.yaml", "login.yaml"]},
            "apps/base/login.yaml": self._age_key.encrypt("login.yaml", yaml.safe_dump(login), *ONLY_DATA),
            "apps/base/shop.yaml": [
                objects.namespace(self.shop),
                flux.resource("HelmRepository", "charts", url=self._index.url),
                flux.resource("HelmRelease", "shop", chart={"spec": from_index}, values=values, valuesFrom=values_from),
                flux.resource(
                    "HelmRelease",
                    "worker",
                    chart={"spec": {"chart": "./charts/worker", "sourceRef": git}},
                    dependsOn=[{"name": "shop"}],
                ),
            ],
            "apps/staging/references.yaml": _NAME_REFERENCE,
            "apps/staging/values.yaml": {"arguments": ["--verbose"]},
            "apps/staging/kustomization.yaml": {
                "namespace": self.shop,
                "resources": ["../base"],
                "configMapGenerator": [{"name": "shop-values", "files": ["values.yaml"]}],
                "configurations": ["references.yaml"],
            },
        }

    def _tenants(self):
        flux, name = self.flux, self.tenant
        command = ["flux", "create", "tenant", "team", f"--with-namespace={name}", "--export"]
        url = self._registry.url(f"{flux.namespace}/tenant")
        source = {"kind": "OCIRepository", "name": "web"}
        return {
            "tenants/rbac.yaml": subprocess.run(command, capture_output=True, text=True, check=True).stdout,
            "tenants/sync.yaml": [
                flux.resource("OCIRepository", "web", name, url=url, ref={"tag": "v1"}, insecure=True),
                flux.kustomization(
                    "web", ".", name, sourceRef=source, serviceAccountName="team", targetNamespace=name, wait=True
                ),
            ],
        }
