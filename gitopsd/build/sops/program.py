"""Runs sops. Ciphertext and plain text pass through pipes only."""

import contextlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from gitopsd import process
from gitopsd.build.recipe import Rendering
from gitopsd.build.sops import keys
from gitopsd.core.errors import BuildError, ProgramError
from gitopsd.core.limits import MAX_FILE_BYTES
from gitopsd.core.masking import MASK, Mask

_HOW_TO_GET = "install it from https://github.com/getsops/sops/releases"
_NO_KEY = 128
_EDITED = (24, 25, 51, 52)
_AGENT_TIMEOUT = 10
_agent_lock = threading.Lock()


def run_sops(subject: str, ciphertext: bytes, form: str, rendering: Rendering) -> bytes:
    """`subject` names the file and the object."""
    if rendering.app.spec.decryption is None:
        raise BuildError(f"{subject} is encrypted with SOPS, and the App has no `decryption`")
    failure, secret = f"{subject} cannot be decrypted", keys.from_secret(rendering)
    try:
        program = str(Path(process.find_program("sops", _HOW_TO_GET)).absolute())
        with tempfile.TemporaryDirectory(prefix="gitopsd-sops-") as home, contextlib.ExitStack() as stack:
            env = keys.secret_environment(secret, rendering, Path(home)) if secret else keys.own_environment()
            if not secret and b"BEGIN PGP MESSAGE" in ciphertext:
                stack.enter_context(_leaving_no_agent(env))
            finished = process.run(
                [program, "--config", os.devnull, "decrypt", "--input-type", form, "--output-type", form, "/dev/stdin"],
                env=env | {"TMPDIR": home},
                stdin=ciphertext,
                timeout=rendering.budget.seconds_left("sops"),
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


def _without_credentials(said: str, env: Mapping[str, str]) -> str:
    said = " ".join(re.sub(r"\n\s*\| ", " ", said.partition("Recovery failed")[0]).split())
    credentials = [value for name, value in env.items() if re.search(r"(KEY|TOKEN|SECRET|PASSWORD|IALS|_SK)$", name)]
    return Mask(secrets=credentials).message(re.sub(r"AGE-SECRET-KEY-\S+", MASK, said, flags=re.IGNORECASE))


@contextlib.contextmanager
def _leaving_no_agent(env: Mapping[str, str]) -> Iterator[None]:
    """gpg starts an agent that leaves our process group. One that was running before is someone else's."""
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
