import pytest

from gitopsd.core.fields.ownership.managers import policy_for
from gitopsd.core.spec.app import FieldManagers
from tests.core.support import entry

MODES = ("denylist", "allowlist", "report")
HANDS = ("kubectl", "kubectl-edit", "oc", "k9s", "node-fetch", "Mozilla", "dashboard", "before-first-apply")


def treatments(writer, **lists):
    return " ".join(policy_for(writer, FieldManagers(mode=mode, **lists)).treatment.value for mode in MODES)


@pytest.mark.parametrize("name", [*HANDS, "oc.exe", "script-1"])
def test_hand_tools_and_denied_managers_are_stripped_however_they_write(name):
    for operation in ("Update", "Apply"):
        assert treatments(entry(name, operation=operation), deny=["script*"]) == "strip strip report"


@pytest.mark.parametrize("name", ["operator", "my-kubectl-patch", "kubectlx", "rancher", ""])
def test_other_managers_are_judged_by_how_they_write(name):
    assert treatments(entry(name)) == "report strip report"
    assert treatments(entry(name, operation="Apply")) == "keep keep keep"


@pytest.mark.parametrize(
    "writer",
    [
        entry("kube-controller-manager"),
        entry("k3s-supervisor@node-1"),
        entry("rke2"),
        entry("aws-cloud-controller-manager"),
        entry("ancient-changes"),
        entry("gitopsd"),
        entry("kubectl", subresource="scale"),
    ],
    ids=lambda writer: writer.manager,
)
def test_the_control_plane_and_subresources_are_kept_whatever_is_denied(writer):
    assert treatments(writer, deny=["*"]) == "keep keep keep"


def test_allow_wins_over_everything():
    assert treatments(entry("kubectl-patch"), allow=["kubectl-p*"], deny=["kubectl-patch"]) == "keep keep keep"


@pytest.mark.parametrize("mode", MODES)
def test_only_hand_tools_and_earlier_deployers_yield_a_field_that_leaves_git(mode):
    def yields(name, **lists):
        return policy_for(entry(name, operation="Apply"), FieldManagers(mode=mode, **lists)).yields

    assert all(map(yields, ("kubectl", "helm", "kustomize-controller", "argocd-controller")))
    assert not yields("operator")
    assert not yields("helm", allow=["helm"])
