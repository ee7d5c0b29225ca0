"""The daemon's own objects, built from config/."""

import json
import shutil
import tempfile
from pathlib import Path

import gitopsd
from gitopsd import process
from gitopsd.core.errors import ProgramError
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.yaml.reader import read_documents

NAME = "gitopsd"
_USUAL_NAMESPACE = "gitopsd-system"
_OVERLAY = "install.gitopsd.dev/overlay"


def daemon_objects(overlay: str, namespace: str, image: str | None) -> list[Json]:
    objects = _build(overlay, namespace)
    for obj in objects:
        if obj["kind"] == "Deployment" and image:
            _container(obj)["image"] = image
        # Under one name, a second installation would take the first one's rights away.
        if obj["kind"] == "ClusterRoleBinding" and namespace != _USUAL_NAMESPACE:
            obj["metadata"]["name"] = f"{NAME}-{namespace}"
    return objects


def image_of(deployment: Json) -> str | None:
    return _container(deployment).get("image")


def overlay_of(deployment: Json) -> str:
    return str(deployment["metadata"].get("annotations", {}).get(_OVERLAY, "base"))


def companion(kind: str, namespace: str, name: str, data: dict[str, str]) -> Json:
    """Returns a Secret or ConfigMap that is labelled and annotated as the objects of config/ are."""
    marks = {"labels": {"app.kubernetes.io/name": NAME}, "annotations": {"gitopsd.dev/prune": "disabled"}}
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace, **marks}, "data": data}


def _container(deployment: Json) -> Json:
    return next((each for each in deployment["spec"]["template"]["spec"]["containers"] if each["name"] == NAME), {})


def _directory() -> Path:
    """A wheel carries config/ inside the package; a checkout has it beside the package."""
    package = Path(gitopsd.__file__).parent
    return package / "manifests" if (package / "manifests").is_dir() else package.parent / "config"


def _build(overlay: str, namespace: str) -> list[Json]:
    kustomize = process.find_program("kustomize", "`gitopsd install` needs it: see https://kustomize.io")
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(_directory(), Path(scratch, "config"))
        kustomization = {"namespace": namespace, "resources": [f"config/{overlay}"]}
        Path(scratch, "kustomization.yaml").write_text(json.dumps(kustomization))
        built = process.run([kustomize, "build", scratch], env={"HOME": scratch}, timeout=120, max_output=1 << 20)
    if built.status != 0:
        raise ProgramError(f"kustomize cannot build gitopsd's manifests (version 5 is needed): {built.stderr.strip()}")
    return [document.value for document in read_documents(built.stdout)]
