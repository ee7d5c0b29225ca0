"""Our copy of one remote repository. It downloads commits into the cache, and finds them there."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from gitopsd.core.errors import SourceError
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.core.syntax.git_url import is_full_hash
from gitopsd.source.git import git_program
from gitopsd.source.git.cache import Cache
from gitopsd.source.git.commit_artifact import CommitArtifact, ObjectStore
from gitopsd.source.git.git_program import Deadline, GitFailedError
from gitopsd.source.git.objects import GitObject
from gitopsd.source.git.remote import RefTarget, Remote

_ALL_REFS = ("+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*")
_REFS_PER_FETCH = 500


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _seconds(text: str) -> int:
    """Reads a commit's time. A commit can carry any date or none, so what is not plausible gives 0."""
    return int(text) if text.isdecimal() and len(text) <= 11 else 0


class Mirror:
    def __init__(self, cache_dir: Path, namespace: str, url: str) -> None:
        # One cache for each namespace, or a tenant could read a private commit that another's credentials fetched.
        self.cache = Cache(cache_dir.absolute() / "git" / f"{short_digest(f'{namespace} {url}')}.git")
        self._store = ObjectStore(self.cache)

    def obtain(
        self, remote: Remote, target: RefTarget, local_ref: str, hash_length: int, deadline: Deadline
    ) -> GitObject:
        """Returns the target's commit, downloading it if need be. `local_ref` then keeps it from being collected."""
        with self.cache.locked(deadline):
            self.cache.prepare(hash_length, deadline)
            try:
                return self._download(remote, target, local_ref, deadline)
            except SourceError:
                if self.cache.seal() is not None:
                    raise
            # The attempt removed the seal, so the cache may be damaged. Check it and try once more.
            self.cache.prepare(hash_length, deadline)
            return self._download(remote, target, local_ref, deadline)

    def obtain_all(
        self, remote: Remote, targets: Sequence[RefTarget], prefix: str, deadline: Deadline
    ) -> list[GitObject]:
        """Returns the commits of these refs, and downloads those that the cache lacks to refs under `prefix`."""
        with self.cache.locked(deadline):
            self.cache.prepare(len(targets[0].commit), deadline)
            self._store.reader.reset()
            missing = [target.name for target in targets if self.commit(target.commit) is None]
            for first in range(0, len(missing), _REFS_PER_FETCH):
                names = enumerate(missing[first : first + _REFS_PER_FETCH])
                self._fetch(remote, [f"+{name}:{prefix}/{number}" for number, name in names], deadline)
            return [commit for target in targets if (commit := self.commit(target.commit))]

    def obtain_tag(self, remote: Remote, ref: str, digest: str, local_ref: str, deadline: Deadline) -> GitObject:
        """Returns the object that a tag names, downloading it if the cache lacks it."""
        if (tag := self.read(digest)) is None:
            with self.cache.locked(deadline):
                self._fetch(remote, [f"+{ref}:{local_ref}"], deadline)
                if (tag := self.read(local_ref)) is None:
                    raise SourceError(f"the remote no longer has {ref}")
        return tag

    def keep(self, local_ref: str, digest: str, deadline: Deadline) -> None:
        """Points `local_ref` at an object, so that git's garbage collection spares it."""
        with self.cache.locked(deadline):
            kept = self.read(local_ref)
            if kept is None or kept.digest != digest:
                self.cache.point(local_ref, digest, deadline)
                self._store.reader.reset()

    def read(self, name: str) -> GitObject | None:
        """Reads an object by digest or ref, or gives None if the cache lacks it."""
        if not (self.cache.path / "HEAD").exists():
            return None
        try:
            return self._store.reader.read(name)
        except SourceError:
            self.cache.distrust()
            raise

    def commit(self, name: str) -> GitObject | None:
        """Like `read`, but follows tags to their commit."""
        return self.read(f"{name}^{{commit}}")

    def artifact(self, commit: GitObject) -> CommitArtifact:
        return CommitArtifact(self._store, commit)

    def is_ancestor(self, old: GitObject, new: GitObject, deadline: Deadline) -> bool:
        try:
            git_program.run(self.cache.path, ["merge-base", "--is-ancestor", old.digest, new.digest], deadline)
        except GitFailedError as error:
            if error.status == 1 and "error:" not in error.stderr:
                return False
            self.cache.distrust()
            raise
        return True

    def log(self, head: str, limit: int, deadline: Deadline) -> list[RevisionInfo]:
        fields = "%x00%H%x00%ct%x00%an%x00%s"
        arguments = ["rev-list", f"--max-count={limit}", "--encoding=UTF-8", f"--format={fields}", head]
        # Git puts a line of its own before each commit.
        lines = git_program.run(self.cache.path, arguments, deadline).decode(errors="replace").split("\n")
        records = (line.split("\0", 4) for line in lines if line.startswith("\0"))
        return [RevisionInfo(digest, subject, author, _seconds(time)) for _, digest, time, author, subject in records]

    def close(self) -> None:
        self._store.reader.reset()

    def _download(self, remote: Remote, target: RefTarget, local_ref: str, deadline: Deadline) -> GitObject:
        self._store.reader.reset()
        commit = self.commit(target.commit)
        if commit is None and target.name != target.commit:
            self._fetch(remote, [f"+{target.name}:{local_ref}"], deadline)
            # This may differ from `target.commit`, if the ref has moved since it was listed.
            commit = self.commit(local_ref)
            if commit is None:
                raise SourceError(f"{target.name} does not point to a commit")
            return commit
        if commit is None:
            commit = self._download_commit(remote, target.commit, local_ref, deadline)
        kept = self.commit(local_ref)
        if kept is None or kept.digest != commit.digest:
            self.cache.point(local_ref, commit.digest, deadline)
        return commit

    def _download_commit(self, remote: Remote, digest: str, local_ref: str, deadline: Deadline) -> GitObject:
        # An abbreviation cannot be asked for, and some servers give out only what a ref names.
        refspecs = list(_ALL_REFS)
        if is_full_hash(digest):
            with contextlib.suppress(GitFailedError):
                self._fetch(remote, [f"+{digest}:{local_ref}"], deadline)
                refspecs = []
        if refspecs:
            self._fetch(remote, refspecs, deadline)
        commit = self.commit(digest)
        if commit is None:
            raise SourceError(f"the remote has no commit {digest}")
        return commit

    def _fetch(self, remote: Remote, refspecs: list[str], deadline: Deadline) -> None:
        self.cache.fetch(remote, refspecs, deadline)
        self._store.reader.reset()
