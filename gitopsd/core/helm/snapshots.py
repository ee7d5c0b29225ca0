"""Describes a record as an entry of a HelmRelease's `status.history`, with the digests that Flux would compute.

If one of them differs from its own, helm-controller takes the release for someone else's and upgrades it.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from gitopsd.core.helm.go_encoding import Struct, as_json, as_yaml, struct
from gitopsd.core.helm.record import ReleaseRecord
from gitopsd.core.objects.identity import Json, dig

_CHART = (
    "name home sources version description keywords maintainers icon apiVersion condition tags appVersion deprecated "
    "annotations kubeVersion dependencies type"
)
_DEPENDENCY = "name version repository condition tags enabled import-values alias"
_HOOK = "name kind path manifest events last_run weight delete_policies output_log_policies"
_TARGET = "group version kind namespace name annotationSelector labelSelector"
_TIME = re.compile(r"([-0-9]{10}T[:0-9]{8})(\.[0-9]*?)?0*(Z|[-+][:0-9]{5})")
_NEVER = "0001-01-01T00:00:00"


def snapshot_of(record: ReleaseRecord, oci_digest: str = "") -> Json:
    """It lacks the `action`, and has `testHooks` whether or not they were run."""
    release, chart = record.json, dig(record.json, "chart", "metadata")
    times = _times(release.get("info"), "first_deployed", "last_deployed", "deleted")
    hooks = _maps(release.get("hooks"))
    tests = [hook for hook in hooks if isinstance(hook.get("events"), list) and "test" in hook["events"]]
    observed = struct(
        {"ociDigest": oci_digest},
        "name version info chartMetadata config manifest hooks namespace ociDigest",
        name=release.get("name"),
        version=release.get("version"),
        info=Struct(times | struct(release.get("info"), "description status notes resources")),
        chartMetadata=_chart(chart),
        config=record.values or None,
        manifest=release.get("manifest") or "",
        hooks=[_hook(hook) for hook in hooks if hook not in tests] or None,
        namespace=release.get("namespace"),
    )
    snapshot = {
        "apiVersion": "v2",
        "digest": _json_digest(observed),
        **{key: release.get(key) for key in ("name", "namespace", "version")},
        "status": dig(release, "info", "status"),
        "chartName": dig(chart, "name"),
        "chartVersion": dig(chart, "version"),
        "appVersion": dig(chart, "appVersion"),
        "configDigest": _digest(as_yaml(record.values) if record.values else ""),
        "firstDeployed": _in_seconds(times.get("first_deployed")),
        "lastDeployed": _in_seconds(times.get("last_deployed")),
        "deleted": _in_seconds(times.get("deleted")),
        "ociDigest": oci_digest,
    }
    return _without_empty(snapshot) | {"testHooks": {str(hook.get("name")): _test(hook) for hook in tests}}


def observed_digests(spec: Json) -> Json:
    """Returns the fields of a HelmRelease's status by which Flux tells that its post-rendering has changed."""
    digests = {}
    if (renderers := spec.get("postRenderers")) is not None:
        digests["observedPostRenderersDigest"] = _json_digest([_post_renderer(one) for one in _maps(renderers)])
    if (metadata := spec.get("commonMetadata")) is not None:
        digests["observedCommonMetadataDigest"] = _json_digest(struct(metadata, "annotations labels"))
    return digests


def _post_renderer(renderer: Json) -> Struct:
    if (edits := renderer.get("kustomize")) is None:
        return Struct()
    patches = [
        Struct(patch=one.get("patch", ""), **({"target": struct(one["target"], _TARGET)} if "target" in one else {}))
        for one in _maps(edits.get("patches"))
    ]
    images = [struct(image, "name newName newTag digest") for image in _maps(edits.get("images"))]
    return Struct(kustomize=struct({"patches": patches, "images": images}, "patches images"))


def _chart(metadata: Any) -> Struct:
    maintainers = [struct(one, "name email url") for one in _maps(dig(metadata, "maintainers"))]
    dependencies = [
        struct(one, _DEPENDENCY, name=one.get("name", ""), repository=one.get("repository", ""))
        for one in _maps(dig(metadata, "dependencies"))
    ]
    return struct(struct(metadata, _CHART) | {"maintainers": maintainers, "dependencies": dependencies}, _CHART)


def _hook(hook: Json) -> Struct:
    run = hook.get("last_run")
    last_run = Struct(_times(run, "started_at", "completed_at"), phase=dig(run, "phase") or "")
    return struct(hook, _HOOK, last_run=last_run)


def _test(hook: Json) -> Json:
    times = _times(hook.get("last_run"), "started_at", "completed_at")
    started, completed = (_in_seconds(times.get(key)) for key in ("started_at", "completed_at"))
    return _without_empty({"lastStarted": started, "lastCompleted": completed, "phase": dig(hook, "last_run", "phase")})


def _times(holder: Any, *keys: str) -> dict[str, str]:
    """Returns the times that are set, as Go writes them: with no zeros at the end of a fraction."""
    found = ((key, _TIME.fullmatch(str(dig(holder, key)))) for key in keys)
    return {
        key: time[1] + (time[2] or "").rstrip(".") + time[3].replace("+00:00", "Z")
        for key, time in found
        if time and time[1] != _NEVER
    }


def _in_seconds(time: str | None) -> str | None:
    return re.sub(r"\.[0-9]+", "", time) if time else None


def _maps(value: Any) -> list[Json]:
    items: Iterable[Any] = value if isinstance(value, list) else ()
    return [item for item in items if isinstance(item, dict)]


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _json_digest(value: Any) -> str:
    return _digest(as_json(value) + "\n")


def _digest(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
