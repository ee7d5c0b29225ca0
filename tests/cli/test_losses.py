"""What cannot be undone, in the terminal and in a pull-request comment."""

from dataclasses import replace

from gitopsd.cli.view import markdown, output, reports, status_table
from gitopsd.core.objects.identity import CRD, Key, ObjectId
from gitopsd.core.reason import Reason
from gitopsd.core.status import Action, AppStatus, Change, ChangeSetEntry, Impact
from gitopsd.web.models import app_report
from tests.cli.test_markdown import fences

WIDGETS = tuple(ObjectId("example.com", "Widget", "theirs", f"w{n}") for n in range(7))
NARROWED = ChangeSetEntry(
    ObjectId(*CRD, "", "widgets.example.com"), "v1", Action.HELD, impact=Impact((".spec.size",), WIDGETS)
)
RENEWED = ChangeSetEntry(ObjectId("", "Secret", "web", "db"), "v1", Action.CONFIGURED, impact=Impact((".data.key",)))
EDITED = ChangeSetEntry(
    ObjectId("", "ConfigMap", "web", "edited"), "v1", Action.CONFIGURED, changes=(Change(".data.a", "1", "2"),)
)


def deleted(name, kind="ConfigMap"):
    return ChangeSetEntry(ObjectId("", kind, "web", name), "v1", Action.PRUNED, stale=True)


def app(name, *entries, reason=Reason.SYNCED):
    return app_report(AppStatus(Key("ops", name), "c" * 40, True, reason=reason, objects=entries))


def test_the_gravest_of_all_apps_comes_first_whatever_its_action():
    apps = [app("a", EDITED, deleted("old")), app("b", RENEWED, NARROWED)]
    lines = output.plain(reports.listing(apps, planned=True)).splitlines()
    assert lines[:6] == [
        "Cannot be undone",
        "  ! hold       CustomResourceDefinition/widgets.example.com  (App ops/b)",
        f"      drops .spec.size, in use by 7 objects: {', '.join(map(str, WIDGETS[:5]))} and 2 more",
        "  ~ configure  Secret/web/db  (App ops/b)",
        "      replaces the generated value of .data.key",
        "  - prune      ConfigMap/web/old  (App ops/a)",
    ]
    assert lines[-2] == "3 changes cannot be undone, reaching 7 other objects"

    comment = markdown.comment(apps, [])
    narrowed, renewed, pruned, *_ = fences(comment)
    assert "widgets.example.com" in narrowed and "Widget/theirs/w0" in narrowed
    assert ("Secret/web/db" in renewed, "ConfigMap/web/old" in pruned) == (True, True)
    assert "`gitopsd approve ops/b`" in comment and "`gitopsd decline ops/b" in comment


def test_a_cap_cuts_the_least_grave_and_then_shows_nothing_less_grave():
    many = [deleted(f"old-{n}") for n in range(5000)]
    comment = markdown.comment([app("a", EDITED, *many), app("z", deleted("data", "PersistentVolumeClaim"))], [])
    assert len(comment.encode()) <= markdown.LONGEST_COMMENT
    assert fences(comment)[0].startswith("- PersistentVolumeClaim/web/data ")
    assert "5,000 objects would be deleted" in comment
    assert "edited" not in comment

    held = [replace(entry, action=Action.HELD) for entry in many]
    table = output.plain(status_table.table([app("a", *held, NARROWED, reason=Reason.SUSPENDED)], []))
    assert table.index("widgets.example.com") < table.index("Widget/theirs/w0") < table.index("old-0")
    assert "gitopsd approve ops/a" in table and "gitopsd decline ops/a" in table


def test_a_held_write_is_not_called_a_deletion_even_before_it_is_judged():
    [entry] = app("a", replace(NARROWED, impact=None))["objects"]
    assert "Approved 1 change" in output.plain(reports.approval("a", [entry], [entry]))


def test_a_note_of_many_apps_is_printed_once():
    apps = [app(f"a{n}") | {"notes": ["Flux is running", f"only about a{n}"]} for n in range(6)]
    table = output.plain(status_table.table(apps, []))
    assert table.count("Flux is running") == 1 and table.count("only about") == 6
