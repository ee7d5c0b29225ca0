"""Maps an Alert and its Provider to one Notifier."""

import re

from gitopsd.config.explain import shown
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.importers.flux.flattening import Apps
from gitopsd.importers.result import OutputDocument

_CHATS = ("slack", "discord", "msteams", "googlechat", "telegram", "matrix", "rocket", "webex", "zulip")
_TYPES = {
    **dict.fromkeys(("generic", "generic-hmac"), "webhook"),
    **dict.fromkeys(_CHATS, "apprise"),
    **{same: same for same in ("alertmanager", "github", "gitlab")},
}
_PLAIN_ADDRESS = re.compile(r"https?://[^/@?#\s]+(?:/[^@?#\s]*)?")
_BARE_ADDRESS = re.compile(r"https?://[^/@?#\s]+/?")


def notifier_spec(alert: InputObject, installation: FluxInstallation, apps: Apps) -> tuple[Json, InputObject]:
    """Returns the Notifier's spec, and the Provider. Raises UnmappableError."""
    spec = alert.spec
    provider = installation.find("Provider", Key(alert.namespace, spec.child("providerRef").text("name")))
    if provider is None or provider.refusal:
        raise UnmappableError(f"its Provider is not {'carried over' if provider else 'in the input'}")
    if spec.flag("suspend") or provider.spec.flag("suspend"):
        raise UnmappableError("it or its Provider is suspended, which a Notifier cannot be")
    summary = {"summary": text} if (text := spec.text("summary")) else {}
    spec.skip_if_off("inclusionList", "exclusionList")
    return _destination(provider) | {
        "events": ["failed"] if spec.text("eventSeverity") == "error" else None,
        "apps": _apps(alert, installation, apps),
        "eventMetadata": dict(sorted((spec.mapping("eventMetadata") | summary).items())),
    }, provider


def _destination(provider: InputObject) -> Json:
    spec = provider.spec
    spec.pass_over("interval", "timeout")
    theirs, address, secret = spec.text("type"), spec.text("address"), spec.child("secretRef").text("name")
    if (ours := _TYPES.get(theirs)) is None:
        provider.refuse(f"spec.type: there is no Notifier for {shown(theirs)}")
        raise UnmappableError(f"{provider.title} is not carried over")
    if ours == "apprise":
        spec.pass_over("channel", "username")
        name = f"{provider.name}-apprise"
        spec.lose("type", f"create the Secret {shown(name)}, whose key address is an Apprise URL for the same channel")
        return {"type": ours, "secretRef": {"name": name}}
    if ours == "webhook":
        provider.note("the receiver gets gitopsd's document and signature header, not Flux's")
    elif ours == "alertmanager":
        address = re.sub(r"/api/v[12]/alerts/?$", "", address)
        provider.note("the alerts get other names and labels. An address in the Secret must be the base URL")
    else:
        address = address.rstrip("/").removesuffix(".git")
        provider.note("commit statuses get other names, so update any required checks")
    # A webhook's path is often its password.
    if address and not (_BARE_ADDRESS if ours == "webhook" else _PLAIN_ADDRESS).fullmatch(address):
        address, secret = "", secret or f"{provider.name}-address"
        spec.lose("address", f"it may be a credential; put it in the Secret {shown(secret)}, under the key address")
    return {"type": ours, "address": address, "secretRef": {"name": secret} if secret else None}


def _apps(alert: InputObject, installation: FluxInstallation, apps: Apps) -> list[str]:
    """Maps `eventSources` to the names of Apps, with `namespace/*` where the Alert covers a whole namespace."""
    sources = [(source, _selected(source, alert, installation)) for source in alert.spec.children("eventSources")]
    covered = {apps[one].key for _, selected in sources for one in selected if one in apps}
    for source, selected in sources:
        if source.text("kind") not in ("Kustomization", "HelmRelease"):
            used = {document.key for document in apps.values() if any(_uses(document, one) for one in selected)}
            if not used or not used <= covered:
                source.lose("kind", "only Apps have events; a failed fetch is an event of the Apps that need it")
        elif source.text("name") != "*" and not any(one in apps for one in selected):
            source.lose("name", "it does not become an App")
    if not covered:
        raise UnmappableError("none of its eventSources becomes an App")
    open_ended = {source.text("namespace", alert.namespace) for source, _ in sources if _is_everything(source)}
    whole = open_ended - {document.key.namespace for document in apps.values() if document.key not in covered}
    wildcards = (source for source, _ in sources if source.text("name") == "*")
    if any(source.text("namespace", alert.namespace) not in whole for source in wildcards):
        alert.note("its Notifier lists today's Apps by name; add later ones to it")
    return sorted({f"{key.namespace}/*" if key.namespace in whole else str(key) for key in covered})


def _is_everything(source: Fields) -> bool:
    return source.text("name") == "*" and not source.mapping("matchLabels")


def _selected(source: Fields, alert: InputObject, installation: FluxInstallation) -> list[InputObject]:
    """Returns the objects that one event source selects."""
    key, labels = key_in(source, alert.namespace), source.mapping("matchLabels")
    nearby = [one for one in installation.of_kind(source.text("kind")) if one.namespace == key.namespace]
    if key.name != "*":
        return [one for one in nearby if one.name == key.name]
    return [one for one in nearby if labels.items() <= one.metadata("labels").items()]


def _uses(document: OutputDocument, source: InputObject) -> bool:
    return source in document.origins or (source.kind == "GitRepository" and source.key in set(document.source_keys()))
