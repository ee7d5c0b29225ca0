import codecs
import json
import tempfile

import pytest

from gitopsd.build.helm.chart import LoadedChart, variation_of
from gitopsd.build.recipe import Variation
from tests.build.support import config_map as plain_config_map
from tests.build.support import origins
from tests.helm.charts import archive, chart, config_map, data_of, values_of, versions_of
from tests.support import objects


def hook(name, events):
    return json.dumps(objects.config_map(name, annotations={"helm.sh/hook": events}))


def test_a_chart_is_rendered_as_the_apps_release_with_each_objects_template_as_its_origin(checkout):
    release = config_map("release", name=".Release.Name", namespace=".Release.Namespace")
    checkout.write(chart(files={"templates/two.yaml": f"{release}---\n{config_map('more', a='1')}"}))
    built = checkout.build(defaultNamespace="shop")
    assert data_of(built)["release"] == {"name": "test", "namespace": "shop"}
    assert origins(built) == {"shop": "app/templates/main.yaml"} | dict.fromkeys(
        ["release", "more"], "app/templates/two.yaml"
    )
    assert built.notes == ()
    assert data_of(checkout.build(helm={"releaseName": "other"}))["release"]["name"] == "other"


def test_a_chart_below_a_plain_directory_is_built_with_it_and_its_values_file_is_no_manifest(checkout):
    checkout.write(chart("app/chart") | {"app/a.yaml": plain_config_map("a"), "app/prod.yaml": "kind: big\nspec: 1\n"})
    built = checkout.build(helm={"valuesFiles": ["prod.yaml"]})
    assert (set(data_of(built)), values_of(built), built.notes) == ({"a", "shop"}, {"kind": "big", "spec": 1}, ())


def test_helm_settings_without_a_chart_are_refused(checkout):
    checkout.write({"app/a.yaml": plain_config_map("a")})
    assert "there is no chart" in checkout.error(helm={"values": {"a": 1}})


def test_values_merge_in_helms_order_and_null_removes_a_default(checkout):
    defaults = "map: {a: chart, b: chart, c: chart, d: chart}\ngone: 1\nlist: [1, 2]\n"
    checkout.write(chart(files={"values.yaml": defaults, "one.yaml": "map: {b: one, c: one, d: one}\nlist: [3]"}))
    checkout.write({"shared/two.yaml": "map: {c: two, d: two}\ngone: null\n"})
    helm = {"valuesFiles": ["one.yaml", "../shared/two.yaml"], "values": {"map": {"d": "inline"}}}
    expected = {"map": {"a": "chart", "b": "one", "c": "two", "d": "inline"}, "list": [3]}
    assert values_of(checkout.build(helm=helm)) == expected


def test_text_reaches_the_chart_as_text(checkout):
    texts = ["12345e6", "08", "on", "null", "a\n---\nb", "é😀\x7f\x85\u2028", "a,b=c"]
    values = {"texts": texts, "<<": {"a": 1}, "number": 0.5}
    checkout.write(chart(files={"templates/main.yaml": config_map("shop", values="toJson .Values | b64enc")}))
    rendered = data_of(checkout.build(helm={"values": values}))["shop"]["values"]
    assert json.loads(codecs.decode(rendered.encode(), "base64")) == values


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_objects(checkout, encoding):
    files = chart(files={"values.yaml": "a: |\n  é\n  b\n", "prod.yaml": "c: d", "templates/é.yaml": hook("x", "test")})
    clean = checkout.write(files).build(helm={"valuesFiles": ["prod.yaml"]})
    checkout.write({path: text.replace("\n", "\r\n").encode(encoding) for path, text in files.items()})
    assert checkout.build(helm={"valuesFiles": ["prod.yaml"]}) == clean


def test_crds_are_included_unless_skipped(checkout):
    definitions = [objects.crd(kind, "example.com", annotations={"helm.sh/hook": "crd-install"}) for kind in "AB"]
    built = checkout.write(chart(files={"crds/all.yaml": definitions})).build()
    assert [manifest.origin for manifest in built.manifests] == [*["app/crds/all.yaml"] * 2, "app/templates/main.yaml"]
    assert built.manifests[0].body["metadata"]["annotations"] == {}
    assert list(data_of(checkout.build(helm={"skipCrds": True}))) == ["shop"]


