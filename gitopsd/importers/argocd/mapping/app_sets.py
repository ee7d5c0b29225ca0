"""Maps an ApplicationSet and its generators to an AppSet, where that generates the same Apps."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.config.tidying import tidy
from gitopsd.config.validation import validate
from gitopsd.core.objects.identity import Json
from gitopsd.importers.argocd.mapping.application import Application, Parameters
from gitopsd.importers.argocd.mapping.apps import app_specs, labels_of, part_key, part_name, settle_release_name
from gitopsd.importers.argocd.mapping.installation import ArgoInstallation, source_reference
from gitopsd.importers.argocd.mapping.policy import FINALIZER
from gitopsd.importers.result import LONGEST_NAME, OutputDocument

_KINDS = ("git", "list", "matrix", "merge")


def generated_by(owner: InputObject, applications: list[InputObject]) -> list[InputObject]:
    """Returns the Applications that an ApplicationSet owns."""

    def is_owned(obj: InputObject) -> bool:
        references = obj.fields.child("metadata").children("ownerReferences")
        return any((one.text("kind"), one.text("name")) == (owner.kind, owner.name) for one in references)

    return [one for one in applications if one.namespace == owner.namespace and is_owned(one)]


def import_application_set(obj: InputObject, generated: list[InputObject], argo: ArgoInstallation) -> bool:
    """Adds the AppSets to the result. If it returns False, the generated Applications must be imported one by one."""
    try:
        application, specs = _converted(obj, argo)
        keys = [part_key("AppSet", obj, index, argo) for index in range(len(specs))]
        for key, spec in zip(keys, specs, strict=True):
            _check(OutputDocument("AppSet", key, spec, []), generated, argo)
    except UnmappableError as error:
        action = "Its Applications are imported instead, and no new ones will be generated"
        lacking = "The input has none of its Applications; import from the cluster to get them"
        obj.refuse(f"{error}. {action if generated else lacking}")
        return False
    obj.fields, obj.notes = application.obj.fields, application.obj.notes
    application.obj = obj
    for key, spec in zip(keys, specs, strict=True):
        argo.add("AppSet", key, spec, application)
    return True


def _converted(obj: InputObject, argo: ArgoInstallation) -> tuple[Application, list[Json]]:
    """Returns the AppSets' specs. It works on a copy with translated placeholders, so a failure leaves no trace."""
    parameters = _parameters_of(obj.spec)
    if obj.spec.text("templatePatch"):
        raise UnmappableError("spec.templatePatch", "an AppSet's template has no functions or conditions")
    translated = parameters.translated(obj.spec.raw.get("template"), "spec.template")
    copy = InputObject(obj.body | {"spec": obj.spec.raw | {"template": translated}}, "", obj.namespace)
    spec = copy.spec
    spec.skip("goTemplate", "templatePatch")
    spec.pass_over("goTemplateOptions", "applyNestedSelectors")
    metadata = spec.child("template").child("metadata")
    metadata.pass_over("namespace")
    if not (name := metadata.text("name")):
        raise UnmappableError("spec.template.metadata.name", "it is missing")
    instance = argo.instance_name(obj.namespace, name)
    application = Application(copy, spec.child("template").child("spec"), name, instance, parameters)
    generators = _generators_of(spec, "spec", application, argo)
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
    for index, app in enumerate(app_specs(application, metadata, finalizers, argo)):
        settle_release_name(app, part_name(name, index), application)
        head = {"name": part_name(name, index), "labels": labels_of(metadata)}
        template = {"metadata": head, "spec": tidy({"kind": "App", "spec": app})["spec"]}
        specs.append({"generators": generators, "template": template})
    return application, specs


def _check(document: OutputDocument, generated: list[InputObject], argo: ArgoInstallation) -> None:
    """Raises UnmappableError unless the AppSet is valid and can stand for these generated Applications."""
    problems = validate(document.body(), argo.result.state_namespace, ".")
    if isinstance(problems, list):
        raise UnmappableError("spec", f"its AppSet would be invalid: {'; '.join(map(str, problems))}")
    if any(argo.nesting.is_parent(one, one.name) for one in generated):
        raise UnmappableError("spec.template", "some of its Applications deploy Applications")
    if any(len(one.name) > LONGEST_NAME for one in generated):
        raise UnmappableError("spec.template.metadata.name", f"an App's name has at most {LONGEST_NAME} characters")


