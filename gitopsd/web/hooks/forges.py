"""How each forge proves that a delivery is its own, and how it says which repository was pushed to."""

import base64
import binascii
import hmac
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gitopsd.core.syntax.push_event import Push
from gitopsd.web.auth.authentication import is_same_secret
from gitopsd.web.hooks.delivery import Delivery
from gitopsd.web.replies import bad_request

_CLOCK_TOLERANCE = 300
_LONGEST_URL = 4096
_MOST_URLS = 64


@dataclass(frozen=True)
class Forge:
    name: str
    title: str
    proof_headers: tuple[str, ...]
    event_headers: tuple[str, ...]
    is_authentic: Callable[[Delivery, bytes], bool]
    push_in: Callable[[str, Delivery], Push | None]
    """It takes the event's name, and returns None for any event but a push."""
    unsigned_ping: str | None = None
    """The name of the forge's connection test, which is answered without proof and sets nothing off."""


def _same(given: str, expected: bytes) -> bool:
    # Starlette decodes headers as Latin-1, so this gives the bytes that were sent.
    return is_same_secret(given.encode("latin-1"), expected)


def _signs(signature: str, content: bytes, secret: bytes, prefix: bytes = b"") -> bool:
    return _same(signature.lower(), prefix + hmac.digest(secret, content, "sha256").hex().encode())


def _from_github(delivery: Delivery, secret: bytes) -> bool:
    return _signs(delivery.headers.get("x-hub-signature-256", ""), delivery.body, secret, b"sha256=")


def _from_bitbucket(delivery: Delivery, secret: bytes) -> bool:
    return _signs(delivery.headers.get("x-hub-signature", ""), delivery.body, secret, b"sha256=")


def _from_gitea(delivery: Delivery, secret: bytes) -> bool:
    signature = delivery.headers.get("x-forgejo-signature") or delivery.headers.get("x-gitea-signature", "")
    # Gitea signs the JSON before it wraps it in a form.
    return _signs(signature, delivery.body, secret) or _signs(signature, delivery.document(), secret)


def _from_gitlab(delivery: Delivery, secret: bytes) -> bool:
    return _same(delivery.headers.get("x-gitlab-token", ""), secret) or _has_standard_signature(delivery, secret)


def _has_standard_signature(delivery: Delivery, secret: bytes) -> bool:
    """GitLab's signing tokens follow the Standard Webhooks specification."""
    headers = delivery.headers
    sent_at = headers.get("webhook-timestamp", "")
    if not re.fullmatch(r"[0-9]{1,12}", sent_at) or abs(time.time() - int(sent_at)) > _CLOCK_TOLERANCE:
        return False
    try:
        key = base64.b64decode(secret.removeprefix(b"whsec_"), validate=True)
    except binascii.Error:
        return False
    if not key or not secret.startswith(b"whsec_"):
        return False
    signed = hmac.new(key, f"{headers.get('webhook-id', '')}.{sent_at}.".encode("latin-1"), "sha256")
    signed.update(delivery.body)
    expected = b"v1," + base64.b64encode(signed.digest())
    return any(_same(signature, expected) for signature in headers.get("webhook-signature", "").split())


def _texts(value: Any, *paths: str) -> list[str]:
    """Returns the strings at these dotted paths, through any lists on the way. Other shapes yield nothing."""
    texts = []
    for path in paths:
        found = [value]
        for name in path.split("."):
            children = [parent.get(name) for parent in found if isinstance(parent, dict)]
            found = [item for child in children for item in (child if isinstance(child, list) else [child])]
        texts += [text for text in found if isinstance(text, str) and 0 < len(text) <= _LONGEST_URL]
    return texts


def _push(urls: list[str], data_center_name: str = "") -> Push:
    if not urls and not data_center_name:
        raise bad_request("the push names no repository")
    return Push(tuple(dict.fromkeys(urls))[:_MOST_URLS], data_center_name)


def _github_push(event: str, delivery: Delivery) -> Push | None:
    """Tags come as pushes too. Gitea's payload is modelled on GitHub's."""
    if event != "push":
        return None
    return _push(_texts(delivery.payload().get("repository"), "clone_url", "ssh_url", "html_url", "url"))


def _gitlab_push(event: str, delivery: Delivery) -> Push | None:
    if event not in ("Push Hook", "Tag Push Hook", "System Hook"):
        return None
    payload = delivery.payload()
    kinds = _texts(payload, "event_name", "object_kind")
    if event == "System Hook" and {"push", "tag_push", "repository_update"}.isdisjoint(kinds):
        return None
    fields = ("git_http_url", "git_ssh_url", "web_url", "http_url", "ssh_url", "homepage", "url")
    paths = [f"{part}.{field}" for part in ("project", "repository") for field in fields]
    return _push(_texts(payload, *paths))


def _bitbucket_push(event: str, delivery: Delivery) -> Push | None:
    if event not in ("repo:push", "repo:refs_changed", "mirror:repo_synchronized"):
        return None
    repository = delivery.payload().get("repository")
    urls = _texts(repository, "links.clone.href", "links.html.href")
    if event == "repo:push":
        return _push(urls + [f"https://bitbucket.org/{name}" for name in _texts(repository, "full_name")])
    name = _texts(repository, "project.key", "slug")
    return _push(urls, "/".join(name) if len(name) == 2 else "")


FORGES = (
    Forge("github", "GitHub", ("X-Hub-Signature-256",), ("X-GitHub-Event",), _from_github, _github_push),
    Forge("gitlab", "GitLab", ("X-Gitlab-Token", "webhook-signature"), ("X-Gitlab-Event",), _from_gitlab, _gitlab_push),
    Forge(
        "gitea",
        "Gitea or Forgejo",
        ("X-Gitea-Signature", "X-Forgejo-Signature"),
        ("X-Gitea-Event", "X-Forgejo-Event"),
        _from_gitea,
        _github_push,
    ),
    Forge(
        "bitbucket",
        "Bitbucket Cloud or Data Center",
        ("X-Hub-Signature",),
        ("X-Event-Key",),
        _from_bitbucket,
        _bitbucket_push,
        unsigned_ping="diagnostics:ping",
    ),
)
