"""The steps of the tour. Each does something, checks the effect on the live cluster, and says what it saw."""

import json
import shlex
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

from gitopsd.core.objects.identity import Json, dig
from gitopsd.demo.sample import LATER_APP, LATER_FILES, NAMESPACE
from gitopsd.demo.stage import DemoError, Stage


class Narrator(Protocol):
    """Shows the user each command that a step runs, its output, and the reports of Apps."""

    def did(self, command: str) -> None: ...

    def quote(self, text: str) -> None: ...

    def report(self, apps: list[Json], *, planned: bool) -> None: ...


def _first_sync(stage: Stage, narrator: Narrator) -> str:
    _check(stage.live("deployments", "web") is None, "the cluster was not empty")
    narrator.did("gitopsd run --config gitopsd.yaml &")
    stage.start_daemon()
    stage.wait_for("two ready replicas", lambda: dig(stage.live("deployments", "web"), "status", "readyReplicas") == 2)
    for resource, name in (("services", "web"), ("configmaps", "settings"), ("configmaps", "promotion")):
        stage.wait_for(f"{resource}/{name}", partial(stage.live, resource, name))
    narrator.quote(_kubectl(stage, narrator, "get", "deployments,services,configmaps", "-o", "name"))
    return "the repository's objects are in the cluster, and the Deployment has 2 ready replicas"


def _plan(stage: Stage, narrator: Narrator) -> str:
    stage.edit("web.yaml", "web:1.0", "web:1.1")
    stage.edit("settings.yaml", "level: info", "level: warn")
    narrator.did("gitopsd plan --local .   # after editing two files")
    apps = json.loads(stage.run("gitopsd", "plan", "--local", ".", "-o", "json", expect=1))["apps"]
    narrator.report(apps, planned=True)
    changed = {(entry["kind"], entry["name"]) for entry in apps[0]["objects"] if entry["action"] != "unchanged"}
    _check(changed == {("Deployment", "web"), ("ConfigMap", "settings")}, f"the plan changes {sorted(changed)}")
    _check(_settings(stage).get("level") == "info" and _image(stage).endswith(":1.0"), "the plan wrote to the cluster")
    return "the plan shows both edits, and the cluster has neither"


def _commit_arrives(stage: Stage, narrator: Narrator) -> str:
    _commit(stage, narrator, "Release 1.1")
    took = _timed(
        stage, "the commit", lambda: _image(stage).endswith(":1.1") and _settings(stage).get("level") == "warn"
    )
    return f"polling found the commit: {took} later the image is {_image(stage)}"


def _hand_edit_stripped(stage: Stage, narrator: Narrator) -> str:
    _kubectl(stage, narrator, "annotate", "configmap/settings", "example.com/scanned=yes", "--field-manager=scanner")
    patched = _kubectl(stage, narrator, "patch", "configmap/settings", "-p", '{"data":{"debug":"on"}}', "-o", "json")
    _check(dig(json.loads(patched), "data", "debug") == "on", "kubectl did not add the field")
    took = _timed(stage, "the strip", lambda: "debug" not in _settings(stage))
    kept = dig(stage.live("configmaps", "settings"), "metadata", "annotations", "example.com/scanned")
    _check(kept == "yes", "the scanner's annotation was stripped too")
    return f"kubectl's .data.debug was gone {took} later; the other tool's annotation stays"


def _drift_repaired(stage: Stage, narrator: Narrator) -> str:
    edited = _kubectl(stage, narrator, "set", "image", "deployment/web", "web=example.com/hotfix", "-o", "json")
    _check(_image_of(json.loads(edited)) == "example.com/hotfix", "kubectl did not change the image")
    took = _timed(stage, "the repair", lambda: _image(stage).endswith(":1.1"))
    return f"{took} later the image is {_image(stage)} again, with no commit, trigger or timer"


def _field_removed(stage: Stage, narrator: Narrator) -> str:
    _check("banner" in _settings(stage), "the field was missing beforehand")
    stage.edit("settings.yaml", "  banner: Summer sale\n", "")
    _commit_and_trigger(stage, narrator, "Drop the banner")
    _check(_settings(stage) == {"level": "warn"}, f"the ConfigMap holds {_settings(stage)}")
    return ".data.banner left Git, and has left the live ConfigMap"


def _object_removed(stage: Stage, narrator: Narrator) -> str:
    _check(stage.live("configmaps", "promotion") is not None, "the object was missing beforehand")
    (stage.repository / "promotion.yaml").unlink()
    stage.edit("kustomization.yaml", "  - promotion.yaml\n", "")
    _commit_and_trigger(stage, narrator, "End the promotion")
    _check(stage.live("configmaps", "promotion") is None, "the ConfigMap promotion still exists")
    _check(all(stage.live(resource, "web") for resource in ("deployments", "services")), "other objects went too")
    return "the ConfigMap promotion left Git and was pruned; the Deployment and the Service stay"


