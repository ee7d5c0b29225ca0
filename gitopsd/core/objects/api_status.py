"""The Status of a refused request, and what can be concluded from it.

The API server has no codes for most of these distinctions, so its messages are matched here, and only here.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

_IMMUTABLE = re.compile(
    r"immutable|may not change once set|cannot change roleRef|updates to \w+ (spec for fields other than|are forbidden)"
    r"|pod updates may not change fields|may not be changed in an update",
    re.IGNORECASE,
)
# Admission words its own refusals. These are the phrases that Flux looks for.
_IMMUTABLE_BY_ADMISSION = re.compile(r"is\simmutable|immutable\sfield")
# The server reports a manifest that does not fit the schema as an internal error.
_MISFIT = re.compile(r"failed to create typed patch object|failed to convert new object|cannot unmarshal")
# Likewise an object that is within its own limit of 3 MiB, but over that of etcd (1.5) or of its client (2).
_TOO_LARGE = re.compile(r"etcdserver: request is too large|trying to send message larger than max")
_OLD_VERSION = re.compile(
    r"failed to (prune fields|convert|add back|update ManagedFields|merge config|compare)|field not declared in schema$"
)
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_RBAC = re.compile(r"cannot \w+ resource|attempting to grant RBAC permissions")
_ADMISSION = re.compile(r"admission webhook|AdmissionPolicy|failed calling webhook")
_POLICY = re.compile(r"ValidatingAdmissionPolicy '([^']+)'(?: with binding '([^']+)')?")
_WEBHOOK = re.compile(r'(?:admission|failed calling) webhook "([^"]+)"')
_QUOTA = re.compile(r"(exceeded|failed|insufficient|status unknown for) quota")
_LIMIT_RANGE = re.compile(r"(usage|ratio) per (Container|Pod|PersistentVolumeClaim)")
_ACCOUNT = re.compile(r'[Uu]ser "(?:system:serviceaccount:[^:"]+:)?([^"]+)"')
_SILENT_WEBHOOK = re.compile(r"failed calling webhook.*(deadline exceeded|Timeout exceeded|(i/o|handshake) timeout)")


class StatusCause(NamedTuple):
    """One field that the server found invalid, and why."""

    field: str
    message: str

    @property
    def dotted(self) -> str:
        """The field with dots throughout, so that paths can be compared by prefix: `spec.ports.0.name.`"""
        return self.field.replace("[", ".").replace("]", "") + "."


@dataclass(frozen=True)
class ApiStatus:
    status: int
    """The HTTP status code, or 0 if no reply came."""
    message: str
    causes: tuple[StatusCause, ...] = ()
    subject_kind: str = ""
    """The resource that the refusal is about, such as `namespaces`. It need not be the one that was requested."""
    subject_name: str = ""
    continue_token: str = ""
    """For a paged list whose resourceVersion has expired, the token that goes on at the same place in a newer list."""

    @property
    def by_admission(self) -> bool:
        """Whether an admission webhook or policy refused the request, or a webhook could not be called."""
        return bool(_ADMISSION.search(self.message))

    @property
    def by_silent_webhook(self) -> bool:
        """Whether an admission webhook did not answer in time."""
        return bool(_SILENT_WEBHOOK.search(self.message))

    @property
    def by_unreachable_webhook(self) -> bool:
        return "failed calling webhook" in self.message

    @property
    def policy(self) -> tuple[str, ...]:
        """The names of the ValidatingAdmissionPolicy that refused and, if it got as far, of its binding."""
        found = _POLICY.search(self.message)
        return tuple(filter(None, found.groups())) if found else ()

    @property
    def webhook(self) -> str:
        """The name of the webhook that refused, or could not be called."""
        return found[1] if (found := _WEBHOOK.search(self.message)) else ""

    @property
    def by_quota(self) -> bool:
        return self.status == 403 and bool(_QUOTA.search(self.message))

    @property
    def by_limit_range(self) -> bool:
        return self.status == 403 and bool(_LIMIT_RANGE.search(self.message))

    @property
    def account(self) -> str:
        """The name of the user or ServiceAccount that RBAC refused."""
        return found[1] if (found := _ACCOUNT.search(self.message)) else ""

    @property
    def is_by_rbac(self) -> bool:
        return self.status == 403 and not self.by_admission and bool(_RBAC.search(self.message))

    @property
    def is_invalid(self) -> bool:
        """Whether the object itself is at fault, so that sending it again cannot help."""
        if self.by_admission:
            return False
        if self.status == 500:
            return bool(_MISFIT.search(self.message) or _TOO_LARGE.search(self.message))
        return self.status in (400, 413, 422)

    @property
    def is_version_clash(self) -> bool:
        """Whether the server could not convert managedFields that were recorded at another version of the kind."""
        return self.status == 500 and not self.is_invalid and bool(_OLD_VERSION.search(self.message))

    @property
    def is_overload(self) -> bool:
        """Whether the server has too many requests. It also answers 429 while it fills its cache of a new kind."""
        return self.status == 429 and "storage is (re)initializing" not in self.message

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        may_pass = self.status in (0, 408, 429, 500, 502, 503, 504)
        return may_pass and not self.is_invalid and not self.is_version_clash

    @property
    def only_immutable(self) -> bool:
        """Whether every cause of the refusal is a change to an immutable field."""
        if self.by_admission:
            return bool(_IMMUTABLE_BY_ADMISSION.search(self.message))
        # The server quotes the offending value, which may itself contain the word.
        reasons = [_QUOTED.sub("", cause.message) for cause in self.causes]
        return self.is_invalid and bool(reasons) and all(map(_IMMUTABLE.search, reasons))

    def lacks_namespace(self, namespace: str) -> bool:
        """Whether the request failed because this namespace does not exist."""
        return self.status == 404 and (self.subject_kind, self.subject_name) == ("namespaces", namespace)
