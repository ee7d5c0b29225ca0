"""Maps the fields that Kustomizations and HelmReleases have in common."""

import re
from collections.abc import Callable
from contextlib import suppress

from gitopsd.config.flux.installation import CONTROLLERS, FluxInstallation
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.config.tidying import is_valid_rule
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.syntax.duration import parse_duration
from gitopsd.core.syntax.yaml.writer import write_documents

_IDENTITY = ("group", "version", "kind", "namespace", "name")
_SELECTORS = ("labelSelector", "annotationSelector")
Link = Callable[[str, Key, InputObject], Json]
"""Takes the kind and key of one of Flux's sources, and the object that uses it. Returns that object's `sourceRef`.

It raises UnmappableError if the source cannot be used.
"""
_PRUNE = "kustomize.toolkit.fluxcd.io/prune"
_CONTENT = """
    metadata/labels metadata/annotations spec data binaryData rules aggregationRule roleRef subjects webhooks secrets
    imagePullSecrets automountServiceAccountToken subsets endpoints ports parameters
"""
_WHOLE_OBJECT = [f"/{field}" for field in _CONTENT.split()]
"""Stands for the empty pointer, as our rules may not cover an object's identity."""
_NEVER = "8760h"
_BEYOND_AN_APP = re.compile(
    r"\b(dep|self)\b(?!\.metadata\.(labels|generation|namespace)\b|\.status\.(conditions|observedGeneration)\b)"
)


def reference_to(key: Key, namespace: str) -> Json:
    """Returns a reference for a document in `namespace`. It names the key's namespace only if that differs."""
    return {"name": key.name} | ({} if key.namespace == namespace else {"namespace": key.namespace})


def with_secret_ref(fields: Fields, key: str) -> Json | None:
    """Returns a section's `key` and its `secretRef`, or None if the section is empty."""
    return fields.pick(key) | {"secretRef": fields.child("secretRef").pick("name")} if fields else None


def is_never_pruned(obj: InputObject) -> bool:
    """Returns whether Flux leaves the object, and so its workloads, in place when it is dropped from Git."""
    if obj.metadata("annotations").get(_PRUNE, "").lower() == "disabled":
        obj.fields.child("metadata").child("annotations").skip(_PRUNE)
        return True
    return obj.metadata("labels").get(_PRUNE, "").lower() == "disabled"


def common_fields(obj: InputObject, installation: FluxInstallation, controller: str) -> Json:
    spec, kube_config = obj.spec, obj.spec.child("kubeConfig")
    secret = kube_config.child("secretRef").pick("name", "key")
    if "kubeConfig" in spec and not secret:
        raise UnmappableError("spec.kubeConfig: another cluster is reached only through a kubeconfig in a Secret")
    default_account = installation.flag_value(controller, "--default-service-account")
    expressions = [
        rule.pick("apiVersion", "kind", "current", "inProgress", "failed") for rule in spec.children("healthCheckExprs")
    ]
    verifies = not installation.has_switch(controller, "--insecure-kubeconfig-tls")
    return spec.pick("suspend") | {
        "interval": interval(spec, "interval"),
        "serviceAccountName": spec.take("serviceAccountName") or default_account or None,
        "kubeConfig": {"secretRef": secret, "alwaysVerifyTls": verifies} if secret else None,
        "healthCheckExprs": expressions,
    }


def interval(spec: Fields, key: str) -> object:
    """To Flux, zero means that nothing is done until something changes."""
    given = spec.take(key)
    with suppress(ValueError):
        if isinstance(given, str) and parse_duration(given) == 0:
            return _NEVER
    return given


def readiness(dependency: Fields, user: InputObject, installation: FluxInstallation) -> Json:
    """Returns what an entry of `dependsOn` has besides its name and namespace."""
    if not (expression := dependency.text("readyExpr")):
        return {}
    if not installation.is_in_place and _BEYOND_AN_APP.search(expression):
        dependency.lose("readyExpr", "of an App, it can read only the labels, the generations and the conditions")
        return {}
    is_additive = installation.has_feature(CONTROLLERS[user.kind], "AdditiveCELDependencyCheck")
    return {"readyExpr": expression, "alsoReady": is_additive}


def common_metadata(spec: Fields) -> Json:
    return spec.child("commonMetadata").pick("labels", "annotations")


def patches(holder: Fields) -> list[Json]:
    """Returns the patches, with those of older API versions, in the order in which kustomize applies them."""

    def target(patch: Fields) -> Json | None:
        return patch.child("target").pick(*_IDENTITY, *_SELECTORS) or ({"name": ".*"} if "target" in patch else None)

    def written(value: object) -> str:
        return write_documents([value]).removeprefix("---\n")

    merges = holder.children("patchesStrategicMerge")
    return [
        *({"patch": written(merge.pick(*merge.raw))} for merge in merges),
        *({"patch": one.text("patch"), "target": target(one)} for one in holder.children("patches")),
        *({"patch": written(one.take("patch")), "target": target(one)} for one in holder.children("patchesJson6902")),
    ]


def images(holder: Fields) -> list[Json]:
    return [image.pick("name", "newName", "newTag", "digest") for image in holder.children("images")]


def ignore_rules(holder: Fields, whole: list[Json] | None = None) -> list[Json]:
    """The targets of the rules that ignore whole objects are added to `whole`. Without it, those rules are lost."""
    rules = []
    for rule in holder.children("ignore"):
        target, paths = rule.child("target").pick(*_IDENTITY, *_SELECTORS), rule.texts("paths")
        if whole is not None and "" in paths:
            whole.append(target)
            continue
        if "" in paths:
            paths = [*filter(None, paths), *_WHOLE_OBJECT]
        if not is_valid_rule(paths):
            rule.lose("paths", "the rule is left out: a path must name a field, a label or an annotation")
            continue
        # Flux takes each for a regular expression. A dot between words is hardly ever meant as one.
        is_literal = all(re.fullmatch(r"[-\w.:]*", str(target.get(key, ""))) for key in _IDENTITY)
        rules.append({"target": target | {"regex": not is_literal}, "paths": paths})
    return rules
