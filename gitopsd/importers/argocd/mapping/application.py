"""The Application that is being mapped, which may be an ApplicationSet's template with placeholders in it."""

import json
import re
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.appset.templates import look_up
from gitopsd.core.objects.identity import Json, Key

PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}", re.DOTALL)
_BRACES = '{{"{{"}}'
_NAME = r"(?:\.[\w-]+)+"
_OF_PATH = re.compile(r"path|(?:base|file)name(?:Normalized)?|segments\.[0-9]+")
_MOST_CASES = 10_000

GROUP = "argoproj.io"
KINDS = ("Application", "ApplicationSet", "AppProject")
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([*#$@!?0-9-]|\w+))", re.ASCII)


@dataclass
class Parameters:
    """Translates an ApplicationSet's placeholders to ours, and knows their values where the generators list them."""

    is_go: bool
    """The ApplicationSet has `goTemplate`. Otherwise Argo CD renders it with fasttemplate, as in `{{path[0]}}`."""
    elements: list[Json] = field(default_factory=list)
    """The elements of every list generator, and the `values` of every git generator."""
    paths: set[str] = field(default_factory=set)
    """The names under which git generators describe a path."""
    reads_files: bool = False
    """A git generator reads files, so a parameter of any name may exist."""

    def translated(self, value: Any, at: str) -> Any:
        """Returns the value with its placeholders in our spelling. `at` is its place, for an UnmappableError."""
        if isinstance(value, dict):
            if any("{{" in key for key in value):
                raise UnmappableError(at, "an AppSet has no parameters in keys")
            return {key: self.translated(item, f"{at}.{key}") for key, item in value.items()}
        if isinstance(value, list):
            return [self.translated(item, f"{at}[{index}]") for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        translate = self._go_template if self.is_go else self._fasttemplate
        return PLACEHOLDER.sub(lambda match: translate(match, at), value)

    def name_of(self, flat: str, at: str) -> str:
        """Returns our dotted name for one that Argo CD uses without `goTemplate`."""
        if self.is_go:
            return flat
        for path in self.paths:
            if flat == path and self._listed(flat):
                raise UnmappableError(at, f"both a list and a git generator give the parameter {flat}")
            if flat == path:
                return f"{path}.path"
            if match := re.fullmatch(rf"{re.escape(path)}\[([0-9]+)\]", flat):
                return f"{path}.segments.{match[1]}"
        return flat

    def _fasttemplate(self, match: re.Match[str], at: str) -> str:
        name = self.name_of(match[1], at)
        if not self._is_known(name):  # An unknown placeholder stays as it is, for a chart or an alert to read.
            return match[0].replace("{{", _BRACES)
        index = re.fullmatch(r"(.*\.segments)\.([0-9]+)", name)
        return f"{{{{index .{index[1]} {index[2]}}}}}" if index else f"{{{{.{name}}}}}"

    def _go_template(self, match: re.Match[str], at: str) -> str:
        action = match[1]
        if literal := re.fullmatch(r'`([^`]*)`|"([^"\\]*)"', action):
            return (literal[1] or literal[2] or "").replace("{{", _BRACES)
        if keyed := re.fullmatch(rf'index\s+({_NAME}|\.)\s+"([\w-]+)"', action):
            action = f"{keyed[1].rstrip('.')}.{keyed[2]}"
        if normal := re.fullmatch(rf"normalize\s+({_NAME})|({_NAME})\s*\|\s*normalize", action):
            name = (normal[1] or normal[2])[1:]
            action = f".{name}Normalized" if self._is_of_path(f"{name}Normalized") else action
        name = _name_in(action)
        if not name:
            raise UnmappableError(at, "an AppSet's template has no functions or conditions")
        if not self._is_known(name):
            raise UnmappableError(at, f"no generator gives the parameter {name}")
        return f"{{{{{action}}}}}"

    def _is_of_path(self, name: str) -> bool:
        return any(name.startswith(f"{path}.") and _OF_PATH.fullmatch(name[len(path) + 1 :]) for path in self.paths)

    def _is_known(self, name: str) -> bool:
        is_name = re.fullmatch(_NAME, f".{name}") is not None
        return is_name and bool(self.reads_files or self._is_of_path(name) or self._listed(name))

    def _listed(self, name: str) -> set[str]:
        """Returns the values that the elements give to a parameter."""
        found = (look_up(element, name.split(".")) for element in self.elements)
        return {value if isinstance(value, str) else json.dumps(value) for value in found if value is not None}

    def possible_values(self, text: str, *, any_path: str | None = None) -> set[str] | None:
        """Returns every text that this one can become, or None if Git decides or there are too many.

        `any_path` is a text to assume for the parts of a path.
        """
        choices: list[set[str]] = []
        for index, piece in enumerate(PLACEHOLDER.split(text)):
            name = _name_in(piece)
            if index % 2 == 0 or not name:
                choices.append({"{{" if index % 2 else piece})
            elif self._is_of_path(name) and any_path is not None:
                choices.append({any_path})
            elif self.reads_files or not (listed := self._listed(name)) or any("{{" in one for one in listed):
                return None
            else:
                choices.append(listed)
        found = ["".join(parts) for parts in islice(product(*choices), _MOST_CASES + 1)]
        return set(found) if len(found) <= _MOST_CASES else None


def _name_in(action: str) -> str:
    """Returns the parameter that a template action prints, or "" if the action does anything else."""
    match = re.fullmatch(rf"({_NAME})|index\s+({_NAME})\s+([0-9]+)", action)
    return (match[1] or f"{match[2]}.{match[3]}")[1:] if match else ""


@dataclass
class Application:
    """An Application, or an ApplicationSet's template of one, and what its mapping has turned out to need."""

    obj: InputObject
    """The Application or the ApplicationSet."""
    spec: Fields
    """The Application's spec, or the template's."""
    name: str
    instance: str
    """Argo CD's name for it, which starts with the namespace unless that is Argo CD's own."""
    parameters: Parameters | None = None
    """This is set only for a template, whose strings hold placeholders."""
    sources: dict[Key, Json] = field(default_factory=dict)
    """The specs of the Sources that it needs."""
    uses: list[InputObject] = field(default_factory=list)
    """The AppProject and the Secrets that it uses."""

    @property
    def at(self) -> str:
        """Where its spec is in the object, for messages."""
        return "spec.template.spec" if self.parameters else "spec"

    def is_templated(self, text: str) -> bool:
        return self.parameters is not None and "{{" in text

    def constant(self, text: str, what: str) -> str:
        """Resolves the placeholders of a field that no App can take from a parameter. Raises UnmappableError."""
        cases = self.parameters.possible_values(text) if self.parameters else {text}
        if cases is None or len(cases) != 1:
            raise UnmappableError(what, "it may differ among the Applications, and in an AppSet it cannot")
        return cases.pop()

    def with_build_env(self, text: str, source: Fields, holder: Fields, key: str) -> str:
        """Expands the variables of Argo CD's build environment, in which an unknown one is empty.

        A variable that we cannot give is listed as a loss of `holder[key]`.
        """
        known = {
            "$": "$",
            "ARGOCD_APP_NAME": self.instance,
            "ARGOCD_APP_NAMESPACE": self.spec.child("destination").text("namespace"),
            "ARGOCD_APP_PROJECT_NAME": self.spec.text("project"),
            "ARGOCD_APP_SOURCE_PATH": source.raw.get("path"),
            "ARGOCD_APP_SOURCE_TARGET_REVISION": source.raw.get("targetRevision"),
        }

        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2] or ""
            if name.startswith(("ARGOCD_APP_REVISION", "ARGOCD_APP_SOURCE_REPO_URL")):
                holder.lose(key, "a build is not told its commit or its repository's URL")
                return match[0]
            return str(known.get(name) or "")

        return _VARIABLE.sub(value, text)
