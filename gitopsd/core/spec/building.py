"""The parts of an App that say how it is built."""

import hashlib
import posixpath
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from gitopsd.core.objects.helm import Operation
from gitopsd.core.spec.common import (
    Count,
    Model,
    Name,
    NamespaceName,
    ObjectName,
    Reference,
    Seconds,
    SecretReference,
    duration,
)
from gitopsd.core.spec.helm_release import CrdPolicy, Install, Rollback, Uninstall, Upgrade
from gitopsd.core.syntax.helm_set_path import parse_value_path
from gitopsd.core.syntax.kustomize_url import validate_glob
from gitopsd.core.syntax.semver import check_range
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


LONGEST_RELEASE_NAME = 53


def _repository_path(text: str) -> str:
    path = posixpath.normpath(text.strip().replace("\\", "/").lstrip("/"))
    if path.partition("/")[0] == "..":
        raise ValueError("the path leaves the repository")
    if re.search(r"[\x00-\x1f\x7f]", path):
        raise ValueError("the path has a control character")
    return path


RepositoryPath = Annotated[str, AfterValidator(_repository_path)]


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


def _target_path(text: str) -> str:
    parse_value_path(text)
    return text


def _release_name(text: str) -> str:
    if len(text) > LONGEST_RELEASE_NAME:
        raise ValueError(f"a release's name has at most {LONGEST_RELEASE_NAME} characters")
    return text


class ChartSpec(Model):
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
        return self


def _place(url: str) -> tuple[str, ...]:
    """Splits a repository's URL into its scheme, host, port and path segments."""
    parts = urlsplit(url)
    port = parts.port or (80 if parts.scheme == "http" else 443)
    return (parts.scheme, parts.hostname or "", str(port), *parts.path.split("/")[1:])


def _listed_repository(text: str) -> str:
    if "*" in text:
        raise ValueError("this is a URL and not a glob; it covers the paths below it as it is")
    return check_chart_repository(text)


class ChartRepository(Model):
    url: Annotated[str, AfterValidator(_listed_repository)] = Field(repr=False)
    """An https://, http:// or oci:// chart repository. It covers the paths below it too."""
    secret_ref: SecretReference | None = None
    """With the keys username and password, or .dockerconfigjson."""
    cert_secret_ref: SecretReference | None = None
    """With the key ca.crt, the keys tls.crt and tls.key, or all three."""


class ValuesReference(Model):
    kind: Literal["ConfigMap", "Secret"]
    name: ObjectName
    values_key: str = "values.yaml"
    target_path: Annotated[str, AfterValidator(_target_path)] | None = None
    """The key holds one value, which goes to this path, as with `helm --set`."""
    optional: bool = False
    """Go on if the object or the key is missing."""


class Helm(Model):
    release_name: Annotated[Name, AfterValidator(_release_name)] | None = None
    """Default: the App's name."""
    values_files: tuple[str, ...] = ()
    """Relative to the App's path. In an App with no sourceRef, files of the chart."""
    ignore_missing_values_files: bool = False
    """Pass over those of valuesFiles that do not exist."""
    values: dict[str, Any] = Field(default={}, repr=False)
    """Win over valuesFrom, which wins over valuesFiles."""
    values_from: tuple[ValuesReference, ...] = ()
    skip_crds: bool = False
    """Leave out the chart's crds/ directories."""
    disable_hooks: bool = False
    """Run none of the chart's hooks, other than its tests."""
    chart: ChartSpec | None = None
    """A chart from elsewhere."""
    repositories: tuple[ChartRepository, ...] = ()
    """Where dependencies and a kustomization's helmCharts may be fetched from, and with which login."""

    lifecycle: Literal["template", "release"] = "template"
    """Whether the chart means what it means to `helm template`, or to `helm upgrade --install`."""
    test: bool = False
    """With release: run the chart's tests after each install and upgrade."""
    storage_namespace: NamespaceName | None = None
    """With release: where Helm's records are kept. Default: the release's namespace."""
    max_history: Count = 5
    """With release: how many of those records are kept. 0 keeps all."""
    install: Install = Install()
    """With release: CRDs, hooks and failures of a first install."""
    upgrade: Upgrade = Upgrade()
    """With release: the same for an upgrade."""
    rollback: Rollback = Rollback()
    """With release: the hooks of a rollback."""
    uninstall: Uninstall = Uninstall()
    """With release: the hooks and records of an uninstall."""

    def repository_of(self, repo: str, name: str) -> ChartRepository | None:
        """Returns the entry of `repositories` with the longest URL that covers this chart, by whole path segments."""
        try:
            url = check_chart_repository(repo)
        except ValueError:
            return None
        # In a registry, a chart's name is the end of its path.
        wanted = _place(f"{url}/{name}" if url.startswith("oci://") else url)
        listed = {_place(repository.url): repository for repository in self.repositories}
        return next((listed[wanted[:end]] for end in range(len(wanted), 0, -1) if wanted[:end] in listed), None)

    @field_validator("repositories")
    @classmethod
    def _lists_each_once(cls, repositories: tuple[ChartRepository, ...]) -> tuple[ChartRepository, ...]:
        if len({_place(repository.url) for repository in repositories}) < len(repositories):
            raise ValueError("a repository is listed twice")
        return repositories

    @model_validator(mode="after")
    def _needs_a_release(self) -> Self:
        for name in () if self.lifecycle == "release" else _RELEASE_FIELDS:
            field = Helm.model_fields[name]
            if getattr(self, name) != field.default:
                raise ValueError(f"{field.alias} needs `lifecycle: release`")
        return self

    def release_name_for(self, app: str) -> str:
        """An App's name can be too long for a release, and is then shortened as Flux does it."""
        name = self.release_name or app
        if len(name) <= LONGEST_RELEASE_NAME:
            return name
        return f"{name[:40].rstrip('.')}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"

    @property
    def operations_with_hooks(self) -> set[Operation]:
        disabled = {
            Operation.INSTALL: self.install.disable_hooks,
            Operation.UPGRADE: self.upgrade.disable_hooks,
            Operation.ROLLBACK: self.rollback.disable_hooks,
            Operation.UNINSTALL: self.uninstall.disable_hooks,
        }
        return {operation for operation, is_disabled in disabled.items() if not (is_disabled or self.disable_hooks)}

    def crd_policy(self, *, is_install: bool) -> CrdPolicy:
        if self.skip_crds:
            return "Skip"
        return self.install.crds if is_install else self.upgrade.crds


_RELEASE_FIELDS = ("test", "storage_namespace", "max_history", "install", "upgrade", "rollback", "uninstall")
