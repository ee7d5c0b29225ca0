import re

from playwright.sync_api import expect

from tests.page.looking import button, row, section, state
from tests.support import objects
from tests.support.waiting import eventually


def test_sync_suspend_rollback_and_resume_reach_the_cluster(gitops, cluster, start_site, visit):
    def release(number):
        manifests = [objects.config_map("web", {"release": number}), objects.deployment("idle", replicas=0)]
        return gitops.repo.commit({"all.yaml": manifests}, f"Release {number}")

    def live():
        return cluster.get("ConfigMap", "web", gitops.namespace)["data"]["release"]

    first, site = release("1"), start_site()
    site.api.ready()
    page = visit(site.url("web"))
    dialog = page.get_by_role("dialog")
    second = release("2")
    button(page, "Sync").click()
    expect(page.locator(".toast")).to_contain_text(f"web is in sync at {second[:7]}")
    assert live() == "2"

    button(page, "Suspend").press("Enter")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    expect(button(page, "Suspend")).to_be_focused()
    page.keyboard.press("Enter")
    dialog.get_by_label("Reason").fill("moving R&D #1 + 100%")
    dialog.get_by_label("Duration").select_option("2h")
    dialog.get_by_label("Reason").press("Enter")
    expect(page.locator(".notice")).to_contain_text(re.compile(r"moving R&D #1 \+ 100%.*ends in 2 hours"))
    assert site.api.app()["suspended"]
    expect(button(page, "Resume")).to_be_focused()
    pod = {"spec": {"containers": [{"name": "app", "env": [{"name": "DEBUG", "value": "1"}]}]}}
    edit = {"spec": {"template": pod}}
    cluster.patch("Deployment", "idle", gitops.namespace, edit, manager="kubectl-set", type="strategic")
    pending = section(page, "Pending changes")
    expect(button(pending, "Refresh")).to_be_enabled()
    button(pending, "Refresh").click()
    expect(pending.get_by_role("listitem")).to_have_text([re.compile("DEBUG. to be stripped from kubectl-set")])
    button(page, "Resume").press("Enter")
    expect(dialog).to_contain_text("to be stripped from kubectl-set")
    button(dialog, "Resume").click()
    expect(state(page)).to_have_text("Ready")

    button(page, "Roll back to revision 1").click()
    expect(dialog).to_contain_text(f"{first[:7]} Release 1")
    expect(dialog).to_contain_text(re.compile('Now: "2".*: "1"'))
    assert live() == "2"
    button(dialog, "Roll back").click()
    expect(state(page)).to_have_text("Rolled back")
    eventually(lambda: live() == "1")
    expect(pending).to_contain_text(re.compile('Now: "1".*: "2"'))
    button(page, "Resume").click()
    expect(dialog).to_contain_text("Release 2")
    button(dialog, "Resume").click()
    eventually(lambda: live() == "2")

    release("3")
    page.get_by_role("link", name="Apps").click()
    button(page, "Sync all").click()
    expect(row(page, "web")).to_contain_text("Release 3")


def test_approval_deletes_only_what_was_shown(gitops, cluster, start_site, visit):
    def keep(*names):
        gitops.repo.commit({"all.yaml": [objects.config_map(name) for name in names]})
        site.api.sync()

    def standing():
        return {found["metadata"]["name"] for found in cluster.list("ConfigMap", gitops.namespace, "gitopsd.dev/app")}

    gitops.app(pruneGuard={"protectedKinds": ["ConfigMap"]})
    gitops.repo.commit({"all.yaml": objects.config_map("kept")})
    site = start_site()
    keep("kept", "first", "second")
    keep("kept", "second")
    page = visit(site.url("web"), expected=[409])
    dialog = page.get_by_role("dialog")
    button(page, "Review and delete").click()
    expect(button(dialog, "Cancel")).to_be_focused()

    keep("kept")
    cluster.patch("ConfigMap", "first", gitops.namespace, {"metadata": {"finalizers": ["example.com/slow"]}})
    expect(page.locator(".notice")).to_contain_text("2 deletions wait")
    expect(dialog.get_by_role("listitem")).to_have_text([f"ConfigMap/first in {gitops.namespace}"])
    button(dialog, "Delete 1 object").click()
    expect(dialog.get_by_role("alert")).to_contain_text("nothing was done")
    expect(dialog.get_by_role("listitem")).to_have_text([re.compile("ConfigMap/first"), re.compile("ConfigMap/second")])
    site.api.sync()
    assert standing() == {"kept", "first", "second"}

    button(dialog, "Delete 2 objects").click()
    expect(page.locator(".toast")).to_contain_text("Approved 2 deletions")
    eventually(lambda: standing() == {"kept", "first"})
    site.api.sync()
    expect(row(section(page, "Objects"), "ConfigMap/first")).to_contain_text(re.compile("Terminating.*Pruned"))
    cluster.patch("ConfigMap", "first", gitops.namespace, {"metadata": {"finalizers": None}})
    eventually(lambda: standing() == {"kept"})
