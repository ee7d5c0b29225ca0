"""The parts of a Source that only an OCI artifact has, and what `verify` may ask of cosign."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from gitopsd.core.spec.common import Model, SecretReference
from gitopsd.core.syntax.go_regex import check_pattern
from gitopsd.core.syntax.oci import is_digest


def _digest(text: str) -> str:
    if not is_digest(text):
        raise ValueError("a digest is sha256: and 64 hexadecimal digits in lower case")
    return text


def _not_notation(provider: Any) -> Any:
    if provider == "notation":
        raise ValueError("notation is not supported; sign with cosign")
    return provider


Pattern = Annotated[str, Field(max_length=1024), AfterValidator(check_pattern)]
Digest = Annotated[str, AfterValidator(_digest)]


class LayerSelector(Model):
    media_type: str = ""
    """The first layer of this type is taken. Default: the first of all."""
    operation: Literal["extract", "copy"] = "extract"
    """Either way the layer is a gzipped tar archive. With `copy`, no ignore rule applies to its files."""


class OidcIdentity(Model):
    issuer: Pattern
    """A regular expression for the OIDC issuer. It may match any part, so anchor it."""
    subject: Pattern
    """Likewise, for the identity in the signing certificate."""


class CosignVerify(Model):
    provider: Annotated[Literal["cosign"], BeforeValidator(_not_notation)] | None = None
    """For an OCI artifact. It is the default there."""
    secret_ref: SecretReference | None = None
    """The trusted public keys, by the end of their names: .pub for cosign; .asc (OpenPGP) and .sshpub for Git."""
    match_oidc_identity: tuple[OidcIdentity, ...] = Field(default=(), alias="matchOIDCIdentity", max_length=20)
    """Instead of secretRef, for cosign's keyless signatures: the signer must match one of these."""
    trusted_root_secret_ref: SecretReference | None = None
    """With matchOIDCIdentity: the trusted_root.json of a private Sigstore. Default: the public one."""

    @model_validator(mode="after")
    def _keys_or_identities(self) -> Self:
        if (self.secret_ref is None) == (not self.match_oidc_identity):
            raise ValueError("give either secretRef or, for cosign's keyless signatures, matchOIDCIdentity")
        if self.secret_ref and self.trusted_root_secret_ref:
            raise ValueError("trustedRootSecretRef goes with matchOIDCIdentity, not with secretRef")
        return self
