"""How a call to each type of Flux's Receiver proves itself, and where it names its event."""

import hmac
from collections.abc import Callable
from typing import NamedTuple

from gitopsd.core.objects.identity import dig
from gitopsd.core.spec.receiver import ReceiverSpec, ReceiverType
from gitopsd.web.auth.authentication import is_same_secret
from gitopsd.web.hooks.delivery import Delivery
from gitopsd.web.replies import bad_request

Proof = Callable[[Delivery, bytes], bool]


def _signed(*headers: str, algorithm: str = "") -> Proof:
    """The first of the headers that is present has an HMAC of the body: `ALGORITHM=HEX`, or `HEX` with `algorithm`."""

    def proves(delivery: Delivery, token: bytes) -> bool:
        given = next(filter(None, map(delivery.headers.get, headers)), "")
        name, _, signature = (algorithm, "", given) if algorithm else given.partition("=")
        if name not in ("sha1", "sha256", "sha512"):
            return False
        expected = hmac.digest(token, delivery.body, name).hex()
        return is_same_secret(signature.lower().encode("latin-1"), expected.encode())

    return proves


def _token_in(header: str) -> Proof:
    return lambda delivery, token: is_same_secret(delivery.headers.get(header, "").encode("latin-1"), token)


class _Type(NamedTuple):
    proof: Proof | None = None
    """Without one, the secret path is the proof."""
    event_header: str = ""
    """Without one, `events` has no effect."""
    needs_json: bool = False


_AS_GITHUB = _signed("x-hub-signature-256", "x-hub-signature")
_TYPES: dict[ReceiverType, _Type] = {
    "generic": _Type(),
    "generic-hmac": _Type(_signed("x-signature")),
    "github": _Type(_AS_GITHUB, "x-github-event"),
    "gitlab": _Type(_token_in("x-gitlab-token"), "x-gitlab-event"),
    "bitbucket": _Type(_AS_GITHUB, "x-event-key"),
    "harbor": _Type(_token_in("authorization")),
    "nexus": _Type(_signed("x-nexus-webhook-signature", algorithm="sha1"), needs_json=True),
    "cdevents": _Type(event_header="ce-type", needs_json=True),
    "acr": _Type(needs_json=True),
    "dockerhub": _Type(needs_json=True),
    "quay": _Type(needs_json=True),
}


def check(spec: ReceiverSpec, token: bytes, delivery: Delivery) -> None:
    """Raises HttpError unless the Receiver is to act on the call. Flux answers each such refusal with 400."""
    proof, event_header, needs_json = _TYPES[spec.type]
    if proof is not None and not proof(delivery, token):
        raise bad_request("the signature or token is missing or wrong")
    payload = delivery.payload() if needs_json else {}
    if spec.type == "cdevents" and not _is_cd_event(payload):
        raise bad_request("the body is not a CDEvent")
    event = delivery.headers.get(event_header, "").casefold()
    if event_header and spec.events and event not in map(str.casefold, spec.events):
        raise bad_request("the event is not among the Receiver's events")


def _is_cd_event(payload: object) -> bool:
    fields = [
        *(dig(payload, "context", name) for name in ("type", "id", "source", "timestamp")),
        dig(payload, "subject", "id"),
    ]
    return all(isinstance(field, str) and field for field in fields) and fields[0].startswith("dev.cdevents")
