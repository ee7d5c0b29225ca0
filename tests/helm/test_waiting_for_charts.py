"""A wait for a commit covers the Apps that take only their chart from its Source."""

from tests.helm.charts import chart, config_map
from tests.support import objects


def test_a_wait_for_a_commit_judges_an_app_that_takes_only_its_chart_from_there(
    tools, gitops, repo, cluster, namespace
):
    tools.need("helm")
    gitops.app("web", path="web")
    gitops.app("shop", sourceRef=None, helm={"chart": {"sourceRef": {"name": "fleet"}, "path": "shop"}})
    template = "templates/main.yaml"
    repo.commit(chart("shop", "shop", files={template: config_map("shop", key='"first"')}))
    repo.commit({"web/all.yaml": objects.config_map("web")})
    api = gitops.daemon()
    api.ready("shop")

    def answer(text, narrowing=""):
        commit = repo.commit({f"shop/{template}": text})
        status, body = api.request("POST", f"/api/v1/sync?revision={commit}&timeout=60s{narrowing}")
        return status, {app["name"]: app["reason"] for app in body.get("apps", ())}

    assert answer('{{ fail "broken" }}') == (409, {"web": "Synced", "shop": "BuildFailed"})
    assert answer(config_map("shop", key='"second"'), "&app=shop") == (200, {"shop": "Synced"})
    assert cluster.get("ConfigMap", "shop", namespace)["data"] == {"key": "second"}
    assert answer('{{ fail "again" }}', "&source=fleet") == (409, {"web": "Synced", "shop": "BuildFailed"})
