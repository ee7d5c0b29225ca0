"""Commit statuses on GitLab."""

from urllib.parse import quote, urlsplit

from gitopsd.report.notifying.forges import context_of, token_of
from gitopsd.report.notifying.notices import CommitStatus
from gitopsd.report.notifying.posting import Receiver, encoded, post
from gitopsd.report.notifying.text import plain
from gitopsd.report.notifying.types import Sender

_LONGEST_DESCRIPTION = 255
_STATES = {"pending": "pending", "success": "success", "failure": "failed", "superseded": "canceled"}
# GitLab answers this to a state that the commit already has, as after a restart.
_ALREADY_SO = b"Cannot transition status"


def send(receiver: Receiver, status: CommitStatus) -> None:
    parts = urlsplit(receiver.address)
    project = quote(parts.path.strip("/").removesuffix(".git"), safe="")
    url = f"{parts.scheme}://{parts.netloc}/api/v4/projects/{project}/statuses/{status.commit}"
    description = plain(status.description, _LONGEST_DESCRIPTION)
    body = {"state": _STATES[status.state], "name": context_of(receiver, status), "description": description}
    post(url, encoded(body), {"PRIVATE-TOKEN": token_of(receiver)}, harmless=_ALREADY_SO)


SENDER = Sender(CommitStatus, send)
