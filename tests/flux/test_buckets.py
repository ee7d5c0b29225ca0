"""Buckets, and the ExternalArtifacts of other controllers, in place."""

import hashlib
import json

import yaml

from tests.flux.scene import condition
from tests.source.test_composed import archive
from tests.support.file_server import FileServer
from tests.support.object_store import KEYS, ObjectStore
from tests.support.waiting import eventually


def test_a_bucket_and_another_controllers_artifact_are_deployed(flux, tools, tmp_path):
    def publish(colour, digest=None):
        content = server.files[f"/{colour}.tgz"] = archive({"b.yaml": yaml.dump(flux.config_map("b", colour=colour))})
        artifact = {"url": f"{server.url}/{colour}.tgz", "path": "x", "lastUpdateTime": "2026-01-01T00:00:00Z"}
        artifact |= {"revision": f"{colour}@v1", "digest": f"sha256:{digest or hashlib.sha256(content).hexdigest()}"}
        patch = json.dumps({"status": {"artifact": artifact}})
        place = ("externalartifact/theirs", "-n", flux.namespace, "--subresource=status")
        flux.cluster.kubectl("patch", *place, "--type=merge", "-p", patch)
        return artifact

    with ObjectStore(tmp_path / "minio", tools) as store, FileServer() as server:
        name = store.new_bucket({"web/a.yaml": yaml.dump(flux.config_map("a", colour="red"))})
        flux.apply(
            flux.resource("ExternalArtifact", "theirs", sourceRef={"kind": "Builder", "name": "x"}),
            flux.kustomization("web", sourceRef={"kind": "Bucket", "name": "files"}),
            flux.kustomization("other", "/", sourceRef={"kind": "ExternalArtifact", "name": "theirs"}),
        )
        publish("red")
        flux.daemon()
        keys = (f"--access-key={KEYS['accesskey']}", f"--secret-key={KEYS['secretkey']}")
        flux.cli(
            "create",
            "source",
            "bucket",
            "files",
            f"--bucket-name={name}",
            f"--endpoint={store.host}",
            "--insecure",
            *keys,
        )

        revision = flux.ready("Bucket", "files")["status"]["artifact"]["revision"]
        assert revision.startswith("sha256:")
        flux.ready("Kustomization", "web", revision=revision)
        store.put(name, {"web/a.yaml": yaml.dump(flux.config_map("a", colour="blue"))})
        flux.cli("reconcile", "kustomization", "web", "--with-source")
        assert flux.get("ConfigMap", "a")["data"] == {"colour": "blue"}

        flux.ready("Kustomization", "other", revision="red@v1")
        publish("green", digest="0" * 64)
        eventually(lambda: "its digest is not" in condition(flux.get("Kustomization", "other"))["message"])
        assert flux.get("ConfigMap", "b")["data"] == {"colour": "red"}
        published = publish("blue")
        flux.ready("Kustomization", "other", revision="blue@v1")
        assert flux.get("ConfigMap", "b")["data"] == {"colour": "blue"}
        assert flux.get("ExternalArtifact", "theirs")["status"] == {"artifact": published}
