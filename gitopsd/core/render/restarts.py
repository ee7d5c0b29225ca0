"""Rolls a workload when the ConfigMaps and Secrets that it reads change.

The digest of those is kept on the workload's own metadata, where it restarts nothing. It is copied into the pod
template only when it changes, so turning the feature on causes no rollout.
"""

from gitopsd.core.fields.managed_fields import entries_of
from gitopsd.core.fields.markers import CONFIG_DIGEST, markers_of, markers_set_by_others
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.render.desired import Desired
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.syntax.pointer import locate

_SECTIONS = ("data", "binaryData")


def is_wanted(workload: Desired, spec: AppSpec, live: Json | None = None) -> bool:
    """Whether the workload is to be restarted when its configuration changes. A marker wins over the App's setting."""
    by_marker = (workload.markers | markers_of(live) if live else workload.markers).restart
    return bool(workload.uses) and (spec.restart_on_config_change if by_marker is None else by_marker)


def may_be_asked_by_hand(workload: Desired, spec: AppSpec) -> bool:
    """Whether Git does not ask for restarts, but a marker on the live workload could."""
    return bool(workload.uses) and workload.markers.restart is None and not spec.restart_on_config_change


def is_asked_by_hand(live: Json) -> bool:
    """Whether a marker that did not come from Git asks for restarts."""
    try:
        entries = entries_of(live)
    except ValueError:
        return False
    return bool(markers_set_by_others(live, entries).restart)


def others_may_write(config: Desired, spec: AppSpec) -> bool:
    """Whether the live ConfigMap or Secret, and not its manifest alone, decides what Pods read."""
    markers, body = config.markers, config.body()
    is_empty = not any(any((body.get(section) or {}).values()) for section in _SECTIONS)
    ignored = config.pointers(spec.ignore)
    return bool(markers.merge or markers.create_only or markers.hands_off or is_empty or ignored)


def content_after_apply(config: Desired | None, live: Json | None, spec: AppSpec, ours: set[str]) -> Json | None:
    """Returns the data that a ConfigMap or Secret will have after our apply, or None if it will not exist.

    `config` is None if the App does not declare it. `ours` are the live keys that the apply removes unless Git has
    them.
    """
    if config is None or (live and (config.markers.create_only or config.markers.hands_off)):
        return _content(live) if live else live
    content = _content(config.body())
    if live is not None:
        pointers = config.pointers(spec.ignore)
        ignored = {place[:2] for pointer in pointers for place in locate(live, pointer)}
        for section in _SECTIONS:
            for key, value in (live.get(section) or {}).items():
                if ignored & {(section,), (section, key)} or (key not in content and key not in ours):
                    content[key] = value
    return content


def _content(obj: Json) -> Json:
    return {key: value for section in _SECTIONS for key, value in (obj.get(section) or {}).items()}


def stamped(workload: Desired, live: Json | None, contents: Json, digest: Digester, *, may_roll: bool) -> Desired:
    """Returns the workload with the digest of `contents`, which has the data of each ConfigMap and Secret that it
    reads.
    """
    body = workload.body()
    # The first part names the key, so that a lost key is not taken for a change.
    value = f"{digest('key')[:6]}.{digest(contents)}"
    before = str(dig(live, "metadata", "annotations", CONFIG_DIGEST) or "")
    in_template = dig(live, "spec", "template", "metadata", "annotations", CONFIG_DIGEST)
    if may_roll and before != value and before.partition(".")[0] == value.partition(".")[0]:
        in_template = value
    _annotate(body, value)
    if in_template:
        _annotate(body["spec"]["template"], in_template)
    return workload.with_body(body, digest)


def _annotate(holder: Json, value: str) -> None:
    metadata = holder.get("metadata") or {}
    holder["metadata"] = {**metadata, "annotations": {**(metadata.get("annotations") or {}), CONFIG_DIGEST: value}}
