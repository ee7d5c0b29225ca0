import socket
from dataclasses import replace

import pytest

from gitopsd.cli.client import app_named
from gitopsd.core.errors import NotFoundError
from gitopsd.core.release.request import PlanSubject
from gitopsd.core.status import Action
from gitopsd.web.server import WebServer
from tests.cli.conftest import GITOPSD, gitopsd, on_terminal
from tests.web.conftest import SmallBackend

TOKEN = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def backend():
    return SmallBackend()


@pytest.fixture
def server(backend, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(TOKEN)
    server = WebServer(backend, "127.0.0.1:0", tmp_path / "token")
    server.start()
    monkeypatch.setenv("GITOPSD_SERVER", f"http://{server.address}/")
    monkeypatch.setenv("GITOPSD_API_TOKEN", TOKEN)
    yield server
    server.stop()


def test_status_lists_apps_and_removed_ones(server):
    ran = gitopsd("status")
    rows = [line.split() for line in ran.stdout.splitlines()]
    assert (ran.status, ran.stderr) == (0, "")
    assert ["ops", "web", "yes", "Synced", "Unknown", "a" * 10, "1"] in rows
    assert ["ops", "db", "no", "BuildFailed", "Unknown", "-", "0"] in rows
    assert "ops/old: 3 objects" in ran.stdout
    assert gitopsd("status", "-o", "json").json["removed"][0]["name"] == "old"


def test_a_named_apps_pass_is_coloured_only_on_a_terminal(server):
    assert '~ .data.level: "info" -> "warn"' in gitopsd("status", "web").stdout
    assert "(PreSync hook)" in gitopsd("status", "web").stdout
    assert '\x1b[32m"warn"' in on_terminal([*GITOPSD, "status", "web"])
    assert "\x1b" not in on_terminal([*GITOPSD, "status", "web"], NO_COLOR="1")


def test_trigger_passes_its_names_on_as_text(server, backend):
    assert gitopsd("trigger", "--source", "a&app=web").stdout == "Queued 2 Apps.\n"
    assert backend.triggers.get_nowait()[:2] == (None, "a&app=web")


def test_a_waiting_trigger_exits_by_readiness(server, backend):
    assert gitopsd("trigger", "web", "--wait").status == 0
    unready = gitopsd("trigger", "--wait")
    assert unready.status == 1
    assert "ops/db: BuildFailed" in unready.stdout
    backend.passes_end = False
    late = gitopsd("trigger", "web", "--wait", "--timeout", "50ms")
    assert late.status == 1
    assert "within 50ms" in late.error


def test_approve_lists_what_it_released(server):
    assert gitopsd("approve", "web").stdout == "  - Namespace/legacy\nApproved 1 deletion for web; a pass is queued.\n"


def test_holds_are_ended_for_a_removed_app_too_and_objects_are_passed_on_by_name(server, backend):
    assert gitopsd("approve", "old").status == 0
    assert "Declined 1" in gitopsd("decline", "ops/old", "Secret/a&object=b", "Namespace/legacy").stdout
    assert gitopsd("rotate", "web", "secret/db").stdout.startswith("Secret/web/db gets new")
    assert backend.done == [
        ("approve", None),
        ("decline", "Secret/a&object=b", "Namespace/legacy", None),
        ("rotate", "secret/db", None),
    ]


@pytest.mark.parametrize(
    "command", [("trigger",), ("trigger", "--wait"), ("resume",), ("rollback",), ("approve",), ("decline",)]
)
def test_a_bound_command_shows_the_new_plan_and_does_nothing(server, backend, command):
    backend.web = replace(backend.web, plan_id="new")
    refused = gitopsd(*command, "web", "--plan", "old")
    assert (refused.status, backend.done) == (1, [])
    assert "nothing was done" in refused.error
    assert "~ configure  ConfigMap/web/settings" in refused.stdout
    assert f"gitopsd {command[0]} web --plan new\n" in refused.stdout


def test_a_plans_id_is_never_dropped(server, backend):
    assert [gitopsd("trigger", *words).status for words in (("web", "--plan", ""), ("--plan", "new"))] == [2, 2]
    assert backend.triggers.empty()


def test_diff_exits_as_plan_does_and_gives_the_command_that_acts_on_it(server, backend):
    held = replace(backend.web.objects[0], action=Action.HELD, stale=True)
    backend.web = replace(backend.web, plan_id="1f", objects=(held,))
    for flags, subject, commands in [
        ((), PlanSubject(), ["trigger ops/web", "approve ops/web", "decline ops/web [KIND/NAME...]"]),
        (("--resume",), PlanSubject(resume=True), ["resume ops/web"]),
        (("--rollback",), PlanSubject(rollback="previous"), ["rollback ops/web"]),
        (("--rollback", "3"), PlanSubject(rollback=3), ["rollback ops/web --to 3"]),
    ]:
        ran = gitopsd("diff", "web", *flags)
        assert (ran.status, backend.plans.get_nowait()) == (1, subject)
        offered = [line.partition("gitopsd ")[2] for line in ran.stdout.splitlines() if "gitopsd " in line]
        assert offered == [f"{command} --plan 1f" for command in commands]
    assert gitopsd("diff", "db").status == 2
    # An older daemon gives its plans no id.
    backend.web = replace(backend.web, plan_id="", objects=())
    ran = gitopsd("diff", "web")
    assert ran.status == 0
    assert "--plan" not in ran.stdout


@pytest.mark.parametrize("command", ["status", "trigger", "approve"])
def test_an_unknown_name_is_status_2(server, command):
    ran = gitopsd(command, "nothing")
    assert ran.status == 2
    assert "App" in ran.error


def test_a_name_in_two_namespaces_must_be_spelt_out():
    apps = [{"namespace": "a", "name": "web"}, {"namespace": "b", "name": "web"}]
    assert app_named(apps, "b/web") is apps[1]
    with pytest.raises(NotFoundError, match="a/web, b/web"):
        app_named(apps, "web")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_file_as_editors_save_it_wins_over_the_variable(server, tmp_path, encoding):
    (tmp_path / "saved").write_bytes(f"{TOKEN}\r\n".encode(encoding))
    assert gitopsd("status", "--api-token-file", tmp_path / "saved", GITOPSD_API_TOKEN="wrong").status == 0


@pytest.mark.parametrize(
    ("token", "complaint"), [("", "needs a token"), ("hunter2", "refused the token"), ("hunter2\nx", "one token")]
)
def test_a_bad_token_is_explained_and_never_shown(server, token, complaint):
    ran = gitopsd("status", GITOPSD_API_TOKEN=token)
    assert ran.status != 0
    assert complaint in ran.error
    assert "hunter2" not in ran.stderr


def test_an_absent_daemon_is_one_line():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        ran = gitopsd("--server", address, "status")
    assert ran.status == 1
    assert f"no answer from the daemon at http://{address}" in ran.error
