"""Runs sops, with either the keys in the App's Secret or gitopsd's own identity, and never both.

Ciphertext and plain text go through pipes, and never to disk.
"""

import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from gitopsd import process
from gitopsd.build.programs import run_program
from gitopsd.build.recipe import Rendering
from gitopsd.build.sops.keys import key_secret, secret_environment
from gitopsd.core.errors import BuildError, ProgramError
from gitopsd.core.limits import MAX_FILE_BYTES
from gitopsd.core.masking import MASK, Mask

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


def run_sops(title: str, ciphertext: bytes, form: str, rendering: Rendering) -> bytes:
    """Returns the plain text, or raises BuildError. `title` names the file and the object for messages."""
    if rendering.app.spec.decryption is None:
        raise BuildError(f"{title} is encrypted with SOPS, and the App has no `decryption`")
    failure, secret = f"{title} cannot be decrypted", key_secret(rendering)
    # One that impersonates nobody has all of our rights, and so could have our keys anyway.
    if secret is None and rendering.app.provenance.is_flux and rendering.app.access.account:
        why = "gitopsd's own keys are not for a resource that impersonates an account"
        raise BuildError(f"{failure}: `decryption` needs a secretRef, since {why}")
    # Flux checks no checksum, since kustomize has edited the object by the time that it is decrypted.
    options = ["--ignore-mac"] if rendering.app.spec.dialect == "flux" else []
    options += ["--input-type", form, "--output-type", form]
    try:
        program = str(Path(process.find_program("sops", _HOW_TO_GET, rendering.budget.seconds_left("sops"))).absolute())
        with tempfile.TemporaryDirectory(prefix="gitopsd-sops-") as home, contextlib.ExitStack() as stack:
            env = secret_environment(secret, rendering, Path(home)) if secret else _own_environment()
            if not secret and b"BEGIN PGP MESSAGE" in ciphertext:
                stack.enter_context(_leaving_no_agent(env))
            finished = run_program(
                [program, "--config", os.devnull, "decrypt", *options, "/dev/stdin"],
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
        raise BuildError(f"{failure}: no key in the Secret {secret} fits")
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


def _own_environment() -> dict[str, str]:
    """Returns those of our own variables through which sops finds gitopsd's identity."""
    return {name: value for name, value in os.environ.items() if _OWN_VARIABLES.fullmatch(name)}
