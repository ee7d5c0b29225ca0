from dataclasses import replace

import pytest
import yaml

from gitopsd.config.app_sets import AppSets
from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.common import Provenance
from gitopsd.source.local import LocalArtifact
from tests.support.objects import manifest
from tests.support.repo import write_files

SET = Key("ops", "set")
FLEET = {"sourceRef": {"name": "fleet"}}


def configured(*generators, name="{{.name}}", namespace="", apps=(), **spec):
    template = {"metadata": {"name": name, "namespace": namespace}, "spec": FLEET | spec}
    documents = [
        manifest("gitopsd.dev/v1", "Source", "fleet", spec={"url": "https://git.example.com/fleet"}),
        manifest("gitopsd.dev/v1", "AppSet", "set", spec={"generators": list(generators), "template": template}),
        *(manifest("gitopsd.dev/v1", "App", app, spec=dict(FLEET)) for app in apps),
    ]
    return read_configuration([ConfigText("fleet.yaml", yaml.safe_dump_all(documents).encode())], "ops")


def listing(*elements):
    return {"list": {"elements": list(elements)}}


@pytest.fixture
def expand(tmp_path):
    app_sets = AppSets()
    return lambda configuration: app_sets.expand(configuration, lambda _: LocalArtifact(tmp_path))


def prefixes(configuration):
    assert not configuration.unusable
    return {key.name: app.spec.name_prefix for key, app in configuration.apps.items()}


def test_directories_match_one_level_and_exclusions_win(expand, tmp_path):
    write_files(tmp_path, dict.fromkeys(["apps/My_Web/x/y", "apps/old/y", "apps/.hidden/y", "apps/file"], ""))
    git = FLEET | {"directories": [{"path": "apps/old", "exclude": True}, {"path": "apps/*"}]}
    text = "{{ .path.path }} {{index .path.segments 0}} {{.path.basename}}"
    found = expand(configured({"git": git}, name="{{.path.basenameNormalized}}", namePrefix=text))
    assert prefixes(found) == {"my-web": "apps/My_Web apps My_Web"}


def test_a_matrix_hands_its_first_parameters_to_its_second_generator(expand, tmp_path):
    write_files(tmp_path, {"eu/a/b/c.json": '{"db": {"size": 3}}', "us/c.json": '[{"db": {"size": true}}]'})
    git = FLEET | {"files": [{"path": "{{.name}}/**/c.json"}], "pathParamPrefix": "at", "values": {"x": "{{.db.size}}"}}
    matrix = {"matrix": {"generators": [listing({"name": "eu"}, {"name": "us"}), {"git": git}]}}
    found = expand(configured(matrix, namePrefix="{{.at.path.path}} {{.at.path.filename}} {{.values.x}}"))
    assert prefixes(found) == {"eu": "eu/a/b c.json 3", "us": "us c.json true"}


def test_a_merge_overrides_only_the_sets_of_its_first_generator(expand):
    base, more = listing({"name": "a", "x": 1}, {"name": "b", "x": 1}), listing({"name": "b", "x": 2}, {"name": "c"})
    merge = {"merge": {"mergeKeys": ["name"], "generators": [base, more]}}
    assert prefixes(expand(configured(merge, namePrefix="{{.x}}"))) == {"a": "1", "b": "2"}


def test_a_parameter_stays_text(expand):
    text = '"}\nprune: false\n{{.name}}'
    found = expand(configured(listing({"name": "a", "x": text}), namePrefix='{{.x}}{{"{{"}}'))
    assert prefixes(found) == {"a": text + "{{"}


@pytest.mark.parametrize(
    ("elements", "problem"),
    [
        ([{"nmae": "b"}], "with (nmae=b): there is no parameter .name"),
        ([{"name": {"b": 1}}], "is a map, not text"),
        ([{"name": "B"}], "with (name=B): the App 'B' is invalid: metadata.name"),
        ([{"name": "b", "x": 1}, {"name": "b", "x": 2}], "one with (name=b, x=1), and one with (name=b, x=2)"),
    ],
)
def test_a_problem_names_its_parameters_and_removes_nothing(expand, elements, problem):
    expand(configured(listing({"name": "a"})))
    found = expand(configured(listing({"name": "c"}, *elements)))
    assert problem in found.unusable["AppSet", SET]
    assert {key.name for key in found.apps} == {"a", "c"}


def test_a_listed_app_wins_over_a_generated_one(expand):
    found = expand(configured(listing({"name": "a"}), apps=["a"]))
    assert found.apps[Key("ops", "a")].provenance.app_set is None
    assert "with (name=a): the App ops/a: it is also configured" in found.unusable["AppSet", SET]


def test_too_many_apps_are_refused(expand):
    many = [listing(*({key: n} for n in range(101))) for key in "ab"]
    found = expand(configured({"matrix": {"generators": many}}, name="{{.a}}-{{.b}}"))
    assert "limit of 10,000" in found.unusable["AppSet", SET]


def test_a_commit_that_changes_no_parameter_gives_the_same_apps(expand, tmp_path):
    configuration = configured({"git": FLEET | {"directories": [{"path": "*"}]}}, name="{{.path.basename}}")
    write_files(tmp_path, {"a/x": "1"})
    [first] = expand(configuration).apps.values()
    write_files(tmp_path, {"a/x": "2"})
    assert expand(configuration).apps[first.key] is first


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ({}, None),
        ({"namespace": "kube-system"}, "must stay in the namespace ops"),
        ({"kustomize": {"allowRemote": ["*"]}}, "a tenant may not set this"),
    ],
)
def test_a_tenants_app_set_gives_only_what_the_tenant_could_ask_for(expand, template, problem):
    files = configured(listing({"name": "a"}), **template)
    found = expand(replace(files, app_sets={SET: files.app_sets[SET].coming_from(Provenance("uid", 1, True))}))
    assert [app.access.account for app in found.apps.values()] == ([] if problem else ["default"])
    assert problem in found.unusable["AppSet", SET] if problem else not found.unusable


@pytest.mark.parametrize(
    ("generator", "spec", "problem"),
    [
        (listing(), {"prun": True}, "spec.template.spec.prun: unknown field; did you mean 'prune'"),
        (listing(), {"path": "{{ .a | lower }}"}, "no functions or conditions"),
        (listing(), {"postBuild": {"substitute": {"{{.a}}": "b"}}}, "not of a key"),
        ({}, {}, "give exactly one of git, list, matrix, merge"),
        ({"matrix": {"generators": [listing()]}}, {}, "needs at least 2 items"),
        ({"git": {"sourceRef": {"name": "flet"}, "files": [{"path": "*"}]}}, {}, "did you mean 'fleet'"),
    ],
)
def test_mistakes_that_no_parameter_could_mend_are_found_in_the_file(generator, spec, problem):
    with pytest.raises(ConfigError, match=rf"fleet.yaml:\d+: AppSet set: .*{problem}"):
        configured(generator, **spec)
