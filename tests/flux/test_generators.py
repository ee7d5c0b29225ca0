"""ArtifactGenerators and GitRepositories with includes, in place."""

import json

from tests.flux.scene import condition
from tests.support.waiting import eventually

FLEET = {"alias": "repo", "kind": "GitRepository", "name": "fleet"}
ORIGIN = "org.opencontainers.image.revision"


def artifact(name, origin, to="", **fields):
    return {"name": name, "copy": [{"from": f"@repo/{origin}", "to": f"@artifact/{to}"}], **fields}


def from_artifact(flux, name, path="./"):
    body = flux.kustomization(name, sourceRef={"kind": "ExternalArtifact", "name": name})
    body["spec"]["path"] = path
    return body


def test_a_generator_makes_follows_and_deletes_its_artifacts(flux):
    first = flux.repo.commit({"web/a.yaml": flux.config_map("a", colour="red"), "db/b.yaml": flux.config_map("b")})
    web, db = artifact("web", "web/", "apps/", originRevision="@repo"), artifact("db", "db/**", revision="@repo")
    generator = flux.resource("ArtifactGenerator", "split", sources=[FLEET], artifacts=[web, db])
    flux.apply(flux.repository(), generator, from_artifact(flux, "web", "./apps/web"), from_artifact(flux, "db"))
    flux.daemon()

    made, uid = flux.ready("ArtifactGenerator", "split"), flux.get("ArtifactGenerator", "split")["metadata"]["uid"]
    external = flux.ready("ExternalArtifact", "web")
    stored = external["status"]["artifact"]
    assert (stored["revision"], stored["metadata"]) == (f"latest@{stored['digest']}", {ORIGIN: f"main@sha1:{first}"})
    assert external["metadata"]["labels"]["source.extensions.fluxcd.io/generator"] == uid
    assert external["spec"]["sourceRef"]["name"] == "split"
    assert {one["name"]: one["digest"] for one in made["status"]["inventory"]}["web"] == stored["digest"]
    flux.ready("Kustomization", "web", revision=stored["revision"])
    flux.ready("Kustomization", "db", revision=f"main@sha1:{first}")
    assert "generated 2 artifacts" in flux.cli("get", "artifact", "generators").stdout
    assert f"ExternalArtifact/{flux.namespace}/db" in flux.cli("tree", "artifact", "generator", "split").stdout

    # A commit elsewhere leaves an artifact's revision as it is.
    second = flux.repo.commit({"db/b.yaml": flux.config_map("b", size="2")})
    flux.fetch()
    flux.ready("Kustomization", "db", revision=f"main@sha1:{second}")
    assert flux.get("ConfigMap", "b")["data"] == {"size": "2"}
    eventually(lambda: flux.get("ExternalArtifact", "web")["status"]["artifact"]["metadata"][ORIGIN].endswith(second))
    flux.ready("ExternalArtifact", "web", revision=stored["revision"])

    # A copy that fails deletes nothing, and an artifact that somebody deletes comes back.
    flux.repo.commit({"db/b.yaml": None})
    flux.fetch()
    assert "nothing matches" in flux.fails("ArtifactGenerator", "split", reason="BuildFailed")["message"]
    flux.cluster.delete("ExternalArtifact", "web", flux.namespace)
    assert flux.ready("ExternalArtifact", "web")["metadata"]["uid"] != external["metadata"]["uid"]

    generator["spec"]["artifacts"] = [web]
    flux.apply(generator)
    flux.ready("ArtifactGenerator", "split")
    eventually(lambda: "not found" in condition(flux.get("Kustomization", "db"))["message"])
    assert flux.get("ExternalArtifact", "db") is None

    flux.cluster.delete("ArtifactGenerator", "split", flux.namespace)
    eventually(lambda: flux.get("ArtifactGenerator", "split") is None)
    assert flux.get("ExternalArtifact", "web") is None
    assert flux.get("ConfigMap", "a") and flux.get("ConfigMap", "b")


