"""Where one contender works: an empty cluster, a Git repository, and a home apart from the user's."""

import contextlib
import os
import site
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import workload
from bench.cluster import Cluster
from bench.errors import BenchError
from bench.link import Link
from bench.model import Options
from gitopsd import process
from gitopsd.sandbox import tools
from gitopsd.sandbox.cluster import Sandbox
from gitopsd.sandbox.credentials import write_kubeconfig

_INHERITED = ("PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR", "LANG", "LC_ALL")


@contextlib.contextmanager
def opened(name: str, options: Options) -> Iterator["Workplace"]:
    with Sandbox(controller_manager=False, kubelet=False) as sandbox, contextlib.ExitStack() as cleanup:
        yield Workplace(name, options, sandbox, cleanup)


class Workplace:
    def __init__(self, name: str, options: Options, sandbox: Sandbox, cleanup: contextlib.ExitStack) -> None:
        self.name, self.options, self.sandbox, self.cleanup = name, options, sandbox, cleanup
        self.apps = workload.app_names(options.objects)
        self.patience = 60 + options.objects / 5
        self.cluster = Cluster(sandbox.client, self.apps)
        self.home = sandbox.directory / "bench"
        self.repository = self.home / "repository"
        self.repository.mkdir(parents=True)
        (self.home / "bin").mkdir()
        self.environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "PATH": os.pathsep.join([str(self.home / "bin"), *os.get_exec_path()]),
            "HOME": str(self.home),
            "KUBECONFIG": str(sandbox.kubeconfig),
            "PYTHONUSERBASE": site.getuserbase(),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self._git("init", "--initial-branch=main")

    def install(self, program: str) -> None:
        (self.home / "bin" / program).symlink_to(tools.ensure([program])[program])

    def kubeconfig_through(self, link: Link) -> Path:
        path, sandbox = self.home / "link.kubeconfig", self.sandbox
        return write_kubeconfig(path, url=link.url, ca_file=sandbox.ca_file, token=sandbox.token)

    def run(self, argv: Sequence[str], *, any_status: bool = False) -> process.Finished:
        finished = process.run(argv, env=self.environment, timeout=self.patience, max_output=1 << 30)
        if finished.status != 0 and not any_status:
            raise BenchError(f"{Path(argv[0]).name} exited with status {finished.status}: {last_words(finished)}")
        return finished

    def write(self, files: workload.Files) -> None:
        for path, text in files.items():
            (self.repository / path).parent.mkdir(parents=True, exist_ok=True)
            (self.repository / path).write_text(text)

    def commit(self, files: workload.Files) -> str:
        self.write(files)
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message", "Change files")
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments: str) -> str:
        # Housekeeping in the background would compete with what is being timed.
        settings = ["user.name=bench", "user.email=bench@example.com", "gc.auto=0", "maintenance.auto=false"]
        flags = [part for setting in settings for part in ("-c", setting)]
        return self.run(["git", "-C", str(self.repository), *flags, *arguments]).stdout.decode().strip()


def last_words(finished: process.Finished) -> str:
    return f"{finished.stdout.decode(errors='replace')[-500:]}\n{finished.stderr[-1500:]}".strip()