def _parameters_of(spec: Fields) -> Parameters:
    """Collects what the generators give. Raises UnmappableError unless each is of a kind that we have."""
    parameters = Parameters(is_go=spec.flag("goTemplate"))
    for kind, body, at in _every(spec, "spec"):
        if kind == "list":
            parameters.elements += [element.raw for element in body.children("elements")]
        elif kind == "git":
            parameters.paths.add(".".join(filter(None, (body.text("pathParamPrefix"), "path"))))
            parameters.elements.append({"values": body.mapping("values")})
            parameters.reads_files |= bool(body.raw.get("files"))
        if not parameters.is_go and any("." in key for element in parameters.elements for key in element):
            raise UnmappableError(at, "in an AppSet, a parameter's own name has no dot")
    return parameters


def _every(holder: Fields, at: str) -> Iterator[tuple[str, Fields, str]]:
    """Yields the generators as `_generators_in` does, and those nested in them too."""
    for kind, body, place in _generators_in(holder, at):
        yield kind, body, place
        if kind in ("matrix", "merge"):
            yield from _every(body, place)


def _generators_in(holder: Fields, at: str) -> Iterator[tuple[str, Fields, str]]:
    """Yields each generator's kind, its fields and its place."""
    for index, generator in enumerate(holder.children("generators")):
        for kind in (key for key in generator.raw if key in generator):
            place, body = f"{at}.generators[{index}].{kind}", generator.child(kind)
            if kind == "selector" and _is_empty(body.raw):
                generator.skip(kind)
                continue
            if kind not in _KINDS:
                raise UnmappableError(place, "an AppSet has only git, list, matrix and merge generators, unfiltered")
            for key in ("template", "elementsYaml"):
                if not _is_empty(body.take(key)):
                    raise UnmappableError(f"{place}.{key}", "an AppSet's generator has no counterpart")
            yield kind, body, place


def _is_empty(value: Any) -> bool:
    """Treats a map of empty maps as empty, since Argo CD writes such a template into each generator."""
    return all(map(_is_empty, value.values())) if isinstance(value, dict) else not value


def _generators_of(holder: Fields, at: str, application: Application, argo: ArgoInstallation) -> list[Json]:
    assert application.parameters is not None
    found: list[Json] = []
    for kind, body, place in _generators_in(holder, at):
        if kind == "list":
            elements = body.take("elements") or []
            # Only the second generator of a matrix can have placeholders itself.
            is_template = at.endswith(".matrix") and len(found) == 1
            ours = {"elements": application.parameters.translated(elements, place) if is_template else elements}
        elif kind == "git":
            ours = _git(body, place, application, argo)
        else:
            ours = {"generators": _generators_of(body, place, application, argo)}
            if kind == "merge":
                ours["mergeKeys"] = [application.parameters.name_of(key, place) for key in body.texts("mergeKeys")]
        found.append({kind: ours})
    return found


def _git(git: Fields, at: str, application: Application, argo: ArgoInstallation) -> Json:
    assert application.parameters is not None
    git.pass_over("requeueAfterSeconds")
    if "{{" in git.text("repoURL") + git.text("revision"):
        raise UnmappableError(at, "in an AppSet, a generator's repository and revision take no parameters")
    try:
        reference = source_reference(git, application, argo, "revision")
    except UnmappableError as error:
        raise error.below(at) from None
    ours = {"sourceRef": reference, "values": git.mapping("values"), **git.pick("pathParamPrefix")}
    file_glob: Callable[[str], str] = str if argo.has_new_globbing else _across_directories
    for key, glob in (("directories", _within_directories), ("files", file_glob)):
        ours[key] = [{"path": glob(one.text("path")), "exclude": one.flag("exclude")} for one in git.children(key)]
    return dict(application.parameters.translated(ours, at))


def _within_directories(pattern: str) -> str:
    return re.sub(r"\*+", "*", pattern)


def _across_directories(pattern: str) -> str:
    """Translates a glob of Argo CD's default file matching, `git ls-files`, in which `*` matches slashes too."""
    *directories, name = _within_directories(pattern).split("/")
    segments = []
    for segment in directories:
        if segment.startswith("*") and segment != "*":
            segments.append("**")
        segments += [segment, "**"] if segment.endswith("*") else [segment]
    segments += ["**", name] if name.startswith("*") and segments[-1:] != ["**"] else [name]
    return "/".join(segments)
