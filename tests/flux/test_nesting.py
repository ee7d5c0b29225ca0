"""Kustomizations and HelmReleases as the children of a Kustomization, in the daemon."""

from tests.support.installation import Report
from tests.support.objects import config_map, manifest
from tests.support.waiting import eventually

CHART = {"apiVersion": "v2", "name": "shop", "version": "1.0.0"}


def release(flux, name, chart="chart", **spec):
    reference = {
        "chart": chart,
        "sourceRef": {"kind": "GitRepository", "name": "fleet"},
    }
    return flux.resource("HelmRelease", name, chart={"spec": reference}, **spec)


def maps(flux, directory, names):
    return {f"{directory}/{name}.yaml": flux.config_map(name) for name in names}


def uids(flux, names):
    return {name: (flux.get("ConfigMap", name) or {}).get("metadata", {}).get("uid") for name in names}


def app_of(flux, name):
    return (flux.get("ConfigMap", name) or {}).get("metadata", {}).get("labels", {}).get("gitopsd.dev/app")


def report(api, flux, name):
    return Report(api.request("GET", f"/api/v1/apps/{flux.namespace}/{name}")[1])


def push(flux, files):
    commit = flux.repo.commit(files)
    flux.fetch()
    return commit


def test_a_dropped_child_is_judged_with_all_that_would_go_with_it(flux):
    flux.repo.commit(
        {
            **maps(flux, "root", "ab"),
            "root/team.yaml": flux.kustomization("team"),
            "root/small.yaml": flux.kustomization("small"),
            "team/children.yaml": [flux.kustomization("web"), release(flux, "shop")],
            "small/child.yaml": flux.kustomization("tiny"),
            **maps(flux, "tiny", "t"),
            **maps(flux, "web", "cde"),
            "chart/Chart.yaml": CHART,
            "chart/templates/maps.yaml": [config_map(name) for name in "fgh"],
        }
    )
    flux.apply(flux.repository(), flux.kustomization("root"))
    api = flux.daemon()
    eventually(lambda: all(uids(flux, "cdefght").values()), 90)
    flux.ready("HelmRelease", "shop")

    # Its directory and its own child's go too, so neither can be built any more.
    push(flux, dict.fromkeys(["root/small.yaml", "small/child.yaml", "tiny/t.yaml"]))
    eventually(lambda: not (flux.get("ConfigMap", "t") or flux.get("Kustomization", "small")), 60)

    push(flux, {"root/team.yaml": None})
    held = eventually(lambda: [row for row in report(api, flux, "root")["objects"] if row["action"] == "held"], 60)
    assert [(row["name"], row["destructive"]["count"]) for row in held] == [("team", 8)]
    assert "deletionTimestamp" not in flux.get("Kustomization", "team")["metadata"]

    assert api.request("POST", f"/api/v1/apps/{flux.namespace}/root/approve")[0] < 300
    eventually(lambda: not any(uids(flux, "cdefgh").values()), 60)
    assert all(uids(flux, "ab").values())


