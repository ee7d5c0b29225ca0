"""The parts of an App that say how it is built."""

import posixpath
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from gitopsd.core.spec.common import (
    Count,
    Model,
    NamespaceName,
    ObjectName,
    SecretReference,
)
from gitopsd.core.syntax.kustomize_url import validate_glob
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
VARIABLE_NAME_RULE = "a variable's name has only letters, digits and '_', and does not start with a digit"


class VariablesReference(Model):
    kind: Literal["ConfigMap", "Secret"]
    name: ObjectName
    """In the App's namespace."""
    optional: bool = False
    """If the object does not exist, it counts as empty."""


class PostBuild(Model):
    substitute: dict[str, str] = Field(default={})
    """Values for ${NAME} in the built objects. They win over substituteFrom."""
    substitute_from: tuple[VariablesReference, ...] = ()
    """Objects whose keys are variables. A later one wins over an earlier one."""
    unset: Literal["fail", "empty"] = "fail"
    """What a variable with neither a value nor a default does: fail the build, or count as empty."""
    substitute_strategy: Literal["Always", "WithVariables"] = "Always"
    """With `WithVariables`, nothing is replaced while there is no variable: not a default, and not `$$`."""

    @field_validator("substitute")
    @classmethod
    def _has_usable_names(cls, variables: dict[str, str]) -> dict[str, str]:
        for name in variables:
            if name in ("true", "false"):
                raise ValueError("YAML reads a name like N, Y, NO or ON as true or false; put it in quotes")
            if not VARIABLE_NAME.fullmatch(name):
                raise ValueError(f"{name!r}: {VARIABLE_NAME_RULE}")
        return variables


class CommonMetadata(Model):
    labels: dict[str, str] = Field(default={})
    annotations: dict[str, str] = Field(default={})


class PatchTarget(Model):
    group: str | None = None
    version: str | None = None
    kind: str | None = None
    namespace: str | None = None
    name: str | None = None
    annotation_selector: str | None = None
    label_selector: str | None = None


def _readable(text: str) -> str:
    try:
        read_documents(text.encode())
    except YamlError as error:
        raise ValueError(f"line {error.line} of the patch: {error.message}") from None
    return text


class Patch(Model):
    patch: Annotated[str, AfterValidator(_readable)]
    """A strategic merge patch or a JSON patch, as text."""
    target: PatchTarget | None = None


class Image(Model):
    name: str
    new_name: str | None = None
    new_tag: str | None = None
    digest: str | None = None
    merge: bool = False
    """Keep the name, or the tag and digest, of the kustomization's own entry for this image, unless given here."""


class Labels(Model):
    pairs: dict[str, str]
    include_selectors: bool = False
    """Also put them in selectors and pod templates."""
    include_templates: bool = False
    """Also put them in pod templates."""


class Replicas(Model):
    name: str
    count: Count


class Kustomize(Model):
    enable_helm: bool = False
    """Allow `helmCharts` in a kustomization."""
    allow_remote: tuple[Annotated[str, AfterValidator(validate_glob)], ...] = ()
    """Globs for the remote bases, files and chart repositories that a build may fetch."""
    labels: tuple[Labels, ...] = ()
    """As in a kustomization, after its own."""
    common_annotations: dict[str, str] = Field(default={})
    """Unlike commonMetadata, these reach pod templates."""
    replicas: tuple[Replicas, ...] = ()
    """Counts for the workloads of these names."""


class SharedSecretReference(SecretReference):
    namespace: NamespaceName


class Decryption(Model):
    provider: Literal["sops"]
    secret_ref: SecretReference | None = None
    """Default: gitopsd's own identity."""
    shared_secret_ref: SharedSecretReference | None = None
    """A Secret of any namespace, whose age keys are used. Not for tenants."""

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if self.secret_ref and self.shared_secret_ref:
            raise ValueError("give either secretRef or sharedSecretRef")
        return self


def _repository_path(text: str) -> str:
    path = posixpath.normpath(text.strip().replace("\\", "/").lstrip("/"))
    if path.partition("/")[0] == "..":
        raise ValueError("the path leaves the repository")
    if re.search(r"[\x00-\x1f\x7f]", path):
        raise ValueError("the path has a control character")
    return path


RepositoryPath = Annotated[str, AfterValidator(_repository_path)]
