"""Makes Helm's record of a revision, from what helm printed and what is really applied.

The two differ by the App's patches and variables, and by the random values that were kept. Helm's own text stays
wherever they do not.
"""

import base64
import contextlib
from collections.abc import Container, Iterator, Mapping
from datetime import UTC, datetime

from gitopsd.core.helm.record import FAILED, INSTALLED, Recorded, ReleaseRecord, as_manifest, comparable
from gitopsd.core.inventory.history import HelmRevision, HookRun, Revision
from gitopsd.core.objects import helm
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.helm import Operation
from gitopsd.core.objects.hooks import HookPhase, run_name
from gitopsd.core.objects.identity import SECRET, Json, ObjectId, dig
from gitopsd.core.render.desired import RUN_TO_AN_END, Desired, DesiredSet
from gitopsd.core.syntax.yaml.writer import write_documents

_SHORTEST_VALUE_IN_NOTES = 4


def contents_of(
    desired: DesiredSet, runs: Mapping[str, HookRun], standing: Mapping[ObjectId, Json] | None = None
) -> ReleaseRecord:
    """Returns a record with the chart, values, manifest, hooks and notes of a build. `record_of` adds the rest.

    `standing` has the earlier manifests of the objects whose change is held.
    """
    assert desired.release is not None
    printed = ReleaseRecord(desired.release.as_printed())
    applied = {printed.key_of(item.id): item.body() for item in desired.objects.values() if not item.outlives}
    applied |= {printed.key_of(object_id): body for object_id, body in (standing or {}).items()}
    notes = _notes(printed, applied)
    record = printed.json | {
        "manifest": _manifest(printed, applied),
        "hooks": list(_hooks(desired, printed, runs)),
        "info": {"notes": notes} if notes else {},
    }
    # With no method on record, a later `helm upgrade` applies client-side, which conflicts with none of our fields.
    record.pop("apply_method", None)
    return ReleaseRecord(record)


def record_of(contents: ReleaseRecord, revision: Revision, first_deployed: str, failure: str) -> ReleaseRecord:
    """`first_deployed` comes from the release's earlier records, if it has any."""
    release = revision.release
    assert release is not None
    deployed = timestamp(revision.time)
    info = contents.json["info"] | {
        "first_deployed": first_deployed or deployed,
        "last_deployed": deployed,
        "status": release.status,
        "description": _description(release, failure),
    }
    return ReleaseRecord(contents.json | {"version": release.number, "info": info})


def content_digest(
    desired: DesiredSet, revision: Revision, status: str, held: Container[ObjectId], digest: Digester
) -> str:
    """Changes when the revision's record must be written again, as after a rotation or a test."""
    objects = (item for item in desired.objects.values() if not (item.outlives or item.id in held))
    # A Job that is gone gets other random values in each build, and is not applied with them.
    digests = sorted("" if item.is_random and item.id.kind in RUN_TO_AN_END else item.digest for item in objects)
    return digest([status, digests, {name: run.state for name, run in revision.hooks.items()}])


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def _description(release: HelmRevision, failure: str) -> str:
    if release.operation is Operation.ROLLBACK:
        subject, done = "Rollback", f"Rollback to {release.restores}"
    elif release.position.is_install and (release.operation is Operation.INSTALL or release.number == 1):
        subject, done = "Release", INSTALLED
    else:
        subject, done = "Upgrade", "Upgrade complete"
    return f'{subject} "{release.name}" failed: {failure}' if release.status == FAILED else done


def _manifest(printed: ReleaseRecord, applied: Mapping[ObjectId, Json]) -> str:
    same = {key for key, found in printed.objects.items() if key in applied and _is_as_printed(applied[key], found)}
    if same == applied.keys() == printed.objects.keys():
        return str(printed.json.get("manifest", ""))
    in_order = (key for key in {**printed.objects, **applied} if key in applied)
    texts = {key: printed.objects[key].text for key in same}
    return "".join(texts.get(key) or _document(applied[key], printed.objects.get(key)) for key in in_order)