def test_an_object_that_moves_is_never_deleted_in_between(flux):
    flux.repo.commit(
        {
            **maps(flux, "root", "ab"),
            "root/children.yaml": [flux.kustomization(name) for name in ("one", "two")],
            **maps(flux, "one", "cde"),
            **maps(flux, "two", "f"),
        }
    )
    flux.apply(flux.repository(), flux.kustomization("root", wait=True))
    api = flux.daemon()
    flux.ready("Kustomization", "root")
    before = uids(flux, "abcdef")

    def moves(files, **owners):
        commit = push(flux, files)
        eventually(lambda: {name: app_of(flux, name) for name in owners} == owners, 60)
        flux.ready("Kustomization", "root", revision=commit)
        assert uids(flux, before) == before

    # From the parent to a new child, from a child to its sibling, and from a child to a new child of a new sibling.
    new = [flux.kustomization(name) for name in ("three", "middle")]
    files = {"root/new.yaml": new, "middle/leaf.yaml": flux.kustomization("leaf")}
    files |= dict.fromkeys(["root/a.yaml", "one/c.yaml", "one/d.yaml"])
    moves(
        files | maps(flux, "three", "a") | maps(flux, "two", "c") | maps(flux, "leaf", "d"),
        a="three",
        c="two",
        d="leaf",
    )

    # One is renamed, and the other is renamed along with its directory.
    renamed = [flux.kustomization("first", "one"), flux.kustomization("second")]
    files = {"root/children.yaml": renamed, "two/c.yaml": None, "two/f.yaml": None} | maps(flux, "second", "cf")
    moves(files, e="first", c="second", f="second")
    eventually(lambda: not (flux.get("Kustomization", "one") or flux.get("Kustomization", "two")), 60)
    assert uids(flux, before) == before

    # Between generated artifacts, of which the second is new.
    def generated(*names):
        copies = ({"name": name, "copy": [{"from": f"@all/{name}/**", "to": "@artifact/"}]} for name in names)
        sources = [{"alias": "all", "kind": "GitRepository", "name": "fleet"}]
        children = (
            flux.kustomization(name, ".", sourceRef={"kind": "ExternalArtifact", "name": name}) for name in names
        )
        return {
            "root/generated.yaml": [
                flux.resource("ArtifactGenerator", "all", sources=sources, artifacts=list(copies)),
                *children,
            ]
        }

    moves(generated("left") | maps(flux, "left", "bg") | {"root/b.yaml": None}, b="left")
    moves(generated("left", "right") | maps(flux, "right", "b") | {"left/b.yaml": None}, b="right")

    # A new child whose source is missing cannot say what it wants.
    lost = flux.kustomization("late", sourceRef={"kind": "GitRepository", "name": "other"})
    commit = push(flux, {"root/late.yaml": lost, "second/f.yaml": None} | maps(flux, "late", "f"))
    eventually(lambda: "/late cannot be built" in report(api, flux, "second")["message"], 60)
    flux.apply(flux.repository("other"))
    flux.ready("Kustomization", "late", revision=commit)
    assert (app_of(flux, "f"), uids(flux, before)) == ("late", before)


def test_a_secret_value_that_a_parent_put_into_a_release_is_masked_in_the_release_too(flux):
    def files(password):
        return {
            "root/hush.yaml": manifest("v1", "Secret", "hush", namespace=flux.namespace, stringData={"KEY": password})
        }

    variables = {"substituteFrom": [{"kind": "Secret", "name": "hush"}]}
    others = {
        "root/team.yaml": flux.kustomization("team", postBuild=variables),
        "team/shop.yaml": release(flux, "shop", values={"login": "u:${KEY}"}),
        "chart/Chart.yaml": CHART,
        "chart/templates/map.yaml": config_map("shop", {"login": "{{ .Values.login }}"}),
    }
    flux.repo.commit(files("first-hush-1234") | others)
    flux.apply(flux.repository(), flux.kustomization("root"))
    api = flux.daemon()
    eventually(lambda: flux.get("ConfigMap", "shop"), 90)

    push(flux, files("second-hush-5678"))

    eventually(lambda: flux.get("ConfigMap", "shop")["data"]["login"] == "u:second-hush-5678", 60)
    flux.ready("HelmRelease", "shop")
    path = f"/api/v1/apps/{flux.namespace}/shop.hr"
    status, fields = api.request("GET", f"{path}/objects/ConfigMap/shop?namespace={flux.namespace}")
    assert status == 200 and "***" in str(fields)
    assert "hush-" not in str([fields, api.request("GET", path)])


def test_a_childs_new_files_are_not_built_with_its_old_spec(flux):
    """`root` deploys `web`, and gets to a new commit only while `gate` can be built."""
    flux.repo.commit({"root/web.yaml": flux.kustomization("web"), **maps(flux, "web", "a"), **maps(flux, "gate", "g")})
    root = flux.kustomization("root", dependsOn=[{"name": "gate"}])
    flux.apply(flux.repository(), flux.kustomization("gate"), root)
    api = flux.daemon()
    flux.ready("Kustomization", "web")
    moved = flux.kustomization("web", path="web/prod", postBuild={"substitute": {"ENV": "prod"}})
    split = {"web/a.yaml": None, "web/prod/a.yaml": flux.config_map("a", host="db.${ENV}")}

    push(flux, {"gate/g.yaml": "{", "root/web.yaml": moved, **split, **maps(flux, "web/staging", "s")})

    eventually(lambda: "about to change its spec" in report(api, flux, "web")["message"], 60)
    commit = push(flux, maps(flux, "gate", "g"))
    flux.ready("Kustomization", "web", revision=commit)
    assert flux.get("ConfigMap", "a")["data"] == {"host": "db.prod"}
    assert len(api.request("GET", f"/api/v1/apps/{flux.namespace}/web/history")[1]["history"]) == 2
