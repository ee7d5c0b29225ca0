import re

from playwright.sync_api import expect

from tests.page.looking import button, section, state
from tests.support import objects
from tests.support.waiting import eventually


def test_sync_and_resume_do_the_plan_that_was_shown_or_ask_again(gitops, cluster, start_site, visit):
    def release(number, *others):
        gitops.repo.commit({"all.yaml": [objects.config_map(name, {"release": number}) for name in ("web", *others)]})

    def live():
        found = cluster.list("ConfigMap", gitops.namespace, "gitopsd.dev/app")
        return {one["metadata"]["name"]: one["data"]["release"] for one in found}

    def confirm_after_a_refusal(action, doomed):
        expect(dialog.get_by_role("alert")).to_contain_text("nothing was done")
        expect(dialog.get_by_role("article").first).to_contain_text(re.compile(f"{doomed}.*Would be deleted"))
        expect(button(dialog, "Cancel")).to_be_focused()
        assert doomed in live()
        button(dialog, action).click()
        expect(dialog).to_have_count(0)

    gitops.app(mode="manual")
    release("1", "second", "third")
    site = start_site()
    site.api.sync("web").ok()
    release("2", "second", "third")
    site.api.sync()
    page = visit(site.url("web"), expected=[409])
    dialog = page.get_by_role("dialog")
    expect(section(page, "Pending changes")).to_contain_text(re.compile('Now: "1".*: "2"'))
    release("3", "second")
    button(page, "Sync").click()
    expect(dialog).to_contain_text(re.compile('Now: "1".*: "2"'))
    button(dialog, "Sync").click()
    expect(dialog.get_by_role("alert")).to_be_visible()
    assert live() == {"web": "1", "second": "1", "third": "1"}
    confirm_after_a_refusal("Sync", "third")
    assert live() == {"web": "3", "second": "3"}

    gitops.app()
    eventually(lambda: site.overview()["mode"] == "sync", 60)
    site.api.request("POST", f"{site.api.path_of()}/suspend")
    button(page, "Resume").click()
    expect(dialog).to_contain_text("Nothing would change")
    release("4")
    button(dialog, "Resume").click()
    expect(dialog.get_by_role("alert")).to_be_visible()
    assert site.api.app()["suspended"]
    confirm_after_a_refusal("Resume", "second")
    eventually(lambda: live() == {"web": "4"}, 60)


def test_a_hold_names_what_goes_with_it_and_can_be_declined_for_chosen_objects(gitops, cluster, start_site, visit):
    definition = objects.crd("Widget", f"{gitops.namespace}.example.com")
    name, kept = definition["metadata"]["name"], objects.config_map("kept")
    gitops.app(pruneGuard={"protectedKinds": ["ConfigMap", "CustomResourceDefinition"]})
    gitops.repo.commit({"all.yaml": [definition, kept, objects.config_map("old")]})
    site = start_site()
    site.api.ready()
    cluster.apply(objects.custom_resource(definition, "theirs", namespace=gitops.namespace), manager="someone")
    gitops.repo.commit({"all.yaml": kept})
    site.api.sync()
    page = visit(site.url("web"))
    dialog, takes = page.get_by_role("dialog"), re.compile(f"{name}.*Takes along 1 object: Widget/.*/theirs")
    expect(page.locator(".notice").get_by_role("listitem").first).to_contain_text(takes)
    expect(section(page, "Pending changes").get_by_role("article").first).to_contain_text(takes)
    button(page, "Review and delete").click()
    expect(dialog.get_by_role("listitem").first).to_contain_text(takes)
    button(dialog, "Cancel").click()

    button(page, "Decline").click()
    dialog.get_by_label("ConfigMap/old").uncheck()
    dialog.get_by_label(name).uncheck()
    button(dialog, "Decline").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Choose at least one")
    dialog.get_by_label(name).check()
    button(dialog, "Decline").click()
    expect(page.locator(".notice").get_by_role("listitem")).to_have_text([re.compile("ConfigMap/old")])
    eventually(lambda: not cluster.get("CustomResourceDefinition", name)["metadata"].get("labels"), 60)


def test_a_held_write_is_approved_as_a_change(gitops, cluster, start_site, visit):
    def definition(*fields):
        spec = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
        schema = {"type": "object", "properties": {"spec": spec}}
        return objects.crd("Widget", f"{gitops.namespace}.example.com", schema=schema)

    wide = definition("a", "b")
    gitops.repo.commit({"all.yaml": wide})
    site = start_site()
    site.api.ready()
    cluster.apply(objects.custom_resource(wide, "theirs", {"b": "x"}, namespace=gitops.namespace), manager="someone")
    gitops.repo.commit({"all.yaml": definition("a")})
    site.api.sync()
    page = visit(site.url("web"))
    expect(page.locator(".notice")).to_contain_text(re.compile(r"1 change waits.*Drops .*spec\.b.*/theirs"))
    button(page, "Review and approve").click()
    button(page.get_by_role("dialog"), "Approve 1 change").click()
    expect(state(page)).to_have_text("Ready")


def test_generated_values_are_rotated_from_their_object(gitops, cluster, tools, start_site, visit):
    def password():
        return cluster.get("Secret", "db", gitops.namespace)["data"]["password"]

    tools.need("helm")
    secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: p{{ randAlphaNum 20 }} }}"
    gitops.repo.commit({"Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}", "templates/db.yaml": secret})
    site = start_site()
    site.api.ready()
    assert site.overview()["objects"][0]["generated"]
    first, page = password(), visit(site.url("web", "Secret", "db"))
    button(page, "Rotate").click()
    button(page.get_by_role("dialog"), "Rotate").click()
    eventually(lambda: password() != first, 60)
    page.get_by_role("link", name="web", exact=True).click()
    history = section(page, "History")
    expect(history).to_contain_text("Generated values rotated")
    expect(history.get_by_role("button")).to_have_count(0)
