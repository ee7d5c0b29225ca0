"""The keys that sops gets: those of the App's Secret, or else gitopsd's own identity. Never both."""

import base64
import os
import re
from pathlib import Path
from typing import Any

from gitopsd.build.recipe import Rendering
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text

_OWN_VARIABLES = re.compile(
    r"HOME|PATH|XDG_CONFIG_HOME|GNUPGHOME|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)"
    r"|SOPS_(AGE_(SSH_PRIVATE_)?KEY(_FILE|_CMD)?|GPG_EXEC|GCP_KMS_(CLIENT_TYPE|ENDPOINT|UNIVERSE_DOMAIN))"
    r"|SOPS_HC_VAULT_ALLOWLIST|(AWS|AZURE|GOOGLE|VAULT|HUAWEICLOUD_SDK)_\w+"
)
_AGE_KEY = re.compile(r"^\s*(AGE-SECRET-KEY-[A-Z0-9-]+)\s*$", re.MULTILINE)
_OPENPGP_KEY = re.compile(r"-----BEGIN PGP PRIVATE KEY BLOCK-----(.*?)-----END PGP PRIVATE KEY BLOCK-----", re.DOTALL)
# The fields of a file's metadata that send sops to no server, also as the flat formats spell them.
_LOCAL_FIELD = re.compile(
    r"(key_groups__list_\d+__map_)?(age|pgp)(__list_\w+)?|key_groups|shamir_threshold|lastmodified|version"
    r"|mac(_only_encrypted)?|(un)?encrypted_(suffix|regex|comment_regex)"
)


def from_secret(rendering: Rendering) -> str | None:
    """The name of the Secret that holds the keys."""
    decryption = rendering.app.spec.decryption
    return decryption.secret_ref.name if decryption and decryption.secret_ref else None


def own_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _OWN_VARIABLES.fullmatch(name)}


def secret_environment(name: str, rendering: Rendering, home: Path) -> dict[str, str]:
    """sops reads a `secring.gpg` by itself, so OpenPGP needs neither gpg nor its agent."""
    secret = f"the Secret {rendering.app.key.namespace}/{name}"
    data = rendering.inputs.data("Secret", name)
    if data is None:
        raise BuildError(f"{secret} does not exist")
    age, openpgp = list[str](), list[bytes]()
    for key, value in data.items():
        try:
            if key.endswith(".agekey"):
                age += _AGE_KEY.findall(decode_text(value))
            elif key.endswith(".asc"):
                openpgp += map(_without_armour, _OPENPGP_KEY.findall(decode_text(value)))
        except (YamlError, ValueError):
            raise BuildError(f"{key} in {secret} is damaged") from None
    if not age and not openpgp:
        raise BuildError(f"{secret} has no private key under a name that ends in .agekey or .asc")
    (home / "secring.gpg").write_bytes(b"".join(openpgp))
    places = {"HOME": str(home), "GNUPGHOME": str(home), "PATH": str(home / "no-programs")}
    return places | ({"SOPS_AGE_KEY": "\n".join(age)} if age else {})


def _without_armour(block: str) -> bytes:
    lines = (line.strip() for line in block.split("\n"))
    return base64.b64decode("".join(line for line in lines if ":" not in line and not re.fullmatch(r"=.{4}", line)))


def without_cloud_keys(document: Json) -> Json:
    """Even with no variables, sops would try a file's cloud keys with the identity of our node or pod."""
    return document | {"sops": _local(document["sops"])}


def _local(metadata: Any) -> Any:
    if not isinstance(metadata, dict):
        return metadata
    kept = {key: value for key, value in metadata.items() if not value or _LOCAL_FIELD.fullmatch(key)}
    if isinstance(kept.get("key_groups"), list):
        kept["key_groups"] = [_local(group) for group in kept["key_groups"]]
    return kept


def lines_without_cloud_keys(lines: list[str], form: str) -> list[str]:
    kept, in_section = [], False
    for line in lines:
        name = line.partition("=")[0].strip()
        is_metadata = in_section or (form == "dotenv" and name.startswith("sops_"))
        if form == "ini" and name.startswith("["):
            in_section, is_metadata = re.match(r"\[\s*sops\s*\]", name, re.IGNORECASE) is not None, False
        # Keys are nested fields, which the flat formats spell with two underscores.
        if not (is_metadata and "__" in line) or _LOCAL_FIELD.fullmatch(name.removeprefix("sops_")):
            kept.append(line)
    return kept
