"""Commit statuses on GitHub, GitLab and Gitea, and GitHub's repository dispatch."""

import re
from urllib.parse import quote, urlsplit

from gitopsd.report.notifying.notices import CommitStatus, State
from gitopsd.report.notifying.posting import DeliveryError, Receiver, encoded, post
from gitopsd.report.notifying.text import in_words, plain
from gitopsd.report.resource_event import ResourceEvent

_STATES = {"pending": "pending", "success": "success", "failure": "failure", "superseded": "error"}
_GITLAB_STATES = _STATES | {"failure": "failed", "superseded": "canceled"}
# GitLab answers this to a state that the commit already has, as after a restart.
_ALREADY_SO = b"Cannot transition status"
_HASH_AT_THE_END = re.compile(r"(?:^|[:/])([0-9a-f]{40}|[0-9a-f]{64})$")


def send(forge: str, receiver: Receiver, status: CommitStatus) -> None:
    name = _name(receiver, status.as_event())
    _WRITERS[forge](receiver, status.commit, name, status.state, status.description)


def send_event(forge: str, receiver: Receiver, event: ResourceEvent) -> None:
    metadata = event.metadata(receiver.metadata)
    revision = metadata.get("commit") or metadata.get("originRevision") or metadata.get("revision", "")
    if not (commit := _HASH_AT_THE_END.search(revision)):
        raise DeliveryError(f"the revision of {event.subject.title} names no commit", may_pass=False)
    if state := state_of(forge, event):
        _WRITERS[forge](receiver, commit[1], _name(receiver, event), state, in_words(event.reason))


def state_of(forge: str, event: ResourceEvent) -> State | None:
    """Returns the commit status that an event calls for, if any."""
    is_verdict = event.subject.kind == "Kustomization" and (event.is_error or event.ends_a_reconcile)
    if not (event.names_a_commit or (is_verdict and "revision" in event.details)):
        return None
    if event.reason == "Progressing":
        return "pending" if forge == "gitea" else None
    return "failure" if event.is_error else "success"


def dispatch(receiver: Receiver, event: ResourceEvent) -> None:
    kind, key = event.subject.kind, event.subject.key
    body = {"event_type": f"{kind}/{key.name}.{key.namespace}", "client_payload": event.document(receiver.metadata)}
    post(receiver, f"{github_api_of(receiver.address)}/dispatches", encoded(body), _github_headers(receiver))


def github_api_of(repository: str) -> str:
    host = (urlsplit(repository).hostname or "").removeprefix("www.")
    server, project = _located(repository)
    is_hosted = host == "github.com" or host.endswith(".ghe.com")
    return f"https://api.{host}/repos/{project}" if is_hosted else f"{server}/api/v3/repos/{project}"


def _name(receiver: Receiver, event: ResourceEvent) -> str:
    """Names the status. A status replaces the one of the same name, so two clusters need two names."""
    if receiver.status_name is not None:
        return plain(receiver.status_name(event.document(receiver.metadata)), 255)
    return plain("/".join(filter(None, ["gitopsd", receiver.metadata.get("cluster"), *event.subject.key])), 255)


def _located(repository: str) -> tuple[str, str]:
    """Returns the server's URL and the repository's path."""
    parts = urlsplit(repository)
    return f"{parts.scheme}://{parts.netloc}", parts.path.strip("/").removesuffix(".git")


def _github_headers(receiver: Receiver) -> dict[str, str]:
    return {"Authorization": f"Bearer {receiver.needed_token()}", "Accept": "application/vnd.github+json"}


def _to_github(receiver: Receiver, commit: str, name: str, state: State, description: str) -> None:
    # GitHub refuses characters of four bytes here.
    description = re.sub("[\U00010000-\U0010ffff]", "?", plain(description, 140))
    body = {"state": _STATES[state], "context": name, "description": description}
    post(receiver, f"{github_api_of(receiver.address)}/statuses/{commit}", encoded(body), _github_headers(receiver))


def _to_gitlab(receiver: Receiver, commit: str, name: str, state: State, description: str) -> None:
    server, project = _located(receiver.address)
    url = f"{server}/api/v4/projects/{quote(project, safe='')}/statuses/{commit}"
    body = {"state": _GITLAB_STATES[state], "name": name, "description": plain(description, 255)}
    post(receiver, url, encoded(body), {"PRIVATE-TOKEN": receiver.needed_token()}, harmless=_ALREADY_SO)


def _to_gitea(receiver: Receiver, commit: str, name: str, state: State, description: str) -> None:
    server, project = _located(receiver.address)
    body = {"state": _STATES[state], "context": name, "description": plain(description, 255)}
    headers = {"Authorization": f"token {receiver.needed_token()}"}
    post(receiver, f"{server}/api/v1/repos/{project}/statuses/{commit}", encoded(body), headers)


_WRITERS = {"github": _to_github, "gitlab": _to_gitlab, "gitea": _to_gitea}
