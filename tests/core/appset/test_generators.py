from gitopsd.core.appset.generators import GENERATORS, generate_parameters
from gitopsd.core.appset.inputs import GeneratorInputs
from gitopsd.core.spec.app_set import AppSet, Generator
from tests.build.support import fetch


def app_set(*generators):
    spec = {"generators": generators, "template": {"metadata": {"name": "app"}, "spec": {}}}
    metadata = {"name": "many", "namespace": "test"}
    return AppSet.model_validate({"apiVersion": "gitopsd.dev/v1", "kind": "AppSet", "metadata": metadata, "spec": spec})


def test_every_kind_of_generator_in_the_spec_is_in_the_table():
    assert GENERATORS.keys() == {field.alias for field in Generator.model_fields.values()}


def test_only_a_change_to_what_was_read_calls_for_another_run(repo, tmp_path):
    def after(files):
        repo.commit(files)
        artifact = fetch(repo, tmp_path)
        return GeneratorInputs(lambda _: artifact)

    first = after({"apps/web/a.yaml": "a: b"})
    git = {"sourceRef": {"name": "test"}, "directories": [{"path": "apps/*"}, {"path": "later/*"}]}
    assert [found["path"]["path"] for found in generate_parameters(app_set({"git": git}), first)] == ["apps/web"]
    assert after({"README.md": "text"}).are_unchanged(first.digests)
    assert after({"apps/web/a.yaml": "a: c", "apps/web/more/b.yaml": "a: b"}).are_unchanged(first.digests)
    assert not after({"apps/db/a.yaml": "a: b"}).are_unchanged(first.digests)
    assert after({"apps/db": None}).are_unchanged(first.digests)
    assert not after({"later/db/a.yaml": "a: b"}).are_unchanged(first.digests)
