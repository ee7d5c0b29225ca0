"""The Source document."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.chart import HelmRepository, PackagedChart
from gitopsd.core.spec.common import Document, Metadata, Model, ObjectName, Seconds, SecretReference, duration
from gitopsd.core.spec.composition import Composition, inner_path
from gitopsd.core.spec.oci import CosignVerify, Digest, LayerSelector, Pattern
from gitopsd.core.syntax import ignore_rules
from gitopsd.core.syntax.bucket_url import validate_bucket_url, validate_endpoint
from gitopsd.core.syntax.git_url import (
    is_local,
    is_ssh,
    login_of,
    scheme_of,
    validate_commit,
    validate_ref,
    validate_url,
)
from gitopsd.core.syntax.oci import is_tag, validate_oci_url
from gitopsd.core.syntax.semver import check_range


def _full_name(name: str) -> str:
    """A tag is always followed to its commit, so the `^{}` that asks for this changes nothing."""
    name = name.strip()
    validate_ref(name.removesuffix("^{}"))
    if not name.startswith("refs/"):
        raise ValueError("a ref's name is written in full, like refs/heads/main or refs/pull/42/head")
    return name


def _url(url: str) -> str:
    return {"oci": validate_oci_url, "s3": validate_bucket_url}.get(scheme_of(url.strip()), validate_url)(url)


def _start_of_paths(text: str) -> str:
    if not (path := inner_path(text)):
        raise ValueError("name a path below the root")
    return f"{path}/" if text.endswith("/") else path


_GIT, _OCI, _BUCKET = "a Git repository", "an OCI artifact", "a bucket"
_ARCHIVE, _COPIES = "an archive", "a Source that has no url"
_POLLING_FIELDS = ("interval", "timeout", "suspend", "allow_namespaces")
RefName = Annotated[str, AfterValidator(validate_ref)]


class Ref(Model):
    """What to follow. The first that is set wins: `commit` or `digest`, `name`, `semver`, `tag`, `branch`."""

    branch: RefName | None = None
    tag: RefName | None = None
    semver: Annotated[str, AfterValidator(check_range)] | None = None
    """The highest tag in this range."""
    name: Annotated[str, AfterValidator(_full_name)] | None = None
    """A fully qualified ref."""
    commit: Annotated[str, AfterValidator(validate_commit)] | None = None
    """A full hash."""
    digest: Digest | None = None
    """The digest of an OCI artifact's manifest."""
    semver_filter: Pattern | None = None
    """A regular expression. Only the tags of an OCI artifact that match it count for `semver`."""

    @property
    def is_tag(self) -> bool:
        if self.commit is not None:
            return False
        return self.name.startswith("refs/tags/") if self.name else bool(self.semver or self.tag)


class Verify(CosignVerify):
    mode: Literal["HEAD", "head", "Tag", "TagAndHEAD"] = "HEAD"
    """What must be signed in Git: the commit, the followed tag, or both. `head` is Flux's older spelling."""

    @property
    def needs_tag(self) -> bool:
        return self.mode in ("Tag", "TagAndHEAD")


class Archive(Model):
    digest: Digest
    """What the archive must hash to."""
    revision: str = Field("", max_length=512)
    """The name that its publisher gave it."""


