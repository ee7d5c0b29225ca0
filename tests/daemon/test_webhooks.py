"""Pushes, from the forge's request to the cluster."""

import http.client
import json
from urllib.parse import urlsplit

import pytest

from gitopsd.core.objects.identity import Key
from gitopsd.daemon.daemon import Daemon
from gitopsd.daemon.queue import debounce
from gitopsd.web.server import WebServer
from tests.support import forges
from tests.support.installation import Api
from tests.support.objects import config_map
from tests.support.repo import Repo
from tests.support.waiting import eventually

FLEET = Key("ops", "fleet")


@pytest.fixture
def secret_file(tmp_path):
    (tmp_path / "secret").write_text(forges.SECRET)
    return tmp_path / "secret"


def deliver(daemon, hook):
    """The names of the Sources that will be fetched."""
    connection = http.client.HTTPConnection(urlsplit(daemon.url).netloc, timeout=60)
    connection.request("POST", hook.path, hook.body, hook.headers)
    reply = json.load(connection.getresponse())
    connection.close()
    return [source["name"] for source in reply["sources"]]


def fetches(daemon, source):
    return daemon.metric("gitopsd_source_fetch_total", source=source)


def fetch_times(pushes):
    rules, times = debounce.Bursts(), []
    for now in [*pushes, float("inf")]:
        while (due := rules.next_due()) is not None and due <= now:
            times += [due for _ in rules.take_due(due)]
        if now in pushes and rules.pushed(FLEET, now):
            times.append(now)
    return times


@pytest.mark.parametrize(
    ("pushes", "expected"),
    [
        ([0], [0]),
        ([0, 3, 60], [0, 3, 60]),
        ([step / 10 for step in range(21)], [0, 4.5]),
        ([0, 2, 4, 6], [0, 8.5]),
        ([0, 1, 4], [0, 3.5, 4]),
        (list(range(25)), [0, 11, 21, 26.5]),
    ],
)
def test_the_first_push_is_fetched_at_once_and_the_rest_together(pushes, expected):
    assert fetch_times(pushes) == expected


def test_one_sources_burst_does_not_delay_another():
    rules = debounce.Bursts()
    assert [rules.pushed(source, 0) for source in (FLEET, FLEET, Key("ops", "other"))] == [True, False, True]


def test_a_push_deploys_its_commit_and_fetches_no_other_source(gitops, repo, tmp_path, secret_file):
    other = Repo(tmp_path / "other")
    other.commit({"a.yaml": config_map("other")})
    gitops.source("other", url=other.url)
    gitops.source("paused", suspend=True)
    repo.commit({"a.yaml": config_map("first")})
    daemon = gitops.daemon_process(f"--webhook-secret-file={secret_file}")
    daemon.ready()
    before = eventually(lambda: fetches(daemon, "other"))

    revision = repo.commit({"a.yaml": config_map("second")})
    for make in (forges.github, forges.gitlab, forges.gitea, forges.bitbucket_cloud, forges.data_center):
        assert deliver(daemon, make(f"file://{repo.url}")) == ["fleet"]
    daemon.ready(revision=revision)
    assert fetches(daemon, "other") == before

    text = '/x\n{"level":"error"}\x1b[2J%s{0}'
    assert deliver(daemon, forges.github(text)) == []
    assert deliver(daemon, forges.github("https://bot:hunter2@git.example.com/a")) == []
    logged = [line["repository"] for line in daemon.log() if line["event"] == "push received"]
    assert logged[-2:] == [text, "https://git.example.com/a"]
    assert forges.SECRET not in str(daemon.log())


def test_a_burst_is_two_fetches_and_its_last_push_is_deployed(gitops, repo, secret_file, monkeypatch):
    # The test ends the burst itself, however slow the machine.
    monkeypatch.setattr(debounce, "QUIET", 600)
    monkeypatch.setattr(debounce, "LONGEST_WAIT", 600)
    repo.commit({"a.yaml": config_map("start")})
    backend = Daemon(gitops.settings(), gitops.loader())
    server = WebServer(backend, "127.0.0.1:0", None, secret_file)
    for part in (server, backend):
        part.start()
        gitops.running.callback(part.stop)
    daemon = Api(server.address, gitops.state_namespace, None)
    daemon.ready()
    before = fetches(daemon, "fleet")

    for number in range(6):
        revision = repo.commit({"a.yaml": config_map(f"push-{number}")})
        deliver(daemon, forges.github(repo.url))
        if number == 0:
            daemon.ready(revision=revision)
    monkeypatch.setattr(debounce, "LONGEST_WAIT", 0)
    deliver(daemon, forges.github("/another/repository"))  # wakes the pacer
    daemon.ready(revision=revision)
    assert fetches(daemon, "fleet") == before + 2
