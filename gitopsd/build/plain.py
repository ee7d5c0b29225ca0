"""Walks an App's path. It reads YAML and JSON files as manifests, and hands other directories to their builders."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gitopsd.build.manifests import manifests_in, resembles_manifest
from gitopsd.build.recipe import Builder, Directory, Recipes, Rendering, duplicate_notes, read_input
from gitopsd.build.sops.decrypt import decrypted_documents
from gitopsd.build.tree import Found, OutsideError, Tree, limit_exceeded, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_DIRECTORY_DEPTH
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.spec.app import AppSpec

# Their files are other tools' settings, often in dialects that do not parse.
_TOOL_DIRECTORIES = frozenset({".git", ".github", ".circleci", ".devcontainer", ".vscode"})


@dataclass(frozen=True)
class PlainFile:
    """The recipe for one YAML or JSON file."""

    tree: Tree
    file: Found

    def render(self, rendering: Rendering) -> Build:
        path = self.file.path
        _, documents, secrets = decrypted_documents(path, read_input(self.tree, self.file, rendering.budget), rendering)
        if not any(resembles_manifest(document.value) for document in documents):
            cause = "it is not a Kubernetes manifest" if documents else "it is empty"
            return Skipped(path, cause).render(rendering)
        # Beside a manifest, any other document is most likely a piece of one.
        manifests: list[Manifest] = []
        for document in documents:
            if document.value != {}:
                manifests += manifests_in(document.value, f"{shown(path)}:{document.line}")
        return Build(tuple(manifests), tuple(duplicate_notes(path, documents)), secrets)


@dataclass(frozen=True)
class Skipped:
    """The recipe for a path that is left out. It yields only a note for the user."""

    path: str
    cause: str

    def render(self, rendering: Rendering) -> Build:
        return Build((), (f"{shown(self.path)}: skipped, as {self.cause}",))


class Walk:
    """Collects the recipes for a directory and those below it."""

    def __init__(self, tree: Tree, spec: AppSpec, builders: Sequence[Builder]) -> None:
        self._tree = tree
        self._spec = spec
        self._builders = builders
        self._visited: set[str] = set()
        self.recipes: Recipes = []

    def visit(self, path: str, depth: int = 0, below: str = "") -> None:
        """Scans one directory. `below` is its path from the App's, with links unresolved, as the globs see it."""
        if depth > MAX_DIRECTORY_DEPTH:
            raise limit_exceeded(f"{shown(path)}: directories nest deeper than the limit of {MAX_DIRECTORY_DEPTH}")
        directory = Directory(path, lambda name: self._is_wanted(below + name) and self._is_file(path, name))
        for builder in self._builders:
            if builder.matches(directory, self._spec):
                self.recipes.append((path, builder.scan(self._tree, path, self._spec)))
                return
        for name in self._tree.children(path):
            is_wanted = self._is_wanted(below + name)
            found = self._child(path, name) if self._may_matter(posixpath.join(path, name), is_wanted) else None
            # Links can lead to one place twice.
            if found is None or found.path in self._visited:
                continue
            if found.is_directory and self._spec.directory.recurse:
                self._visited.add(found.path)
                self.visit(found.path, depth + 1, f"{below}{name}/")
            elif is_wanted and not found.is_directory:
                self._visited.add(found.path)
                self.recipes.append((found.path, PlainFile(self._tree, found)))

    def _is_named_like_a_manifest(self, name: str) -> bool:
        if self._spec.dialect == "flux":
            return name.endswith((".yaml", ".yml"))
        return name.lower().endswith((".yaml", ".yml", ".json"))

    def _is_wanted(self, relative: str) -> bool:
        """Applies the App's `directory.include` and `directory.exclude`."""
        rules = self._spec.directory
        is_included = not rules.include or any(fnmatchcase(relative, glob) for glob in rules.include)
        return is_included and not any(fnmatchcase(relative, glob) for glob in rules.exclude)

    def _may_matter(self, path: str, is_wanted: bool) -> bool:
        """Decides without a recorded look-up, so that a path that is left out changes no key and fails no build."""
        if not self._spec.directory.recurse:
            return is_wanted and self._is_named_like_a_manifest(path)
        return is_wanted or self._tree.kind_of(path) != "file"

    def _is_file(self, directory: str, name: str) -> bool:
        path = posixpath.join(directory, name)
        return self._tree.kind_of(path) in ("file", "link") and not self._follow(path).is_directory

    def _child(self, directory: str, name: str) -> Found | None:
        """Returns the entry if it is a manifest file or a directory that may hold some."""
        path = posixpath.join(directory, name)
        if self._is_named_like_a_manifest(name):
            return self._follow(path)
        kind = self._tree.kind_of(path)
        if kind == "file" or name == ".git":
            return None
        if name in _TOOL_DIRECTORIES:
            self._skip(path, "it holds another tool's settings")
            return None
        try:
            # A broken link with no extension may have led to a directory of manifests.
            found = self._tree.find(path) if posixpath.splitext(name)[1][1:].isalpha() else self._follow(path)
        except OutsideError:
            self._skip(path, "it is a link that points outside the repository")
            return None
        return found if found is not None and found.is_directory else None

    def _follow(self, path: str) -> Found:
        """Resolves a path that must exist, and refuses a link that would make the walk loop."""
        found = self._tree.find(path)
        if found is None:
            raise BuildError(f"{shown(path)}: the link's target does not exist")
        if found.is_directory and (not found.path or path.startswith(found.path + "/")):
            raise BuildError(f"{shown(path)}: the link points at a directory that contains it")
        return found

    def _skip(self, path: str, cause: str) -> None:
        self.recipes.append((path, Skipped(path, cause)))
