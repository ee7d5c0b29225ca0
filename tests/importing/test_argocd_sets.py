import pytest

from gitopsd.config.app_sets import generate
from gitopsd.core.appset.generators import generate_parameters
from gitopsd.core.appset.inputs import GeneratorInputs
from tests.build.support import LocalArtifact
from tests.importing.argocd_support import HOME, URL, Imported, application, application_set
from tests.support.repo import write_files

DIRECTORIES = {"git": {"repoURL": URL, "directories": [{"path": "apps/*"}, {"path": "apps/old", "exclude": True}]}}
FILES = {"git": {"repoURL": URL, "revision": "HEAD", "files": [{"path": "apps/*/env.json"}]}}
OWNED = {"ownerReferences": [{"kind": "ApplicationSet", "name": "many"}]}
TREE = {
    "apps/My_Shop/env.json": {"env": {"name": "a"}},
    "apps/web/eu/env.json": {"env": {"name": "b"}},
    "apps/old/README": "",
}


def listed(*elements):
    return {"list": {"elements": list(elements)}}


def generated(directory, *objects):
    imported = Imported(directory, *objects)
    write_files(directory / "repo", TREE)
    assert (imported.losses, imported.specs("App")) == ([], {})
    [app_set] = imported.configuration.app_sets.values()
    made = generate(app_set, generate_parameters(app_set, GeneratorInputs(lambda _: LocalArtifact(directory / "repo"))))
    assert made.problems == []
    return {key.name: app.spec for key, app in made.apps.items()}


@pytest.mark.parametrize(
    ("generator", "is_go", "name", "path", "expected"),
    [
        (DIRECTORIES, False, "{{path[0]}}-{{ path.basenameNormalized }}", "{{path}}", "apps-my-shop apps-web"),
        (
            DIRECTORIES,
            True,
            "{{index .path.segments 0}}-{{.path.basename | normalize}}",
            "{{.path.path}}",
            "apps-my-shop apps-web",
        ),
        (
            listed({"id": "a", "path": "apps/My_Shop"}, {"id": "b", "path": "apps/web"}),
            False,
            "{{id}}",
            "{{path}}",
            "a b",
        ),
        (
            {"matrix": {"generators": [DIRECTORIES, listed({"id": "eu-{{path.basenameNormalized}}"})]}},
            *(False, "{{id}}", "{{path}}", "eu-my-shop eu-web"),
        ),
    ],
)
def test_an_app_set_generates_the_same_names_and_paths(tmp_path, generator, is_go, name, path, expected):
    one = application_set([generator], name, {"path": path}, goTemplate=is_go)
    apps = generated(tmp_path, one, application("made", metadata=OWNED))
    paths = dict(zip(expected.split(), ["apps/My_Shop", "apps/web"], strict=True))
    assert {name: spec.path for name, spec in apps.items()} == paths
    assert {spec.deletion_policy for spec in apps.values()} == {"Delete"}


def test_a_file_glob_crosses_directories_as_it_did(tmp_path):
    policy = {"preserveResourcesOnDeletion": True}
    apps = generated(tmp_path, application_set([FILES], "{{env.name}}", {"path": "{{path}}"}, syncPolicy=policy))
    assert {name: (spec.path, spec.deletion_policy) for name, spec in apps.items()} == {
        "a": ("apps/My_Shop", "Orphan"),
        "b": ("apps/web/eu", "Orphan"),
    }


def test_text_parameters_reach_the_values_and_a_charts_own_braces_stay(tmp_path):
    helm = {
        "values": "host: '{{id}}.example.com'\nalert: '{{ $labels.pod }}'",
        "parameters": [{"name": "tag", "value": "v{{tag}}"}],
    }
    elements = listed({"id": "a", "tag": "1", "url": HOME}, {"id": "b", "tag": "2", "url": HOME})
    one = application_set([elements], "{{id}}", {"helm": helm}, {"destination": {"server": "{{url}}"}})
    spec = generated(tmp_path, one)["b"]
    assert spec.helm.values == {"host": "b.example.com", "alert": "{{ $labels.pod }}", "tag": "v2"}
    assert spec.kube_config is None


TWO = listed({"id": "a", "v": "1"}, {"id": "b", "v": "false"})


@pytest.mark.parametrize(
    ("one", "field"),
    [
        (application_set([{"clusters": {}}], "{{name}}"), "spec.generators[0].clusters"),
        (application_set([TWO | {"selector": {"matchLabels": {"id": "a"}}}], "{{id}}"), "spec.generators[0].selector"),
        (application_set([TWO], "{{.id | upper}}", goTemplate=True), "spec.template.metadata.name"),
        (application_set([TWO], "{{id}}", {"targetRevision": "{{id}}"}), "spec.template.spec.source.targetRevision"),
        (application_set([TWO], "{{id}}", {"helm": {"values": "a: {{v}}"}}), "spec.template.spec.source.helm.values"),
        (
            application_set([TWO], "{{id}}", {"helm": {"parameters": [{"name": "a", "value": "{{v}}"}]}}),
            "spec.template.spec.source.helm.parameters",
        ),
    ],
)
def test_a_set_that_does_not_map_is_listed_and_its_applications_are_imported(tmp_path, one, field):
    imported = Imported(tmp_path, one, application("made", metadata=OWNED))
    assert (imported.lost_fields, imported.specs("AppSet"), list(imported.specs("App"))) == ([field], {}, ["made"])
    assert "The input has none of its Applications" in Imported(tmp_path, one).losses[0]
