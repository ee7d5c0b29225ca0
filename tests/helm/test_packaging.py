"""What Flux does to a chart before helm sees it."""

import subprocess

import pytest
import yaml

from gitopsd.build.helm import packaging
from gitopsd.build.helm.chart import LoadedChart, files_in
from gitopsd.build.helm.packaging import Changes
from gitopsd.core.errors import BuildError
from gitopsd.core.render.artifact import RevisionInfo
from gitopsd.source.packs import Packs
from tests.helm.charts import archive, chart


@pytest.fixture
def package(tmp_path):
    """Returns the files of the packaged chart `app`, and the dependencies that were fetched for it."""

    def package(files, changes=Changes()):  # noqa: B008
        def fetch(dependency):
            fetched.append((dependency.name, dependency.version))
            return dependency.name, archive(dependency.name)

        fetched, contents = [], [(path, text.encode()) for path, text in files.items()]
        artifact = Packs(tmp_path).add(repr(files), RevisionInfo("abc"), contents)
        return dict(files_in(packaging.from_artifact(artifact, "app", changes, fetch, 60).archive, "app")), fetched

    return package


@pytest.mark.parametrize(
    ("version", "expected"),
    [("1.2.3", "1.2.3+x"), ("v1.2.3", "1.2.3+x"), ("1.2", "1.2.0+x"), ("1.2.3-rc.1+old", "1.2.3-rc.1+x")],
)
def test_build_metadata_is_set_as_go_does_it(version, expected):
    assert packaging.with_build_metadata(version, "x") == expected
    assert packaging.with_build_metadata(version, "") == version


@pytest.mark.parametrize("written", ["1.0.0 # released", "'1.0.0'", ">-\n  1.0.0"])
def test_only_the_version_of_chart_yaml_is_rewritten(package, written):
    text = f"description: Größe 🚀\nname: shop\nversion: {written}\nappVersion: 1.10\n"
    files, _ = package({"app/Chart.yaml": text}, Changes("7"))
    fields = yaml.load(files["Chart.yaml"], yaml.BaseLoader)
    assert fields == {"description": "Größe 🚀", "name": "shop", "version": "1.0.0+7", "appVersion": "1.10"}


def test_a_missing_or_outside_values_file_is_refused(package):
    with pytest.raises(BuildError, match=r"valuesFiles: there is no file prod\.yaml"):
        package(chart(), Changes("1", ["prod.yaml"]))
    with pytest.raises(BuildError, match="outside the repository"):
        package(chart(), Changes("1", ["../prod.yaml"], ignores_missing_files=True))


def test_the_lock_file_and_the_names_in_charts_decide_what_is_fetched(package):
    def needs(**versions):
        return [{"name": name, "version": one, "repository": "https://charts.test"} for name, one in versions.items()]

    files = chart(dependencies=needs(db="2.x", cache="2.x")) | chart("app/charts/cache", "cache")
    assert package(files)[1] == [("db", "2.x")]
    lock = yaml.safe_dump({"dependencies": needs(db="1.0.0", cache="1.0.0")})
    assert package(files | {"app/Chart.lock": lock})[1] == [("db", "1.0.0")]


@pytest.mark.parametrize("rules", ["[^a].txt", "[!a].txt", r"\*.txt", "!*.*", "docs/\n*.md"])
def test_helmignore_leaves_out_what_helm_package_does(package, helm, tmp_path, rules):
    files = chart(
        files=dict.fromkeys(("a.txt", "b.txt", "*.txt", "docs/c.txt", "d.md"), "text") | {".helmignore": rules}
    )
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    subprocess.run([helm, "package", "app"], cwd=tmp_path, env={"HOME": str(tmp_path)}, check=True, timeout=60)
    theirs = dict(files_in((tmp_path / "shop-1.0.0.tgz").read_bytes(), "shop"))
    assert package(files)[0].keys() == theirs.keys()


def test_a_tag_that_is_a_version_must_be_the_charts():
    loaded, digest = LoadedChart("shop", archive(version="v1.0.0")), "sha256:" + "ab" * 32
    for tag in ("latest", "1.0.0_build", ""):
        assert b'"1.0.0+abababababab"' in dict(packaging.with_digest(loaded, digest, tag).files())["Chart.yaml"]
    with pytest.raises(BuildError, match=r"the tag 2\.0\.0 has a chart of another version, v1\.0\.0"):
        packaging.with_digest(loaded, digest, "2.0.0")
