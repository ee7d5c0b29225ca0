"""Finds a chart's files in a repository, with those of its file:// dependencies, and what must be fetched for it."""

import posixpath
import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from gitopsd.build.helm.chart import files_in
from gitopsd.build.recipe import parse
from gitopsd.build.tree import Found, OutsideError, Tree, join, limit_exceeded, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_FILES, MAX_DIRECTORY_DEPTH
from gitopsd.core.syntax.semver import newest

# helm's negation is unlike Git's, and its escapes and classes are unlike fnmatch's.
_RARE = re.compile(r"^!|\\|\[[!^]|\*\*")

_SUBCHARTS = r"(?:charts/[^/]+/)*"
HELMS_OWN_TEXT = re.compile(
    _SUBCHARTS + r"(?:(?:Chart|requirements)\.(?:yaml|lock)|values\.yaml|values\.schema\.json|(?:templates|crds)/.+)"
)
"""Matches the files that helm parses itself, as opposed to those that a template may read as data."""
VALUES = re.compile(_SUBCHARTS + r"values\.yaml")
_HELMS_OWN_PLACES = re.compile(_SUBCHARTS + r"(?:templates|crds|charts|charts/[^/]+)")


class _HelmIgnore:
    """Applies the rules of .helmignore, so that an ignored file is neither read nor part of the build's key."""

    def __init__(self, text: str, *, leaves_rare_syntax: bool) -> None:
        rules = [rule for line in text.splitlines() if (rule := line.strip()) and not rule.startswith("#")]
        self.is_understood = not (leaves_rare_syntax and any(map(_RARE.search, rules)))
        """False if none of the file's rules is applied here, so that helm has to apply them."""
        self._rules = ["templates/.?*", *(map(_as_fnmatch, rules) if self.is_understood else ())]

    def ignores(self, path: str, *, is_directory: bool) -> bool:
        """To helm, a negated rule ignores whatever it does not match."""
        names = path.split("/")
        return any(
            rule.startswith("!")
            != ((is_directory or not rule.endswith("/")) and _matches(rule.removeprefix("!"), names))
            for rule in self._rules
        )


def _as_fnmatch(rule: str) -> str:
    def translated(match: re.Match[str]) -> str:
        if match[1]:
            return f"[{match[1]}]" if match[1] in "*?[" else match[1]
        return "[!" if match[0] == "[^" else f"[{match[2]}!]"

    return re.sub(r"\\(.)|\[\^|\[!([^\]]+)\]", translated, rule)


def _matches(rule: str, names: list[str]) -> bool:
    rule = rule.removesuffix("/")
    if "/" not in rule:
        return fnmatchcase(names[-1], rule)
    patterns = rule.removeprefix("/").split("/")
    return len(patterns) == len(names) and all(map(fnmatchcase, names, patterns))


class Dependency(NamedTuple):
    """An entry of `dependencies` in Chart.yaml, requirements.yaml or a lock file."""

    name: str
    version: str
    repository: str
    origin: str
    """The file that lists it."""

    def admits(self, version: str) -> bool:
        try:
            return self.version in ("", version) or newest([version], self.version) is not None
        except ValueError as error:
            raise self.error(str(error)) from None

    def error(self, cause: str) -> BuildError:
        return BuildError(f"{shown(self.origin)}: the dependency {self.name}: {cause}")


def _metadata_in(path: str, data: bytes) -> dict[str, Any]:
    documents = parse(path, data)
    if documents and not isinstance(documents[0].value, dict):
        raise BuildError(f"{shown(path)}: expected a map")
    return documents[0].value if documents else {}


def _dependencies_in(path: str, data: bytes) -> list[Dependency]:
    listed = _metadata_in(path, data).get("dependencies") or []
    if not isinstance(listed, list) or not all(isinstance(item, dict) and item.get("name") for item in listed):
        raise BuildError(f"{shown(path)}: dependencies must be a list of maps, each with a name")
    return [
        Dependency(str(item["name"]), str(item.get("version") or ""), str(item.get("repository") or "").strip(), path)
        for item in listed
    ]


