"""Replaces the variables in a build's objects, and works out what must be masked as a result.

Substitution works on parsed values, so no variable can change the shape of an object. Flux's way is in `text`.
"""

from dataclasses import replace
from typing import Any

import orjson

from gitopsd.build.manifests import check_object, check_size
from gitopsd.build.recipe import Rendering
from gitopsd.build.substitution.expressions import (
    Expanded,
    SubstitutionError,
    Variable,
    Variables,
    expand,
    has_variables,
)
from gitopsd.build.substitution.fields import FieldError, FieldPath, FieldTypes
from gitopsd.build.substitution.masks import FAILED_IN_SECRET, to_mask
from gitopsd.build.substitution.text import substitute_in_text
from gitopsd.core.errors import BuildError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import CRD, SECRET, Json, group_kind_of
from gitopsd.core.render.inputs import BuildInputs
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.building import PostBuild

_NOT_MASKED = "a value from a Secret cannot go here, since plans and logs show it; put the variable in a ConfigMap"

_IDENTITY: tuple[FieldPath, ...] = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))


def substitute(build: Build, rendering: Rendering) -> Build:
    """Applies the App's `postBuild`, if it has one, and then checks each object's identity."""
    spec = rendering.app.spec
    if (post_build := spec.post_build) is not None:
        variables = _read_variables(
            post_build, rendering.inputs, rendering.app.key.namespace, strips_newlines=spec.dialect == "flux"
        )
        if variables or post_build.substitute_strategy == "Always":
            if spec.dialect == "flux":
                build = substitute_in_text(build, variables, rendering.budget)
            else:
                build = _Substitution(build, variables, rendering).run()
    # Before this point, a variable could stand for any part of an identity.
    for manifest in build.manifests:
        try:
            check_object(manifest.body, manifest.origin)
        except BuildError as error:
            raise BuildError(Mask(secrets=build.secrets).text(error.message)) from None
    return build


class _Substitution:
    def __init__(self, build: Build, variables: Variables, rendering: Rendering) -> None:
        self._build, self._variables, self._budget = build, variables, rendering.budget
        self._fields = FieldTypes(rendering)
        self._secrets = set(build.secrets)
        self._secrets_with_variables = [secret for secret in build.secrets if has_variables(secret)]
        self._origin = ""
        self._header: Json = {}

    def run(self) -> Build:
        manifests = list(self._build.manifests)
        definitions_first = sorted(enumerate(manifests), key=lambda item: group_kind_of(item[1].body) != CRD)
        for index, manifest in definitions_first:
            if has_variables(orjson.dumps(manifest.body).decode()) and markers_of(manifest.body).substitutes:
                manifests[index] = replace(manifest, body=self._object(manifest))
            if group_kind_of(manifest.body) == CRD:
                self._fields.learn(manifests[index].body)
        notes = (
            f"postBuild: no schema is at hand for {kind}, so variables that read as numbers or booleans became such"
            for kind in self._fields.guessed
        )
        return Build(tuple(manifests), (*self._build.notes, *notes), frozenset(self._secrets))

    def _object(self, manifest: Manifest) -> Json:
        body = manifest.body
        self._origin, self._header = manifest.origin, {"apiVersion": "", "kind": ""}
        try:
            self._header = {name: self._value(body[name], (name,)) for name in self._header}
            substituted: Json = self._value(body, ())
        except FieldError as error:
            message = f"{manifest.origin}: {body['kind']}/{body['metadata']['name']}: {error}"
            raise BuildError(Mask(secrets=self._secrets).message(message)) from None
        check_size(substituted, manifest.origin)
        return substituted

    def _value(self, value: Any, path: FieldPath) -> Any:
        if isinstance(value, list):
            return [self._value(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return self._map(value, path)
        if not isinstance(value, str) or not has_variables(value):
            return value
        if path[-1] == "description" and group_kind_of(self._header) == CRD:
            return value
        return self._text(value, path, is_key=False)

    def _map(self, mapping: Json, path: FieldPath) -> Json:
        result: Json = {}
        for written, value in mapping.items():
            key = self._text(written, (*path, written), is_key=True) if has_variables(written) else written
            if key in result:
                raise FieldError((*path, written), "after substitution, two keys of this map are the same")
            result[key] = self._value(value, (*path, key))
        return result

    def _text(self, written: str, path: FieldPath, *, is_key: bool) -> Any:
        # A decrypted value stays secret once its variables are replaced, so the new text must be masked too.
        was_secret = any(secret in written for secret in self._secrets_with_variables)
        try:
            expanded = expand(written, self._variables)
        except SubstitutionError as error:
            raise FieldError(path, FAILED_IN_SECRET if was_secret else str(error)) from None
        self._budget.spend(self._origin, size=max(_memory_of(expanded.text) - len(written), 0))
        if was_secret:
            expanded = replace(expanded, secrets=expanded.secrets | {expanded.text})
        value = expanded.text if is_key or expanded.is_quoted or path in _IDENTITY else self._typed(expanded, path)
        if any(expanded.secrets):
            if _is_always_shown(path, is_key=is_key, in_a_secret=group_kind_of(self._header) == SECRET):
                raise FieldError(path, _NOT_MASKED)
            self._secrets.update(to_mask(expanded, value, path))
        return value

    def _typed(self, expanded: Expanded, path: FieldPath) -> Any:
        try:
            return self._fields.convert(self._header["apiVersion"], self._header["kind"], path, expanded.text)
        except SubstitutionError as error:
            raise FieldError(path, str(error)) from None


def _memory_of(text: str) -> int:
    """Returns the most bytes that Python may need to hold the text."""
    return len(text) if text.isascii() else 4 * len(text)


class _EmptyIfUnset(dict[str, Variable]):
    """Indexing gives an empty value for an unset variable. `get` still gives None, as ${V-default} needs."""

    def __missing__(self, name: str) -> Variable:
        return Variable(b"")


def _read_variables(post_build: PostBuild, inputs: BuildInputs, namespace: str, *, strips_newlines: bool) -> Variables:
    """Reads the variables in Flux's order: a later reference wins, and `substitute` wins over all references."""
    variables: dict[str, Variable] = {}
    for reference in post_build.substitute_from:
        data = inputs.data(reference.kind, reference.name)
        if data is None and not reference.optional:
            holder = f"{reference.kind} {namespace}/{reference.name}"
            raise BuildError(f"postBuild.substituteFrom: the {holder} does not exist; create it, or set optional: true")
        variables |= {name: Variable(content, reference.kind == "Secret") for name, content in (data or {}).items()}
    variables |= {name: Variable(text.encode()) for name, text in post_build.substitute.items()}
    if strips_newlines:
        variables = {name: replace(one, content=one.content.replace(b"\n", b"")) for name, one in variables.items()}
    return _EmptyIfUnset(variables) if post_build.unset == "empty" else variables


def _is_always_shown(path: FieldPath, *, is_key: bool, in_a_secret: bool) -> bool:
    """Returns whether plans and logs show this place unmasked, so that no Secret's value may go there.

    Keys count, because a plan names a key that it removes, when the Secret may no longer hold that value.
    """
    if is_key or path in _IDENTITY:
        return True
    is_free_text = path[:2] in (("metadata", "labels"), ("metadata", "annotations"))
    return in_a_secret and path[0] in ("metadata", "type", "immutable") and not is_free_text
