"""A real OCI registry on loopback, Debian's docker-registry, which the real flux, helm and cosign fill."""

import base64
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urljoin

import bcrypt
import httpx
import pytest

from tests.support.waiting import eventually

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
FLUX_LAYER = "application/vnd.cncf.flux.content.v1.tar+gzip"
CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
ORIGIN = "https://git.example.com/fleet"


class OciRegistry:
    """Use it in a `with`. `login` is a user name and a password, which every request then needs."""

    def __init__(self, directory, tools, login=None):
        self.directory, self._tools, self.login = Path(directory), tools, login
        self.host = "127.0.0.1:0"
        self._log = self.directory / "registry.log"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """After `stop`, it comes back with the same port and content."""
        program = shutil.which("docker-registry")
        if program is None:
            (pytest.fail if os.environ.get("GITOPSD_TEST_NEEDS_REGISTRY") else pytest.skip)("needs docker-registry")
        self.directory.mkdir(parents=True, exist_ok=True)
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.directory / "data")}, "delete": {"enabled": True}},
            "http": {"addr": self.host, "secret": "test"},
        }
        if self.login:
            hashed = bcrypt.hashpw(self.login[1].encode(), bcrypt.gensalt(4)).decode()
            (self.directory / "htpasswd").write_text(f"{self.login[0]}:{hashed}\n")
            settings["auth"] = {"htpasswd": {"realm": "test", "path": str(self.directory / "htpasswd")}}
        (self.directory / "registry.yaml").write_text(json.dumps(settings))
        with self._log.open("w") as log:
            argv = [program, "serve", self.directory / "registry.yaml"]
            self._process = subprocess.Popen(argv, env={}, stdout=log, stderr=log)
        try:
            self.host = eventually(lambda: re.search(r"listening on (127\.0\.0\.1:\d+)", self._log.read_text()))[1]
        except BaseException:
            self.stop()
            raise
        (self.directory / "config.json").write_text(self.docker_config())

    def stop(self):
        self._process.kill()
        self._process.wait()

    def url(self, name):
        return f"oci://{self.host}/{name}"

    def docker_config(self):
        """What a Secret holds as `.dockerconfigjson`."""
        auths = {self.host: {"auth": base64.b64encode(":".join(self.login).encode()).decode()}} if self.login else {}
        return json.dumps({"auths": auths})

    def push(self, name, tag, files, revision="main@sha1:" + "1" * 40):
        """Runs `flux push artifact` on the files, which map paths to text, and returns the manifest's digest."""
        root = Path(tempfile.mkdtemp(dir=self.directory))
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
        origin = [f"--source={ORIGIN}", f"--revision={revision}"]
        pushed = self.run("flux", "push", "artifact", f"{self.url(name)}:{tag}", f"--path={root}", *origin, "-ojson")
        return json.loads(pushed)["digest"]

    def push_chart(self, chart, path="charts"):
        """Runs `helm push` on a chart's directory or package, and returns the digest. It is then at `PATH/NAME`."""
        if Path(chart).is_dir():
            packages = Path(tempfile.mkdtemp(dir=self.directory))
            self.run("helm", "package", chart, f"--destination={packages}")
            [chart] = packages.iterdir()
        said = self.run("helm", "push", chart, self.url(path), "--plain-http", stderr=subprocess.STDOUT)
        return re.search(r"Digest: (sha256:\w+)", said)[1]

    def key_pair(self, name):
        """Has cosign make a key of this name, and returns the public one."""
        self.run("cosign", "generate-key-pair", f"--output-key-prefix={name}")
        return (self.directory / f"{name}.pub").read_bytes()

    def sign(self, name, digest, key, bundle=True):
        """Signs with no transparency log. Without `bundle` it does so as cosign 2 did, under the tag `….sig`."""
        offline = ["--use-signing-config=false", "--tlog-upload=false", f"--new-bundle-format={str(bundle).lower()}"]
        self.run("cosign", "sign", "--yes", f"--key={key}.key", *offline, f"{self.host}/{name}@{digest}")

    def push_layers(self, name, tag, *layers):
        """Stores what no tool would push, and returns its digest.

        Each layer is a media type, its bytes and perhaps its annotations.
        """

        def stored(media_type, content, annotations=None):
            digest = self._push_blob(name, content)
            return {"mediaType": media_type, "size": len(content), "digest": digest, "annotations": annotations}

        config, described = stored("application/vnd.oci.image.config.v1+json", b"{}"), [stored(*one) for one in layers]
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": described}
        return self.put_manifest(name, tag, json.dumps(manifest).encode())

    def put_manifest(self, name, tag, manifest):
        headers = {"Content-Type": json.loads(manifest).get("mediaType", MANIFEST)}
        reply = self.request("PUT", f"/v2/{name}/manifests/{tag}", content=manifest, headers=headers)
        return reply.headers["Docker-Content-Digest"]

    def manifest(self, name, reference):
        accept = f"{MANIFEST}, {INDEX}"
        return self.request("GET", f"/v2/{name}/manifests/{reference}", headers={"Accept": accept}).content

    def tag(self, name, reference, tag):
        """Gives another tag to what a tag or a digest names."""
        self.put_manifest(name, tag, self.manifest(name, reference))

    def blob_path(self, digest):
        """The file in which the registry keeps a blob or a manifest."""
        digits = digest.removeprefix("sha256:")
        return self.directory / "data/docker/registry/v2/blobs/sha256" / digits[:2] / digits / "data"

    def requests(self):
        """The method and path of each request that gitopsd has made since the registry started."""
        marker = f"/v2/?{os.urandom(8).hex()}"
        self.request("GET", marker)  # A request is logged only after its reply.
        eventually(lambda: f'"GET {marker} ' in self._log.read_text())
        return re.findall(r'\] "(\w+ \S+) HTTP/[^\n]*"gitopsd/', self._log.read_text())

    def request(self, method, path, **options):
        with httpx.Client(auth=self.login, trust_env=False, verify=False) as client:
            return client.request(method, urljoin(f"http://{self.host}", path), **options).raise_for_status()

    def run(self, program, *arguments, stderr=subprocess.PIPE):
        """Runs a real client, logged in to this registry and with no other settings. Returns what it printed."""
        home = str(self.directory)
        env = {"HOME": home, "DOCKER_CONFIG": home, "HELM_REGISTRY_CONFIG": f"{home}/config.json"}
        argv = [self._tools.need(program)[program], *arguments]
        env["COSIGN_PASSWORD"] = ""
        done = subprocess.run(argv, env=env, cwd=home, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=120)
        assert done.returncode == 0, done.stderr or done.stdout
        return done.stdout

    def _push_blob(self, name, content):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        location = self.request("POST", f"/v2/{name}/blobs/uploads/").headers["Location"]
        self.request("PUT", f"{location}&digest={digest}", content=content)
        return digest