def _deletion_held(stage: Stage, narrator: Narrator) -> str:
    (stage.repository / "reports").mkdir()
    for name, text in LATER_FILES.items():
        (stage.repository / name).write_text(text)
    _commit_and_trigger(stage, narrator, "Add sales reports, with an archive")
    narrator.did("cat reports-app.yaml >> gitopsd.yaml   # a second App, which depends on the first")
    stage.configuration.write_text(stage.configuration.read_text() + LATER_APP)
    archive = partial(stage.live, "persistentvolumeclaims", "report-archive")
    stage.wait_for("the second App", lambda: _states(stage).get("reports") in ("ready", "progressing") and archive())
    (stage.repository / "reports/archive.yaml").unlink()
    _commit(stage, narrator, "Tidy up the reports")
    stage.wait_for("the hold", lambda: _states(stage) == {"shop": "ready", "reports": "held"})
    claim = archive()
    _check(claim is not None and not dig(claim, "metadata", "deletionTimestamp"), "the volume claim was deleted")
    return "a volume claim left Git, and stays until somebody approves its deletion"


def _states(stage: Stage) -> dict[str, str]:
    return {app["name"]: app["state"] for app in json.loads(stage.ask_daemon("GET", "/api/v1/fleet"))["apps"]}


def _metrics(stage: Stage, narrator: Narrator) -> str:
    narrator.did(f"curl {stage.server}/metrics   # an excerpt")
    lines = stage.ask_daemon("GET", "/metrics").splitlines()
    excerpt = []
    for name, label in (
        ("gitopsd_app_ready", 'name="shop"'),
        ("gitopsd_reconcile_total", 'result="success"'),
        ("gitopsd_fields_stripped_total", 'manager="kubectl-patch"'),
        ("gitopsd_drift_corrections_total", 'manager="kubectl-set"'),
        ("gitopsd_objects_total", 'action="pruned"'),
    ):
        found = [line for line in lines if line.startswith(name + "{") and label in line]
        _check(any(float(line.rpartition(" ")[2]) >= 1 for line in found), f"{name}{{{label}}} is missing or zero")
        excerpt += found
    narrator.quote("\n".join(excerpt))
    return "the strip, the repair and the deletion were all counted"


STEPS: dict[str, Callable[[Stage, Narrator], str]] = {
    "A first sync": _first_sync,
    "A change is planned before it is committed": _plan,
    "A commit arrives": _commit_arrives,
    "A field added by hand is stripped": _hand_edit_stripped,
    "A field changed by hand is repaired at once": _drift_repaired,
    "A field leaves Git": _field_removed,
    "An object leaves Git": _object_removed,
    "A deletion that would lose data is held": _deletion_held,
    "The metrics": _metrics,
}
"""The steps by their titles. Each returns a sentence about what it saw, or raises DemoError."""


def things_to_try(stage: Stage) -> list[str]:
    return [
        f". {shlex.quote(str(stage.profile))}   # points this shell at the demo, and enters the repository",
        f"kubectl -n {NAMESPACE} get deployments,pods,configmaps",
        f"kubectl -n {NAMESPACE} set env deployment/web DEBUG=1   # and see it go",
        f"gitopsd owners deployment/web -n {NAMESPACE}",
        "gitopsd plan --local .   # after editing a file",
        'git commit -am "My change" && gitopsd trigger shop --wait',
        "gitopsd approve reports   # lets the held volume claim go",
        f"curl -X POST '{stage.server}/api/v1/sync?app=shop&wait=true'",
        f"curl {stage.server}/metrics",
        f"tail -f {shlex.quote(str(stage.log))}",
    ]


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise DemoError(otherwise)


def _timed(stage: Stage, what: str, happened: Callable[[], bool]) -> str:
    started = time.monotonic()
    stage.wait_for(what, happened)
    return f"{time.monotonic() - started:.2f}s"


def _kubectl(stage: Stage, narrator: Narrator, *arguments: str) -> str:
    argv = ["kubectl", "-n", NAMESPACE, *arguments]
    # The JSON form is for our checks, and would only lengthen the line.
    narrator.did(shlex.join(argv).removesuffix(" -o json"))
    return stage.run(*argv)


def _commit(stage: Stage, narrator: Narrator, message: str) -> str:
    narrator.did(shlex.join(["git", "commit", "-am", message]))
    return stage.commit(message)


def _commit_and_trigger(stage: Stage, narrator: Narrator, message: str) -> None:
    revision = _commit(stage, narrator, message)
    narrator.did(f"curl -X POST '{stage.server}/api/v1/sync?wait=true'")
    [app] = json.loads(stage.ask_daemon("POST", "/api/v1/sync?wait=true"))["apps"]
    _check(app["revision"] == revision, f"the daemon synced {app['revision']}, not {revision}")


def _settings(stage: Stage) -> Json:
    data: Json | None = dig(stage.live("configmaps", "settings"), "data")
    if data is None:
        raise DemoError("the ConfigMap settings is gone or empty")
    return data


def _image(stage: Stage) -> str:
    return _image_of(stage.live("deployments", "web"))


def _image_of(deployment: Json | None) -> str:
    if deployment is None:
        raise DemoError("the Deployment web is gone")
    return str(deployment["spec"]["template"]["spec"]["containers"][0]["image"])
