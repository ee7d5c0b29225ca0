"""A repoURL and a targetRevision as a Source, shared by all who name the same."""

import re

from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.syntax.git_url import is_full_hash, is_hash, without_credentials
from gitopsd.core.syntax.semver import check_range
from gitopsd.importers.argocd.installation import Installation
from gitopsd.importers.argocd.parameters import UnmappableError
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields

_VERSION = re.compile(r"v?[0-9]+(\.[0-9]+){0,2}([-+][-+.0-9A-Za-z]+)?")
_SHORTEST_HASH = 7


def source_reference(holder: Fields, subject: Subject, argo: Installation, field: str = "targetRevision") -> Json:
    given = subject.settled(holder.text("repoURL"), "repoURL").strip()
    revision = subject.settled(holder.text(field), field).strip()
    if not given:
        raise UnmappableError("repoURL", "it is missing")
    if given.startswith("oci://"):
        raise UnmappableError("repoURL", "an OCI artifact can be a chart, but not a Source")
    if holder.text("tagPrefix"):
        raise UnmappableError("tagPrefix", "a Source's range covers only tags that are plain versions")
    if field in holder and not isinstance(holder.raw[field], str):
        raise UnmappableError(field, "expected text; put it in quotes")
    url, ref = without_credentials(given), _ref(revision, field, subject)
    login = argo.credentials.for_repository(given, subject)
    bare = url.rstrip("/").removesuffix(".git")
    following = re.sub(r"[^a-z0-9]+", "-", "".join(ref.values()).lower())[:20].strip("-")
    wanted = Key(argo.result.state_namespace, "-".join(filter(None, (re.split("[/:]", bare)[-1], following))))
    key = argo.result.key_for("Source", wanted, (bare, repr(ref), repr(login)))
    subject.sources[key] = {"url": url, "ref": ref, **login}
    return {"name": key.name}


def _ref(revision: str, field: str, subject: Subject) -> dict[str, str]:
    if revision in ("", "HEAD"):
        return {}
    if is_full_hash(revision):
        return {"commit": revision}
    if revision.startswith("refs/"):
        return {"name": revision}
    if is_hash(revision) and len(revision) >= _SHORTEST_HASH and not revision.isdigit():
        sync = dig(subject.original.body, "status", "sync")
        for commit in [sync.get("revision"), *(sync.get("revisions") or [])] if isinstance(sync, dict) else []:
            if isinstance(commit, str) and commit.startswith(revision.lower()):
                return {"commit": commit}
        raise UnmappableError(field, f"write the full hash of {revision}, or refs/heads/{revision} if it is a branch")
    is_version = _VERSION.fullmatch(revision) is not None
    if not is_version and _is_range(revision):
        return {"semver": revision}
    # Argo CD takes a branch or a tag of that name. A wrong guess fails the fetch, and so deploys nothing.
    guess, other = ("tag", "branch") if is_version else ("branch", "tag")
    if revision not in ("main", "master"):
        subject.original.note(f"{field} {revision} is taken for a {guess}; if it is a {other}, mend the Source's ref")
    return {guess: revision}


def _is_range(text: str) -> bool:
    try:
        check_range(text)
    except ValueError:
        return False
    return True
