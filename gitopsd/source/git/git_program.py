"""Starting git: no prompts, no detached helpers, and a deadline on everything."""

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
# Set when we run from a Git hook or under tracing. They would point git at another repository, or print credentials.
_FOREIGN = re.compile(
    r"GIT_(WORK_TREE|COMMON_DIR|INDEX_FILE|(ALTERNATE_)?OBJECT_DIRECTOR.*|NAMESPACE|QUARANTINE_PATH|SHALLOW_FILE"
    r"|GRAFT_FILE|DEFAULT_HASH|TRACE.*|CURL_VERBOSE)"
)
# How to run programs and reach a server, but nothing that says who we are.
_IMPERSONAL = re.compile(
    r"PATH|LD_LIBRARY_PATH|LANG|LC_\w+|TMPDIR|GIT_(EXEC_PATH|SSL_CAINFO|SSL_CAPATH)|SSL_CERT_(FILE|DIR)"
    r"|(?i:(https?|all|no)_proxy)"
)
_NOBODY = {
    "HOME": os.devnull,
    "KRB5CCNAME": f"FILE:{os.devnull}",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "http:https:ssh",
    "GIT_SSH_COMMAND": "false",
}


@dataclass(frozen=True)
class RemoteAccess:
    """How to reach a remote. All of it travels in the environment, which other users cannot read as they can argv."""

    settings: Sequence[tuple[str, str]] = field(default=(), repr=False)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)
    """Masked in whatever git prints."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Contents, by the variable that is to hold the file's path."""
    when_refused: str = ""
    """Said in place of git's complaint that it cannot prompt."""
    when_redirected: "RemoteAccess | None" = None
    """For an access that follows no redirect, one that may."""
    is_isolated: bool = False
    """Nothing of the user that we run as is used: no configuration, helper, netrc, key or agent."""


NO_ACCESS = RemoteAccess()


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def left(self, waiting_for: str = "git") -> float:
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
        return (
            re.search(r"could not read (Username|Password)|Authentication failed|error: 40[13]", self.stderr)
            is not None
        )


def run(
    git_dir: Path | None,
    arguments: Sequence[str],
    deadline: Deadline,
    access: RemoteAccess = NO_ACCESS,
    settings: Sequence[tuple[str, str]] = (),
    stdin: bytes = b"",
) -> bytes:
    try:
        with contextlib.ExitStack() as files:
            paths = {name: files.enter_context(memory_file(content)) for name, content in access.files.items()}
            with_paths = replace(access, environment={**access.environment, **paths})
            return _run(git_dir, arguments, deadline, with_paths, settings, stdin)
    except GitFailedError as error:
        if access.when_refused and error.is_refusal:
            raise GitFailedError(f"{access.when_refused} ({_refusal(error)})", error.status, error.stderr) from None
        if not re.search(r"returned error: 30[1278]", error.stderr):
            raise
        if access.when_redirected is None:
            message = f"{error.message}; credentials follow no redirect, so set `url` to the repository's own address"
            raise GitFailedError(message, error.status, error.stderr) from None
    return run(git_dir, arguments, deadline, access.when_redirected, settings, stdin)


def _refusal(error: GitFailedError) -> str:
    return error.message if "error: 403" in error.stderr else "HTTP 401"


def _run(
    git_dir: Path | None,
    arguments: Sequence[str],
    deadline: Deadline,
    access: RemoteAccess,
    settings: Sequence[tuple[str, str]],
    stdin: bytes,
) -> bytes:
    name = f"git {arguments[0]}"
    timeout = deadline.left(name)
    child = start(git_dir, arguments, access, settings)
    try:
        finished = process.finish(child, name, timeout=timeout, max_output=_MAX_OUTPUT, stdin=stdin)
    except ProgramError as error:
        raise (deadline.missed(name) if error.reason is Reason.TIMEOUT else SourceError(error.message)) from None
    finally:
        _reap_group(child)
    if finished.status != 0:
        stderr = finished.stderr
        for secret in sorted(filter(None, access.secrets), key=len, reverse=True):
            stderr = stderr.replace(secret, "***")
        raise GitFailedError(cause(stderr) or f"{name} ended with status {finished.status}", finished.status, stderr)
    return finished.stdout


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
    # Naming no repository outright keeps git from adopting the one around our working directory.
    environment = _ENVIRONMENT | (_NOBODY if access.is_isolated else {})
    environment |= {**access.environment, "GIT_DIR": str(git_dir or os.devnull)}
    environment |= _as_variables([*_SETTINGS, *settings, *access.settings], inherits=not access.is_isolated)
    # GitPython can add to our environment, but not take from it.
    if access.is_isolated:
        unwanted = [name for name in os.environ if name not in environment and not _IMPERSONAL.fullmatch(name)]
    else:
        unwanted = [name for name in os.environ if _FOREIGN.fullmatch(name)]
    unset = [word for name in unwanted for word in ("-u", name)]
    command = [*(["env", *unset] if unset else []), program, *arguments]
    try:
        import git  # Here, because importing it runs git, and fails without it.
    except ImportError:
        raise SourceError(f"{program} does not work as git", reason=Reason.PROGRAM_MISSING) from None
    try:
        handle = git.Git("/").execute(command, as_process=True, istream=_PIPE, env=environment, start_new_session=True)
    except (OSError, git.GitCommandNotFound) as error:
        raise SourceError(f"cannot start git: {cause(str(error))}") from None
    # Taken from its wrapper, which would otherwise end the child when it is collected.
    child, handle.proc = handle.proc, None
    assert child is not None
    return child


def cause(stderr: str) -> str:
    """git's explanation as one printable line, less its general advice."""
    lines: list[str] = []
    for line in stderr.splitlines():
        line = re.sub(r"^(fatal|error): ", "", "".join(filter(str.isprintable, line)).strip())
        if (
            line
            and line not in lines
            and not line.startswith(("hint:", "@@@", "Please make sure", "and the repository"))
        ):
            lines.append(line)
    text = "; ".join(line.rstrip(".") for line in lines)
    return text if len(text) <= _MAX_CAUSE else f"{text[: _MAX_CAUSE // 2]} ... {text[-_MAX_CAUSE // 2 :]}"


def _as_variables(settings: Sequence[tuple[str, str]], *, inherits: bool) -> dict[str, str]:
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
