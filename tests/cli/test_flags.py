import json
import os
import signal
import subprocess

import pytest

from gitopsd import __version__
from gitopsd.cli import invocation
from gitopsd.cli.early import command_first
from tests.cli.conftest import CONFIGURATION, GITOPSD, gitopsd, on_terminal


def imported(ran):
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--version"], ["--help"], ["sync", "--help"]])
def test_help_and_version_load_no_heavy_library(arguments):
    ran = gitopsd(*arguments, PYTHONPROFILEIMPORTTIME="1")
    assert ran.status == 0
    assert ran.stdout == f"gitopsd {__version__}\n" or ran.stdout.startswith("Usage: gitopsd")
    assert "click" in imported(ran)
    assert not imported(ran) & {"rich", "structlog", "pydantic", "kubernetes", "urllib3", "fastapi", "git", "yaml"}


def test_rich_is_not_loaded_off_a_terminal(config):
    ran = gitopsd("validate", "--config", config, PYTHONVERBOSE="1")
    assert ran.stdout == "Valid: 1 Source, 1 App\n"
    assert "import 'structlog'" in ran.stderr
    assert "import 'rich" not in ran.stderr


def test_leading_flags_move_behind_the_command():
    leading = ["--config", "plan", "-ojson", "--context=a", "-n", "b"]
    assert command_first([*leading, "sync", "web"]) == ["sync", *leading, "web"]


def test_the_command_line_wins_over_variables_on_either_side_of_the_command(config):
    variables = {"GITOPSD_CONFIG": str(config), "GITOPSD_STATE_NAMESPACE": "a", "GITOPSD_OUTPUT": "json"}
    assert gitopsd("validate", **variables).json["apps"] == [{"namespace": "a", "name": "web"}]
    for arguments in (["--state-namespace", "b", "validate"], ["validate", "--state-namespace", "b"]):
        assert gitopsd(*arguments, **variables).json["apps"] == [{"namespace": "b", "name": "web"}]


def test_config_adds_up_across_both_sides_of_the_command(tmp_path):
    source, app = CONFIGURATION.split("---\n")
    (tmp_path / "source.yaml").write_text(source)
    (tmp_path / "app.yaml").write_text(app)
    ran = gitopsd("--config", tmp_path / "source.yaml", "validate", "--config", tmp_path / "app.yaml")
    assert (ran.status, ran.stdout) == (0, "Valid: 1 Source, 1 App\n")


def test_a_typed_url_wins_over_a_config_in_a_variable(config):
    ran = gitopsd("validate", "--url", "https://git.example.com/shop.git", "-o", "json", GITOPSD_CONFIG=str(config))
    [app] = ran.json["apps"]
    assert app["name"] != "web"


def test_the_state_namespace_defaults_to_the_pods(tmp_path, monkeypatch):
    monkeypatch.setattr(invocation, "POD_NAMESPACE_FILE", tmp_path / "namespace")
    flags = invocation.Invocation(frozenset(), (), None, None, None, None, 16, None, "text")
    assert flags.settings().state_namespace == "gitopsd-system"
    (tmp_path / "namespace").write_text("ops\n")
    assert flags.settings().state_namespace == "ops"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["import", "spinnaker"], "is not one of 'flux', 'argocd'"),
        (["run", "--trusted-namespaces=team-*"], "goes with --crds"),
        (["build", "web", "--var", "A"], "NAME=VALUE"),
        (["build", "web", "--var", "a-b=c"], "only letters, digits and '_'"),
        (["build", "web", "--var", "A=\udcff"], "not UTF-8"),
        (["build", "web", "--kube-version", "latest"], "like 1.34"),
        (["snyc"], "No such command 'snyc'"),
        (["--config", "sync"], "Expected a command"),
        (["sync"], "--config FILE or --url URL"),
        (["sync", "--config", "a", "--url", "b"], "not both"),
        (["sync", "--config", "a", "--path", "b"], "--path goes with --url"),
        (["sync", "--config", "a", "--context", ""], "--context is empty"),
        (["sync", "--config", "a", "--state-namespace", "Ops"], "'Ops'"),
        (["sync", "--config", "/no/such/file.yaml"], "/no/such/file.yaml"),
        (["sync", "--concurrency", "0"], "--concurrency"),
        (["plan", "--revision", "a", "--local", "."], "not both"),
        (["owners", "web"], "KIND/NAME"),
        (["trigger", ""], "empty"),
        (["trigger", "--timeout", "5s"], "--wait"),
        (["trigger", "--wait", "--timeout", "soon"], "not a duration"),
        (["suspend", "web", "--for", "0s"], "longer than zero"),
        (["demo", "--kubeconfig", "mine"], "drop --kubeconfig"),
    ],
)
def test_bad_usage_is_one_json_line_and_status_2(arguments, complaint):
    ran = gitopsd(*arguments)
    assert (ran.status, ran.stdout) == (2, "")
    assert complaint in ran.error