def _locked(dependency: Dependency, lock: list[Dependency] | None) -> Dependency:
    """Returns the dependency at the version in the lock file, if there is a lock file."""
    if lock is None:
        return dependency
    for entry in lock:
        same = entry.name == dependency.name and entry.repository.rstrip("/") == dependency.repository.rstrip("/")
        if same and dependency.admits(entry.version):
            return dependency._replace(version=entry.version)
    raise dependency.error("the lock file has no version of it that fits; run `helm dependency update` and commit")


class ChartScan:
    """Collects the files of one chart and its dependencies."""

    def __init__(self, tree: Tree, *, is_for_package: bool = False) -> None:
        """A chart that is to be packaged gets its dependencies as in Flux, and helm will not see its .helmignore."""
        self.tree, self._is_for_package = tree, is_for_package
        self.files: dict[str, Found] = {}
        """The files, by their path below the root of the chart as it is handed to helm."""
        self.remote: list[tuple[str, Dependency]] = []
        """The dependencies to fetch, each with the charts/ directory that it belongs in."""
        self.dead_links: list[BuildError] = []
        """The links that could not be followed. They are harmless unless a template reads files."""
        self.directories: set[str] = set()
        """The directories of the repository that were listed."""

    def add_chart(self, directory: str, prefix: str = "", within: tuple[str, ...] = ()) -> None:
        """Adds a chart's files under `prefix`. `within` holds the charts that depend on it, to detect cycles."""
        ignore_file = self.tree.find(posixpath.join(directory, ".helmignore"))
        text = ""
        if ignore_file is not None and not ignore_file.is_directory:
            text = self.tree.read(ignore_file).decode("utf-8-sig", errors="replace")
        ignore = _HelmIgnore(text, leaves_rare_syntax=not self._is_for_package)
        self._walk(directory, prefix, "", ignore, ())
        if f"{prefix}Chart.yaml" not in self.files:
            raise BuildError(f"{shown(directory)}: there is no Chart.yaml")
        if self._is_for_package:
            if not prefix:
                self._add_dependencies_by_name(directory)
            return
        own = set(self.files)
        self._add_dependencies(directory, prefix, (*within, directory))
        if not prefix and ignore.is_understood and (self.remote or own != self.files.keys()):
            self.files.pop(".helmignore", None)  # helm would apply its rules to the dependencies that were added.

    def _walk(self, directory: str, prefix: str, below: str, ignore: _HelmIgnore, above: tuple[str, ...]) -> None:
        if len(above) > MAX_DIRECTORY_DEPTH:
            raise limit_exceeded(f"{shown(directory)}: directories nest deeper than the limit of {MAX_DIRECTORY_DEPTH}")
        self.directories.add(directory)
        for name in self.tree.children(directory):
            path, inner = posixpath.join(directory, name), below + name
            if name == ".git":
                continue
            if ignore.ignores(inner, is_directory=self.tree.kind_of(path) in ("directory", "submodule")):
                continue
            found = self._follow(path, inner, (*above, directory))
            if found is None or ignore.ignores(inner, is_directory=found.is_directory):
                continue
            if found.is_directory:
                self._walk(found.path, prefix, f"{inner}/", ignore, (*above, directory))
            elif len(self.files) >= MAX_BUILD_FILES:
                raise limit_exceeded(f"{shown(path)}: the chart has more than the limit of {MAX_BUILD_FILES:,} files")
            else:
                self.files[prefix + inner] = found

    def _follow(self, path: str, inner: str, above: tuple[str, ...]) -> Found | None:
        try:
            found = self.tree.find(path)
        except OutsideError as error:
            problem: BuildError = error
        else:
            if found is not None and found.path not in above:
                return found
            cause = "the link points at a directory that contains it" if found else "the link's target does not exist"
            problem = BuildError(f"{shown(path)}: {cause}")
        if HELMS_OWN_TEXT.fullmatch(inner) or _HELMS_OWN_PLACES.fullmatch(inner):
            raise problem
        self.dead_links.append(problem)
        return None

    def _add_dependencies(self, directory: str, prefix: str, within: tuple[str, ...]) -> None:
        wanted = self._listed(f"{prefix}requirements.yaml") or self._listed(f"{prefix}Chart.yaml")
        if not wanted:
            return
        charts, lock = f"{prefix}charts/", self._listed(f"{prefix}Chart.lock", f"{prefix}requirements.lock")
        vendored = self._vendored(charts)
        missing = [d for d in wanted if not any(name == d.name and d.admits(v) for name, v in vendored.values())]
        for place, (name, version) in vendored.items():
            # helm would render an outdated copy beside the one that replaces it.
            is_replaced = any(name == d.name and d.repository for d in missing)
            if is_replaced and not any(name == d.name and d.admits(version) for d in wanted):
                self.files = {path: file for path, file in self.files.items() if not f"{path}/".startswith(f"{place}/")}
        self._add_missing(missing, lock, directory, charts, within)

    def _add_dependencies_by_name(self, directory: str) -> None:
        """The lock file is not compared with Chart.yaml, and whatever charts/ has counts at any version."""
        wanted = self._listed("Chart.lock", "requirements.lock")
        if wanted is None:
            wanted = self._listed("requirements.yaml") or self._listed("Chart.yaml") or []
        vendored = [name for name, _ in self._vendored("charts/").values()]
        if len(vendored) != len(wanted):
            self._add_missing([one for one in wanted if one.name not in vendored], None, directory, "charts/", ())

    def _add_missing(
        self,
        missing: list[Dependency],
        lock: list[Dependency] | None,
        directory: str,
        charts: str,
        within: tuple[str, ...],
    ) -> None:
        vendored = self._vendored(charts) if any(not dependency.repository for dependency in missing) else {}
        added: set[str] = set()
        for dependency in missing:
            if dependency.repository.startswith(("http://", "https://", "oci://")):
                self.remote.append((charts, _locked(dependency, lock)))
            elif dependency.repository.startswith("file://"):
                found = self._local(directory, dependency, within)
                if found not in added:
                    self.add_chart(found, f"{charts}local-dependency-{len(added)}/", within)
                    added.add(found)
            elif dependency.repository:
                raise dependency.error("its repository must be a file://, https://, http:// or oci:// URL, not a name")
            elif not any(name == dependency.name for name, _ in vendored.values()):
                raise dependency.error("it is not in charts/, and names no repository")

    def _local(self, directory: str, dependency: Dependency, within: tuple[str, ...]) -> str:
        """Checks a file:// dependency, and returns its directory."""
        relative = dependency.repository.removeprefix("file://")
        try:
            found = self.tree.find(join(directory, relative))
        except OutsideError as error:
            raise dependency.error(error.message) from None
        file = self.tree.find(posixpath.join(found.path, "Chart.yaml")) if found else None
        if found is None or file is None or file.is_directory:
            raise dependency.error(f"there is no chart at {shown(relative)}")
        if found.path in within:
            raise dependency.error("the charts depend on each other")
        if (version := _metadata_in(file.path, self.tree.read(file)).get("version")) in (None, ""):
            raise dependency.error(f"{shown(file.path)} has no version")
        if not dependency.admits(str(version)):
            raise dependency.error(f"{shown(relative)} has version {version}, which is not {dependency.version}")
        return found.path

    def _listed(self, *paths: str) -> list[Dependency] | None:
        """Returns the dependencies in the first of these files that the chart has."""
        file = next((self.files[path] for path in paths if path in self.files), None)
        return _dependencies_in(file.path, self.tree.read(file)) if file else None

    def _vendored(self, charts: str) -> dict[str, tuple[str, str]]:
        """Returns the name and version of each chart in a charts/ directory, by its path."""
        found = {}
        for path, file in self.files.items():
            if match := re.fullmatch(rf"({re.escape(charts)}[^/_.][^/]*)(/Chart\.yaml|(?<=\.tgz))", path):
                data = self.tree.read(file)
                if not match[2]:
                    packaged = files_in(data, shown(file.path))
                    data = next((text for inner, text in packaged if inner == "Chart.yaml"), b"")
                metadata = _metadata_in(file.path, data)
                found[match[1]] = (str(metadata.get("name")), str(metadata.get("version")))
        return found
