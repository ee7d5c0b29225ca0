"""The bare repository on disk: locking, fetching into it, keeping it small, and noticing damage.

After each write, a seal records the size of every file that matters. A cache that matches its seal is trusted with no
further check. Any other is given to `git fsck`, and rebuilt if that fails.
"""

import contextlib
import fcntl
import os
import re
import shutil
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import structlog

from gitopsd.core.errors import SourceError
from gitopsd.source.git import git_program
from gitopsd.source.git.git_program import Deadline, GitFailedError
from gitopsd.source.git.remote import Remote

MAX_PACKS = 40
UNUSED_SECONDS = 7 * 24 * 3600
COLLECT_SECONDS = 7 * 24 * 3600
_LOCK_POLL_SECONDS = 0.02
_SETTINGS = (
    # A pack appears whole or not at all, so a commit that is present has all its files and history.
    ("fetch.unpackLimit", "1"),
    ("fetch.writeCommitGraph", "false"),
    # The reflog keeps a commit for 30 days after a force-push drops it.
    ("core.logAllRefUpdates", "always"),
    ("gc.reflogExpire", "30.days"),
    ("gc.reflogExpireUnreachable", "30.days"),
    ("user.name", "gitopsd"),
    ("user.email", "gitopsd@localhost"),
)
_FETCH = ("fetch", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow", "--prune")
_LEFTOVERS = ("*.lock", "*.new", "refs/**/*.lock", "logs/**/*.lock", "objects/info/*.lock", "reftable/*.lock")
_SIGNS_OF_DAMAGE = re.compile(
    r"bad (object|config|tree)|corrupt|inflate|broken (ref|link)|not a git repository|did not send all|packed-refs"
    r"|(unable to|cannot|could not) (read|lock|resolve|update|unpack)(?! (from remote|username|password|host|proxy))"
    r"|unresolved delta|packfile|index file",
    re.IGNORECASE,
)

_in_use: "weakref.WeakSet[Cache]" = weakref.WeakSet()
_in_use_lock = threading.Lock()

log = structlog.get_logger()


def delete_unused(cache_dir: Path) -> None:
    """Deletes the caches that nothing in this process holds, and that no process has written for a week."""
    with _in_use_lock:
        held = {cache.path for cache in _in_use}
    for path in set((cache_dir.absolute() / "git").glob("*.git")) - held:
        with contextlib.suppress(OSError, SourceError), Cache(path).locked(Deadline(0)):
            # Each write replaces the seal, and so touches the directory.
            if time.time() - path.stat().st_mtime > UNUSED_SECONDS:
                Cache(path).distrust()
                shutil.rmtree(path)
                path.with_suffix(".lock").unlink()
                log.info("deleted an unused Git cache", cache=str(path))


class Cache:
    """One bare repository. Several Sources, threads and processes may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._seal_file = path / "gitopsd-seal"
        with _in_use_lock:
            _in_use.add(self)

    def seal(self) -> str | None:
        """Returns a value that changes with every write, or None if the cache is not as its last writer left it."""
        try:
            seal = self._seal_file.read_text(errors="replace")
            return seal if seal.partition("\n")[2] == self._listing() else None
        except OSError:
            return None

    def distrust(self) -> None:
        """Removes the seal, so that the next fetch checks the cache, in whichever process that happens."""
        with contextlib.suppress(OSError):
            self._seal_file.unlink()

    @contextlib.contextmanager
    def locked(self, deadline: Deadline) -> Iterator[None]:
        """Excludes other threads and processes. `prepare`, `fetch` and `point` need it; reading objects does not."""
        lock_path = self.path.with_suffix(".lock")
        while True:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(lock_path, "ab") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    # A lock on a file that was deleted meanwhile excludes nobody.
                    held = os.path.samestat(os.fstat(lock.fileno()), lock_path.stat())
                except (BlockingIOError, FileNotFoundError):
                    held = False
                if held:
                    yield
                    return
            time.sleep(min(_LOCK_POLL_SECONDS, deadline.left("another fetch of this repository")))

    def prepare(self, hash_length: int, deadline: Deadline) -> None:
        """Makes sure that there is a sound repository, replacing a damaged one with an empty one."""
        if self.seal() is not None:
            return
        if not self._passes_check(deadline):
            if self.path.is_dir() and not self.path.is_symlink():
                shutil.rmtree(self.path)
            else:
                self.path.unlink(missing_ok=True)
            object_format = "sha256" if hash_length == 64 else "sha1"
            self._run(["init", "--bare", "--quiet", "--template=", f"--object-format={object_format}"], deadline)
        self._write_seal()

    def fetch(self, remote: Remote, refspecs: Sequence[str], deadline: Deadline) -> None:
        with self._writing():
            remote.run_git(self.path, [*_FETCH, "--", remote.url, *refspecs], deadline, _SETTINGS)

    def point(self, ref: str, commit: str, deadline: Deadline) -> None:
        """Points a ref at a commit."""
        with self._writing():
            self._run(["update-ref", ref, commit], deadline)

    def compact(self, deadline: Deadline) -> str | None:
        """Merges the packs if there are too many, as each fetch adds one. Takes the lock, and returns the seal."""
        if len(list(self.path.glob("objects/pack/*.pack"))) > MAX_PACKS:
            try:
                with self.locked(deadline):
                    self._merge_packs(deadline)
            except SourceError as error:
                log.warning("cannot compact the Git cache", cache=str(self.path), error=error.message)
        return self.seal()

    def _merge_packs(self, deadline: Deadline) -> None:
        if self.seal() is None:
            return
        collected = self.path / "gitopsd-collected"
        try:
            with self._writing():
                # Leaves the large packs alone, so it is quick however large the repository is.
                self._run(["repack", "-d", "-q", "-n", "--geometric=2", "--no-write-bitmap-index"], deadline)
                if not collected.exists() or time.time() - collected.stat().st_mtime > COLLECT_SECONDS:
                    # Recorded first, so that a gc which cannot finish in time is not tried again on every fetch.
                    collected.touch()
                    self._run(["gc", "--quiet", "--force", "--prune=now"], deadline)
        except SourceError:
            # Even when it is cut short, git leaves only whole packs, so the cache is still sound.
            if self._seal_file.exists():
                self._write_seal()
            raise

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Wraps a write. It renews the seal after a success, and removes it if git's error suggests damage."""
        self._remove_leftovers()
        try:
            yield
        except SourceError as error:
            self._remove_leftovers()
            said = error.stderr if isinstance(error, GitFailedError) else ""
            if "mismatched algorithms" in said:
                # The remote was made anew with another hash function. Without this file, the cache is rebuilt.
                (self.path / "config").unlink(missing_ok=True)
            elif _SIGNS_OF_DAMAGE.search(said):
                self.distrust()
            raise
        # A reader that met damage meanwhile has removed the seal, and its finding stands.
        if self._seal_file.exists():
            self._write_seal()

    def _remove_leftovers(self) -> None:
        """We hold the lock, so git's own locks and half-written packs belong to a git that was killed."""
        for pattern in _LEFTOVERS:
            for path in self.path.glob(pattern):
                path.unlink(missing_ok=True)
        for path in self.path.glob("objects/pack/*"):
            if path.suffix == ".keep" or path.name.startswith(("tmp_", ".tmp-")):
                path.unlink(missing_ok=True)

    def _passes_check(self, deadline: Deadline) -> bool:
        if not os.path.lexists(self.path):
            return False
        allowed = deadline.left() / 2
        try:
            self._remove_leftovers()
            self._listing()  # Fails on a missing configuration, which fsck accepts.
            # Half of the time is kept for the download that follows a check which fails or takes too long.
            self._run(["fsck", "--no-dangling", "--no-progress"], Deadline(allowed))
        except (OSError, SourceError) as error:
            log.warning("rebuilding the Git cache", cache=str(self.path), error=str(error))
            return False
        return True

    def _listing(self) -> str:
        """Lists the files that the seal covers, with their sizes."""
        packs = sorted(name for name in os.listdir(self.path / "objects/pack") if name.startswith("pack-"))
        names = ["HEAD", "config", *(f"objects/pack/{name}" for name in packs if name.endswith((".pack", ".idx")))]
        os.stat(self.path / "refs")
        return "".join(f"{name} {os.stat(self.path / name).st_size}\n" for name in names)

    def _write_seal(self) -> None:
        draft = self._seal_file.with_suffix(".new")
        draft.write_text(f"{os.urandom(8).hex()}\n{self._listing()}")
        draft.replace(self._seal_file)

    def _run(self, arguments: Sequence[str], deadline: Deadline) -> None:
        git_program.run(self.path, arguments, deadline, settings=_SETTINGS)
