"""Runs sops, with either the keys in the App's Secret or gitopsd's own identity, and never both.

Ciphertext and plain text go through pipes, and never to disk.
"""

import base64
import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gitopsd import process
from gitopsd.build.programs import run_program
from gitopsd.build.recipe import Rendering
from gitopsd.core.errors import BuildError, ProgramError
from gitopsd.core.limits import MAX_FILE_BYTES
from gitopsd.core.masking import MASK, Mask
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.yaml.reader import YamlError, decode_text

_HOW_TO_GET = "install it from https://github.com/getsops/sops/releases"
_NO_KEY = 128
"""The exit status with which sops says that no key fits."""
_EDITED = (24, 25, 51, 52)
"""The exit statuses that a file gives which was edited after it was encrypted."""
_AGENT_TIMEOUT = 10
_agent_lock = threading.Lock()
"""Serialises the runs that may start gpg's agent, so that none stops an agent that another is using."""

_OWN_VARIABLES = re.compile(
    r"HOME|PATH|XDG_CONFIG_HOME|GNUPGHOME|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy)"
    r"|SOPS_(AGE_(SSH_PRIVATE_)?KEY(_FILE|_CMD)?|GPG_EXEC|GCP_KMS_(CLIENT_TYPE|ENDPOINT|UNIVERSE_DOMAIN))"
    r"|SOPS_HC_VAULT_ALLOWLIST|(AWS|AZURE|GOOGLE|VAULT|HUAWEICLOUD_SDK)_\w+"
)
_AGE_KEY = re.compile(r"^\s*(AGE-SECRET-KEY-[A-Z0-9-]+)\s*$", re.MULTILINE)
_OPENPGP_KEY = re.compile(r"-----BEGIN PGP PRIVATE KEY BLOCK-----(.*?)-----END PGP PRIVATE KEY BLOCK-----", re.DOTALL)
# These fields of a file's metadata send sops to no server. The dotenv and INI spellings are included.
_LOCAL_FIELD = re.compile(
    r"(key_groups__list_\d+__map_)?(age|pgp)(__list_\w+)?|key_groups|shamir_threshold|lastmodified|version"
    r"|mac(_only_encrypted)?|(un)?encrypted_(suffix|regex|comment_regex)"
)


def run_sops(title: str, ciphertext: bytes, form: str, rendering: Rendering) -> bytes:
    """Returns the plain text, or raises BuildError. `title` names the file and the object for messages."""
    if rendering.app.spec.decryption is None:
        raise BuildError(f"{title} is encrypted with SOPS, and the App has no `decryption`")
    failure, secret = f"{title} cannot be decrypted", key_secret(rendering)
    try:
        program = str(Path(process.find_program("sops", _HOW_TO_GET, rendering.budget.seconds_left("sops"))).absolute())
        with tempfile.TemporaryDirectory(prefix="gitopsd-sops-") as home, contextlib.ExitStack() as stack:
            env = _secret_environment(secret, rendering, Path(home)) if secret else _own_environment()
            if not secret and b"BEGIN PGP MESSAGE" in ciphertext:
                stack.enter_context(_leaving_no_agent(env))
            finished = run_program(
                [program, "--config", os.devnull, "decrypt", "--input-type", form, "--output-type", form, "/dev/stdin"],
                title,
                rendering.budget,
                env=env | {"TMPDIR": home},
                stdin=ciphertext,
                max_output=MAX_FILE_BYTES,
            )
    except (BuildError, ProgramError) as error:
        raise BuildError(f"{failure}: {error.message}", reason=error.reason) from None
    except OSError as error:
        raise BuildError(f"{failure}: cannot write temporary files: {error.strerror}") from None
    if finished.status == 0:
        return finished.stdout
    # Once sops has the data key, its messages can quote values, or a hash of them.
    if finished.status in _EDITED:
        raise BuildError(f"{failure}: it does not match its checksum; was it edited without sops?")
    if finished.status != _NO_KEY:
        raise BuildError(f"{failure}: sops cannot read it (status {finished.status}); try `sops decrypt` on the file")
    if secret:
        raise BuildError(f"{failure}: no key in the Secret {rendering.app.key.namespace}/{secret} fits")
    raise BuildError(f"{failure} with gitopsd's own identity: {_without_credentials(finished.stderr, env)}")


def _without_credentials(stderr: str, env: Mapping[str, str]) -> str:
    stderr = " ".join(re.sub(r"\n\s*\| ", " ", stderr.partition("Recovery failed")[0]).split())
    credentials = [value for name, value in env.items() if re.search(r"(KEY|TOKEN|SECRET|PASSWORD|IALS|_SK)$", name)]
    return Mask(secrets=credentials).message(re.sub(r"AGE-SECRET-KEY-\S+", MASK, stderr, flags=re.IGNORECASE))


@contextlib.contextmanager
def _leaving_no_agent(env: Mapping[str, str]) -> Iterator[None]:
    """Stops gpg's agent afterwards, since it leaves our process group. One that ran before is left alone."""
    program = shutil.which("gpg-connect-agent")
    if program is None:
        yield
        return

    def tell(command: str) -> bytes:
        argv = [program, "--no-autostart", command, "/bye"]
        return process.run(argv, env=env, timeout=_AGENT_TIMEOUT, max_output=4096).stdout

    with _agent_lock:
        was_running = tell("GETINFO pid").startswith(b"D ")
        try:
            yield
        finally:
            if not was_running:
                tell("KILLAGENT")


def key_secret(rendering: Rendering) -> str | None:
    """Returns the name of the App's Secret with the keys, or None if it names none."""
    decryption = rendering.app.spec.decryption
    return decryption.secret_ref.name if decryption and decryption.secret_ref else None


def _own_environment() -> dict[str, str]:
    """Returns those of our own variables through which sops finds gitopsd's identity."""
    return {name: value for name, value in os.environ.items() if _OWN_VARIABLES.fullmatch(name)}


def _secret_environment(name: str, rendering: Rendering, home: Path) -> dict[str, str]:
    """Returns an environment that holds only the Secret's keys. sops reads a `secring.gpg` by itself, so OpenPGP needs
    neither gpg nor its agent.
    """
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
    """Removes a document's cloud keys, which sops would otherwise try with the identity of our node or Pod."""
    return document | {"sops": _local(document["sops"])}


def _local(metadata: Any) -> Any:
    if not isinstance(metadata, dict):
        return metadata
    kept = {key: value for key, value in metadata.items() if not value or _LOCAL_FIELD.fullmatch(key)}
    if isinstance(kept.get("key_groups"), list):
        kept["key_groups"] = [_local(group) for group in kept["key_groups"]]
    return kept


def lines_without_cloud_keys(lines: list[str], form: str) -> list[str]:
    """Does the same as `without_cloud_keys`, for a dotenv or INI file."""
    kept, in_section = [], False
    for line in lines:
        name = line.partition("=")[0].strip()
        is_metadata = in_section or (form == "dotenv" and name.startswith("sops_"))
        if form == "ini" and name.startswith("["):
            in_section = re.match(r"\[\s*sops\s*\]", name, re.IGNORECASE) is not None
            is_metadata = False
        # Keys are nested fields, which the flat formats spell with two underscores.
        if not (is_metadata and "__" in line) or _LOCAL_FIELD.fullmatch(name.removeprefix("sops_")):
            kept.append(line)
    return kept
