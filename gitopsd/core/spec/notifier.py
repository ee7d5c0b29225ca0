"""The Notifier document."""

import re
from fnmatch import fnmatchcase
from typing import Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import Glob
from gitopsd.core.spec.common import Document, Model, SecretReference

Event = Literal["failed", "recovered", "synced", "deployed", "drift", "fight", "pruneHeld"]

# Only the schemes that speak HTTP are allowed.
# Apprise can also run programs, and write to the desktop, the system log and devices.
CHAT_SCHEMES = (
    *("discord", "gchat", "gotify", "gotifys", "json", "jsons", "matrix", "matrixs", "mmost", "mmosts", "ntfy"),
    *("ntfys", "pover", "rocket", "rockets", "slack", "tgram", "webex", "workflows", "wxteams", "zulip"),
)
# These Apprise options read a file, follow a redirect, or hide a failure.
_REFUSED_OPTION = re.compile(r"[?&;]\W*(template|attach|redirect|optional)\b", re.IGNORECASE)
_FORGES = ("github", "gitlab")


def check_address(kind: str, text: str) -> str:
    """Returns the address, or raises ValueError. No message quotes the address, which often is the credential."""
    address = text.strip()
    if not address.isprintable() or " " in address:
        raise ValueError("the address must be one URL, with no space or control character")
    if kind == "apprise":
        if address.partition("://")[0].lower() not in CHAT_SCHEMES or "://" not in address:
            raise ValueError(f"the address must be an Apprise URL with one of the schemes {', '.join(CHAT_SCHEMES)}")
        if option := _REFUSED_OPTION.search(unquote(unquote(address))):
            raise ValueError(f"the Apprise option '{option[1].lower()}' is not allowed")
        return address
    try:
        parts = urlsplit(address)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("the address must be an HTTP or HTTPS URL with a valid host and port")
    if kind in _FORGES:
        depth = len(parts.path.strip("/").split("/"))
        if depth < 2 or (kind == "github" and depth > 2) or parts.query or "@" in parts.netloc:
            raise ValueError(f"the address must be the repository's page, like https://{kind}.com/team/fleet")
    return address


class NotifierSpec(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    type: Literal["webhook", "apprise", "alertmanager", "github", "gitlab"]
    """What kind of receiver is at the address."""
    address: str | None = Field(default=None, repr=False)
    """Where to send. One that holds a credential belongs in the Secret."""
    secret_ref: SecretReference | None = None
    """With the key address, the key token, or both. Its address wins."""
    events: tuple[Event, ...] | None = Field(default=None, min_length=1)
    """Default: all; for Alertmanager, only what lasts."""
    apps: tuple[Glob, ...] = Field(default=("*",), min_length=1)
    """Globs for NAME or NAMESPACE/NAME."""
    event_metadata: dict[str, str] = Field(default={})
    """Sent along with everything."""

    @field_validator("address")
    @classmethod
    def _fits_the_type(cls, address: str, info: ValidationInfo) -> str:
        return check_address(info.data["type"], address) if "type" in info.data else address

    @model_validator(mode="after")
    def _has_somewhere_to_send(self) -> Self:
        if self.secret_ref is None and self.type in _FORGES:
            raise ValueError(f"type {self.type} needs a secretRef, for the key token")
        if self.secret_ref is None and self.address is None:
            raise ValueError("give an address, or a secretRef whose Secret has the key address")
        return self

    def covers(self, app: Key) -> bool:
        return any(fnmatchcase(str(app) if "/" in glob else app.name, glob) for glob in self.apps)

    def wants(self, event: Event) -> bool:
        return self.events is None or event in self.events


class Notifier(Document):
    model_config = ConfigDict(hide_input_in_errors=True)

    kind: Literal["Notifier"]
    spec: NotifierSpec
