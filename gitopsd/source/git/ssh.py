"""Makes git's ssh use only the key and the known hosts in a Source's Secret, and nothing of the machine's."""

import functools
import os
import shlex
from collections.abc import Mapping

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from gitopsd.core.syntax.git_url import has_ssh_user
from gitopsd.source.git.git_program import RemoteAccess

_OPTIONS = (
    "-oBatchMode=yes -oPreferredAuthentications=publickey -oIdentitiesOnly=yes -oIdentityAgent=none "
    f"-oStrictHostKeyChecking=yes -oGlobalKnownHostsFile={os.devnull} -oUpdateHostKeys=no -oCheckHostIP=no"
)


def ssh_access(url: str, secret: Mapping[str, bytes]) -> RemoteAccess:
    """Raises ValueError for a fault in the Secret."""
    if missing := [key for key in ("identity", "known_hosts") if not secret.get(key, b"").strip()]:
        raise ValueError(f"an SSH URL needs {' and '.join(missing)}")
    words = ["ssh", "-F", os.devnull, *_OPTIONS.split()]
    if not has_ssh_user(url):
        words += ["-l", secret.get("username", b"").decode(errors="replace").strip() or "git"]
    command = shlex.join(words) + ' -i "$GITOPSD_SSH_IDENTITY" -oUserKnownHostsFile="$GITOPSD_SSH_KNOWN_HOSTS"'
    files = {
        "GITOPSD_SSH_IDENTITY": _openssh_form(secret["identity"], secret.get("password", b"").rstrip(b"\r\n")),
        "GITOPSD_SSH_KNOWN_HOSTS": secret["known_hosts"] + b"\n",
    }
    return RemoteAccess(environment={"GIT_SSH_COMMAND": command, "GIT_SSH_VARIANT": "ssh"}, files=files)


@functools.lru_cache(maxsize=256)  # Unlocking a key is slow by design.
def _openssh_form(identity: bytes, passphrase: bytes) -> bytes:
    """Decrypts a private key and converts it to OpenSSH's format.

    ssh takes a passphrase only from a prompt, and its older versions cannot read an Ed25519 key in PKCS #8.
    """
    load = serialization.load_ssh_private_key if b"BEGIN OPENSSH" in identity else serialization.load_pem_private_key
    for attempt in (None, passphrase) if passphrase else (None,):
        try:
            key = load(identity, attempt)
            form = serialization.PrivateFormat.OpenSSH
            return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
        except (ValueError, TypeError, UnsupportedAlgorithm):
            continue
    raise ValueError("identity is not a private key, or `password` does not hold its passphrase")
