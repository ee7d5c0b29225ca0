"""Apps as large as an operator's: each is a kustomization of 6 MB of deep schemas with many small nodes.

The objects have the shape of CRDs, but are of a custom kind. To serve 240 such CRDs, the API server needs over 6 GB.
"""

import random

from bench import workload
from bench.workload import Files, Json

DEFINITIONS = 12
"""How many objects each App has."""
_GROUP = "bench.example.com"
PATH = f"/apis/{_GROUP}/v1/definitions"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
KIND: Json = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"definitions.{_GROUP}"},
    "spec": {
        "group": _GROUP,
        "scope": "Cluster",
        "names": {"kind": "Definition", "plural": "definitions"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": _ANYTHING}}],
    },
}
_FILES = [f"crd-{number}.yaml" for number in range(DEFINITIONS)]
_TEXT = (
    "the name of a volume that is mounted by each container in this pod and must match its selector unless "
    "an optional field gives another value which defaults to false when no label or key exists for it"
)
_WORDS = _TEXT.split()
_SHAPE = (6, 4, 4, 3, 4)
"""How many properties an object has at each depth."""


def _schema(chance: random.Random, shape: tuple[int, ...]) -> Json:
    description = " ".join(chance.choices(_WORDS, k=chance.randint(4, 39))).capitalize() + "."
    if not shape:
        return {"description": description, "type": chance.choice(("string", "integer", "boolean"))}
    names = [f"{chance.choice(_WORDS)}{chance.choice(_WORDS).title()}{number}" for number in range(shape[0])]
    properties = {name: _schema(chance, shape[1:]) for name in names}
    return {"description": description, "type": "object", "required": names[:1], "properties": properties}


def _definition(app: str, number: int) -> Json:
    name = f"{app}-{number}"
    schema = {"type": "object", "properties": {"spec": _schema(random.Random(name), _SHAPE)}}
    return {
        "apiVersion": f"{_GROUP}/v1",
        "kind": "Definition",
        "metadata": {"name": name},
        "spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]},
    }


def definitions(app: str) -> Files:
    return {
        f"{workload.ROOT}/{app}/{name}": workload.to_yaml([_definition(app, number)])
        for number, name in enumerate(_FILES)
    }


def kustomization(app: str, release: str) -> Files:
    document = {"resources": _FILES, "labels": [{"pairs": {"release": release}}]}
    return {f"{workload.ROOT}/{app}/kustomization.yaml": workload.to_yaml([document])}
