from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gitopsd.cli.view import markdown
from tests.support import objects

PARSER = MarkdownIt("commonmark").enable("table")
HOSTILE = [
    "```",
    "`````",
    "~~~",
    "\n",
    "\r",
    "</details>",
    "<img src=x>",
    "@team",
    "[a](b)",
    "|",
    "# ",
    "/merge",
    "\u202e",
]


def row(action, name="settings", **more):
    return {"kind": "ConfigMap", "namespace": "web", "name": name, "action": action, "message": ""} | more


def app(*rows, name="web", **more):
    head = {"name": name, "namespace": "ops", "revision": "a" * 40, "ready": True, "reason": "Synced", "message": ""}
    return head | {"objects": list(rows)} | more


def fences(text):
    return [token.content for token in PARSER.parse(text) if token.type == "fence"]


def outside_fences(text):
    return [(token.type, token.content) for token in PARSER.parse(text) if token.type != "fence"]


def test_the_summary_comes_first_and_deletions_before_any_diff():
    change = {"path": ".data.level", "from": "info", "to": "warn"}
    apps = [app(row("configured", changes=[change]), name="api"), app(row("pruned", "old"), row("held", "data"))]
    text = markdown.comment(apps, [])
    assert text.startswith("### Plan for 2 Apps: 1 to configure, 1 to prune, 1 held\n")
    assert text.index("**1 object would be deleted.**") < text.index("| `ops/web` |") < text.index("| `ops/api` |")
    deleted, held, first_diff, _ = fences(text)
    assert (deleted, held) == ("- ConfigMap/web/old  (App ops/web)\n", "- ConfigMap/web/data  (App ops/web)\n")
    assert first_diff.splitlines() == ["! configure  ConfigMap/web/settings", '!     .data.level: "info" -> "warn"']


def test_a_plan_without_changes_says_so():
    assert markdown.comment([app(row("unchanged"))], []) == "### Plan for 1 App: 1 unchanged\n\nNothing would change.\n"


def test_a_failed_app_is_never_taken_for_no_change():
    broken = app(ready=False, reason="BuildFailed", message="a.yaml:3: bad indentation")
    text = markdown.comment([broken], [broken])
    assert "Nothing would change" not in text
    assert "1 App could not be planned" in text
    assert "a.yaml:3: bad indentation" in fences(text)[0]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(HOSTILE), min_size=1, max_size=4).map("".join))
def test_text_from_git_changes_nothing_outside_the_code_blocks(hostile):
    def rendered(text):
        field = {"manager": text, "path": text, "value": text}
        changed = row("configured", text, changes=[{"path": text, "from": "x", "to": text}], stripped=[field])
        broken = app(changed, row("pruned", text), ready=False, reason="Failed", message=text, notes=[text])
        return markdown.comment([broken], [broken])

    assert outside_fences(rendered(f"a{hostile}z")) == outside_fences(rendered("plain"))


def test_an_invalid_app_name_cannot_leave_its_cell():
    text = markdown.comment([app(row("created"), name="a`|<b>\n# x")], [])
    assert "| `ops/a???b??? x` |" in text
    assert "<b>" not in text


def test_a_huge_plan_fits_a_comment_and_keeps_its_deletions():
    changes = [{"path": ".data.text", "from": None, "to": "é" * 5000}]
    apps = [app(*(row("configured", f"c{n}", changes=changes) for n in range(30)), name=f"a{k}") for k in range(200)]
    text = markdown.comment([*apps, app(*(row("pruned", f"old-{n}") for n in range(500)), name="last")], [])
    assert len(text.encode()) <= markdown.LONGEST_COMMENT
    assert len(fences(text)[0].splitlines()) == 500
    assert text.endswith("more Apps do not fit in a comment. `gitopsd plan` shows them.\n")


def test_more_deletions_than_fit_are_counted_and_hide_no_other_warning():
    many = [row(action, f"old-{n}") for action in ("pruned", "recreated", "held") for n in range(5000)]
    broken = app(name="api", ready=False, reason="BuildFailed", message="no\n" * 50_000)
    text = markdown.comment([app(*many), broken], [broken])
    assert len(text.encode()) <= markdown.LONGEST_COMMENT
    assert text.count("**5,000 objects would be deleted") == 3
    assert "1 App could not be planned" in text


def test_an_unmerged_change_is_previewed_from_a_working_copy_or_a_branch(gitops, repo, namespace):
    gitops.deploy(objects.config_map("old"), objects.secret("db", {"key": "first-password"})).ok()
    repo.git("switch", "--create", "proposal")
    repo.commit({"manifests.yaml": [objects.config_map("new"), objects.secret("db", {"key": "second-password"})]})
    local = gitops.command("plan", "--local", repo.path, "-o", "markdown")
    repo.git("switch", "main")
    branch = gitops.command("plan", "--revision", "proposal", "-o", "markdown")

    for finished in (local, branch):
        assert finished.returncode == 1, finished.stderr
        assert finished.stdout.startswith("### Plan for 1 App: 1 to create, 1 to configure, 1 to prune\n")
        assert fences(finished.stdout)[0].startswith(f"- ConfigMap/{namespace}/old ")
        assert "password" not in finished.stdout
    assert set(gitops.plan().actions.values()) == {"unchanged"}


def test_a_list_emptied_by_stripping_is_listed_once(gitops, cluster, namespace):
    gitops.deploy(objects.deployment("web", replicas=0)).ok()
    cluster.kubectl("set", "env", "deployment/web", "DEBUG=1", "-n", namespace)
    [diff] = fences(markdown.comment([gitops.plan()], []))
    [line] = [line for line in diff.splitlines() if ".env" in line]
    assert "strip: set by kubectl-set" in line
