"""Reads the keys and logins in an App's Secret, and keeps sops from trying any other."""

import base64
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gitopsd.build.recipe import Rendering
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text, read_documents

_AGE_KEY = re.compile(r"^\s*(AGE-SECRET-KEY-[A-Z0-9-]+)\s*$", re.MULTILINE)
_OPENPGP_KEY = re.compile(r"-----BEGIN PGP PRIVATE KEY BLOCK-----(.*?)-----END PGP PRIVATE KEY BLOCK-----", re.DOTALL)
_NETWORK_VARIABLES = re.compile(r"SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)|SOPS_HC_VAULT_ALLOWLIST")
_SETTINGS = r"key_groups|shamir_threshold|lastmodified|version|mac(_only_encrypted)?"
_SETTINGS += r"|(un)?encrypted_(suffix|regex|comment_regex)"


def _required(value: object) -> str:
    """With part of a login missing, a cloud's library would go on to the identity of our node or Pod."""
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError
    return value.strip()


def _vault(data: bytes) -> dict[str, str]:
    return {"VAULT_TOKEN": _required(decode_text(data))}


def _aws(data: bytes) -> dict[str, str]:
    login = read_documents(data)[0].value
    names = ["aws_access_key_id", "aws_secret_access_key"]
    names += ["aws_session_token"] if login.get("aws_session_token") else []
    return {name.upper(): _required(login[name]) for name in names} | {"AWS_EC2_METADATA_DISABLED": "true"}


def _azure(data: bytes) -> dict[str, str]:
    """The second name of each field is the one that `az ad sp create-for-rbac` prints."""
    login = read_documents(data)[0].value
    host = {"AZURE_AUTHORITY_HOST": _required(login["authorityHost"])} if login.get("authorityHost") else {}
    return host | {
        "AZURE_TENANT_ID": _required(login.get("tenantId") or login["tenant"]),
        "AZURE_CLIENT_ID": _required(login.get("clientId") or login["appId"]),
        "AZURE_CLIENT_SECRET": _required(login.get("clientSecret") or login["password"]),
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    }


def _google(data: bytes) -> dict[str, str]:
    # The other types can name a file to read, or a metadata address to ask.
    if read_documents(data)[0].value["type"] not in ("service_account", "authorized_user"):
        raise ValueError
    return {"GOOGLE_CREDENTIALS": _required(decode_text(data))}


_LOGINS: dict[str, tuple[str, Callable[[bytes], dict[str, str]], str]] = {
    "sops.vault-token": ("hc_vault", _vault, "a token"),
    "sops.aws-kms": ("kms", _aws, "an access key"),
    "sops.azure-kv": ("azure_kv", _azure, "a service principal with a client secret"),
    "sops.gcp-kms": ("gcp_kms", _google, "the key of a service account"),
}
"""For each of Flux's entries: the service's name in a file's metadata, its variables, and what the entry must hold."""


def key_secret(rendering: Rendering) -> Key | None:
    """Returns the App's Secret with the keys, or None if it names none."""
    decryption = rendering.app.spec.decryption
    if decryption is not None and decryption.secret_ref is not None:
        return Key(rendering.app.key.namespace, decryption.secret_ref.name)
    if decryption is not None and decryption.shared_secret_ref is not None:
        return Key(decryption.shared_secret_ref.namespace, decryption.shared_secret_ref.name)
    return None


def _usable_entries(secret: Key, rendering: Rendering) -> Mapping[str, bytes] | None:
    """Returns None if there is no such Secret."""
    spec = rendering.app.spec
    is_shared = spec.decryption is not None and spec.decryption.secret_ref is None
    data = rendering.inputs.data("Secret", secret.name, secret.namespace)
    if data is None:
        return None
    endings, logins = (".agekey",) if is_shared else (".agekey", ".asc"), spec.dialect == "flux" and not is_shared
    return {name: value for name, value in data.items() if name.endswith(endings) or (logins and name in _LOGINS)}


