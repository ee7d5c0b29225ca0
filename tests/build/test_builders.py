"""How a directory gets its builder."""

from gitopsd.build import builder
from gitopsd.build.recipe import Builder
from gitopsd.core.render.manifest import Build, Manifest
from tests.build.support import config_map, origins
from tests.support import objects


class NamesRecipe:
    """Makes a ConfigMap for each name in a directory's `names.txt`."""

    def __init__(self, tree, directory, spec):
        self.tree, self.file = tree, tree.find(f"{directory}/names.txt")

    def render(self, rendering):
        names = self.tree.read(self.file).decode().split()
        return Build(tuple(Manifest(objects.config_map(name, {}), self.file.path) for name in names))


def add_builder(monkeypatch, matches):
    monkeypatch.setattr(builder, "_BUILDERS", (Builder(matches, NamesRecipe), *builder._BUILDERS))


def test_a_builder_that_goes_by_the_spec_takes_the_whole_path(checkout, monkeypatch):
    add_builder(monkeypatch, lambda directory, spec: spec.force)
    checkout.write({"app/names.txt": "b", "app/a.yaml": config_map("a")})
    assert origins(checkout.build()) == {"a": "app/a.yaml:1"}
    assert origins(checkout.build(force=True)) == {"b": "app/names.txt"}


def test_a_builder_that_goes_by_a_file_takes_only_the_directories_that_have_it(checkout, monkeypatch):
    add_builder(monkeypatch, lambda directory, spec: directory.has_file("names.txt"))
    checkout.write({"app/sub/names.txt": "b", "app/sub/c.yaml": config_map("c"), "app/a.yaml": config_map("a")})
    assert origins(checkout.build()).keys() == {"a", "b"}
    assert origins(checkout.build(directory={"exclude": ["*.txt"]})).keys() == {"a", "c"}


def test_a_builder_that_matches_nothing_leaves_the_key_alone(checkout, monkeypatch):
    before = checkout.write({"app/a.yaml": config_map("a")}).key()
    add_builder(monkeypatch, lambda directory, spec: directory.has_file("names.txt"))
    assert checkout.key() == before