@pytest.mark.parametrize(
    ("needed", "complaint"), [("web", "cycle: web -> web"), ("db", "/db, which is not configured")]
)
def test_validate_names_a_dependency_that_can_never_be_met(config, needed, complaint):
    config.write_text(CONFIGURATION.replace("{name: fleet}}", f"{{name: fleet}}, dependsOn: [{{name: {needed}}}]}}"))
    ran = gitopsd("validate", "--config", config)
    assert (ran.status, ran.stdout) == (2, "")
    assert complaint in ran.error


def test_a_bad_glob_for_trusted_namespaces_is_refused():
    ran = gitopsd("run", GITOPSD_CRDS="true", GITOPSD_TRUSTED_NAMESPACES="platform,Team/A")
    assert ran.status == 2
    assert "Write --trusted-namespaces" in ran.error


@pytest.mark.parametrize("command", ["validate", "sync", "plan", "build", "run"])
def test_an_invalid_configuration_is_status_2(config, command):
    config.write_text(CONFIGURATION.replace("sourceRef: {name: fleet}", "sourceRef: {name: fleet}, prun: true"))
    ran = gitopsd(command, "--config", config)
    assert ran.status == 2
    assert all(part in ran.error for part in ("gitopsd.yaml", "9", "prune"))


def test_an_unknown_app_is_status_2(config):
    ran = gitopsd("sync", "wbe", "--config", config)
    assert ran.status == 2
    assert "'wbe'" in ran.error


def test_errors_are_plain_on_a_terminal_unless_json_is_asked_for():
    assert on_terminal([*GITOPSD, "history"], NO_COLOR="1").startswith("error: Missing argument")
    assert json.loads(on_terminal([*GITOPSD, "--log-format=json", "history"]))["reason"] == "BadUsage"


def test_the_schema_needs_no_configuration():
    assert "sourceRef" in json.dumps(gitopsd("validate", "--schema").json)


def test_a_closed_pipe_is_one_line():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*GITOPSD, "validate", "--schema"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 141
    assert json.loads(done.stderr)["reason"] == "ClosedPipe"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupt_is_one_line(tmp_path, number, status):
    os.mkfifo(tmp_path / "token")
    argv = [*GITOPSD, "status", "--server", "unused:x", "--api-token-file", tmp_path / "token"]
    # A suite that a script runs in the background inherits an ignored SIGINT, and would pass that on.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    child = subprocess.Popen(argv, stderr=subprocess.PIPE)
    signal.signal(signal.SIGINT, inherited)
    # Opening the pipe returns once the command has begun to read from it.
    with child, (tmp_path / "token").open("w"):
        child.send_signal(number)
        assert json.loads(child.stderr.read())["event"] == f"interrupted by {number.name}"
    assert child.returncode == status


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_daemon_exits_0_when_stopped_during_start_up(config, number):
    argv = [*GITOPSD, "run", "--config", config, "--listen", "127.0.0.1:0"]
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, text=True) as child:
        assert any("click" in line for line in child.stderr)
        child.send_signal(number)
        assert "Traceback" not in child.stderr.read()
    assert child.returncode == 0
