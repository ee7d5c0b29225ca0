"""Maps an Alert and its Provider to one Notifier, and checks the Providers and Receivers that become no document."""

from typing import get_args

from pydantic import ValidationError

from gitopsd.config.explain import explain, shown
from gitopsd.config.flux.installation import FluxInstallation, key_in
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.reason import Reason
from gitopsd.core.spec.notifier import FORGES, OWN_TYPES, NotifierType, check_address
from gitopsd.core.spec.receiver import ReceiverSpec, ReceiverType
from gitopsd.core.syntax.go_regex import check_pattern

_NAMED_AS_FLUX_DOES = "(event.involvedObject.kind + '/' + event.involvedObject.name + '/{}').lowerAscii()"
_STILL_RUN_BY_FLUX = ("ImageRepository", "ImagePolicy", "ImageUpdateAutomation", "FluxInstance", "ResourceSet")


def provider_of(alert: InputObject, installation: FluxInstallation) -> InputObject:
    key = Key(alert.namespace, alert.spec.child("providerRef").text("name"))
    if (provider := installation.find("Provider", key)) is None:
        raise UnmappableError("spec.providerRef", f"there is no Provider {shown(str(key))}")
    return provider


def notifier_spec(alert: InputObject, provider: InputObject) -> Json:
    """Returns the Notifier's spec, less what it is to follow. Raises UnmappableError."""
    spec, destination = alert.spec, _destination(provider)
    summary = {"summary": text} if (text := spec.text("summary")) else {}
    inclusions = _patterns(alert, "inclusionList")
    if spec.texts("inclusionList") and not inclusions:
        raise UnmappableError("spec.inclusionList", "none of its regular expressions is valid")
    if "commitStatusExpr" in destination:
        destination["commitStatusVariables"] = {"alert": _as_variable(alert), "provider": _as_variable(provider)}
    return destination | {
        "eventSeverity": spec.text("eventSeverity", "info"),
        "inclusionList": inclusions,
        "exclusionList": _patterns(alert, "exclusionList"),
        "eventMetadata": dict(sorted((spec.mapping("eventMetadata") | summary).items())),
        "suspend": any([spec.flag("suspend"), provider.spec.flag("suspend")]),
    }


def in_place_spec(alert: InputObject, installation: FluxInstallation) -> Json:
    """Returns the spec of a Notifier that follows Flux's resources. Raises UnmappableError."""
    provider = provider_of(alert, installation)
    try:
        check_provider(provider, installation)
    except UnmappableError as refusal:
        raise UnmappableError(provider.title, str(refusal), reason=refusal.reason) from None
    spec = notifier_spec(alert, provider)
    alert.notes += provider.notes
    if spec["type"] in FORGES:
        uid = provider.body["metadata"].get("uid", "")
        spec.setdefault("commitStatusExpr", _NAMED_AS_FLUX_DOES.format(uid.partition("-")[0]))
    return spec | {"eventSources": _event_sources(alert, installation)}


def check_provider(provider: InputObject, _: FluxInstallation) -> None:
    """Raises UnmappableError for a type or a field that we lack."""
    _destination(provider)
    provider.spec.skip("suspend")
    if losses := provider.fields.losses():
        raise UnmappableError("; ".join(map(str, losses)), reason=Reason.UNSUPPORTED)


def check_receiver(receiver: InputObject, _: FluxInstallation) -> None:
    """Raises UnmappableError unless its spec is a valid ReceiverSpec."""
    if (kind := receiver.spec.text("type")) not in get_args(ReceiverType):
        raise UnmappableError("spec.type", f"gitopsd has no Receiver of type {shown(kind)}", reason=Reason.UNSUPPORTED)
    try:
        ReceiverSpec.model_validate(receiver.spec.raw)
    except ValidationError as error:
        raise UnmappableError("; ".join(f"spec.{problem}" for problem in explain(error, ReceiverSpec))) from None


def check_type(provider: InputObject) -> str:
    """Returns the Provider's type, or raises UnmappableError."""
    if (kind := provider.spec.text("type")) in OWN_TYPES or kind not in get_args(NotifierType):
        raise UnmappableError("spec.type", f"gitopsd cannot send to type {shown(kind)}", reason=Reason.UNSUPPORTED)
    return kind


def _destination(provider: InputObject) -> Json:
    spec, kind = provider.spec, check_type(provider)
    # Only the clouds' types, which we lack, use the account.
    spec.pass_over("interval", "serviceAccountName")
    found = spec.pick("type", "address", "channel", "username", "timeout", "proxy")
    found |= {name: spec.child(name).pick("name") for name in ("secretRef", "certSecretRef", "proxySecretRef")}
    if kind in FORGES:
        found |= spec.pick("commitStatusExpr")
    else:
        spec.pass_over("commitStatusExpr")
    # Flux never reads Telegram's address, nor one that the Secret overrides, so either may be a placeholder.
    if kind == "telegram":
        found.pop("address", None)
    elif "address" in found and found["secretRef"] and not _is_address(kind, spec.text("address")):
        del found["address"]
        provider.note(
            f"the spec.address of {provider.title} does not fit its type, so its Secret must have the address"
        )
    return found


def _is_address(kind: str, text: str) -> bool:
    try:
        check_address(kind, text)
    except ValueError:
        return False
    return True


def _patterns(alert: InputObject, field: str) -> list[str]:
    """Leaves out an invalid one, as Flux does."""
    valid = []
    for index, pattern in enumerate(alert.spec.texts(field)):
        try:
            valid.append(check_pattern(pattern))
        except ValueError:
            alert.note(f"spec.{field}[{index}] is no valid regular expression, and is left out")
    return valid


def _as_variable(one: InputObject) -> Json:
    """Returns what commitStatusExpr may read of an object. Fields that can hold a credential are left out."""
    metadata = {name: one.body["metadata"].get(name) for name in ("uid", "labels")} | one.key._asdict()
    metadata["annotations"] = {key: text for key, text in one.metadata("annotations").items() if "kubectl." not in key}
    spec = {name: value for name, value in one.spec.raw.items() if name not in ("address", "proxy")}
    return {"kind": one.kind, "metadata": {name: value for name, value in metadata.items() if value}, "spec": spec}


def _event_sources(alert: InputObject, installation: FluxInstallation) -> list[Json]:
    sources, refusal = [], UnmappableError("spec.eventSources", "there are none")
    for index, source in enumerate(alert.spec.children("eventSources")):
        kind, key, labels = source.text("kind"), key_in(source, alert.namespace), source.mapping("matchLabels")
        try:
            installation.check_reference(kind, key, alert)
        except UnmappableError as error:
            refusal = error
            alert.note(f"spec.eventSources[{index}] is left out: {error}")
            continue
        if kind in _STILL_RUN_BY_FLUX:
            alert.note(f"events of kind {kind} are not sent, since its controller does not pass them to gitopsd")
        sources.append({"kind": kind, **key._asdict(), "matchLabels": labels})
    if not sources:
        raise refusal
    return sources
