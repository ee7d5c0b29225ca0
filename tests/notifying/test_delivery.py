import threading

import pytest

from gitopsd.report.notifying import outbox
from gitopsd.report.notifying.posting import DeliveryError, Receiver, post
from tests.support.objects import config_map
from tests.support.proxy import Response
from tests.support.waiting import eventually


def test_dead_receivers_hold_up_nothing_and_later_get_everything_in_order(gitops, notifier, make_mock, commit):
    hung, failing, working = make_mock(), make_mock(), make_mock()
    hung.awake.clear()
    failing.reply = (503, {}, b"")
    for name, mock in {"hung": hung, "failing": failing, "working": working}.items():
        notifier(name, "webhook", address=mock.url)
    commit(config_map("a"))
    daemon = gitops.daemon()
    daemon.ready()
    commit(config_map("a"), config_map("b"))
    daemon.sync().ok()
    working.told("deployed", 2)
    eventually(lambda: hung.attempts and len(failing.attempts) > 1)
    assert hung.accepted == failing.accepted == []
    failing.reply = (200, {}, b"")
    failing.told("deployed", 2)
    assert failing.bodies == working.bodies


def test_no_redirect_is_followed_and_no_credential_is_shown(gitops, notifier, make_mock, commit):
    redirecting, elsewhere = make_mock(), make_mock()
    redirecting.reply = (307, {"Location": f"{elsewhere.url}/hush-location"}, b"hush-reply")
    addresses = {
        "webhook": f"{redirecting.url}/hush-path",
        "apprise": f"json://user:hush-password@{redirecting.host}/hush-path",
        "github": f"{redirecting.url}/team/hush-path",
        "gitlab": "hush-not-a-url",
    }
    for kind, address in addresses.items():
        notifier(kind, kind, {"address": address, "token": "hush-token"})
    commit(config_map("a"))
    daemon = gitops.daemon_process("--log-level=debug")
    eventually(lambda: len({line["notifier"] for line in daemon.log() if line["event"] == "cannot notify"}) == 4, 90)
    assert {request.path.split("/")[1] for request in redirecting.attempts} == {"hush-path", "api"}
    assert elsewhere.attempts == []
    assert "hush" not in f"{daemon.log()}{daemon.request('GET', '/metrics')}{daemon.app()}"


def test_what_waits_is_sent_once_the_secret_exists(gitops, notifier, mock, commit):
    notifier("hook", "webhook", secretRef={"name": "hook"})
    commit(config_map("a"))
    daemon = gitops.daemon()
    eventually(lambda: daemon.metric("gitopsd_notifications_total", result="retried"), 60)
    notifier("hook", "webhook", {"address": mock.url})
    mock.told("deployed")
    assert mock.events == ["synced", "deployed"]


def test_a_full_queue_drops_the_oldest():
    counted, sent, started = [], [], threading.Event()
    box = outbox.Outbox("hook", counted.append, started.wait, lambda _: None)
    for number in range(outbox.CAPACITY + 5):
        box.put(lambda number=number: sent.append(number))
    started.set()
    assert box.wait_until_idle(60)
    box.close()
    assert sent == list(range(5, outbox.CAPACITY + 5))
    assert counted.count("dropped") == 5


@pytest.mark.parametrize(
    ("status", "headers", "may_pass"),
    [(401, {}, False), (403, {}, False), (403, {"Retry-After": 7}, True), (422, {}, False), (429, {}, True)],
)
def test_only_what_may_pass_is_retried(mock, status, headers, may_pass):
    mock.reply = (status, headers, b"")
    with pytest.raises(DeliveryError) as caught:
        post(Receiver(mock.url, "", {}), mock.url, b"{}", {})
    assert caught.value.may_pass == may_pass


def test_an_api_server_that_is_down_is_told_of_with_the_secret_as_last_read(gitops, notifier, mock, commit, proxy):
    gitops.kubeconfig = proxy.kubeconfig
    gitops.app(timeout="10s")
    notifier("hook", "webhook", {"address": mock.url})
    commit(config_map("a"))
    daemon = gitops.daemon()
    mock.told("deployed")
    proxy.before = lambda _: Response(500)
    daemon.sync("web")
    mock.told("failed")
    proxy.before = None
    daemon.sync("web")
    mock.told("recovered")
