"""The fields that Kustomizations and HelmReleases have in common."""

import itertools
import re

from pydantic import ValidationError

from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.spec.app import PathRule
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.importers.fields import Fields
from gitopsd.importers.flux.installation import FluxInstallation, Refused, is_flux_object
from gitopsd.importers.input_object import InputObject

_IDENTITY = ("group", "version", "kind", "namespace", "name")
_SELECTORS = ("labelSelector", "annotationSelector")
_PRUNE = "kustomize.toolkit.fluxcd.io/prune"


def reference_to(key: Key, namespace: str) -> Json:
    return {"name": key.name} | ({} if key.namespace == namespace else {"namespace": key.namespace})


def unless_set(fields: Fields, *keys: str) -> None:
    """Switches that we lack, and that are no loss while they are off."""
    fields.skip(*(key for key in keys if not fields.raw.get(key)))


def is_never_pruned(original: InputObject) -> bool:
    """Whether dropping it from Git left it, and so its workloads, in place."""
    if original.metadata("annotations").get(_PRUNE, "").lower() == "disabled":
        original.fields.child("metadata").child("annotations").skip(_PRUNE)
        return True
    return original.metadata("labels").get(_PRUNE, "").lower() == "disabled"


def common_fields(original: InputObject, installation: FluxInstallation, controller: str) -> Json:
    spec, kube_config = original.spec, original.spec.child("kubeConfig")
    secret = kube_config.child("secretRef").pick("name", "key")
    if "kubeConfig" in spec and not secret:
        raise Refused("spec.kubeConfig: another cluster is reached only through a kubeconfig in a Secret")
    default_accounts = installation.flag_values(controller, "--default-service-account")
    expressions = [
        rule.pick("apiVersion", "kind", "current", "inProgress", "failed") for rule in spec.children("healthCheckExprs")
    ]
    if any(map(is_flux_object, expressions)):
        spec.pass_over("healthCheckExprs", part="those for Flux's kinds")
    return spec.pick("interval", "suspend") | {
        "serviceAccountName": spec.take("serviceAccountName") or (default_accounts[-1] if default_accounts else None),
        "kubeConfig": {"secretRef": secret} if secret else None,
        "healthCheckExprs": [rule for rule in expressions if not is_flux_object(rule)],
    }


def common_metadata(spec: Fields) -> Json:
    return spec.child("commonMetadata").pick("labels", "annotations")


def patches(holder: Fields) -> list[Json]:
    """With those of older API versions, in the order in which kustomize applies them."""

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


def ignore_rules(holder: Fields) -> list[Json]:
    rules = []
    for rule in holder.children("ignore"):
        target, paths = rule.child("target"), rule.texts("paths")
        choices = {key: _globs(target.text(key)) for key in _IDENTITY if target.text(key)}
        if any(target.text(key) for key in _SELECTORS) or not all(choices.values()):
            rule.lose("target", "the rule is left out: targets are names or globs, not selectors or patterns")
            continue
        try:
            PathRule(paths=tuple(paths))
        except ValidationError:
            rule.lose("paths", "the rule is left out: a path must name a field, a label or an annotation")
            continue
        for values in itertools.product(*choices.values()):
            rules.append({"target": dict(zip(choices, values, strict=True)), "paths": paths})
    return rules


def _globs(pattern: str) -> list[str]:
    """Empty unless the regular expression is a choice of names, each with any number of `.*`."""
    pattern = pattern.removeprefix("^").removesuffix("$")
    options = (pattern[1:-1] if pattern[:1] + pattern[-1:] == "()" else pattern).split("|")
    if not all(re.fullmatch(r"(?:\.\*|\\\.|[-\w.:])+", option) for option in options):
        return []
    return [option.replace(".*", "*").replace("\\.", ".") for option in options]