def test_only_install_and_upgrade_hooks_are_built_and_can_be_disabled(checkout):
    events = [
        "test",
        "test-success",
        "pre-delete",
        "post-delete, pre-rollback",
        "post-rollback",
        "pre-delete,pre-install",
    ]
    checkout.write(chart(files={f"templates/{n}.yaml": hook(f"hook-{n}", event) for n, event in enumerate(events)}))
    assert set(data_of(checkout.build())) == {"shop", "hook-5"}
    assert set(data_of(checkout.build(helm={"disableHooks": True}))) == {"shop"}


def test_vendored_and_local_dependencies_are_rendered(checkout):
    dependencies = [
        {"name": "packed", "version": "2.x", "repository": "https://charts.example"},
        {"name": "unpacked", "version": "3.0.0"},
        {"name": "local", "version": "^4", "repository": "file://../lib/local"},
        {"name": "local", "version": "^4", "repository": "file://../lib/local", "alias": "again"},
        {"name": "off", "version": "*", "repository": "file://../lib/off", "condition": "wanted"},
    ]
    files = {"charts/packed-2.1.0.tgz": archive("packed", "2.1.0"), "values.yaml": "wanted: false"}
    files["charts/local-3.0.0.tgz"] = archive("local", "3.0.0")
    checkout.write(chart(dependencies=dependencies, files=files) | chart("app/charts/unpacked", "unpacked", "3.0.0"))
    deep = [{"name": "deep", "version": "1.0.0", "repository": "file://../deep"}]
    checkout.write(chart("lib/local", "local", "4.0.0") | chart("lib/off", "off") | chart("lib/deep", "deep"))
    expected = {"shop": "1.0.0", "packed": "2.1.0", "unpacked": "3.0.0", "local": "4.0.0", "again": "4.0.0"}
    assert versions_of(checkout.build()) == expected
    checkout.write(chart("lib/local", "local", "4.0.0", dependencies=deep))
    assert "deep" in versions_of(checkout.build())
    before = checkout.key()
    assert checkout.write({"lib/unrelated.txt": "a"}).key() == before
    assert checkout.write({"lib/deep/values.yaml": "a: 1"}).key() != before


@pytest.mark.parametrize(
    ("repository", "message"),
    [
        ("file://../../elsewhere", "../../elsewhere is outside the repository"),
        ("file:///elsewhere", "/elsewhere is outside the repository"),
        ("file://../nothing", "there is no chart at ../nothing"),
        ("file://.", "the charts depend on each other"),
        ("file://../db", "../db has version 2.0.0, which is not 1.x"),
        ("", "it is not in charts/, and names no repository"),
        ("@stable", "not a name"),
        ("https://charts.example", "https://charts.example is remote, and kustomize.allowRemote does not cover it"),
        ("https://me:hunter2@charts.example", "must hold no credentials"),
    ],
)
def test_a_dependency_that_cannot_be_had_is_named(checkout, repository, message):
    checkout.write(chart(dependencies=[{"name": "db", "version": "1.x", "repository": repository}]))
    error = checkout.write(chart("db", "db", "2.0.0")).error()
    assert error.startswith("app/Chart.yaml: the dependency db: ") and message in error and "hunter2" not in error


def test_links_work_inside_the_repository_and_are_refused_where_they_lead_out_and_are_used(checkout, tmp_path):
    (tmp_path / "outside.yaml").write_text("a: 1")
    checkout.write(chart() | {"shared.yaml": "a: 2"}).link("app/values.yaml", "../shared.yaml")
    checkout.link("app/out.yaml", tmp_path / "outside.yaml")
    assert values_of(checkout.build()) == {"a": 2}
    outward = "app/out.yaml: the link points outside the repository"
    assert outward in checkout.error(helm={"valuesFiles": ["out.yaml"]})
    assert "outside the repository" in checkout.error(helm={"valuesFiles": ["../../outside.yaml"]})
    assert outward in checkout.write({"app/templates/f.yaml": config_map("f", a='.Files.Get "out.yaml"')}).error()
    assert data_of(checkout.write({"app/.helmignore": "out.*"}).build())["f"] == {"a": ""}
    assert "app/templates/g.yaml: the link" in checkout.link("app/templates/g.yaml", tmp_path / "outside.yaml").error()


