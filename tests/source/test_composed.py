"""Sources that are made of copies from other Sources."""

import io
import shutil
import tarfile

import pytest
import yaml
from pydantic import ValidationError

from gitopsd.core.errors import SourceError
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax import globs
from gitopsd.runtime.sources import Sources
from tests.support.repo import Repo

FILES = {
    "top.yaml": "top",
    "apps/README.md": "readme",
    "apps/web/a.yaml": "a",
    "apps/web/notes.md": "notes",
    "apps/web/test/t.yaml": "t",
    "apps/db/b.yaml": "b",
    "values/base.yaml": "image: {tag: v1, pull: Always}\nports: [1, 2]\n",
    "values/prod.yaml": "image: {tag: v2}\n---\nports: [3]\n",
    "values/list.yaml": "- hunter2\n",
}


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content.encode()))
    return packed.getvalue()


def files_of(artifact, directory=""):
    found = {}
    for name in artifact.children(directory):
        path = f"{directory}/{name}".lstrip("/")
        is_directory = artifact.entry(path).kind == "directory"
        found |= files_of(artifact, path) if is_directory else {path: artifact.read(path).decode(errors="replace")}
    return found


def copy(origin, to="", alias="repo", **fields):
    return {"from": f"@{alias}/{origin}", "to": f"@artifact/{to}", **fields}


class Fleet:
    """Sources with no cluster. Each input's alias is its name."""

    def __init__(self, cache_dir):
        self.cache_dir, self.configured = cache_dir, {}
        self.sources = Sources(cache_dir, None, lambda: self.configured)

    def add(self, name, namespace="ops", is_tenant=False, **spec):
        metadata = {"name": name, "namespace": namespace}
        body = {"apiVersion": "gitopsd.dev/v1", "kind": "Source", "metadata": metadata, "spec": spec}
        source = Source.model_validate(body).coming_from(Provenance(is_tenant=is_tenant))
        self.configured[source.key] = source
        return source

    def compose(self, *copies, name="made", **spec):
        aliases = dict.fromkeys(one["from"][1:].partition("/")[0] for one in copies)
        sources = [{"alias": alias, "name": alias, "namespace": "ops"} for alias in aliases]
        return self.add(name, compose={"sources": sources, "copy": copies}, **spec)

    def restart(self):
        self.sources.keep_only(())


@pytest.fixture
def fleet(cache_dir):
    fleet = Fleet(cache_dir)
    yield fleet
    fleet.restart()


@pytest.fixture(scope="module")
def monorepo(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("monorepo") / "repo")
    archives = {"charts/x/one.tgz": archive({"one/Chart.yaml": "1"}), "charts/two.tar.gz": archive({"two.yaml": "2"})}
    repo.commit(FILES | archives | {"charts/text": "text", "bad.tgz": archive({"../out": "x"})})
    return repo


def test_each_kind_of_copy_lands_where_flux_puts_it(fleet, monorepo):
    fleet.add("repo", url=monorepo.url)
    web = ["a.yaml", "notes.md", "test/t.yaml"]
    cases = [
        ([copy("apps/web/**")], web),
        ([copy("apps/web/**", "x/")], [f"x/{name}" for name in web]),
        ([copy("apps/web/", "web/")], [f"web/web/{name}" for name in web]),
        ([copy("apps/web", "x", strategy="Mount")], [f"x/{name}" for name in web]),
        ([copy("apps/*/*.yaml", "x")], ["x/apps/db/b.yaml", "x/apps/web/a.yaml"]),
        ([copy("top.yaml", "renamed.yaml"), copy("top.yaml", "in/")], ["in/top.yaml", "renamed.yaml"]),
        ([copy("apps/db/**", "x"), copy("top.yaml", "x")], ["x/b.yaml", "x/top.yaml"]),
        ([copy("apps/**", exclude=["*.md", "**/test/**"])], ["db/b.yaml", "web/a.yaml"]),
        ([copy("apps/**", exclude=["apps/db", "web/{test,notes.md}"])], ["README.md", "web/a.yaml"]),
        ([copy("", exclude=["apps", "values", "charts", "*.tgz"])], ["top.yaml"]),
        ([copy("charts/two.tar.gz", "x", strategy="Extract")], ["x/two.yaml"]),
        ([copy("charts/**", strategy="Extract")], ["one/Chart.yaml", "two.yaml"]),
    ]
    for copies, paths in cases:
        assert sorted(files_of(fleet.sources.current(fleet.compose(*copies)))) == paths, copies

    base = copy("values/base.yaml", "values.yaml")
    replaced = fleet.sources.current(fleet.compose(base, copy("top.yaml", "values.yaml")))
    assert files_of(replaced) == {"values.yaml": "top"}
    merged = fleet.sources.current(fleet.compose(base, copy("values/prod.yaml", "values.yaml", strategy="Merge")))
    assert yaml.safe_load(merged.read("values.yaml")) == {"image": {"pull": "Always", "tag": "v2"}, "ports": [3]}


