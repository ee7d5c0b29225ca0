"""A held replacement of a generated secret is judged by the objects as they are now, also under a running daemon."""

import pytest

from tests.helm.test_renewals import Scene
from tests.support.waiting import eventually


def secrets(label, *names):
    """Secrets that share a token. Under a label of another length, a new token would replace the live one."""
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData: {token: '%s={{ $token }}'}\n"
    start = f"{{{{ $token := randAlphaNum {20 + len(label)} }}}}\n"
    return start + "---\n".join(secret % (name, label) for name in names)


def holding(gitops, cluster, *names):
    scene = Scene(gitops, cluster, secrets("token", *names), wait=True)
    daemon = gitops.daemon()
    scene.commit(secrets("key", *names))
    assert daemon.sync().actions == {f"Secret/{name}": "held" for name in names}
    eventually(lambda: daemon.app()["reason"] == "PruneHeld")
    return scene, daemon


def decide(daemon, decision):
    assert daemon.request("POST", f"{daemon.path_of()}/{decision}")[0] == 200


@pytest.mark.parametrize("is_declined", [False, True], ids=["held", "declined"])
def test_a_secret_that_is_deleted_comes_back_with_no_approval(gitops, cluster, is_declined):
    scene, daemon = holding(gitops, cluster, "api")
    if is_declined:
        decide(daemon, "decline")
        eventually(lambda: daemon.app()["ready"])
    cluster.delete("Secret", "api", scene.namespace)
    eventually(lambda: scene.read().get("api/token", "").startswith("key="))
    eventually(lambda: daemon.app()["reason"] == "Synced" and scene.warnings() == ["api"])


def test_a_hold_ends_when_the_value_is_removed(gitops, cluster):
    scene, daemon = holding(gitops, cluster, "api")
    cluster.patch("Secret", "api", scene.namespace, {"data": {"token": ""}})
    eventually(lambda: daemon.app()["reason"] == "Synced")
    assert scene.read()["api/token"].startswith("key=")


def test_a_hold_ends_when_a_fitting_value_is_set_by_hand(gitops, cluster):
    scene, daemon = holding(gitops, cluster, "api")
    chosen = "key=" + "chosen1".ljust(23, "x")
    cluster.patch("Secret", "api", scene.namespace, {"stringData": {"token": chosen}})
    eventually(lambda: daemon.app()["reason"] == "Synced")
    assert scene.read() == {"api/token": chosen}


@pytest.mark.parametrize("decision", ["approve", "decline"])
def test_the_loss_of_one_copy_does_not_approve_the_replacement_of_another(gitops, cluster, decision):
    scene, daemon = holding(gitops, cluster, "api", "client")
    cluster.delete("Secret", "client", scene.namespace)
    status = daemon.sync("web")
    assert scene.changed() == {"client/token"}
    assert (status["reason"], status.actions) == ("PruneHeld", {"Secret/api": "held", "Secret/client": "held"})

    decide(daemon, decision)
    eventually(lambda: "held" not in daemon.app().actions.values())
    assert "held" not in daemon.sync("web").actions.values()
    if decision == "approve":
        assert scene.changed() == {"api/token", "client/token"}
        assert scene.values["api/token"] == scene.values["client/token"]
    else:
        assert scene.changed() == set()


def test_a_hand_edit_of_another_value_is_undone_during_a_hold(gitops, cluster):
    other = "\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: {{ randAlphaNum 16 }}}\n"
    scene = Scene(gitops, cluster, secrets("token", "api") + other)
    daemon = gitops.daemon()
    scene.commit(secrets("key", "api") + other)
    assert daemon.sync()["reason"] == "PruneHeld"
    cluster.patch("Secret", "db", scene.namespace, {"stringData": {"password": "edited1".ljust(16, "x")}})
    eventually(lambda: scene.read() == scene.values)
