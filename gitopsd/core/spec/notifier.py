"""The Notifier document."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import Glob
from gitopsd.core.spec.common import Document, Model, NamespaceName, Seconds, SecretReference, duration
from gitopsd.core.syntax.cel import check_expression
from gitopsd.core.syntax.go_regex import check_pattern, compiled

NotifierType = Literal[
    "webhook", "apprise", "alertmanager", "github", "gitlab", "gitea",
    "generic", "generic-hmac", "githubdispatch", "grafana", "opsgenie", "pagerduty",
    "discord", "googlechat", "lark", "matrix", "msteams", "rocket", "slack", "telegram", "webex", "zulip",
]  # fmt: skip
Event = Literal["failed", "recovered", "synced", "deployed", "drift", "fight", "pruneHeld"]

# Only the schemes that speak HTTP are allowed.
# Apprise can also run programs, and write to the desktop, the system log and devices.
CHAT_SCHEMES = (
    *("discord", "gchat", "gotify", "gotifys", "json", "jsons", "matrix", "matrixs", "mmost", "mmosts", "ntfy"),
    *("ntfys", "pover", "rocket", "rockets", "slack", "tgram", "webex", "workflows", "wxteams", "zulip"),
)
# These Apprise options read a file, follow a redirect, or hide a failure.
_REFUSED_OPTION = re.compile(r"[?&;]\W*(template|attach|redirect|optional)\b", re.IGNORECASE)
FORGES = ("github", "gitlab", "gitea")
"""These types write commit statuses."""
OWN_TYPES = ("webhook", "apprise")
"""Flux has every type but these."""
_OF_A_REPOSITORY = (*FORGES, "githubdispatch")
_NEED_A_SECRET = (*_OF_A_REPOSITORY, "generic-hmac", "matrix", "opsgenie", "telegram", "webex", "zulip")
_NEED_A_CHANNEL = ("matrix", "telegram", "webex", "zulip")
_SSH_URL = re.compile(r"ssh://(?:[^@/]+@)?([^/]+)/(.+)|[\w.-]+@([^:/]+):(.+)")
Pattern = Annotated[str, AfterValidator(check_pattern)]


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
    if kind in _OF_A_REPOSITORY and (ssh := _SSH_URL.fullmatch(address)):
        address = f"https://{ssh[1] or ssh[3]}/{ssh[2] or ssh[4]}"
    try:
        parts = urlsplit(address)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("the address must be an HTTP or HTTPS URL with a valid host and port")
    if kind in _OF_A_REPOSITORY:
        steps = parts.path.strip("/").split("/")
        # GitLab has subgroups, and also knows a project by its number.
        is_repository = len(steps) == 2 or (kind == "gitlab" and (len(steps) > 2 or steps[0].isdecimal()))
        if not is_repository or parts.query or "@" in parts.netloc:
            forge = kind.removesuffix("dispatch")
            raise ValueError(f"the address must be the repository's page, like https://{forge}.com/team/fleet")
    return address


class EventSource(Model):
    kind: str
    """One of Flux's kinds."""
    name: str
    """A name, or * for any."""
    namespace: NamespaceName | None = None
    """Defaults to the Notifier's namespace."""
    match_labels: dict[str, str] = Field(default={})

    def selects(self, kind: str, key: Key, labels: Mapping[str, str], default_namespace: str) -> bool:
        is_nearby = (self.kind, self.namespace or default_namespace) == (kind, key.namespace)
        return is_nearby and self.name in ("*", key.name) and self.match_labels.items() <= labels.items()


class NotifierSpec(Model):
    model_config = ConfigDict(hide_input_in_errors=True)

    type: NotifierType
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
    event_sources: tuple[EventSource, ...] | None = Field(default=None, min_length=1)
    """Sends the Events of these resources of Flux's, as Flux does, in place of the `events` of `apps`."""
    event_severity: Literal["info", "error"] = "info"
    """With error, only failures are sent."""
    inclusion_list: tuple[Pattern, ...] = ()
    """Regular expressions. If there are any, a message is sent only if one is found in it."""
    exclusion_list: tuple[Pattern, ...] = ()
    """Regular expressions. A message in which one is found is not sent."""
    suspend: bool = False
    """Nothing is sent."""
    channel: str = Field(default="", repr=False)
    """A chat's channel or room, or PagerDuty's routing key."""
    username: str = ""
    """The name that a chat shows as the sender."""
    commit_status_expr: Annotated[str, AfterValidator(check_expression)] | None = None
    """CEL that gives a commit status its name. It can read `event`, and the commitStatusVariables."""
    commit_status_variables: dict[str, Any] = Field(default={})
    """What the commitStatusExpr can read besides `event`, by name."""
    timeout: Seconds = duration("10s")
    """For each request."""
    cert_secret_ref: SecretReference | None = None
    """With the key ca.crt, the keys tls.crt and tls.key, or all three."""
    proxy: str | None = Field(default=None, repr=False)
    """A proxy's URL. One that holds a credential belongs in the Secret of proxySecretRef, which wins."""
    proxy_secret_ref: SecretReference | None = None
    """With the key address, and perhaps username and password."""

    @field_validator("address")
    @classmethod
    def _fits_the_type(cls, address: str, info: ValidationInfo) -> str:
        return check_address(info.data["type"], address) if "type" in info.data else address

    @model_validator(mode="after")
    def _has_somewhere_to_send(self) -> Self:
        if self.secret_ref is None and self.type in _NEED_A_SECRET:
            keys = "keys username and password" if self.type == "zulip" else "key token"
            raise ValueError(f"type {self.type} needs a secretRef, for the {keys}")
        if self.secret_ref is None and self.address is None:
            raise ValueError("give an address, or a secretRef whose Secret has the key address")
        if not self.channel and self.type in _NEED_A_CHANNEL:
            raise ValueError(f"type {self.type} needs a channel")
        if self.type == "pagerduty" and not (self.channel or self.secret_ref):
            raise ValueError("type pagerduty needs a channel, or a secretRef whose key token has the routing key")
        if self.type == "zulip" and not all(self.channel.partition("/")):
            raise ValueError("type zulip needs a channel like CHANNEL/TOPIC")
        return self

    @model_validator(mode="after")
    def _has_no_field_without_effect(self) -> Self:
        unused = {
            "event_sources": self.type in OWN_TYPES,
            "commit_status_expr": self.type not in FORGES,
            **dict.fromkeys(("timeout", "cert_secret_ref", "proxy", "proxy_secret_ref"), self.type == "apprise"),
        }
        for name in sorted(self.model_fields_set):
            if unused.get(name):
                raise ValueError(f"type {self.type} cannot have {type(self).model_fields[name].alias}")
        if self.event_sources and (self.events or self.apps != ("*",)):
            raise ValueError("give eventSources, or events and apps, but not both")
        return self

    def passes(self, severity: str, message: str) -> bool:
        """Applies eventSeverity and the two lists."""
        if self.event_severity not in ("info", severity):
            return False
        text = message.encode(errors="replace").decode()  # RE2 refuses a lone surrogate.
        is_included = not self.inclusion_list or any(compiled(one).search(text) for one in self.inclusion_list)
        return is_included and not any(compiled(one).search(text) for one in self.exclusion_list)

    def covers(self, app: Key) -> bool:
        return any(fnmatchcase(str(app) if "/" in glob else app.name, glob) for glob in self.apps)

    def wants(self, event: Event) -> bool:
        return self.events is None or event in self.events


class Notifier(Document):
    model_config = ConfigDict(hide_input_in_errors=True)

    kind: Literal["Notifier"]
    spec: NotifierSpec
