"""Starts git so that it never prompts, leaves no helper running, and ends by a deadline."""

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gitopsd import process
from gitopsd.core.errors import ProgramError, SourceError
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.duration import format_duration
from gitopsd.source.memory_files import memory_file

_MAX_OUTPUT = 128 << 20
_MAX_CAUSE = 500
_ADVICE = ("hint:", "@@@", "Please make sure", "and the repository")
_REFUSAL = re.compile(r"could not read (Username|Password)|Authentication failed|error: 40[13]")
_PIPE = -1  # Popen's request for a pipe, which GitPython passes on.
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_ALLOW_PROTOCOL": "http:https:ssh:file",
    "GIT_NO_REPLACE_OBJECTS": "1",
}
_SETTINGS = (
    ("core.hooksPath", os.devnull),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
)
# These variables are set when we run from a Git hook or under tracing. They would point git at another repository,
# or make it print credentials.
_FOREIGN = re.compile(
    r"GIT_(WORK_TREE|COMMON_DIR|INDEX_FILE|(ALTERNATE_)?OBJECT_DIRECTOR.*|NAMESPACE|QUARANTINE_PATH|SHALLOW_FILE"
    r"|GRAFT_FILE|DEFAULT_HASH|TRACE.*|CURL_VERBOSE)"
)
# An isolated git inherits only these, which say how to run programs and reach a server but not who we are.
_IMPERSONAL = re.compile(
    r"PATH|LD_LIBRARY_PATH|LANG|LC_\w+|TMPDIR|GIT_(EXEC_PATH|SSL_CAINFO|SSL_CAPATH)|SSL_CERT_(FILE|DIR)"
    r"|(?i:(https?|all|no)_proxy)"
)
_ISOLATED_ENVIRONMENT = {
    "HOME": os.devnull,
    "KRB5CCNAME": f"FILE:{os.devnull}",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "http:https:ssh",
    "GIT_SSH_COMMAND": "false",
}


@dataclass(frozen=True)
class RemoteAccess:
    """Tells git how to reach a remote. It all travels in the environment, since other users can read argv."""

    settings: Sequence[tuple[str, str]] = field(default=(), repr=False)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)
    """These texts are masked in git's error output."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Maps an environment variable to the content of the file whose path it will hold."""
    when_refused: str = ""
    """The error to give if the remote refuses us, in place of git's complaint that it cannot prompt."""
    when_redirected: "RemoteAccess | None" = None
    """The access to try next if this one follows no redirect and the remote answers with one."""
    is_isolated: bool = False
    """If set, git uses nothing of the user that we run as: no configuration, helper, netrc, key or agent."""


NO_ACCESS = RemoteAccess()