def test_a_copy_that_cannot_be_made_fails_by_name(fleet, monorepo):
    fleet.add("repo", url=monorepo.url)
    cases = [
        ([copy("absent")], "cannot copy @repo/absent to @artifact/: it does not exist"),
        ([copy("apps/*.json")], "nothing matches"),
        ([copy("values/*", exclude=["*.yaml"])], "all that matches is excluded"),
        ([copy("top.yaml", "x"), copy("apps/**", "x/")], "'x' is a file"),
        ([copy("apps", strategy="Extract")], "Extract needs a file"),
        ([copy("bad.tgz", strategy="Extract")], "bad.tgz: the name '../out' may lead out"),
        ([copy("apps"), copy("values", "apps", strategy="Mount")], "there is a directory already"),
        (
            [copy("values/base.yaml", "v"), copy("values/list.yaml", "v", strategy="Merge")],
            "list.yaml:1: Merge needs a map$",
        ),
    ]
    for copies, message in cases:
        with pytest.raises(SourceError, match=message):
            fleet.sources.current(fleet.compose(*copies))
    for bad in (copy("../x"), copy("x", "a/../../b"), copy("[a"), copy("x", exclude=["{a"])):
        with pytest.raises(ValidationError):
            fleet.compose(bad)
    with pytest.raises(ValidationError, match="secretRef has no use with a Source that has no url"):
        fleet.compose(copy("x"), secretRef={"name": "login"})


def test_an_earlier_revision_of_several_sources_comes_back_without_any_state(fleet, repo, monorepo):
    first = repo.commit({"a.yaml": "1", "unused": "1"})
    fleet.add("repo", url=monorepo.url)
    fleet.add("other", url=repo.url)
    fleet.compose(copy("charts/two.tar.gz", strategy="Extract"), copy("a.yaml", alias="other"), name="inner")
    made = fleet.compose(copy("**", "in/", alias="inner"), copy("top.yaml"))
    old = fleet.sources.current(made)
    assert fleet.sources.fetch(made).artifact is old

    second = repo.commit({"a.yaml": "2", "unused": "2"})
    state = fleet.sources.fetch(made)
    assert state.driver.changed_paths(old, state.artifact) == {"in/a.yaml"}
    assert state.driver.is_ancestor(first, state.artifact.revision.id)
    assert not state.driver.is_ancestor(second, old.revision.id)

    fleet.restart()
    shutil.rmtree(fleet.cache_dir)
    again = fleet.sources.at(made, old.revision.id)
    assert files_of(again) == {"in/a.yaml": "1", "in/two.yaml": "2", "top.yaml": "top"}


def test_a_failing_input_is_reported_while_the_others_are_followed(fleet, repo, tmp_path):
    other = Repo(tmp_path / "other")
    other.commit({"b": "1"})
    repo.commit({"a": "1"})
    fleet.add("repo", url=repo.url)
    fleet.add("other", url=other.url)
    made = fleet.compose(copy("a"), copy("b", alias="other"))
    fleet.sources.current(made)

    shutil.rmtree(other.url.removeprefix("file://"))
    repo.commit({"a": "2"})
    state = fleet.sources.fetch(made)
    assert files_of(state.artifact) == {"a": "2", "b": "1"}
    assert state.error.message.startswith("the Source ops/other: cannot fetch")


def test_cycles_and_sources_that_do_not_admit_a_tenant_are_refused(fleet, monorepo):
    fleet.compose(copy("**", alias="b"), name="a")
    with pytest.raises(SourceError, match="made of itself: ops/b -> ops/a -> ops/b"):
        fleet.sources.current(fleet.compose(copy("**", alias="a"), name="b"))

    fleet.add("repo", url=monorepo.url, allowNamespaces=["team"])
    theirs = fleet.compose(copy("top.yaml"), namespace="team", is_tenant=True)
    assert files_of(fleet.sources.current(theirs)) == {"top.yaml": "top"}
    fleet.add("repo", url=monorepo.url)
    state = fleet.sources.fetch(theirs)
    assert state.artifact is None and "whose allowNamespaces has 'team'" in state.error.message


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        ("*.md", ".hidden.md", "a/b.md"),
        ("a/**", "a", "ab"),
        ("**/x/*", "x/y", "a/x/y/z"),
        ("{a,b{c,d}}/?", "bd/x", "b/x"),
        ("[^a]x", "bx", "ax"),
        (r"\*x", "*x", "ax"),
        ("*a" * 40 + "b", "a" * 200 + "b", "a" * 200),
    ],
)
def test_globs_are_read_as_in_go(pattern, matching, other):
    assert globs.matches(pattern, matching) and not globs.matches(pattern, other)
