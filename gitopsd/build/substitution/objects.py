"""Replaces the variables in a build's objects, within parsed values, so that no value can change their shape."""

from dataclasses import replace
from typing import Any

import orjson

from gitopsd.build.manifests import check_object, check_size
from gitopsd.build.recipe import Rendering
from gitopsd.build.substitution.expansion import Expanded, expand
from gitopsd.build.substitution.fields import FieldPath, Fields
from gitopsd.build.substitution.secrecy import IDENTITY, is_always_shown, to_mask
from gitopsd.build.substitution.syntax import SubstitutionError, is_template
from gitopsd.build.substitution.variables import Variables, gather
from gitopsd.core.errors import BuildError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.masking import Mask
from gitopsd.core.objects.identity import CRD, SECRET, Json, group_kind_of
from gitopsd.core.render.manifest import Build, Manifest

_NOT_MASKED = "a value from a Secret cannot go here, since plans and logs show it; put the variable in a ConfigMap"
_UNSPEAKABLE = "a secret value holds a ${ that cannot be substituted; set its variable, or write $${ to keep it"


def substitute(build: Build, rendering: Rendering) -> Build:
    if (post_build := rendering.app.spec.post_build) is not None:
        variables = gather(post_build, rendering.inputs, rendering.app.key.namespace)
        build = _Substitution(build, variables, rendering).run()
    # Until now, a variable could stand for any part of an identity.
    for manifest in build.manifests:
        try:
            check_object(manifest.body, manifest.origin)
        except BuildError as error:
            raise BuildError(Mask(secrets=build.secrets).text(error.message)) from None
    return build


class _Substitution:
    def __init__(self, build: Build, variables: Variables, rendering: Rendering) -> None:
        self._build, self._variables, self._budget = build, variables, rendering.budget
        self._fields = Fields(rendering)
        self._secrets = set(build.secrets)
        self._secret_templates = [secret for secret in build.secrets if is_template(secret)]
        self._origin = ""
        self._header: Json = {}

    def run(self) -> Build:
        manifests = list(self._build.manifests)
        definitions_first = sorted(enumerate(manifests), key=lambda item: group_kind_of(item[1].body) != CRD)
        for index, manifest in definitions_first:
            if is_template(orjson.dumps(manifest.body).decode()) and markers_of(manifest.body).substitutes:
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
        except _FieldError as error:
            message = f"{manifest.origin}: {body['kind']}/{body['metadata']['name']}: {error}"
            raise BuildError(Mask(secrets=self._secrets).message(message)) from None
        check_size(substituted, manifest.origin)
        return substituted

    def _value(self, value: Any, path: FieldPath) -> Any:
        if isinstance(value, list):
            return [self._value(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return self._map(value, path)
        if not isinstance(value, str) or not is_template(value):
            return value
        if path[-1] == "description" and group_kind_of(self._header) == CRD:
            return value
        return self._text(value, path, is_key=False)

    def _map(self, mapping: Json, path: FieldPath) -> Json:
        result: Json = {}
        for written, value in mapping.items():
            key = self._text(written, (*path, written), is_key=True) if is_template(written) else written
            if key in result:
                raise _FieldError((*path, written), "after substitution, two keys of this map are the same")
            result[key] = self._value(value, (*path, key))
        return result

    def _text(self, template: str, path: FieldPath, *, is_key: bool) -> Any:
        # A decrypted value that holds a variable is as secret afterwards, though no mask would know it any more.
        was_secret = any(secret in template for secret in self._secret_templates)
        try:
            expanded = expand(template, self._variables)
        except SubstitutionError as error:
            raise _FieldError(path, _UNSPEAKABLE if was_secret else str(error)) from None
        self._budget.spend(self._origin, size=max(_memory_of(expanded.text) - len(template), 0))
        if was_secret:
            expanded = replace(expanded, secrets=expanded.secrets | {expanded.text})
        value = expanded.text if is_key or expanded.is_quoted or path in IDENTITY else self._typed(expanded, path)
        if any(expanded.secrets):
            if is_always_shown(path, is_key=is_key, in_a_secret=group_kind_of(self._header) == SECRET):
                raise _FieldError(path, _NOT_MASKED)
            self._secrets.update(to_mask(expanded, value, path))
        return value

    def _typed(self, expanded: Expanded, path: FieldPath) -> Any:
        try:
            return self._fields.convert(self._header["apiVersion"], self._header["kind"], path, expanded.text)
        except SubstitutionError as error:
            raise _FieldError(path, str(error)) from None


def _memory_of(text: str) -> int:
    return len(text) if text.isascii() else 4 * len(text)


class _FieldError(Exception):
    def __init__(self, path: FieldPath, cause: str) -> None:
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        super().__init__(f"{steps}: {cause}")
