"""The Application, or the template of one, that is being converted."""

import re
from dataclasses import dataclass, field

from gitopsd.core.objects.identity import Json, Key
from gitopsd.importers.argocd.parameters import Parameters
from gitopsd.importers.fields import Fields
from gitopsd.importers.input_object import InputObject

GROUP = "argoproj.io"
KINDS = ("Application", "ApplicationSet", "AppProject")
_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([*#$@!?0-9-]|\w+))", re.ASCII)


@dataclass
class Subject:
    original: InputObject
    spec: Fields
    """An Application's."""
    name: str
    instance: str
    """Argo CD's name for it, which starts with the namespace if that is not its own."""
    parameters: Parameters | None = None
    """Set for a template, whose strings hold placeholders."""
    sources: dict[Key, Json] = field(default_factory=dict)
    """The specs of the Sources that it needs."""
    uses: list[InputObject] = field(default_factory=list)
    """Its project and Secrets."""

    def is_templated(self, text: str) -> bool:
        return self.parameters is not None and "{{" in text

    def settled(self, text: str, what: str) -> str:
        """For a field that no App can take from a parameter. Raises UnmappableError."""
        return self.parameters.settled(text, what) if self.parameters else text

    def substituted(self, text: str, source: Fields, holder: Fields, key: str) -> str:
        """With Argo CD's build environment, in which an unknown variable is empty. `holder[key]` has the text."""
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
