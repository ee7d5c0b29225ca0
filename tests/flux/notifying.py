"""What the tests of Alerts and Receivers share."""

import hashlib
import hmac
import json
import urllib.error
import urllib.request

from tests.support import objects
from tests.support.waiting import eventually

TOKEN = "t0ken-of-the-team"
CD_EVENT = {
    "context": {
        "version": "0.4.1",
        "id": "1",
        "source": "/ci",
        "type": "dev.cdevents.change.merged.0.2.0",
        "timestamp": "2026-01-01T00:00:00Z",
    },
    "subject": {"id": "pull/1", "source": "/ci", "type": "change", "content": {}},
}


def sources(*kinds):
    return [{"kind": kind, "name": "*"} for kind in kinds]


def add_alert(flux, name, provider, secret=None, **spec):
    """Applies an Alert, its Provider and perhaps a Secret, all of one name. Returns the Provider."""
    if secret is not None:
        flux.apply(objects.secret(name, secret, namespace=flux.namespace))
        provider = provider | {"secretRef": {"name": name}}
    spec = {"providerRef": {"name": name}, "eventSources": sources("Kustomization")} | spec
    flux.apply(flux.resource("Provider", name, **provider), flux.resource("Alert", name, **spec))
    return flux.get("Provider", name)


def events(flux, kind=None, name=None):
    found = sorted(flux.cluster.list("Event", flux.namespace), key=lambda one: int(one["metadata"]["resourceVersion"]))
    about = ((one, one["involvedObject"]) for one in found)
    return [one for one, it in about if kind in (None, it["kind"]) and name in (None, it["name"])]


def event(flux, kind, name, reason):
    """Waits for an Event, and returns the latest of its reason."""
    return eventually(lambda: [one for one in events(flux, kind, name) if one["reason"] == reason], 60)[-1]


def path_of(flux, receiver, token=TOKEN):
    return "/hook/" + hashlib.sha256(f"{token}{receiver}{flux.namespace}".encode()).hexdigest()


def call(url, body=b"{}", headers=None, method="POST"):
    """Returns the reply's status."""
    request = urllib.request.Request(url, body, {"Content-Type": "application/json", **(headers or {})}, method=method)
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


def _signature(algorithm, token=TOKEN, body=b"{}"):
    return hmac.digest(token.encode(), body, algorithm).hex()


_GOOD, _BAD = f"sha256={_signature('sha256')}", f"sha256={_signature('sha256', 'another')}"
_MERGED = {"Ce-Type": CD_EVENT["context"]["type"]}
EVENTS = {"github": ["Push"], "gitlab": ["Push Hook"], "bitbucket": ["repo:push"], "cdevents": [_MERGED["Ce-Type"]]}
# A Receiver's type, a call's headers and body, and the status that Flux answers with.
CALLS = [
    ("generic", {}, b"anything", 200),
    ("generic-hmac", {"X-Signature": _GOOD}, b"{}", 200),
    ("generic-hmac", {"X-Signature": f"sha512={_signature('sha512')}"}, b"{}", 200),
    ("generic-hmac", {"X-Signature": f"md5={_signature('md5')}"}, b"{}", 400),
    ("generic-hmac", {"X-Signature": _GOOD}, b"{ }", 400),
    ("generic-hmac", {}, b"{}", 400),
    ("github", {"X-Hub-Signature-256": _GOOD, "X-GitHub-Event": "push"}, b"{}", 200),
    ("github", {"X-Hub-Signature": f"sha1={_signature('sha1')}", "X-GitHub-Event": "push"}, b"{}", 200),
    ("github", {"X-Hub-Signature-256": _BAD, "X-Hub-Signature": _GOOD, "X-GitHub-Event": "push"}, b"{}", 400),
    ("github", {"X-Hub-Signature-256": _GOOD, "X-GitHub-Event": "issues"}, b"{}", 400),
    ("gitlab", {"X-Gitlab-Token": TOKEN, "X-Gitlab-Event": "Push Hook"}, b"{}", 200),
    ("gitlab", {"X-Gitlab-Token": TOKEN, "X-Gitlab-Event": "Note Hook"}, b"{}", 400),
    ("gitlab", {"X-Gitlab-Token": "another", "X-Gitlab-Event": "Push Hook"}, b"{}", 400),
    ("bitbucket", {"X-Hub-Signature": _GOOD, "X-Event-Key": "repo:push"}, b"{}", 200),
    ("bitbucket", {"X-Hub-Signature": _BAD, "X-Event-Key": "repo:push"}, b"{}", 400),
    ("bitbucket", {"X-Hub-Signature": _GOOD}, b"{}", 400),
    ("harbor", {"Authorization": TOKEN}, b"{}", 200),
    ("harbor", {"Authorization": f"Bearer {TOKEN}"}, b"{}", 400),
    ("nexus", {"X-Nexus-Webhook-Signature": _signature("sha1")}, b"{}", 200),
    ("nexus", {"X-Nexus-Webhook-Signature": _signature("sha1", "another")}, b"{}", 400),
    ("cdevents", _MERGED, json.dumps(CD_EVENT).encode(), 200),
    ("cdevents", {"Ce-Type": "dev.cdevents.change.created.0.3.0"}, json.dumps(CD_EVENT).encode(), 400),
    ("cdevents", _MERGED, b"{}", 400),
    *(
        (kind, {}, body, status)
        for kind in ("dockerhub", "quay", "acr")
        for body, status in ((b"{}", 200), (b"x", 400))
    ),
]


def add_receiver(flux, name, type, resources=({"kind": "GitRepository", "name": "fleet"},), **spec):
    flux.apply(
        flux.resource("Receiver", name, type=type, resources=list(resources), secretRef={"name": "hook"}, **spec)
    )


def check_each_type_of_receiver(flux, url):
    flux.apply(objects.secret("hook", {"token": TOKEN}, namespace=flux.namespace))
    kinds = dict.fromkeys(kind for kind, *_ in CALLS)
    for kind in kinds:
        add_receiver(flux, kind, kind, events=EVENTS.get(kind, []))
    for kind in kinds:
        assert flux.ready("Receiver", kind)["status"]["webhookPath"] == path_of(flux, kind)
    eventually(lambda: call(url + path_of(flux, "acr")) == 200)
    answered = [
        (kind, headers, body, call(url + path_of(flux, kind), body, headers)) for kind, headers, body, _ in CALLS
    ]
    assert answered == CALLS
