"""The parts of an App that kustomize and sops carry out."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gitopsd.core.spec.common import Count, Model, SecretReference
from gitopsd.core.syntax.kustomize_url import validate_glob
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents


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


class Decryption(Model):
    provider: Literal["sops"]
    secret_ref: SecretReference | None = None
    """Default: gitopsd's own identity."""