def _is_as_printed(body: Json, printed: Recorded) -> bool:
    origins = {dig(one, "metadata", "labels", helm.ORIGIN_NAME) for one in (printed.body, body)}
    return len(origins) == 1 and comparable(printed.body) == comparable(body)


def _yaml(body: Json, printed: Recorded | None) -> str:
    return write_documents([as_manifest(body, printed)]).removeprefix("---\n")


def _document(body: Json, printed: Recorded | None) -> str:
    source = [line for line in printed.text.split("\n", 2)[:2] if line.startswith("# Source: ")] if printed else []
    return "\n".join(["---", *source, _yaml(body, printed)])


def _hooks(desired: DesiredSet, printed: ReleaseRecord, runs: Mapping[str, HookRun]) -> Iterator[Json]:
    left = {item.id: (item, item.body()) for item in desired.hooks.values() if item.hook and item.hook.of_release}
    printed_ids = {found.id for _, found in printed.hooks}

    def stands_for(item: Desired, entry: Json, found: Recorded) -> bool:
        if (key := printed.key_of(item.alias_of or item.id)) in printed_ids:
            return key == found.id
        # A random name is not the one that helm printed.
        template = str(entry.get("path", "")).partition("/")[2]
        return item.id.kind == found.id.kind and item.origin.endswith(template)

    for entry, found in printed.hooks:
        candidates = [pair for pair in left.values() if stands_for(pair[0], entry, found)]
        same = (pair for pair in candidates if helm.events_of(pair[1]) == helm.events_of(found.body))
        if pair := next(same, None):
            del left[pair[0].id]
            is_verbatim = found.text and _is_as_printed(pair[1], found)
            yield _with_run(entry if is_verbatim else _entry(pair[1], entry.get("path", ""), found), pair[0], runs)
    for item, body in left.values():
        yield _with_run(_entry(body, item.origin, None), item, runs)


def _entry(body: Json, path: str, printed: Recorded | None) -> Json:
    """Describes a hook that is not as Helm printed it."""
    entry = {
        "name": body["metadata"]["name"],
        "kind": body["kind"],
        "path": path,
        "manifest": _yaml(body, printed).rstrip("\n"),
        "events": helm.events_of(body),
        "weight": helm.weight_of(body),
        "delete_policies": helm.words_of(body, helm.DELETE_POLICY),
        "output_log_policies": helm.words_of(body, helm.LOG_POLICY),
    }
    return {key: value for key, value in entry.items() if value}


def _with_run(entry: Json, item: Desired, runs: Mapping[str, HookRun]) -> Json:
    own = (runs.get(run_name(phase, item.id)) for phase in HookPhase)
    if (run := max(filter(None, own), key=lambda run: run.started_at, default=None)) is None:
        return entry | {"last_run": {"phase": ""}}
    last_run = {
        "started_at": timestamp(run.started_at),
        "phase": {"succeeded": "Succeeded", "failed": "Failed"}.get(run.state, "Running"),
    }
    if run.ended_at:
        last_run["completed_at"] = timestamp(run.ended_at)
    return entry | {"last_run": last_run, "delete_policies": entry.get("delete_policies") or [helm.BEFORE_CREATION]}


def _notes(printed: ReleaseRecord, applied: Mapping[ObjectId, Json]) -> str:
    """Notes may print a generated password, which must be the one in use."""
    notes = str(dig(printed.json, "info", "notes") or "")
    for key, found in printed.objects.items():
        for name, rendered in (found.body.get("data") or {}).items() if key.group_kind == SECRET else ():
            with contextlib.suppress(ValueError):
                in_use = dig(applied.get(key), "data", name) or rendered
                old, new = (base64.b64decode(text).decode() for text in (rendered, in_use))
                if len(old) >= _SHORTEST_VALUE_IN_NOTES:
                    notes = notes.replace(old, new)
    return notes
