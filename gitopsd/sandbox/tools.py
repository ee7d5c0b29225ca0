"""Finds the programs that the sandbox and the tests run, and installs the missing ones from conda-forge."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from gitopsd import process
from gitopsd.core.errors import ProgramError
from gitopsd.sandbox.errors import SandboxError

DEFAULT_KUBERNETES = "1.34"
_INSTALL_TIMEOUT = 900

Version = tuple[int, ...]


@dataclass(frozen=True)
class Tool:
    """A program's conda-forge package, and the versions that will do: from `oldest` up to but excluding `below`."""

    package: str
    oldest: Version
    below: Version
    version_arguments: tuple[str, ...] = ("--version",)

    @property
    def versions(self) -> str:
        return f">={_dotted(self.oldest)},<{_dotted(self.below)}"


def kubernetes_version() -> tuple[int, int]:
    text = os.environ.get("GITOPSD_SANDBOX_KUBERNETES", "").strip() or DEFAULT_KUBERNETES
    match = re.fullmatch(r"v?1\.([0-9]{1,3})", text)
    if match is None:
        raise SandboxError(f"GITOPSD_SANDBOX_KUBERNETES is {text!r}; give a minor version such as {DEFAULT_KUBERNETES}")
    return 1, int(match[1])


def cache_directory() -> Path:
    chosen = os.environ.get("GITOPSD_SANDBOX_TOOLS")
    return Path(chosen).absolute() if chosen else platformdirs.user_cache_path("gitopsd") / "tools"


def known_tools() -> dict[str, Tool]:
    major, minor = kubernetes_version()
    this_minor = (major, minor), (major, minor + 1)
    return {
        "etcd": Tool("etcd", (3, 4, 13), (3, 7)),
        "kube-apiserver": Tool("kubernetes-server", *this_minor),
        "kube-controller-manager": Tool("kubernetes-server", *this_minor),
        "kubectl": Tool("kubernetes-client", *this_minor, ("version", "--client")),
        "kustomize": Tool("kustomize", (5, 7), (6,), ("version",)),
        "helm": Tool("kubernetes-helm", (4, 0), (5,), ("version", "--short")),
        "sops": Tool("go-sops", (3, 10), (4,), ("--disable-version-check", "--version")),
        "age": Tool("age", (1, 2), (2,)),
        "age-keygen": Tool("age", (1, 2), (2,)),
        "flux": Tool("flux", (2, 7), (3,)),
        "cosign": Tool("cosign", (3, 0, 4), (4,), ("version",)),
        "prometheus": Tool("prometheus", (2, 34), (4,)),
        **dict.fromkeys(("gpg", "gpgv", "gpgconf"), Tool("gnupg", (2, 2), (3,))),
        # These have no common way to print a version, so the machine's own copies are never used.
        "minio": Tool("minio-server", (2025, 1), (2027,), ()),
        **dict.fromkeys(("ssh", "sshd", "ssh-keygen"), Tool("openssh", (9, 0), (11,), ())),
    }


def ensure(names: Iterable[str]) -> dict[str, Path]:
    """Returns each program's path, and installs it in the cache if need be.

    A program in KUBEBUILDER_ASSETS or on PATH is preferred, if its version fits.
    """
    known, wanted = known_tools(), list(names)
    for name in wanted:
        if name not in known:
            raise SandboxError(f"the sandbox does not know the program {name!r}; it knows {', '.join(known)}")
    return {name: _on_this_machine(name, known[name]) or _from_cache(name, known[name]) for name in wanted}


def _on_this_machine(name: str, tool: Tool) -> Path | None:
    if not tool.version_arguments:
        return None
    directories = [os.environ.get("KUBEBUILDER_ASSETS", ""), *os.get_exec_path()]
    found = (shutil.which(name, path=directory) for directory in directories if directory)
    for program in dict.fromkeys(Path(path).absolute() for path in found if path):
        version = _version_of(program, tool)
        if version is not None and tool.oldest <= version < tool.below:
            return program
    return None


def _version_of(program: Path, tool: Tool) -> Version | None:
    # An empty home keeps the program away from the user's clusters, and rules out shims that need the real one.
    with tempfile.TemporaryDirectory() as home:
        try:
            finished = process.run(
                [str(program), *tool.version_arguments],
                env={"HOME": home, "PATH": os.defpath},
                timeout=20,
                max_output=1 << 16,
            )
        except ProgramError:
            return None
    match = re.search(r"(\d+)\.(\d+)\.(\d+)(\S*)", finished.stdout.decode(errors="replace") or finished.stderr)
    # Google Cloud's kubectl is a dispatcher: the version that it prints is not the one that it will run.
    if finished.status != 0 or match is None or "dispatcher" in match[4]:
        return None
    return int(match[1]), int(match[2]), int(match[3])


def _from_cache(name: str, tool: Tool) -> Path:
    cache = cache_directory()
    prefix = cache / f"{tool.package}-{_dotted(tool.oldest)}-{_dotted(tool.below)}"
    program, complete = prefix / "bin" / name, prefix / ".complete"
    if complete.exists() and program.exists():
        return program
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (complete.exists() and program.exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                _install(name, tool, prefix)
                complete.touch()
    except OSError as error:
        raise SandboxError(
            f"cannot install {name} in {cache}: {error.strerror}; GITOPSD_SANDBOX_TOOLS names another directory"
        ) from None
    return program


def _install(name: str, tool: Tool, prefix: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        message = f"the sandbox needs the Python module {error.name}; install gitopsd with its [demo] extra"
        raise SandboxError(message) from None

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{tool.package} {tool.versions}"],
            gateway=rattler.Gateway(cache_dir=prefix.parent / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=sys.stderr.isatty())

    print(f"Installing {tool.package} {tool.versions} from conda-forge (first use only)", file=sys.stderr, flush=True)
    started = time.monotonic()
    advice = f"put {name} {tool.versions} on PATH instead"
    try:
        asyncio.run(asyncio.wait_for(solve_and_install(), _INSTALL_TIMEOUT))
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise SandboxError(
            f"cannot install {tool.package} from conda-forge for {rattler.Subdir.current()} ({cause}); {advice}"
        ) from None
    if not (prefix / "bin" / name).exists():
        raise SandboxError(f"conda-forge's {tool.package} has no {name} for {rattler.Subdir.current()}; {advice}")
    print(f"Installed {tool.package} in {time.monotonic() - started:.1f}s", file=sys.stderr, flush=True)


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
