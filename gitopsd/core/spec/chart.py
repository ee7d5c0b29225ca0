"""Where a chart and its dependencies come from, for an App and for a Source that packages one."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from gitopsd.core.spec.building import RepositoryPath
from gitopsd.core.spec.common import (
    Model,
    Reference,
    Seconds,
    SecretReference,
    duration,
)
from gitopsd.core.spec.oci import CosignVerify
from gitopsd.core.syntax.kustomize_url import validate_glob
from gitopsd.core.syntax.semver import check_range


def check_chart_repository(text: str) -> str:
    """Returns the URL without a final slash, or raises ValueError. No message quotes it, as it may hold a password."""
    url = text.strip().rstrip("/")
    if not url.startswith(("https://", "http://", "oci://")):
        raise ValueError("a chart repository's URL starts with https://, http:// or oci://")
    if re.search("[@?#]", url):
        raise ValueError("the URL must hold no credentials, query or digest; use secretRef for credentials")
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\x00-\x20\x7f\\]|/(?:\.|%2e){1,2}(?:/|$)", url, re.IGNORECASE):
        raise ValueError("this is not a valid URL")
    return url


def check_chart_name(text: str) -> str:
    if not re.fullmatch(r"\w[-\w.]*(?:/\w[-\w.]*)*", text, re.ASCII):
        raise ValueError("a chart's name has only letters, digits, '-', '_' and '.'; give its version as `version`")
    return text


def _version_range(text: str) -> str:
    return check_range(text.strip()) if text.strip() else ""


def _digest(text: str) -> str:
    if text and not re.fullmatch(r"(?:sha256:)?[0-9a-f]{64}", text.lower()):
        raise ValueError("a digest is sha256: and 64 hexadecimal digits")
    return "sha256:" + text.lower().removeprefix("sha256:") if text else ""


class ChartAccess(Model):
    """How a chart repository is reached, apart from its Secrets."""

    pass_credentials: bool = False
    """Also send the login to other servers, where index.yaml says that a chart is."""
    insecure: bool = False
    """Speak plain HTTP to a registry."""
    provider: Literal["generic", "aws", "azure", "gcp"] = "generic"
    """Without a secretRef, log in to a registry with the Pod's identity in this cloud. Not for tenants."""


class ChartOptions(ChartAccess):
    """The settings of one request for a chart."""

    verify: CosignVerify | None = None

    @classmethod
    def text_of(cls, access: ChartAccess, verify: CosignVerify | None = None) -> str:
        """Returns them as JSON, or "" if all are at their defaults."""
        fields = access.model_dump(include=set(ChartAccess.model_fields), by_alias=True) | {"verify": verify}
        text = cls.model_validate(fields).model_dump_json(by_alias=True, exclude_defaults=True)
        return "" if text == "{}" else text


class ChartSpec(ChartAccess):
    repo: Annotated[str, AfterValidator(check_chart_repository)] | None = Field(default=None, repr=False)
    """An https://, http:// or oci:// chart repository."""
    name: Annotated[str, AfterValidator(check_chart_name)] | None = None
    version: Annotated[str, AfterValidator(_version_range)] = ""
    """A version or a range. Default: the newest release."""
    digest: Annotated[str, AfterValidator(_digest)] = ""
    """Of the archive in an HTTP repository, or of the manifest in an OCI one."""
    interval: Seconds = duration("10m")
    """How often the repository is asked for a newer chart."""
    secret_ref: SecretReference | None = None
    """With the keys username and password, or .dockerconfigjson."""
    cert_secret_ref: SecretReference | None = None
    """With the key ca.crt, the keys tls.crt and tls.key, or all three."""
    source_ref: Reference | None = None
    """Instead of `repo`: a Source that has the chart at `path`."""
    path: RepositoryPath = "."
    verify: CosignVerify | None = None
    """Take a chart from a registry only if it is signed."""
    track_digest: Literal["Revision", "Content"] | None = None
    """With sourceRef: end the chart's version in twelve digits of the Source's revision, or of its files' digest."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.repo is None) == (self.source_ref is None):
            raise ValueError("give either repo and name, or sourceRef and path")
        if self.repo is not None and not self.name:
            raise ValueError("a chart from a repository needs a name")
        if self.repo is not None and self.path != ".":
            raise ValueError("path goes with sourceRef, not with repo")
        if self.repo is None and (self.name or self.version or self.digest or self.secret_ref or self.cert_secret_ref):
            raise ValueError("name, version, digest, secretRef and certSecretRef go with repo, not with sourceRef")
        if self.repo is None and ChartOptions.text_of(self, self.verify):
            raise ValueError("passCredentials, insecure, provider and verify go with repo, not with sourceRef")
        if self.repo is not None and self.track_digest:
            raise ValueError("trackDigest goes with sourceRef, not with repo")
        if self.verify and not str(self.repo).startswith("oci://"):
            raise ValueError("verify needs an oci:// repo")
        return self


def place_of(url: str) -> tuple[str, ...]:
    """Splits a repository's URL into its scheme, host, port and path segments."""
    parts = urlsplit(url)
    port = parts.port or (80 if parts.scheme == "http" else 443)
    return (parts.scheme, parts.hostname or "", str(port), *parts.path.split("/")[1:])