def secret_environment(secret: Key, rendering: Rendering, home: Path) -> dict[str, str]:
    """Returns an environment that holds only the Secret's keys. sops reads a `secring.gpg` by itself, so OpenPGP needs
    neither gpg nor its agent.
    """
    entries = _usable_entries(secret, rendering)
    if entries is None:
        raise BuildError(f"the Secret {secret} does not exist")
    age, openpgp, logins = list[str](), list[bytes](), dict[str, str]()
    for name, value in entries.items():
        try:
            if name in _LOGINS:
                logins |= _LOGINS[name][1](value)
            elif name.endswith(".agekey"):
                age += _AGE_KEY.findall(decode_text(value))
            else:
                openpgp += map(_without_armour, _OPENPGP_KEY.findall(decode_text(value)))
        except (YamlError, ValueError, LookupError, TypeError, AttributeError):
            fault = f"must hold {_LOGINS[name][2]}" if name in _LOGINS else "is damaged"
            raise BuildError(f"{name} in the Secret {secret} {fault}") from None
    if not (age or openpgp or logins):
        raise BuildError(f"the Secret {secret} has no private key under a name that ends in .agekey or .asc")
    if logins:
        logins |= {name: value for name, value in os.environ.items() if _NETWORK_VARIABLES.fullmatch(name)}
    (home / "secring.gpg").write_bytes(b"".join(openpgp))
    places = {"HOME": str(home), "GNUPGHOME": str(home), "PATH": str(home / "no-programs")}
    return places | logins | ({"SOPS_AGE_KEY": "\n".join(age)} if age else {})


def _without_armour(block: str) -> bytes:
    lines = (line.strip() for line in block.split("\n"))
    return base64.b64decode("".join(line for line in lines if ":" not in line and not re.fullmatch(r"=.{4}", line)))


def _usable_fields(secret: Key, rendering: Rendering) -> re.Pattern[str]:
    """Matches the fields of a file's metadata that sops may see, also as dotenv and INI spell them."""
    services = [_LOGINS[name][0] for name in _usable_entries(secret, rendering) or () if name in _LOGINS]
    return re.compile(rf"(key_groups__list_\d+__map_)?({'|'.join(['age', 'pgp', *services])})(__list_\w+)?|{_SETTINGS}")


def without_cloud_keys(document: Json, rendering: Rendering) -> Json:
    """Removes the keys that the App's Secret has no login for. sops would try them as our node or Pod."""
    if (secret := key_secret(rendering)) is None:
        return document
    return document | {"sops": _usable(document["sops"], _usable_fields(secret, rendering))}


def _usable(metadata: Any, fields: re.Pattern[str]) -> Any:
    if not isinstance(metadata, dict):
        return metadata
    kept = {key: value for key, value in metadata.items() if not value or fields.fullmatch(key)}
    if isinstance(kept.get("key_groups"), list):
        kept["key_groups"] = [_usable(group, fields) for group in kept["key_groups"]]
    return kept


def lines_without_cloud_keys(lines: list[str], form: str, rendering: Rendering) -> list[str]:
    """Does the same as `without_cloud_keys`, for a dotenv or INI file."""
    if (secret := key_secret(rendering)) is None:
        return lines
    fields, kept, in_section = _usable_fields(secret, rendering), [], False
    for line in lines:
        name = line.partition("=")[0].strip()
        is_metadata = in_section or (form == "dotenv" and name.startswith("sops_"))
        if form == "ini" and name.startswith("["):
            in_section = re.match(r"\[\s*sops\s*\]", name, re.IGNORECASE) is not None
            is_metadata = False
        # Keys are nested fields, which the flat formats spell with two underscores.
        if not (is_metadata and "__" in line) or fields.fullmatch(name.removeprefix("sops_")):
            kept.append(line)
    return kept