class SourceSpec(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: Annotated[str, AfterValidator(_url)] = Field("", min_length=1, repr=False)
    """An HTTP(S) or SSH URL or a local path for Git, oci://HOST/NAME for an OCI artifact, or s3://BUCKET/PREFIX."""
    ref: Ref = Ref()
    """Defaults to the remote's HEAD, or to the tag `latest` of an OCI artifact."""
    interval: Seconds = duration("1m")
    """How often the remote is polled."""
    timeout: Seconds = duration("1m")
    """The deadline of one fetch."""
    secret_ref: SecretReference | None = None
    """Credentials. Without it, git uses those of the user that gitopsd runs as."""
    cert_secret_ref: SecretReference | None = None
    """With the key ca.crt, the keys tls.crt and tls.key, or all three."""
    proxy_secret_ref: SecretReference | None = None
    """With the key address, and perhaps username and password. Default: the proxy that the environment names."""
    service_account_name: ObjectName | None = None
    """For a registry, also try the imagePullSecrets of this ServiceAccount."""
    provider: Literal["generic", "aws", "azure", "gcp"] = "generic"
    """Without a Secret, log in with the Pod's identity in this cloud. Not for tenants."""
    insecure: bool = False
    """Allow plain HTTP beyond loopback and, without a certSecretRef, any certificate of a registry."""
    layer_selector: LayerSelector | None = None
    """The layer of an OCI artifact that holds the files."""
    endpoint: Annotated[str, AfterValidator(validate_endpoint)] = ""
    """A bucket's server: a host, perhaps with a port, or a URL. Defaults to Amazon's, or Google's for provider gcp."""
    region: str = Field("", pattern=r"^[A-Za-z0-9_-]{0,63}$")
    """An S3 bucket's region. Without it, the server is asked."""
    archive: Archive | None = None
    """Makes an HTTP(S) `url` that of a gzipped tar archive, and not of a Git repository."""
    verify: Verify | None = None
    """Build only what is signed."""
    ignore: Annotated[str, AfterValidator(ignore_rules.check)] = ""
    """Files to leave out, in gitignore syntax. These patterns come after those of .sourceignore files."""
    default_ignore: bool = False
    """Also leave out what Flux does: links, Git's files and, if there is no other rule, images, archives, CI files."""
    sparse_checkout: tuple[Annotated[str, AfterValidator(_start_of_paths)], ...] = ()
    """Show only the paths that start with one of these."""
    compose: Composition | None = None
    """Copy files from other Sources: into the Git repository at `url`, or without a `url` into an empty directory."""
    helm_repository: HelmRepository | None = None
    """Instead of `url`: the index of a chart repository, which the Sources of its charts share."""
    chart: PackagedChart | None = None
    """Instead of `url`: one Helm chart, packaged."""
    recurse_submodules: bool = False
    """Also fetch the submodules, and build with their files."""
    allow_namespaces: tuple[str, ...] = ()
    """Globs for the tenants' namespaces whose Apps may use this Source."""
    suspend: bool = False
    """Stop fetching; Apps stay at the last fetched commit."""

    @property
    def is_oci(self) -> bool:
        return self.url.startswith("oci://")

    @property
    def is_bucket(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def is_git(self) -> bool:
        return bool(self.url) and not (self.is_oci or self.is_bucket or self.archive)

    @property
    def can_withdraw(self) -> bool:
        """Whether a revision that was fetched can stop counting: its signer, or an input, may be taken away."""
        return bool(self.verify or self.compose or (self.chart and self.chart.verify))

    @property
    def remote(self) -> str:
        """The URL that is polled. It is empty for a Source that only follows others."""
        repository = self.helm_repository or (self.chart and self.chart.repository)
        return repository.url if repository else self.url

    @model_validator(mode="after")
    def _stands_alone_if_it_is_helms(self) -> Self:
        if own := "chart" if self.chart else "helm_repository" if self.helm_repository else "":
            names = {name: field.alias for name, field in SourceSpec.model_fields.items()}
            others = self.model_dump(exclude_defaults=True, exclude={own, *_POLLING_FIELDS})
            if others:
                raise ValueError(f"{names[next(iter(others))]} has no use with {names[own]}")
        return self

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if not (self.url or self.compose or self.helm_repository or self.chart):
            raise ValueError("a Source needs a url, or compose, helmRepository or chart")
        ref, verify = self.ref, self.verify
        if self.archive and (scheme_of(self.url) not in ("http", "https") or login_of(self.url)):
            raise ValueError("archive needs an HTTP(S) url with no login in it")
        kinds_of = {_OCI: self.is_oci, _BUCKET: self.is_bucket, _ARCHIVE: self.archive, _GIT: self.url}
        kind = next((kind for kind, is_so in kinds_of.items() if is_so), _COPIES)
        uses: dict[tuple[str, ...], dict[str, object]] = {
            (_GIT,): {
                "ref.branch": ref.branch,
                "ref.name": ref.name,
                "ref.commit": ref.commit,
                "verify.mode": verify and verify.needs_tag,
                "recurseSubmodules": self.recurse_submodules,
                "sparseCheckout": self.sparse_checkout,
            },
            (_OCI,): {
                "ref.digest": ref.digest,
                "ref.semverFilter": ref.semver_filter,
                "serviceAccountName": self.service_account_name,
                "layerSelector": self.layer_selector,
                "verify.provider": verify and verify.provider,
                "verify.matchOIDCIdentity": verify and verify.match_oidc_identity,
            },
            (_BUCKET,): {"endpoint": self.endpoint, "region": self.region},
            (_OCI, _BUCKET): {
                "certSecretRef": self.cert_secret_ref,
                "insecure": self.insecure,
                "provider gcp": self.provider == "gcp",
            },
            (_GIT, _OCI): {"ref": ref.tag or ref.semver, "verify": verify},
            (_GIT, _OCI, _BUCKET): {
                "secretRef": self.secret_ref,
                "proxySecretRef": self.proxy_secret_ref,
                "provider": self.provider != "generic",
            },
            (_GIT, _OCI, _BUCKET, _COPIES): {"ignore": self.ignore},
            (_GIT, _OCI, _COPIES): {"defaultIgnore": self.default_ignore},
            (_GIT, _COPIES): {"compose": self.compose},
        }
        for kinds, fields in uses.items():
            if kind not in kinds and (name := next((name for name, is_set in fields.items() if is_set), None)):
                raise ValueError(f"{name} has no use with {kind}")
        if (self.proxy_secret_ref or self.provider != "generic") and (is_ssh(self.url) or is_local(self.url)):
            raise ValueError("proxySecretRef and provider have no use with SSH or a local path")
        if self.is_oci and ref.tag and not is_tag(ref.tag):
            raise ValueError("ref.tag: a registry's tag has at most 128 letters, digits, '_', '.' and '-'")
        if ref.semver_filter and not ref.semver:
            raise ValueError("ref.semverFilter needs ref.semver")
        return self

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.verify and self.verify.needs_tag and not self.ref.is_tag:
            raise ValueError(f"verify.mode {self.verify.mode} needs a tag: ref.tag, ref.semver or a tag's ref.name")
        if self.is_bucket and self.provider == "azure" and not self.endpoint:
            raise ValueError("provider azure needs an endpoint, like https://ACCOUNT.blob.core.windows.net")
        if self.secret_ref and is_local(self.url):
            raise ValueError("secretRef has no use with a local path")
        return self


class Source(Document):
    # The URL may hold a token.
    model_config = ConfigDict(hide_input_in_errors=True)

    kind: Literal["Source"]
    spec: SourceSpec

    @property
    def input_keys(self) -> list[Key]:
        """The Sources that it is made from, each once. The one that names its revisions is first."""
        if (chart := self.spec.chart) is not None:
            return [self.key_of(chart.source_ref)] if chart.source_ref else []
        if (compose := self.spec.compose) is None:
            return []
        first = (compose.revision or compose.origin_revision or "")[1:]
        return list(dict.fromkeys(map(self.key_of, sorted(compose.sources, key=lambda one: one.alias != first))))

    def admits(self, user: Document) -> bool:
        """Whether this document may use the Source. A tenant of another namespace needs to be in `allowNamespaces`."""
        namespace = user.metadata.namespace
        is_free = not user.provenance.is_tenant or self.metadata.namespace in (namespace, "")
        return is_free or any(fnmatchcase(namespace, glob) for glob in self.spec.allow_namespaces)


NO_SOURCE = Source.model_construct(
    api_version="gitopsd.dev/v1",
    kind="Source",
    metadata=Metadata.model_construct(name="", namespace=""),
    spec=SourceSpec.model_validate({"url": "/", "interval": "8760h"}),
)
"""The stand-in Source of an App that has only a chart."""
