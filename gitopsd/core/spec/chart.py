"""Where an App's chart and its dependencies come from."""

import re
from typing import Annotated, Self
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


def place_of(url: str) -> tuple[str, ...]:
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