def test_includes_are_followed_and_nothing_reaches_past_its_own_rights(flux, monkeypatch):
    daemons_own = {"COUNT": "1", "KEY_0": "http.extraHeader", "VALUE_0": "Authorization: Bearer daemon"}
    for name, value in daemons_own.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    base = {"resources": [f"{flux.git.url}//base?ref=main"]}
    flux.repo.commit({"web/remote/kustomization.yaml": base, "base/kustomization.yaml": {"resources": ["c.yaml"]}})
    flux.repo.commit({"base/c.yaml": flux.config_map("c"), "demo/files/d.yaml": flux.config_map("d")})
    flux.repo.commit({"demo/Chart.yaml": {"apiVersion": "v2", "name": "shop", "version": "1.2.3"}})
    flux.repo.commit({"shared/a.yaml": flux.config_map("a", colour="red"), "web/b.yaml": flux.config_map("b")})
    pinned = flux.repo.commit({"web/.sops.yaml": "creation_rules: []\n"})
    flux.repo.git("tag", "v1.0.0")
    include = [{"repository": {"name": "library"}, "fromPath": "shared", "toPath": "web/shared"}]
    packaged = [{"alias": "repo", "kind": "HelmChart", "name": "demo"}]
    of_chart = artifact("of-chart", "shop/files/**", revision="@repo")
    flux.apply(
        flux.resource("HelmChart", "demo", chart="./demo", sourceRef={"kind": "GitRepository", "name": "library"}),
        flux.resource("ArtifactGenerator", "of-chart", sources=packaged, artifacts=[of_chart]),
        from_artifact(flux, "of-chart"),
    )
    abroad = [FLEET | {"namespace": "flux-system"}]
    flux.apply(
        flux.repository("library"),
        flux.repository(ref={"semver": "1.x"}, include=include, sparseCheckout=["./web"]),
        flux.kustomization("web"),
        flux.resource("ArtifactGenerator", "abroad", sources=abroad, artifacts=[artifact("abroad", "**")]),
    )
    flux.daemon(flux_flags=("--no-cross-namespace-refs",))

    flux.ready("GitRepository", "fleet", revision=f"v1.0.0@sha1:{pinned}")
    flux.ready("Kustomization", "web", revision=f"v1.0.0@sha1:{pinned}")
    flux.repo.commit({"shared/a.yaml": flux.config_map("a", colour="blue")})
    flux.fetch("library")
    eventually(lambda: flux.get("ConfigMap", "a")["data"] == {"colour": "blue"})

    assert flux.ready("Kustomization", "of-chart")["status"]["lastAppliedRevision"] == "1.2.3"
    assert flux.get("ConfigMap", "d")

    flux.fails("ArtifactGenerator", "abroad", reason="AccessDenied")
    assert flux.get("ExternalArtifact", "abroad") is None
    assert flux.get("ConfigMap", "c") and not any(authorization for *_, authorization in flux.git.requests)


def test_a_path_pattern_makes_an_artifact_for_each_directory(flux):
    # The field came with Flux 2.9, and this cluster has the definitions of 2.8.
    name = "artifactgenerators.source.extensions.fluxcd.io"
    at = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"
    changes = [
        {"op": "add", "path": f"{at}/pathPattern", "value": {"type": "string"}},
        {"op": "add", "path": f"{at}/artifacts/items/properties/name/pattern", "value": ".+"},
    ]
    flux.cluster.kubectl("patch", "crd", name, "--type=json", "-p", json.dumps(changes))
    flux.repo.commit({"apps/Web/envs/prod/a.yaml": flux.config_map("a"), "apps/db/README.md": ""})
    each = [artifact("{app}-{env}", "apps/{app}/envs/{env}/**")]
    pattern = "@repo/apps/{app}/envs/{env}"
    generator = flux.resource("ArtifactGenerator", "each", sources=[FLEET], pathPattern=pattern, artifacts=each)
    flux.apply(flux.repository(), from_artifact(flux, "web-prod"), from_artifact(flux, "db-test"))
    eventually(lambda: flux.cluster.kubectl("apply", "-f", "-", input=json.dumps(generator)))
    flux.daemon()

    flux.ready("Kustomization", "web-prod")
    assert (
        flux.get("ExternalArtifact", "web-prod")["metadata"]["labels"].items() >= {"app": "web", "env": "prod"}.items()
    )

    flux.repo.commit({"apps/Web/envs/prod/a.yaml": None, "apps/db/envs/test/b.yaml": flux.config_map("b")})
    flux.fetch()
    flux.ready("Kustomization", "db-test")
    eventually(
        lambda: [one["name"] for one in flux.ready("ArtifactGenerator", "each")["status"]["inventory"]] == ["db-test"]
    )
    assert flux.get("ExternalArtifact", "web-prod") is None and flux.get("ConfigMap", "b")

    flux.repo.commit({"apps/DB/envs/test/b.yaml": flux.config_map("b")})
    flux.fetch()
    assert "two directories" in flux.fails("ArtifactGenerator", "each", reason="BuildFailed")["message"]