def test_what_helmignore_lists_is_not_built_and_not_in_the_key(checkout):
    checkout.write(chart(files={".helmignore": "# drafts\n*.bak\n/ci/\n", "templates/old.bak": "{{ broken"}))
    before = checkout.key()
    assert list(data_of(checkout.write({"app/ci/values.yaml": "a: 1"}).build())) == ["shop"]
    assert checkout.key() == before


def test_helmignore_is_one_of_the_charts_files_but_hides_nothing_of_an_added_dependency(checkout):
    files = {".helmignore": "main.yaml", "templates/f.yaml": config_map("f", a='.Files.Get ".helmignore"')}
    assert data_of(checkout.write(chart(files=files)).build()) == {"f": {"a": "main.yaml"}}
    dependency = {"name": "db", "version": "1.0.0", "repository": "file://../db"}
    checkout.write(chart(files=files, dependencies=[dependency]) | chart("db", "db"))
    assert set(data_of(checkout.build())) == {"f", "db"}


def test_a_schema_is_enforced_unless_it_would_make_helm_read_other_files(checkout, tmp_path):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "required": ["size"]}
    assert "size" in checkout.write(chart(files={"values.schema.json": schema})).error()
    (tmp_path / "outside.json").write_text(json.dumps(schema))
    checkout.write({"app/values.schema.json": {"$ref": f"file://{tmp_path}/outside.json"}})
    assert "the values were not checked" in checkout.build().notes[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"templates/bad.yaml": '{{ required "give a size" .Values.size }}'}, "templates/bad.yaml:1:3): give a size"),
        ({"templates/bad.yaml": "a: b\n c: d"}, "YAML parse error on shop/templates/bad.yaml"),
        ({"templates/bad.yaml": "apiVersion: v1\nkind: Secret"}, "app/templates/bad.yaml: metadata is missing"),
        ({"templates/bad.yaml": '{{ env "HOME" }}'}, 'function "env" not defined'),
        ({"templates/bad.yaml": objects.secret("s") | {"sops": {"mac": "x"}}}, "Secret/s is encrypted with SOPS"),
        ({"Chart.yaml": "name: [\n"}, "app/Chart.yaml:"),
        ({"charts/db.tgz": "text"}, "app/charts/db.tgz: this is not a gzipped tar archive"),
    ],
)
def test_a_failure_names_the_file_and_leaves_nothing_behind(checkout, files, message, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    assert message in checkout.write(chart(files=files)).error()
    assert not list((tmp_path / "temporary").iterdir())


def test_an_endless_template_meets_the_deadline(checkout):
    loop = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}"
    assert "did not finish within" in checkout.write(chart(files={"templates/a.yaml": loop})).error(timeout=0.5)


def test_a_missing_helm_is_named(checkout, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "helm is not on PATH; install" in checkout.write(chart()).error()


@pytest.mark.parametrize(
    ("text", "variation"),
    [
        ("# for now, lookup is off {{ .Values.now }} {{ $lookup }} {{/* randAlpha */}}", Variation.NOTHING),
        ('{{- $ca := genCA "a" 1 }}', Variation.CHANCE),
        ('{{ printf "}}%s" (randAlphaNum 8) }}', Variation.CHANCE),
        ('{{now|date "2006"}}', Variation.CLOCK),
        (r'"{{\nlookup \"v1\" }}"', Variation.LOOKUP),
    ],
)
def test_what_makes_renders_differ_is_found_in_texts_and_in_nested_archives(text, variation):
    assert variation_of(text.encode()) == variation
    packed = archive(files={"charts/a.tgz": archive(files={"values.yaml": text})})
    assert LoadedChart("web", packed).traits.variation == variation
