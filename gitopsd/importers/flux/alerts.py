"""Makes an imported Notifier follow Apps, since the resources that its Alert names will be gone."""

import re

from gitopsd.config.explain import shown
from gitopsd.config.flux import alerts
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.identity import Json
from gitopsd.core.spec.notifier import FORGES
from gitopsd.importers.flux.flattening import Apps
from gitopsd.importers.result import OutputDocument

# A webhook's path is often its password.
_WEBHOOKS = ("generic", "generic-hmac", "slack", "discord", "msteams", "googlechat", "rocket", "lark")
_BARE_ADDRESS = re.compile(r"https?://[^/@?#\s]+/?|https://slack\.com/api/chat\.postMessage")
_PLAIN_ADDRESS = re.compile(r"(?:https?://|ssh://git@)[^/@?#\s]+(?:/[^@?#\s]*)?")


def notifier_spec(alert: InputObject, installation: FluxInstallation, apps: Apps) -> tuple[Json, InputObject]:
    """Returns the Notifier's spec, and the Provider. Raises UnmappableError."""
    provider = alerts.provider_of(alert, installation)
    try:
        alerts.check_type(provider)
    except UnmappableError as refusal:
        provider.refuse(str(refusal))
    if provider.refusal:
        raise UnmappableError(f"{provider.title} is not carried over")
    spec = alerts.notifier_spec(alert, provider)
    _withhold_credentials(spec, provider)
    if spec["type"] in FORGES:
        provider.note("commit statuses get other names, so update any required checks")
    elif spec["type"] == "alertmanager":
        provider.note("the alerts get other names and labels")
    else:
        provider.note("the events are about Apps, and have gitopsd's reasons and messages")
    if spec["inclusionList"] or spec["exclusionList"]:
        alert.note("its regular expressions are now matched against gitopsd's messages")
    return spec | {"apps": _apps(alert, installation, apps)}, provider


def _withhold_credentials(spec: Json, provider: InputObject) -> None:
    printable = _BARE_ADDRESS if spec["type"] in _WEBHOOKS else _PLAIN_ADDRESS
    for field, pattern, reference in (("address", printable, "secretRef"), ("proxy", _BARE_ADDRESS, "proxySecretRef")):
        if field in spec and not pattern.fullmatch(str(spec[field])):
            _withhold(spec, provider, field, reference, "address")
    if spec["type"] == "pagerduty" and "channel" in spec:  # It is the routing key.
        _withhold(spec, provider, "channel", "secretRef", "token")


def _withhold(spec: Json, provider: InputObject, field: str, reference: str, key: str) -> None:
    del spec[field]
    spec[reference] = spec[reference] or {"name": f"{provider.name}-{field}"}
    secret = shown(spec[reference]["name"])
    provider.spec.lose(field, f"it may be a credential; put it in the Secret {secret}, under the key {key}")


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
    return source in document.origins or any(f"Source {key}" in source.became for key in document.source_keys())
