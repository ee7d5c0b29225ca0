"""The Git driver. It takes a Source's ref to an artifact that is verified, joined with its submodules and filtered."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gitopsd.core.errors import SourceError
from gitopsd.core.limits import MAX_BUILD_FILES
from gitopsd.core.render.artifact import Artifact, RevisionInfo
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import confinement_of
from gitopsd.core.syntax.git_url import is_full_hash, is_hash, validate_ref, without_credentials
from gitopsd.source.filtered import visible_changes
from gitopsd.source.git.credentials import Credentials, ReadSecret, no_secrets
from gitopsd.source.git.git_program import Deadline, GitFailedError
from gitopsd.source.git.mirror import Mirror, short_digest
from gitopsd.source.git.objects import GitObject
from gitopsd.source.git.remote import Refs, RefTarget, Remote, address_of, followed_target, revision_target
from gitopsd.source.git.submodules import with_submodules
from gitopsd.source.git.verification import Signers, UnverifiedError, Verifier, with_any_key_names
from gitopsd.source.selection import Memo, selected

_ARTIFACTS_KEPT = 16


class _Current(NamedTuple):
    """The result of the last fetch, with all that must be unchanged for the next fetch to reuse it."""

    artifact: Artifact
    signers: Signers | None
    tags: Mapping[str, str]
    seals: Mapping[Mirror, str | None]

    def matches(self, commit: str, signers: Signers | None) -> bool:
        return self.artifact.revision.id == commit and self.signers == signers

    def shows(self, commit: str, ref: str) -> bool:
        return (self.artifact.revision.id, self.artifact.revision.ref) == (commit, ref)

    def is_intact(self) -> bool:
        return all(seal is not None and mirror.cache.seal() == seal for mirror, seal in self.seals.items())


class Repository:
    """One Source's repository. Threads may share it, and constructing it touches neither the disk nor the network.

    Every artifact that it gives out has passed the Source's `verify`, under the keys that the Secret holds at the time.
    """

    def __init__(
        self, source: Source, cache_dir: Path, read_secret: ReadSecret = no_secrets, *, whole: bool = False
    ) -> None:
        """With `whole`, a commit is shown as a plain checkout would show it, and no .sourceignore applies."""
        self._whole, self._is_flux = whole, source.provenance.is_flux
        self._spec, self._cache_dir = source.spec, cache_dir
        namespace = source.metadata.namespace
        self._url = address_of(source.spec.url)
        self._owner = short_digest(source.metadata.name)  # Sets our refs apart from other Sources' in a shared cache.
        self._credentials = Credentials(source, read_secret)
        # A tenant or a Flux resource gets a separate cache. A configuration file can put a Source in its namespace too,
        # and it must not read what that one fetched.
        self._cache_scope = "/".join(filter(None, (namespace, confinement_of(source))))
        self._mirror = Mirror(cache_dir, self._cache_scope, self._url)
        self._submodules: dict[str, Mirror] = {}
        verify = source.spec.verify
        read_keys = with_any_key_names(read_secret) if self._is_flux else read_secret
        self._verifier = Verifier(verify, namespace, read_keys, self._mirror, self._owner) if verify else None
        self._memo = Memo()
        self._earlier = functools.lru_cache(_ARTIFACTS_KEPT)(self._load_earlier)
        self._fetching = threading.Lock()
        self._current: _Current | None = None
        self._times: dict[str, int] = {}
        """When the commits were made whose tags spell the version that is followed."""

    def fetch(self) -> Artifact:
        """Returns the commit that the Source's ref points to. The same commit gives the same object again."""
        with self._explained("fetch"), self._fetching:
            deadline = Deadline(self._spec.timeout)
            signers = self._verifier.signers(deadline) if self._verifier else None
            remote = Remote(self._url, self._credentials.access(deadline))
            ref, current = self._spec.ref, self._current
            tags: dict[str, str] = {}
            if ref.commit is not None:
                target = RefTarget(ref.commit, ref.commit)
            else:
                refs = remote.list_refs(deadline)
                times_of = functools.partial(self._times_of, remote, deadline)
                target = followed_target(ref, refs.commits, times_of, needs_two_dots=self._is_flux)
                tags = self._candidate_tags(target, refs)
            is_same = current and current.shows(target.commit, target.short_name)
            if current and is_same and (current.signers, current.tags) == (signers, tags) and current.is_intact():
                return current.artifact
            followed = f"refs/followed/{self._owner}"
            # A commit that fails verification must not take over the ref that keeps the last good one in the cache.
            arriving = f"refs/arriving/{self._owner}" if self._verifier else followed
            commit = self._obtain(remote, target, arriving, len(target.commit), deadline)
            if self._verifier and signers:
                self._verifier.check(signers, commit, tags, remote, deadline)
                self._mirror.keep(followed, commit.digest, deadline)
            artifact, mirrors = self._assemble(commit, remote, followed, deadline, target.short_name)
            if current and current.shows(commit.digest, target.short_name):
                artifact = current.artifact
            seals = {mirror: mirror.cache.compact(deadline) for mirror in mirrors}
            self._current = _Current(artifact, signers, tags, seals)
            return artifact

    def fetch_revision(self, revision: str) -> Artifact:
        """Fetches any branch, tag, full ref or commit, which may be abbreviated. `fetch` is not affected."""
        with self._explained("fetch"):
            try:
                revision = validate_ref(revision)
            except ValueError as error:
                raise SourceError(str(error)) from None
            deadline, verifier = Deadline(self._spec.timeout), self._verifier
            signers = verifier.signers(deadline) if verifier else None
            remote = Remote(self._url, self._credentials.access(deadline))
            needs_refs = not is_full_hash(revision) or (verifier is not None and verifier.needs_tag)
            refs = remote.list_refs(deadline) if needs_refs else Refs({}, {})
            if is_full_hash(revision):
                target, hash_length = RefTarget(revision.lower(), revision.lower()), len(revision)
            else:
                named = revision_target(revision, refs.commits)
                if named is None and not (refs.commits and is_hash(revision)):
                    raise SourceError(f"the remote has no branch, tag or commit {revision!r}")
                target = named or RefTarget(revision.lower(), revision.lower())
                hash_length = len(max(refs.commits.values()))
            requested = f"refs/requested/{self._owner}"
            commit = self._obtain(remote, target, requested, hash_length, deadline)
            if verifier and signers:
                tags = self._candidate_tags(RefTarget(target.name, commit.digest), refs)
                verifier.check(signers, commit, tags, remote, deadline)
            artifact, mirrors = self._assemble(commit, remote, requested, deadline)
            for mirror in mirrors:
                mirror.cache.compact(deadline)
            return artifact

    def cached(self, commit: str) -> Artifact | None:
        """Returns a commit from the cache, or None, without asking the remote. Raises if it fails verification."""
        with self._explained("read"):
            deadline, current = Deadline(self._spec.timeout), self._current
            signers = self._verifier.signers(deadline, or_last_read=True) if self._verifier else None
            if current and current.matches(commit, signers):
                return current.artifact
            try:
                return self._earlier(commit, signers)
            except KeyError:
                return None

    def is_intact(self) -> bool:
        """Whether the cache is as its last writer left it. If it is not, a fetch checks and mends it."""
        return self._mirror.cache.seal() is not None

    def is_ancestor(self, old: str, new: str) -> bool:
        """Whether `new` is `old` or descends from it. False if the cache lacks either. Uses no network."""
        with self._explained("read"):
            first, second = self._cached_commit(old), self._cached_commit(new)
            if first is None or second is None:
                return False
            return first == second or self._mirror.is_ancestor(first, second, Deadline(self._spec.timeout))

    def log(self, head: str, limit: int) -> list[RevisionInfo]:
        """Lists `head` and its ancestors, newest first, or nothing if the cache lacks it. Uses no network."""
        with self._explained("read"):
            found = self._cached_commit(head)
            return self._mirror.log(found.digest, limit, Deadline(self._spec.timeout)) if found else []

    def changed_paths(self, old: Artifact, new: Artifact) -> set[str] | None:
        with self._explained("read"):
            first, second = self._cached_commit(old.revision.id), self._cached_commit(new.revision.id)
            if first is None or second is None:
                return None
            changed = self._mirror.artifact(first).differences(self._mirror.artifact(second), MAX_BUILD_FILES)
            return None if changed is None or ".gitmodules" in changed else visible_changes(old, new, changed)

    def close(self) -> None:
        """Ends the processes that read the cache. An artifact still in use starts one again, which ends when idle."""
        self._earlier.cache_clear()
        for mirror in (self._mirror, *self._submodules.values()):
            mirror.close()

    def _times_of(self, remote: Remote, deadline: Deadline, tied: Sequence[RefTarget]) -> Mapping[str, int]:
        if unknown := [target for target in tied if target.commit not in self._times]:
            commits = self._mirror.obtain_all(remote, unknown, f"refs/tied/{self._owner}", deadline)
            self._times |= {commit.digest: self._mirror.artifact(commit).revision.time for commit in commits}
        self._times = {target.commit: self._times[target.commit] for target in tied if target.commit in self._times}
        return self._times

    def _cached_commit(self, digest: str) -> GitObject | None:
        return self._mirror.commit(digest) if is_hash(digest) else None

    def _candidate_tags(self, target: RefTarget, refs: Refs) -> dict[str, str]:
        """Returns the tags whose signature may vouch for the target: the target itself, or any tag of its commit."""
        if not (self._verifier and self._verifier.needs_tag):
            return {}
        if target.name in refs.tags:
            return {target.name: refs.tags[target.name]}
        return {name: digest for name, digest in refs.tags.items() if refs.commits[name] == target.commit}

    def _obtain(self, remote: Remote, target: RefTarget, ref: str, hash_length: int, deadline: Deadline) -> GitObject:
        self._earlier.cache_clear()
        return self._mirror.obtain(remote, target, ref, hash_length, deadline)

    def _assemble(
        self, commit: GitObject, remote: Remote | None, ref: str, deadline: Deadline, found_by: str = ""
    ) -> tuple[Artifact, list[Mirror]]:
        """Builds a commit's artifact, and returns it with the mirrors that it reads from.

        With no `remote` nothing is fetched, and a submodule that the cache lacks raises KeyError.
        """
        root, mirrors = self._mirror.artifact(commit), [self._mirror]
        root.revision = replace(root.revision, ref=found_by)
        if self._whole:
            return root, mirrors

        def obtain(path: str, url: str, digest: str) -> Artifact:
            address = without_credentials(url)
            mirror = self._submodules.setdefault(address, Mirror(self._cache_dir, self._cache_scope, address))
            mirrors.append(mirror)
            if remote is not None:
                theirs = Remote(address, self._credentials.for_submodule(url, remote.access))
                kept_by = f"refs/submodules/{short_digest(f'{ref} {path}')}"
                return mirror.artifact(mirror.obtain(theirs, RefTarget(digest, digest), kept_by, len(digest), deadline))
            if (found := mirror.commit(digest)) is None:
                raise KeyError(digest)
            return mirror.artifact(found)

        spec = self._spec
        joined = with_submodules(root, self._url, spec, obtain, deadline) if spec.recurse_submodules else root
        return selected(joined, spec, self._memo), mirrors

    def _load_earlier(self, digest: str, signers: Signers | None) -> Artifact:
        """Loads a cached commit. It raises KeyError for an absent one, so that lru_cache does not remember that."""
        commit = self._cached_commit(digest)
        deadline = Deadline(self._spec.timeout)
        if commit is None:
            raise KeyError(digest)
        if self._verifier and signers:
            self._verifier.check_cached(signers, commit, deadline)
        return self._assemble(commit, None, "", deadline)[0]

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        """Puts the repository's URL into every error, and drops a token that the remote refused."""
        try:
            yield
        except UnverifiedError as error:
            raise UnverifiedError(f"cannot verify {self._url}: {error.message}") from None
        except SourceError as error:
            if isinstance(error, GitFailedError) and error.is_refusal:
                self._credentials.forget_token()
            raise SourceError(f"cannot {verb} {self._url}: {error.message}", reason=error.reason) from None
        except OSError as error:
            where = error.filename or self._mirror.cache.path
            raise SourceError(f"cannot {verb} {self._url}: the cache at {where}: {error.strerror}") from None
