"""An ApplicationSet as an AppSet, where that generates the same Apps."""

from gitopsd.config.validation import validate
from gitopsd.core.objects.identity import Json, Key
from gitopsd.importers.argocd.application import app_specs, labels_of, part_name, settle_release_name
from gitopsd.importers.argocd.generators import generators_of, parameters_of
from gitopsd.importers.argocd.installation import Installation
from gitopsd.importers.argocd.parameters import UnmappableError
from gitopsd.importers.argocd.policy import FINALIZER
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.result import OutputDocument
from gitopsd.importers.tidying import tidy

_LONGEST_NAME = 63


def generated_by(owner: InputObject, applications: list[InputObject]) -> list[InputObject]:
    def is_owned(application: InputObject) -> bool:
        references = application.fields.child("metadata").children("ownerReferences")
        return any((one.text("kind"), one.text("name")) == (owner.kind, owner.name) for one in references)

    return [one for one in applications if one.namespace == owner.namespace and is_owned(one)]


def import_application_set(original: InputObject, generated: list[InputObject], argo: Installation) -> bool:
    """False leaves its Applications to be imported one by one."""
    try:
        subject, specs = _converted(original, argo)
        keys = [_key(original, index, argo) for index in range(len(specs))]
        for key, spec in zip(keys, specs, strict=True):
            _check(OutputDocument("AppSet", key, spec, []), generated, argo)
    except UnmappableError as error:
        action = "Its Applications are imported instead, and no new ones will be generated"
        lacking = "The input has none of its Applications; import from the cluster to get them"
        original.refuse(f"{error}. {action if generated else lacking}")
        return False
    original.fields, original.notes = subject.original.fields, subject.original.notes
    subject.original = original
    for key, spec in zip(keys, specs, strict=True):
        argo.add("AppSet", key, spec, subject)
    return True


def _key(original: InputObject, index: int, argo: Installation) -> Key:
    wanted = Key(argo.result.state_namespace, part_name(original.name, index))
    return argo.result.key_for("AppSet", wanted, (original.key, index), original.namespace)


def _converted(original: InputObject, argo: Installation) -> tuple[Subject, list[Json]]:
    """Works on a copy whose placeholders are in our spelling, so that a failure leaves no trace."""
    parameters = parameters_of(original.spec)
    if original.spec.text("templatePatch"):
        raise UnmappableError("spec.templatePatch", "an AppSet's template has no functions or conditions")
    translated = parameters.translated(original.spec.raw.get("template"), "spec.template")
    copy = InputObject(original.body | {"spec": original.spec.raw | {"template": translated}}, "", original.namespace)
    spec = copy.spec
    spec.skip("goTemplate", "templatePatch")
    spec.pass_over("goTemplateOptions", "applyNestedSelectors")
    metadata = spec.child("template").child("metadata")
    metadata.pass_over("namespace")
    if not (name := metadata.text("name")):
        raise UnmappableError("spec.template.metadata.name", "it is missing")
    instance = name if original.namespace in argo.namespaces else f"{original.namespace}_{name}"
    subject = Subject(copy, spec.child("template").child("spec"), name, instance, parameters)
    generators = generators_of(spec, "spec", subject, argo)
    policy, strategy = spec.child("syncPolicy"), spec.child("strategy")
    preserves = policy.flag("preserveResourcesOnDeletion")
    finalizers = metadata.texts("finalizers") or ([] if preserves else [FINALIZER])
    if (allowed := policy.text("applicationsSync", "sync")) != "sync":
        policy.lose("applicationsSync", "an AppSet always adds, changes and removes its Apps")
        finalizers = finalizers if allowed == "create-delete" else []
    if strategy.text("type", "AllAtOnce") != "AllAtOnce":
        spec.lose("strategy", "all Apps take a new revision at once; order them with dependsOn")
        strategy.skip(*strategy.raw)
    specs = []
    for index, app in enumerate(app_specs(subject, metadata, finalizers, argo)):
        settle_release_name(app, part_name(name, index), subject)
        head = {"name": part_name(name, index), "labels": labels_of(metadata)}
        template = {"metadata": head, "spec": tidy({"kind": "App", "spec": app})["spec"]}
        specs.append({"generators": generators, "template": template})
    return subject, specs


def _check(draft: OutputDocument, generated: list[InputObject], argo: Installation) -> None:
    problems = validate(draft.document(), argo.result.state_namespace, ".")
    if isinstance(problems, list):
        raise UnmappableError("spec", f"its AppSet would be invalid: {'; '.join(map(str, problems))}")
    if any(argo.nesting.is_parent(one, one.name) for one in generated):
        raise UnmappableError("spec.template", "some of its Applications deploy Applications")
    if any(len(one.name) > _LONGEST_NAME for one in generated):
        raise UnmappableError("spec.template.metadata.name", f"an App's name has at most {_LONGEST_NAME} characters")
