"""The Source document."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from gitopsd.core.spec.common import Document, Metadata, Model, Seconds, SecretReference, duration
from gitopsd.core.syntax import ignore_rules
from gitopsd.core.syntax.git_url import is_local, validate_commit, validate_ref, validate_url
from gitopsd.core.syntax.semver import check_range


def _full_name(name: str) -> str:
    if not name.startswith("refs/"):
        raise ValueError("a ref's name is written in full, like refs/heads/main or refs/pull/42/head")
    return name


RefName = Annotated[str, AfterValidator(validate_ref)]


class Ref(Model):
    """What to follow. As in Flux, the first that is set wins: `commit`, `name`, `semver`, `tag`, `branch`."""

    branch: RefName | None = None
    tag: RefName | None = None
    semver: Annotated[str, AfterValidator(check_range)] | None = None
    """The highest tag in this range."""
    name: Annotated[RefName, AfterValidator(_full_name)] | None = None
    """A fully qualified ref."""
    commit: Annotated[str, AfterValidator(validate_commit)] | None = None
    """A full hash."""

    @property
    def is_tag(self) -> bool:
        if self.commit is not None:
            return False
        return self.name.startswith("refs/tags/") if self.name else bool(self.semver or self.tag)


class Verify(Model):
    mode: Literal["HEAD", "head", "Tag", "TagAndHEAD"] = "HEAD"
    """What must be signed: the commit, the followed tag, or both. `head` is Flux's older spelling."""
    secret_ref: SecretReference
    """The trusted public keys: OpenPGP under names that end in .asc, SSH under names that end in .sshpub."""

    @property
    def needs_tag(self) -> bool:
        return self.mode in ("Tag", "TagAndHEAD")


class SourceSpec(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    url: Annotated[str, AfterValidator(validate_url)] = Field(min_length=1, repr=False)
    """The repository: an HTTP(S) or SSH URL, or a local path."""
    ref: Ref = Ref()
    """Defaults to the remote's HEAD."""
    interval: Seconds = duration("1m")
    """How often the remote is polled."""
    timeout: Seconds = duration("1m")
    """The deadline of one fetch."""
    secret_ref: SecretReference | None = None
    """Credentials. Without it, git uses those of the user that gitopsd runs as."""
    verify: Verify | None = None
    """Build only what is signed."""
    ignore: Annotated[str, AfterValidator(ignore_rules.check)] = ""
    """Files to leave out, in gitignore syntax. These patterns come after those of .sourceignore files."""
    recurse_submodules: bool = False
    """Also fetch the submodules, and build with their files."""
    allow_namespaces: tuple[str, ...] = ()
    """Globs for the tenants' namespaces whose Apps may use this Source."""
    suspend: bool = False
    """Stop fetching; Apps stay at the last fetched commit."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.verify and self.verify.needs_tag and not self.ref.is_tag:
            raise ValueError(f"verify.mode {self.verify.mode} needs a tag: ref.tag, ref.semver or a tag's ref.name")
        if self.secret_ref and is_local(self.url):
            raise ValueError("secretRef has no use with a local path")
        return self


class Source(Document):
    # The URL may hold a token.
    model_config = ConfigDict(hide_input_in_errors=True)

    kind: Literal["Source"]
    spec: SourceSpec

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