def _listed_repository(text: str) -> str:
    if "*" in text:
        raise ValueError("this is a URL and not a glob; it covers the paths below it as it is")
    return check_chart_repository(text)


class ChartRepository(ChartAccess):
    url: Annotated[str, AfterValidator(_listed_repository)] = Field(repr=False)
    """An https://, http:// or oci:// chart repository. In `helm.repositories`, it covers the paths below it too."""
    secret_ref: SecretReference | None = None
    """With the keys username and password, or .dockerconfigjson."""
    cert_secret_ref: SecretReference | None = None
    """With the key ca.crt, the keys tls.crt and tls.key, or all three."""


class HelmRepository(ChartRepository):
    """The chart repository whose index a Source consists of."""

    @model_validator(mode="after")
    def _has_an_index(self) -> Self:
        if self.url.startswith("oci://"):
            raise ValueError("a registry has no index; name it in the `repository` of each chart")
        if self.insecure or self.provider != "generic":
            raise ValueError("insecure and provider are for registries")
        return self


def _build_metadata(text: str) -> str:
    if not re.fullmatch(r"(?:[-0-9A-Za-z]+(?:\.[-0-9A-Za-z]+)*)?", text):
        raise ValueError("build metadata has only letters, digits, '-' and '.'")
    return text


class PackagedChart(Model):
    """The chart that a Source consists of."""

    source_ref: Reference | None = None
    """A Source of the same namespace: one with `helmRepository`, or one that has the chart at `path`."""
    repository: ChartRepository | None = None
    """Instead of sourceRef: a registry, or a repository whose index no other Source shares."""
    name: Annotated[str, AfterValidator(check_chart_name)] | None = None
    """The chart in a chart repository."""
    version: Annotated[str, AfterValidator(_version_range)] = ""
    """With `name`: a version or a range. Default: the newest release."""
    verify: CosignVerify | None = None
    """Take a chart from a registry only if it is signed."""
    path: RepositoryPath | None = None
    """Instead of `name`: the chart's directory or archive."""
    reconcile_strategy: Literal["ChartVersion", "Revision"] = "ChartVersion"
    """With `path`: take only a new version of the chart, or each revision, whose start is then put in the version."""
    values_files: tuple[str, ...] = ()
    """Merged, they replace the chart's values.yaml. They start at the root of the chart or, with `path`, the Source."""
    ignore_missing_values_files: bool = False
    """Pass over those of valuesFiles that do not exist."""
    build_metadata: Annotated[str, AfterValidator(_build_metadata)] = ""
    """Put after the + of the chart's version."""
    repositories: tuple[ChartRepository, ...] = ()
    """With `path`: where dependencies may be fetched from, and with which login. Each covers exactly its URL."""
    allow_remote: tuple[Annotated[str, AfterValidator(validate_glob)], ...] = ()
    """With `path`: globs for further repositories of dependencies, which get no login."""

    @property
    def identity(self) -> str:
        """Is equal for specs that make the same package of the same input, whatever their logins."""
        fields = self.model_dump_json(exclude={"repository", "repositories", "allow_remote"}, exclude_defaults=True)
        return f"{self.repository.url if self.repository else ''} {fields}"

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.name is None) == (self.path is None):
            raise ValueError("give either name or path")
        if (self.source_ref is None) == (self.repository is None):
            raise ValueError("give either sourceRef or repository")
        if self.verify and not (self.repository and self.repository.url.startswith("oci://")):
            raise ValueError("verify needs an oci:// repository")
        if self.path is not None and self.source_ref is None:
            raise ValueError("path needs a sourceRef")
        if self.path is not None and self.version:
            raise ValueError("version goes with name, not with path")
        if self.path is None and (self.repositories or self.allow_remote or self.reconcile_strategy == "Revision"):
            raise ValueError("repositories, allowRemote and reconcileStrategy go with path, not with name")
        if self.source_ref is not None and self.source_ref.namespace is not None:
            raise ValueError("sourceRef names a Source of the same namespace")
        return self
