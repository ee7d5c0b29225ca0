"""Lists a remote repository's refs, and works out which one a Source or a revision means."""

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from gitopsd.core.errors import SourceError
from gitopsd.core.spec.source import Ref
from gitopsd.core.syntax import proxy_variables
from gitopsd.core.syntax.git_url import is_local, local_path, without_credentials
from gitopsd.core.syntax.semver import highest_tags
from gitopsd.source.git import git_program
from gitopsd.source.git.git_program import Deadline, RemoteAccess


class RefTarget(NamedTuple):
    name: str
    """What to ask the remote for: a fully qualified ref, HEAD, or a commit's hash."""
    commit: str

    @property
    def short_name(self) -> str:
        """A branch's or a tag's own name, or any other ref's full one. It is empty for HEAD and for a hash."""
        return re.sub(r"^refs/(heads|tags)/", "", self.name) if self.name.startswith("refs/") else ""


class Refs(NamedTuple):
    commits: dict[str, str]
    """Maps every ref to its commit, with annotated tags peeled."""
    tags: dict[str, str]
    """Maps every tag to the object that it names, which for an annotated tag is not the commit."""


def address_of(url: str) -> str:
    """Returns the URL as git is given it: an absolute path, or a URL without credentials."""
    return os.path.abspath(os.path.expanduser(local_path(url))) if is_local(url) else without_credentials(url)


@dataclass(frozen=True)
class Remote:
    url: str
    """The URL holds no credentials; those are in `access`."""
    access: RemoteAccess

    def run_git(
        self, git_dir: Path | None, arguments: Sequence[str], deadline: Deadline, settings: Sequence[tuple[str, str]]
    ) -> bytes:
        """Runs a command that talks to this remote."""
        access = _with_variables(self.access, proxy_variables.for_git(self.url, os.environ))
        return git_program.run(git_dir, arguments, deadline, access, settings)

    def list_refs(self, deadline: Deadline) -> Refs:
        """Asks the remote for its refs. This needs no cache and writes nothing."""
        # The original protocol lists the refs in its first reply; version 2 takes a second request.
        output = self.run_git(None, ["ls-remote", "--", self.url], deadline, [("protocol.version", "0")])
        refs = Refs({}, {})
        for line in os.fsdecode(output).split("\n"):
            digest, tab, name = line.partition("\t")
            if tab:
                refs.commits[name.removesuffix("^{}")] = digest
                if name.startswith("refs/tags/") and not name.endswith("^{}"):
                    refs.tags[name] = digest
        return refs


def _with_variables(access: RemoteAccess, variables: Mapping[str, str]) -> RemoteAccess:
    redirected = _with_variables(access.when_redirected, variables) if access.when_redirected else None
    return replace(access, environment={**variables, **access.environment}, when_redirected=redirected)


def followed_target(
    ref: Ref,
    refs: Mapping[str, str],
    times_of: Callable[[Sequence[RefTarget]], Mapping[str, int]],
    *,
    needs_two_dots: bool = False,
) -> RefTarget:
    """Picks the ref that a Source's `ref` selects, or HEAD if it selects none.

    Of several tags for one version, the one whose commit is the latest wins, as in Flux. `times_of` says when the
    commits were made, and is asked only then. With `needs_two_dots`, as in Flux, a tag like `v1.2` is no version.
    """
    if ref.name is not None:
        return _named("ref", "", ref.name.removesuffix("^{}"), refs)
    if ref.semver is not None:
        tags = [tag for tag in _names_under("refs/tags/", refs) if not needs_two_dots or tag.count(".") >= 2]
        tied = [_named("tag", "refs/tags/", tag, refs) for tag in highest_tags(tags, ref.semver)]
        if not tied:
            highest = highest_tags(tags, ">=0.0.0-0")
            hint = f"; the highest is {max(highest)!r}" if highest else ""
            raise SourceError(f"the remote has no tag in the range {ref.semver!r}{hint}")
        times = times_of(tied) if len({target.commit for target in tied}) > 1 else {}
        return max(tied, key=lambda target: (times.get(target.commit, 0), target.name))
    if ref.tag is not None:
        return _named("tag", "refs/tags/", ref.tag, refs)
    if ref.branch is not None:
        return _named("branch", "refs/heads/", ref.branch, refs)
    if "HEAD" in refs:
        return RefTarget("HEAD", refs["HEAD"])
    if not refs:
        raise SourceError("the repository has no commits")
    branches = ", ".join(_names_under("refs/heads/", refs)[:5]) or "none"
    raise SourceError(f"the remote's HEAD points to no commit; set ref.branch (branches: {branches})")


def revision_target(revision: str, refs: Mapping[str, str]) -> RefTarget | None:
    """Picks the branch, tag or full ref that a person named, or None if there is no such ref."""
    if revision in refs:
        return RefTarget(revision, refs[revision])
    names = [name for prefix in ("refs/heads/", "refs/tags/", "refs/") if (name := prefix + revision) in refs]
    if len({refs[name] for name in names}) > 1:
        raise SourceError(f"{revision!r} is ambiguous; write {' or '.join(names)}")
    return RefTarget(names[0], refs[names[0]]) if names else None


def _named(kind: str, prefix: str, name: str, refs: Mapping[str, str]) -> RefTarget:
    if prefix + name in refs:
        return RefTarget(prefix + name, refs[prefix + name])
    nearest = difflib.get_close_matches(name.removeprefix(prefix), _names_under(prefix, refs), n=1)
    raise SourceError(f"the remote has no {kind} {name!r}" + (f"; the nearest is {nearest[0]!r}" if nearest else ""))


def _names_under(prefix: str, refs: Mapping[str, str]) -> list[str]:
    return [name.removeprefix(prefix) for name in refs if name.startswith(prefix)]
