import json
import sys

import pytest

from gitopsd.cli.commands.oneshot import exit_status
from gitopsd.cli.view import diff, output, ownership, reports, status_table
from gitopsd.core.objects.identity import Key, ObjectId
from gitopsd.core.status import (
    Action,
    AppStatus,
    Change,
    ChangeSetEntry,
    FieldOwner,
    FieldVerdict,
    ForeignField,
    Ownership,
)
from gitopsd.web.models import app_report
from tests.cli.conftest import on_terminal

APP = Key("ops", "web")
HOSTILE = "[bold red]x[/]\x1b]0;title\x07\x9b2J\r\u202e\ud800"


def row(name, action, **details):
    return ChangeSetEntry(ObjectId("", "ConfigMap", "web", name), "v1", action, **details)


def app(*rows, **details):
    return AppStatus(APP, "c" * 40, objects=rows, **{"ready": True, "reason": "Synced"} | details)


def test_a_plan_shows_each_field_and_begins_with_what_cannot_be_undone():
    outcome = app(
        row("data", Action.HELD, message="run `gitopsd approve web`", stale=True),
        row("old", Action.PRUNED, stale=True),
        row("same", Action.UNCHANGED),
        row("new", Action.CREATED, unverified=True),
        row(
            "settings",
            Action.CONFIGURED,
            changes=(Change(".data.n", "1", 1), Change(".data.off", None, False), Change(".data.debug", "on", None)),
            stripped=(ForeignField("kubectl-edit", ".data.debug", "on"),),
            reported=(ForeignField("", ".data.stray", "x"),),
        ),
    )
    assert output.plain(reports.listing([app_report(outcome)], planned=True)).splitlines() == [
        "ops/web at cccccccccc",
        "  - prune      ConfigMap/web/old  (cannot be undone)",
        "  ! hold       ConfigMap/web/data  (cannot be undone)",
        "      run `gitopsd approve web`",
        "  + create     ConfigMap/web/new  (unverified: not yet judged by the server)",
        "  ~ configure  ConfigMap/web/settings",
        '      ~ .data.n: "1" -> 1',
        "      + .data.off: false",
        '      - .data.debug: "on"  (strip: set by kubectl-edit)',
        '      ? .data.stray: "x"  (left in place: no manager owns it)',
        "",
        "2 changes cannot be undone",
        "Plan for 1 App: 1 to create, 1 to configure, 1 to prune, 1 held, 1 unchanged, 1 field to strip, "
        "1 field reported",
    ]


def test_a_long_text_shows_only_the_changed_lines_and_their_neighbours():
    before = "".join(f"line {n}\n" for n in range(1, 20_001))
    shown = output.plain(diff.change(0, ".data.conf", before, before.replace("line 50\n", "fifty\n")))
    assert [line.strip() for line in shown.splitlines()] == [
        *("~ .data.conf:", "@ line 48", "line 48", "line 49", "- line 50", "+ fifty", "line 51", "line 52")
    ]


def test_a_change_of_only_the_final_line_break_is_visible():
    assert "final line break is added" in output.plain(diff.change(0, ".x", "a\nb", "a\nb\n"))


def test_a_huge_value_is_cut_and_says_so():
    shown = output.plain(diff.change(0, ".x", None, "a\n" * 1000)).splitlines()
    assert len(shown) == 202
    assert "800 more lines" in shown[-1]


@pytest.mark.parametrize("render", [output.plain, output._coloured])
def test_foreign_text_is_neither_markup_nor_escapes(render):
    field = ForeignField(HOSTILE, HOSTILE, HOSTILE, HOSTILE)
    changes = (Change(HOSTILE, HOSTILE, "a"), Change(".x", "a\nb", f"a\n{HOSTILE}"))
    hostile = row(HOSTILE, Action.HELD, message=HOSTILE, changes=changes, stripped=(field,), reported=(field,))
    report = [app_report(app(hostile, ready=False, message=HOSTILE, notes=(HOSTILE,)))]
    verdict = FieldVerdict((HOSTILE,), HOSTILE, (FieldOwner(HOSTILE, "Update", ""),), "strip", HOSTILE)
    for lines in (
        reports.listing(report, planned=False),
        status_table.table(report, []),
        ownership.tree(Ownership(hostile.id, None, (verdict,))),
    ):
        shown = render(lines)
        assert "[bold red]x[/]\\x1b]0;title" in shown
        assert not any(raw in shown for raw in ("\x1b]", "\x07", "\x9b", "\r", "\u202e", "\ud800"))


@pytest.mark.parametrize("value", ["é\x9b\x1b\u202e", [2**70, "\ud800"]])
def test_json_keeps_every_value_and_holds_no_raw_control(capsys, value):
    output.write_json(value)
    written = capsys.readouterr().out
    assert json.loads(written) == value
    assert written.replace("\n", "").isprintable()


@pytest.mark.parametrize("action", Action)
def test_a_plans_status_follows_its_rows_and_a_failure_wins(action):
    changes = action.value in ("created", "configured", "recreated", "pruned", "held")
    assert exit_status([app(), app(row("a", action))]) == int(changes)
    assert exit_status([app(failed=True), app(row("a", action))]) == 2


def test_owners_is_a_tree_with_verdicts_managers_and_times():
    ours, hand = FieldOwner("gitopsd", "Apply", "09:00"), FieldOwner("kubectl-edit", "Update", "10:00")
    fields = (
        FieldVerdict((".spec", ".ports", "[port=80]", ".port"), 80, (ours, hand), "git", "Git declares it"),
        FieldVerdict((".spec", ".ports", "[port=80]", ".name"), "web", (hand,), "strip", "a hand tool set it"),
        FieldVerdict((".spec", ".type"), "ClusterIP", (), "default", ""),
    )
    found = Ownership(ObjectId("", "Service", "web", "web"), APP, fields)
    assert output.plain(ownership.tree(found)).splitlines() == [
        "Service/web/web  App ops/web",
        "└─ spec",
        "   ├─ ports[port=80]",
        "   │  ├─ port: 80        git     gitopsd, kubectl-edit",
        '   │  └─ name: "web"     strip   kubectl-edit',
        "   │       a hand tool set it",
        '   └─ type: "ClusterIP"  default no manager',
        "",
        "Managers",
        "  gitopsd       Apply at 09:00, 1 field",
        "  kubectl-edit  Update at 10:00, 2 fields",
        "",
        "Why",
        "  git     Git declares it",
        "",
        "3 fields: 1 git, 1 strip, 1 default",
    ]
    assert ownership.document(found)["fields"][1]["path"] == ".spec.ports[port=80].name"


def test_the_progress_bar_shows_its_label_as_text():
    script = """
import threading
from rich.progress import Progress
from gitopsd.cli.view import progress

drawn, update = threading.Event(), Progress.update
Progress.update = lambda *args, **kwargs: (update(*args, **kwargs), drawn.set())
with progress.shown(True) as advance:
    advance("[/]web\\x07", 3, 1200)
    drawn.wait(60)
"""
    shown = on_terminal([sys.executable, "-c", script])
    assert "[/]web\\x07" in shown
    assert "3/1,200" in shown