class Deadline:
    """The time that is left for one operation on a Source, across all of its steps."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def left(self, waiting_for: str = "git") -> float:
        """Returns the seconds that are left, or raises a SourceError that names what we were waiting for."""
        left = self._end - time.monotonic()
        if left <= 0:
            raise self.missed(waiting_for)
        return left

    def missed(self, waiting_for: str) -> SourceError:
        return SourceError(f"timed out after {format_duration(self._seconds)} waiting for {waiting_for}")


class GitFailedError(SourceError):
    """git ran to its end and reported a failure."""

    def __init__(self, message: str, status: int, stderr: str) -> None:
        super().__init__(message)
        self.status = status
        self.stderr = stderr

    @property
    def is_refusal(self) -> bool:
        """Whether the remote refused our credentials, or asked for some that we do not have."""
        return bool(_REFUSAL.search(self.stderr))


def run(
    git_dir: Path | None,
    arguments: Sequence[str],
    deadline: Deadline,
    access: RemoteAccess = NO_ACCESS,
    settings: Sequence[tuple[str, str]] = (),
    stdin: bytes = b"",
) -> bytes:
    """Runs git to its end and returns its output. `git_dir` is None for a command that needs no repository."""
    name = f"git {arguments[0]}"
    timeout = deadline.left(name)
    with contextlib.ExitStack() as cleanup:
        paths = {variable: cleanup.enter_context(memory_file(content)) for variable, content in access.files.items()}
        child = start(git_dir, arguments, replace(access, environment={**access.environment, **paths}), settings)
        cleanup.callback(_reap_group, child)
        try:
            finished = process.finish(child, name, timeout=timeout, max_output=_MAX_OUTPUT, stdin=stdin)
        except ProgramError as error:
            if error.reason is Reason.TIMEOUT:
                raise deadline.missed(name) from None
            raise SourceError(error.message) from None
    if finished.status == 0:
        return finished.stdout

    status, stderr = finished.status, finished.stderr
    for secret in sorted(filter(None, access.secrets), key=len, reverse=True):
        stderr = stderr.replace(secret, "***")
    message = cause(stderr) or f"{name} ended with status {status}"
    if access.when_refused and _REFUSAL.search(stderr):
        detail = message if "error: 403" in stderr else "HTTP 401"
        raise GitFailedError(f"{access.when_refused} ({detail})", status, stderr)
    if not re.search(r"returned error: 30[1278]", stderr):
        raise GitFailedError(message, status, stderr)
    if access.when_redirected is None:
        message += "; credentials follow no redirect, so set `url` to the repository's own address"
        raise GitFailedError(message, status, stderr)
    return run(git_dir, arguments, deadline, access.when_redirected, settings, stdin)


def start(
    git_dir: Path | None,
    arguments: Sequence[str],
    access: RemoteAccess = NO_ACCESS,
    settings: Sequence[tuple[str, str]] = (),
) -> process.Child:
    """Starts git as the leader of a new session, where nothing can reach a terminal. The caller must reap it."""
    try:
        program = process.find_program("git", "install Git 2.32 or later")
    except ProgramError as error:
        raise SourceError(error.message, reason=error.reason) from None
    # GIT_DIR is always set, or git would adopt a repository around its working directory.
    environment = _ENVIRONMENT | (_ISOLATED_ENVIRONMENT if access.is_isolated else {})
    environment |= {**access.environment, "GIT_DIR": str(git_dir or os.devnull)}
    environment |= _as_variables([*_SETTINGS, *settings, *access.settings], inherits=not access.is_isolated)
    # GitPython can add to our environment, but not take from it.
    if access.is_isolated:
        unwanted = [name for name in os.environ if name not in environment and not _IMPERSONAL.fullmatch(name)]
    else:
        unwanted = [name for name in os.environ if _FOREIGN.fullmatch(name)]
    unset = [word for name in unwanted for word in ("-u", name)]
    command = ["env", *unset, program, *arguments] if unset else [program, *arguments]
    try:
        import git  # Importing GitPython runs git and fails without it, so it cannot be done at the top.
    except ImportError:
        raise SourceError(f"{program} does not work as git", reason=Reason.PROGRAM_MISSING) from None
    try:
        handle = git.Git("/").execute(command, as_process=True, istream=_PIPE, env=environment, start_new_session=True)
    except (OSError, git.GitCommandNotFound) as error:
        raise SourceError(f"cannot start git: {cause(str(error))}") from None
    # The child is taken out of GitPython's wrapper, which would end it on being garbage collected.
    child, handle.proc = handle.proc, None
    assert child is not None
    return child


def cause(stderr: str) -> str:
    """Condenses git's error output to one printable line, without its general advice."""
    lines: list[str] = []
    for line in stderr.splitlines():
        line = re.sub(r"^(fatal|error): ", "", "".join(filter(str.isprintable, line)).strip())
        if line and line not in lines and not line.startswith(_ADVICE):
            lines.append(line)
    text = "; ".join(line.rstrip(".") for line in lines)
    return text if len(text) <= _MAX_CAUSE else f"{text[: _MAX_CAUSE // 2]} ... {text[-_MAX_CAUSE // 2 :]}"


def _as_variables(settings: Sequence[tuple[str, str]], *, inherits: bool) -> dict[str, str]:
    """Encodes settings as GIT_CONFIG_* variables. With `inherits`, they follow those in our own environment."""
    inherited = os.environ.get("GIT_CONFIG_COUNT", "")
    first = int(inherited) if inherits and inherited.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables


def _reap_group(child: process.Child) -> None:
    """As PID 1 we inherit the helpers of a killed git, and nobody else will wait for them."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-child.pid, 0)
