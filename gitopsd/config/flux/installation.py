"""The objects of one Flux installation, and how they relate to each other."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.flux import NAMESPACE_FLAG, PART_OF, SOURCE_KINDS, VERSION_FLAG, arguments_of
from gitopsd.core.objects.identity import Json, Key, dig, group_of
from gitopsd.core.reason import Reason

KINDS = {
    "source.toolkit.fluxcd.io": SOURCE_KINDS,
    "source.extensions.fluxcd.io": ("ArtifactGenerator",),
    "kustomize.toolkit.fluxcd.io": ("Kustomization",),
    "helm.toolkit.fluxcd.io": ("HelmRelease",),
    "notification.toolkit.fluxcd.io": ("Provider", "Alert", "Receiver"),
    "image.toolkit.fluxcd.io": ("ImageRepository", "ImagePolicy", "ImageUpdateAutomation"),
    "fluxcd.controlplane.io": ("FluxInstance", "ResourceSet", "ResourceSetInputProvider"),
}
CONTROLLERS = {
    **dict.fromkeys(SOURCE_KINDS, "source-controller"),
    **dict.fromkeys(("Provider", "Alert", "Receiver"), "notification-controller"),
    "ArtifactGenerator": "source-watcher",
    "Kustomization": "kustomize-controller",
    "HelmRelease": "helm-controller",
}
BOOTSTRAP = Key("flux-system", "flux-system")
"""The name of the GitRepository and the Kustomization that `flux bootstrap` makes."""
PARENT_NAME, PARENT_NAMESPACE = "kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace"
IS_ENCRYPTED = "it is encrypted with SOPS; move its secret values to a Secret, and import again"


def is_flux_object(body: Json) -> bool:
    return group_of(str(body.get("apiVersion"))) in KINDS


def is_part_of_flux(body: Json) -> bool:
    """Returns whether this is a controller, a CRD, a role or the like from `flux install`."""
    return bool(dig(body, "metadata", "labels", PART_OF) == "flux")


def key_in(reference: Fields, namespace: str) -> Key:
    """Returns the key that a reference names. Its namespace defaults to the given one."""
    reference.skip("apiVersion")
    return Key(reference.text("namespace", namespace), reference.text("name"))


@dataclass
class PathContents:
    """What a Kustomization's path holds."""

    has_flux_objects: bool
    has_flux_itself: bool
    remotes: tuple[str, ...] = ()
    may_hold_nothing_else: bool = False
    """Once Flux's objects and Flux itself are left out, its build may be empty."""


@dataclass(frozen=True)
class Flags:
    """The arguments of Flux's controllers, as far as they were seen."""

    of_controllers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    of_all: tuple[str, ...] = ()
    """Those that gitopsd was given. They come last, and so win."""

    @classmethod
    def of(cls, deployments: Iterable[Json]) -> "Flags":
        return cls({str(dig(body, "metadata", "name")): arguments_of(body) for body in deployments})

    def given_to(self, controller: str) -> tuple[str, ...]:
        return *self.of_controllers.get(controller, ()), *self.of_all

    def switch(self, controller: str, flag: str) -> bool | None:
        """Returns whether a flag that needs no value is on, or None if it is not given. The last mention counts."""
        words = (word.partition("=") for word in self.given_to(controller))
        values = [value.lower() if is_given else "true" for name, is_given, value in words if name == flag]
        return values[-1] in ("true", "t", "1") if values else None


@dataclass
class FluxInstallation:
    objects: list[InputObject]
    flags: Flags = field(default_factory=Flags)
    contents: dict[Key, PathContents] = field(default_factory=dict)
    """What each Kustomization's path holds, where that is known."""
    unresolved: set[InputObject] = field(default_factory=set)
    """The objects that lack a value: it was withheld, or a ${VARIABLE} stands in its place."""
    notes: list[str] = field(default_factory=list)
    is_in_place: bool = False
    """Whether the documents are for `--flux`, where they are never printed and the resources stay in charge."""

    def __post_init__(self) -> None:
        self._by_name = {(one.kind, one.key): one for one in self.objects}

    def add(self, obj: InputObject) -> None:
        self.objects.append(obj)
        self._by_name[obj.kind, obj.key] = obj

    def leave_unresolved(self, one: InputObject, variables: Iterable[str], holder: str) -> None:
        self.unresolved.add(one)
        names = ", ".join(f"${{{name}}}" for name in variables)
        one.fields.lose_unplaced(
            f"it uses {names} from {holder}. The variable stands in place of the value, and an App or Source "
            "is suspended: fill it in, or use helm.valuesFrom"
        )

    def of_kind(self, kind: str) -> list[InputObject]:
        return [one for one in self.objects if one.kind == kind]

    def find(self, kind: str, key: Key) -> InputObject | None:
        return self._by_name.get((kind, key))

    def parent_of(self, child: InputObject) -> InputObject | None:
        """Returns the Kustomization that applies an object."""
        labels = child.metadata("labels")
        parent = self.find("Kustomization", Key(labels.get(PARENT_NAMESPACE, ""), labels.get(PARENT_NAME, "")))
        return None if parent is child else parent

    def kinds_made_by(self, release: InputObject) -> list[str]:
        """Returns the kinds of those of the installation's objects that the release's chart made."""
        marks = {"helm.toolkit.fluxcd.io/name": release.name, "helm.toolkit.fluxcd.io/namespace": release.namespace}
        return sorted({one.kind for one in self.objects if marks.items() <= one.metadata("labels").items()})

    def ancestors_of(self, child: InputObject) -> list[InputObject]:
        found = [child]
        while (parent := self.parent_of(found[-1])) and parent not in found:
            found.append(parent)
        return found[1:]

    def flag_values(self, controller: str, flag: str) -> list[str]:
        """Returns the values that one of Flux's controllers is given for a flag, in their order."""
        arguments = self.flags.given_to(controller)
        return [
            following if word == flag else word.partition("=")[2]
            for word, following in pairwise((*arguments, ""))
            if word.partition("=")[0] == flag
        ]

    def flag_value(self, controller: str, flag: str) -> str:
        """Returns the last of those values, which is the one that counts, or "" if there is none."""
        return "".join(self.flag_values(controller, flag)[-1:])

    def has_switch(self, controller: str, flag: str) -> bool:
        return bool(self.flags.switch(controller, flag))

    def check_reference(self, kind: str, key: Key, user: InputObject) -> None:
        """Raises UnmappableError if the user's controller is locked down, and the reference leaves its namespace."""
        if key.namespace != user.namespace and self.has_switch(CONTROLLERS[user.kind], "--no-cross-namespace-refs"):
            message = f"can't access '{kind}/{key}', cross-namespace references have been blocked"
            raise UnmappableError(message, reason=Reason.FORBIDDEN)

    def has_feature(self, controller: str, gate: str, *, default: bool = False) -> bool:
        """Returns whether one of Flux's controllers runs with a feature gate turned on."""
        pairs = (pair.partition("=") for pair in ",".join(self.flag_values(controller, "--feature-gates")).split(","))
        given = {name.strip(): value.strip().lower() for name, _, value in pairs}.get(gate)
        return default if given is None else given in ("true", "t", "1")

    def version_of(self, controller: str) -> tuple[int, ...]:
        """Returns the version of the Flux that a controller belongs to, or () if that is not known."""
        return tuple(map(int, re.findall(r"[0-9]{1,9}", self.flag_value(controller, VERSION_FLAG))))

    def namespace_of(self, controller: str) -> str:
        return next(filter(None, self.flag_values(controller, NAMESPACE_FLAG)), BOOTSTRAP.namespace)
