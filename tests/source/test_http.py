import contextlib
import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

from gitopsd.core.errors import SourceError
from tests.support.git_server import GitServer

TOKEN = "t0ken-4f9a/$x'@ %s"
LOGIN = f"bot:{quote(TOKEN, safe='')}"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process interfaces")


@pytest.fixture
def server(repo):
    repo.commit({"a": "1"})
    with GitServer(repo.path) as server:
        yield server


def test_an_idle_poll_is_one_request_and_writes_nothing(server, follow, cache_dir, started):
    def on_disk():
        return {path: path.stat().st_mtime_ns for path in cache_dir.rglob("*")}

    repository = follow(server.url)
    snapshot, before = repository.fetch(), on_disk()
    server.requests.clear()
    started.clear()
    assert repository.fetch() is snapshot
    assert (len(server.requests), len(started)) == (1, 1)
    assert follow(server.url).fetch().revision == snapshot.revision
    assert on_disk() == before


@linux_only
@pytest.mark.parametrize(("userinfo", "login"), [(LOGIN, ("bot", TOKEN)), ("t0ken-4f9a", ("t0ken-4f9a", ""))])
def test_a_token_reaches_neither_argv_nor_the_cache(server, follow, cache_dir, started, userinfo, login):
    command_lines = []

    def record_our_processes():
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.getsid(int(entry.name)) in {child.pid for child in started}:
                    command_lines.append((entry / "cmdline").read_bytes())

    server.login, server.on_request = login, record_our_processes
    assert follow(server.url_with(userinfo)).fetch().read("a") == b"1"
    assert any(b"remote-http" in line for line in command_lines)
    files = [path.read_bytes() for path in cache_dir.rglob("*") if path.is_file()]
    assert not [text for text in command_lines + files if b"t0ken" in text]


def test_a_password_is_not_handed_to_the_users_credential_store(server, follow, git_config, tmp_path):
    git_config.write_text(f"[credential]\nhelper = store --file {tmp_path}/saved\n")
    server.login = ("bot", TOKEN)
    follow(server.url_with(LOGIN)).fetch()
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("prefix", ["", "bot@"])
def test_the_users_own_credentials_are_used(server, follow, git_config, tmp_path, prefix):
    (tmp_path / "saved").write_text(server.origin.replace("://", f"://{LOGIN}@") + "\n")
    git_config.write_text(f"[credential]\nhelper = store --file {tmp_path}/saved\n")
    server.login = ("bot", TOKEN)
    assert follow(server.url.replace("://", f"://{prefix}")).fetch().read("a") == b"1"


def test_a_refused_token_is_not_in_the_error(server, follow, monkeypatch):
    monkeypatch.setenv("GIT_TRACE_CURL", "1")
    server.login = ("bot", "another")
    with pytest.raises(SourceError) as failure:
        follow(server.url_with(LOGIN)).fetch()
    assert failure.value.message == f"cannot fetch {server.url}: Authentication failed for '{server.url}/'"


def test_a_token_does_not_follow_a_redirect_to_another_origin(repo, server, follow):
    with GitServer(repo.path, login=("bot", TOKEN)) as other:
        server.redirect_to = other.origin
        with pytest.raises(SourceError):
            follow(server.url_with(LOGIN)).fetch()
        assert {authorization for _, _, authorization in other.requests} == {None}


def test_nothing_prompts(server, follow, tmp_path, monkeypatch):
    askpass = tmp_path / "askpass"
    askpass.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    askpass.chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    server.login = ("bot", TOKEN)
    with pytest.raises(SourceError, match="could not read Username"):
        follow(server.url).fetch()
    assert not (tmp_path / "asked").exists()


def test_https_checks_the_certificate(repo, follow, tmp_path, monkeypatch):
    repo.commit({"a": "1"})
    with GitServer(repo.path, login=("bot", TOKEN), certificate_dir=tmp_path) as server:
        with pytest.raises(SourceError, match="certificate"):
            follow(server.url_with(LOGIN)).fetch()
        monkeypatch.setenv("GIT_SSL_CAINFO", str(server.certificate))
        assert follow(server.url_with(LOGIN)).fetch().read("a") == b"1"


def test_the_last_commit_stays_readable_while_the_remote_is_down(server, follow):
    repository = follow(server.url)
    snapshot = repository.fetch()
    server.stop()
    with pytest.raises(SourceError, match="onnect"):
        repository.fetch()
    assert snapshot.read("a") == follow(server.url).cached(snapshot.revision.id).read("a") == b"1"


def test_a_stalled_download_delays_no_reader_and_no_other_source(repo, server, follow):
    repository = follow(server.url)
    snapshot = repository.fetch()
    repo.commit({"a": "2"})
    stalled = threading.Event()

    def stall_downloads():
        if server.requests[-1][0] == "POST":
            server.silent = True
            stalled.set()

    server.on_request = stall_downloads
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(repository.fetch)
        assert stalled.wait(30)
        assert (snapshot.read("a"), follow(repo.url).fetch().read("a")) == (b"1", b"2")
        assert not fetching.done()
        server.stop()
        assert isinstance(fetching.exception(), SourceError)


@linux_only
def test_a_silent_remote_times_out_and_leaves_not_even_a_zombie(server, follow, started):
    server.silent = True
    prctl, set_child_subreaper = ctypes.CDLL(None).prctl, 36
    assert prctl(set_child_subreaper, 1, 0, 0, 0) == 0  # Orphans now come to us, as they do to PID 1.
    try:
        with pytest.raises(SourceError, match="timed out after 1s"):
            follow(server.url, timeout="1s").fetch()
    finally:
        prctl(set_child_subreaper, 0, 0, 0, 0)
    with pytest.raises(ProcessLookupError):
        os.killpg(started[0].pid, 0)
