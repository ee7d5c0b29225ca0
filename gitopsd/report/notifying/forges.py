"""What GitHub's and GitLab's commit statuses share."""

from gitopsd.report.notifying.notices import CommitStatus
from gitopsd.report.notifying.posting import DeliveryError, Receiver
from gitopsd.report.notifying.text import plain


def context_of(receiver: Receiver, status: CommitStatus) -> str:
    """Names the status. A status replaces the one of the same name, so two clusters need two names."""
    return plain("/".join(filter(None, ["gitopsd", receiver.metadata.get("cluster"), *status.app.key])), 255)


def token_of(receiver: Receiver) -> str:
    if not receiver.token:
        raise DeliveryError("the Secret has no key token")
    return receiver.token
