"""`values`, `valuesObject` and `parameters` as one map."""

import re
from typing import Any

from gitopsd.build.helm.values import placed
from gitopsd.core.appset.templates import look_up
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.helm_set_path import parse_value_path
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents
from gitopsd.importers.argocd.parameters import PLACEHOLDER, UnmappableError
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields

_WORDS = {"true": True, "false": False, "null": None, "0": 0}
# In a values file a number is a float, which a template prints as 1e+06 from here on.
_PRINTED_AS_FLOAT = 10**6
_STAND_IN = re.compile(r"gitopsdparameter([0-9]+)x")


def inline_values(source: Fields, subject: Subject, *, has_files: bool) -> Json:
    options = source.child("helm")
    text = options.text("values")
    # Argo CD does not merge the two.
    values = options.mapping("valuesObject") if "valuesObject" in options else _from_text(text, subject)
    # helm applies every --set before any --set-string.
    for parameter in sorted(options.children("parameters"), key=lambda one: one.flag("forceString")):
        if isinstance(parameter.raw.get("value"), int | float):
            raise UnmappableError("helm.parameters", "a value is text; put it in quotes")
        name = subject.settled(parameter.text("name"), "helm.parameters")
        value = _value(subject.substituted(parameter.text("value"), source, parameter, "value"), parameter, subject)
        try:
            steps = parse_value_path(name)
        except ValueError as error:
            parameter.lose("name", str(error))
            continue
        first_index = next((place for place, step in enumerate(steps) if isinstance(step, int)), None)
        if has_files and first_index and look_up(values, [str(step) for step in steps[:first_index]]) is None:
            parameter.lose("name", "this would replace a list that a values file may have; write the whole list")
        values = placed(values, steps, value)
    return values


def _from_text(text: str, subject: Subject) -> Json:
    if not subject.is_templated(text):
        return _parsed(text)
    assert subject.parameters is not None
    found: list[str] = []

    def stand_in(match: re.Match[str]) -> str:
        found.append(match[0])
        return f"gitopsdparameter{len(found) - 1}x"

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {restored(key): restored(item) for key, item in value.items()}
        if isinstance(value, list):
            return [restored(item) for item in value]
        return _STAND_IN.sub(lambda match: found[int(match[1])], value) if isinstance(value, str) else value

    marked = PLACEHOLDER.sub(stand_in, text)
    values = _parsed(marked)
    # Argo CD parses the text with the parameters in it, so they may be numbers, switches or whole blocks.
    for index, placeholder in enumerate(found):
        cases = subject.parameters.cases(placeholder, any_path="name")
        for case in {"1", "true"} if cases is None else cases - {"{{"}:
            if _shape(_parsed(marked.replace(f"gitopsdparameter{index}x", case))) != _shape(values):
                raise UnmappableError("helm.values", f"{placeholder} may be other than text, and in an AppSet is text")
    return dict(restored(values))


def _shape(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shape(item) for key, item in value.items()}
    return [_shape(item) for item in value] if isinstance(value, list) else type(value)


def _parsed(text: str) -> Json:
    try:
        documents = [document.value for document in read_documents(text.encode(errors="replace"))]
    except YamlError as error:
        raise UnmappableError("helm.values", f"line {error.line}: {error.message}") from None
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise UnmappableError("helm.values", "expected one map")
    return documents[0] if documents else {}


def _value(text: str, parameter: Fields, subject: Subject) -> Any:
    """As `helm --set` reads it, once Argo CD has escaped the commas outside {a,b}."""
    if subject.parameters is not None and subject.is_templated(text):
        cases = subject.parameters.cases(text, any_path="name")
        if cases is None:
            cases = {PLACEHOLDER.sub(sample, text) for sample in ("1", "true")}
        if any(_value_of(case, parameter) != case for case in cases):
            raise UnmappableError("helm.parameters", "a parameter may be other than text, and in an AppSet is text")
        return text
    return _value_of(text, parameter)


def _value_of(text: str, parameter: Fields) -> Any:
    if text.startswith("{") and text.endswith("}"):
        return [_scalar(item, parameter) for item in re.split(r"(?<!\\),", text[1:-1])]
    return _scalar(text, parameter)


def _scalar(escaped: str, parameter: Fields) -> Any:
    text = re.sub(r"\\(.)", r"\1", escaped, flags=re.DOTALL)
    if parameter.flag("forceString"):
        return text
    if not re.fullmatch(r"[-+][0-9]{1,19}|[1-9][0-9]{0,18}", text) or abs(int(text)) >= 2**63:
        return _WORDS.get(text.lower(), text)
    if abs(int(text)) < _PRINTED_AS_FLOAT:
        return int(text)
    parameter.lose("value", "helm would print so large a number as a float, so it is text here; check the result")
    return text
