"""A Source's `verify`: which signatures a commit needs before anything is built from it."""

from collections.abc import Mapping

from gitopsd.core.errors import ClusterError
from gitopsd.core.spec.source import Verify
from gitopsd.source.git.credentials import ReadSecret
from gitopsd.source.git.git_program import Deadline
from gitopsd.source.git.mirror import Mirror
from gitopsd.source.git.objects import GitObject
from gitopsd.source.git.remote import Remote
from gitopsd.source.git.signatures import Signers, UnverifiedError

_MAX_TAGS = 20


class Verifier:
    def __init__(self, verify: Verify, namespace: str, read_secret: ReadSecret, mirror: Mirror, owner: str) -> None:
        """`owner` sets this Source's refs apart from those of others in the same cache."""
        self._verify, self._namespace, self._read_secret, self._mirror = verify, namespace, read_secret, mirror
        self._owner = owner
        self._last_read: Signers | None = None

    @property
    def needs_tag(self) -> bool:
        return self._verify.needs_tag

    def signers(self, deadline: Deadline, *, or_last_read: bool = False) -> Signers:
        """`or_last_read` rides out an API server that does not answer, but not a Secret that is gone."""
        name = self._verify.secret_ref.name
        try:
            secret = self._read_secret(self._namespace, name, deadline.left("the API server"))
        except ClusterError:
            if or_last_read and self._last_read is not None:
                return self._last_read
            raise
        try:
            if secret is None:
                raise ValueError("it does not exist")
            signers = self._last_read = Signers.of(secret)
        except ValueError as error:
            self._last_read = None
            raise UnverifiedError(f"the Secret {self._namespace}/{name} of trusted keys: {error}") from None
        return signers

    def check_cached(self, signers: Signers, commit: GitObject, deadline: Deadline) -> None:
        """Uses no network. The cache remembers which tag vouched for a commit, never that it was found good."""
        if self._verify.mode != "Tag":
            signers.check_commit(commit, deadline)
        if self.needs_tag:
            tag = self._mirror.read(self._voucher(commit))
            if tag is None:
                raise UnverifiedError(f"no signed tag is known for commit {commit.digest[:12]}")
            signers.check_tag(tag, commit.digest, None, deadline)

    def check(
        self, signers: Signers, commit: GitObject, tags: Mapping[str, str], remote: Remote, deadline: Deadline
    ) -> None:
        """`tags` gives, by full name, the objects of the tags that may vouch for the commit."""
        if self._verify.mode != "Tag":
            signers.check_commit(commit, deadline)
        if not self.needs_tag:
            return
        failure = UnverifiedError(f"no tag points at commit {commit.digest[:12]}")
        for ref, digest in list(tags.items())[-_MAX_TAGS:]:
            tag = self._mirror.obtain_tag(remote, ref, digest, f"refs/tagged/{self._owner}", deadline)
            try:
                signers.check_tag(tag, commit.digest, ref.removeprefix("refs/tags/"), deadline)
            except UnverifiedError as error:
                failure = error
            else:
                self._mirror.keep(self._voucher(commit), tag.digest, deadline)
                return
        raise failure

    def _voucher(self, commit: GitObject) -> str:
        return f"refs/vouchers/{self._owner}/{commit.digest}"
