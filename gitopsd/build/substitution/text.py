"""Replaces variables as Flux does: in the YAML text of each object, which is then parsed again.

The value therefore decides the type, and may be a list or a map.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import orjson

from gitopsd.build.manifests import check_size
from gitopsd.build.recipe import Budget
from gitopsd.build.substitution.expressions import (
    Expanded,
    SubstitutionError,
    Variables,
    expand_as_flux,
    has_variables,
)
from gitopsd.build.substitution.fields import FieldError, FieldPath
from gitopsd.build.substitution.masks import FAILED_IN_SECRET, to_mask
from gitopsd.build.tree import limit_exceeded
from gitopsd.core.errors import BuildError
from gitopsd.core.fields.markers import markers_of
from gitopsd.core.masking import Mask, is_commonplace, spelled
from gitopsd.core.objects.identity import Json
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.syntax.yaml.document import YamlLimitError
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.core.syntax.yaml.writer import write_as_go


def substitute_in_text(build: Build, variables: Variables, budget: Budget) -> Build:
    substitution = _Substitution(build, variables, budget)
    manifests = tuple(map(substitution.manifest, build.manifests))
    return replace(build, manifests=manifests, secrets=frozenset(substitution.secrets))


class _Substitution:
    def __init__(self, build: Build, variables: Variables, budget: Budget) -> None:
        self._variables, self._budget = variables, budget
        self._read_again = budget.refilled()
        """Counts the values of the results. A short variable can hold a great many, and be used in every object."""
        self.secrets = set(build.secrets)
        self._secrets_with_variables = [secret for secret in build.secrets if has_variables(secret)]

    def manifest(self, manifest: Manifest) -> Manifest:
        body = manifest.body
        if not (has_variables(orjson.dumps(body).decode()) and markers_of(body).substitutes):
            return manifest
        try:
            substituted = self._object(body, manifest.origin)
        except (FieldError, SubstitutionError) as error:
            message = f"{manifest.origin}: {body['kind']}/{body['metadata']['name']}: {error}"
            raise BuildError(Mask(secrets=self.secrets).message(message)) from None
        check_size(substituted, manifest.origin)
        return replace(manifest, body=substituted)

    def _object(self, body: Json, origin: str) -> Json:
        written = write_as_go(_with_marked_texts_escaped(body))
        try:
            expanded = expand_as_flux(written, self._variables)
            self._budget.spend(origin, size=max(len(expanded.text.encode()) - len(written.encode()), 0))
            documents = read_documents(expanded.text.encode(), tally=self._read_again.values(origin))
        except YamlLimitError as error:
            raise limit_exceeded(f"{origin}: after substitution, {error.message}") from None
        except (SubstitutionError, YamlError):
            raise self._fault_in(body) from None
        if len(documents) != 1 or not isinstance(documents[0].value, dict):
            raise self._fault_in(body)
        self.secrets.update(secret for secret in expanded.secrets if not is_commonplace(secret))
        if expanded.secrets or self._secrets_with_variables:
            self.secrets.update(self._to_mask(body, documents[0].value, (), expanded.secrets))
        return documents[0].value

    def _fault_in(self, body: Json) -> Exception:
        """Finds the field at fault by trying each alone. The parser's message is left out, as it may quote a key."""
        for path, text in _scalars(body, ()):
            if isinstance(text, str) and has_variables(text):
                try:
                    read_documents(expand_as_flux(write_as_go({"field": text}), self._variables).text.encode())
                except SubstitutionError as error:
                    return FieldError(path, FAILED_IN_SECRET if self._was_secret(text) else self._cause(text, error))
                except YamlError:
                    return FieldError(path, "after substitution, this is not valid YAML; put the value in quotes")
        return SubstitutionError("a key cannot be substituted, or the result is not valid YAML")

    def _cause(self, text: str, error: SubstitutionError) -> str:
        """Prefers the message about the bare text, whose lines and columns are those that the user wrote."""
        try:
            expand_as_flux(text, self._variables)
        except SubstitutionError as bare:
            return str(bare)
        return str(error)

    def _was_secret(self, text: str) -> bool:
        return any(secret in text for secret in self._secrets_with_variables)

    def _to_mask(self, before: Any, after: Any, path: FieldPath, used: frozenset[str]) -> Iterator[str]:
        """Walks both versions, and yields what each field made of the secret values, of which `used` has all."""
        if before == after:
            return
        if isinstance(before, dict | list) and type(after) is type(before) and len(after) == len(before):
            for (_, old), (step, new) in zip(_members(before), _members(after), strict=True):
                yield from self._to_mask(old, new, (*path, step), used)
            return
        secrets = self._secrets_in(before, used) if isinstance(before, str) else used
        if any(secrets):
            for place, value in _scalars(after, path):
                text = spelled(value)
                # Parsing may have taken off quotes or a comment, or split the value into fields.
                found = frozenset(secret for secret in secrets if secret and secret in text) or frozenset({text})
                yield from to_mask(Expanded(text, found), value, place)

    def _secrets_in(self, written: str, used: frozenset[str]) -> frozenset[str]:
        if self._was_secret(written):
            return frozenset({written})
        try:
            return expand_as_flux(written, self._variables).secrets
        except SubstitutionError:
            return used


def _with_marked_texts_escaped(value: Any) -> Any:
    """Go writes a text that starts with a byte order mark wholly in escapes, so Flux finds no variable in it."""
    if isinstance(value, dict):
        return {key: _with_marked_texts_escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_marked_texts_escaped(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) and value.startswith("\ufeff") else value


def _members(value: Json | list[Any]) -> Iterator[tuple[str | int, Any]]:
    yield from value.items() if isinstance(value, dict) else enumerate(value)


def _scalars(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, dict | list):
        for step, member in _members(value):
            yield from _scalars(member, (*path, step))
    elif value is not None:
        yield path, value
