"""Follows a kustomization's references to every file that it reads, and checks that it may read them."""

import posixpath
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gitopsd.build.helm.repositories import allowed_request
from gitopsd.build.helm.scan import ChartScan
from gitopsd.build.kustomize import references
from gitopsd.build.kustomize.references import ChartName, Reference, Usage
from gitopsd.build.recipe import parse
from gitopsd.build.tree import Found, OutsideError, Tree, join, limit_exceeded, shown
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_DIRECTORY_DEPTH, MIB
from gitopsd.core.render.inputs import ChartRequest
from gitopsd.core.spec.app import AppSpec
from gitopsd.core.syntax.kustomize_url import Remote, RemoteBase, check_allowed, displayed, parse_remote
from gitopsd.core.syntax.yaml.reader import Document, decode_text

KUSTOMIZATION_FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_URL = re.compile(r"git::|https?:|[a-z][a-z0-9+.-]*://", re.IGNORECASE)
# kustomize clones these unless they name a file.
_GIT_SHORTHAND = re.compile(r"github\.com[/:]|[a-z][\w.-]*@|.*\?(?:ref|version)=", re.IGNORECASE)

Finder = Callable[[list[Document]], Iterator[Reference]]
"""A function of `references` that lists what one kind of file names."""


class _ReferenceMemo:
    """Caches each file's references by its content, for the whole process, and drops the least recently used.

    Many Apps share a base, and every commit asks for the keys of all of them.
    """

    _CAPACITY = 8 * MIB
    _ENTRY_OVERHEAD = 512

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[Finder, str, int], tuple[Reference, ...]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def references(self, tree: Tree, file: Found, finder: Finder) -> tuple[Reference, ...]:
        key = (finder, file.entry.digest, file.entry.size)
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
        found = tuple(finder(parse(file.path, tree.read(file))))
        with self._lock:
            if key not in self._entries:
                self._entries[key] = found
                self._size += file.entry.size + self._ENTRY_OVERHEAD
            while self._size > self._CAPACITY:
                (_, _, size), _ = self._entries.popitem(last=False)
                self._size -= size + self._ENTRY_OVERHEAD
        return found


_memo = _ReferenceMemo()


@dataclass
class ScannedFile:
    """A file that kustomize will read, with every way in which it is used."""

    file: Found
    usages: set[Usage] = field(default_factory=set)
    secret: bool = False
    """Its content goes into a Secret."""


@dataclass
class FileToRewrite:
    """A file that names remotes or charts. kustomize gets a version of it with local paths in their place."""

    file: Found
    directory: str
    """The directory that its paths start from."""
    is_kustomization: bool
    remotes: dict[Reference, Remote] = field(default_factory=dict)
    charts: dict[ChartName, ChartScan | ChartRequest] = field(default_factory=dict)


class KustomizeScan:
    """Collects everything that one run of kustomize will read from one repository."""

    def __init__(self, tree: Tree, spec: AppSpec, directory: str | None = None) -> None:
        self.tree, self._spec = tree, spec
        self.files: dict[str, ScannedFile] = {}
        """The files by path. A kustomization comes before its bases."""
        self.linked_paths: set[str] = set()
        """The paths that reach a file through a link, as kustomize will ask for them."""
        self.kustomizations: dict[str, str] = {}
        """The path of each directory's kustomization file, which may be a link."""
        self.rewrites: dict[str, FileToRewrite] = {}
        self._done: set[tuple[str, str | None]] = set()
        self._open: list[str] = []
        if directory is not None:
            self.add_kustomization(directory)

    def add_component(self, text: str, directory: str) -> str | RemoteBase | None:
        """Adds a component that the App's spec names. Returns its directory or its address, or None to leave it out."""
        is_local = not (_URL.match(text) or _GIT_SHORTHAND.match(text))
        if self._spec.ignore_missing_components and is_local and self._find(join(directory, text)) is None:
            return None
        found = self._locate(Reference("components", text, Usage.RESOURCE), directory)
        if isinstance(found, RemoteBase):
            return found
        if not (isinstance(found, Found) and found.is_directory):
            raise BuildError(f"{shown(displayed(text))} is a file; it must be a directory")
        self.add_kustomization(found.path)
        return found.path

    def add_resource(self, file: Found) -> None:
        """Adds a file of manifests that a generated kustomization will list."""
        self._add(file, Usage.RESOURCE)

    def add_kustomization(self, directory: str, plugins_of: str | None = None) -> None:
        """Adds a directory's kustomization, and all that it refers to.

        If its output configures plugins, `plugins_of` is the directory that runs them, where their paths start.
        """
        if (directory, plugins_of) in self._done:
            return
        if len(self._open) > MAX_DIRECTORY_DEPTH:
            raise limit_exceeded(f"{shown(directory)}: bases nest deeper than the limit of {MAX_DIRECTORY_DEPTH}")
        paths = [posixpath.join(directory, name) for name in KUSTOMIZATION_FILES]
        files = {path: file for path in paths if (file := self._find(path)) and not file.is_directory}
        if len(files) != 1:
            count = "more than one kustomization file" if files else "no kustomization.yaml"
            raise BuildError(f"{shown(directory)}: the directory has {count}")
        [(path, file)] = files.items()
        self.kustomizations[directory] = path
        self._add(file, Usage.KUSTOMIZATION)
        self._open.append(directory)
        finder = references.of_kustomization if plugins_of is None else references.of_plugin_kustomization
        self._follow_all(file, finder, directory, plugins_of)
        self._open.pop()
        self._done.add((directory, plugins_of))

    def _follow_all(self, file: Found, finder: Finder, directory: str, plugins_of: str | None) -> None:
        for reference in _memo.references(self.tree, file, finder):
            owner = directory if reference.usage is Usage.PLUGIN else plugins_of
            try:
                found = self._resolve(reference, file, finder, directory, plugin=owner is not None)
            except BuildError as error:
                where = filter(None, (self._place(file, reference), reference.field))
                raise BuildError(": ".join((*where, error.message)), reason=error.reason) from None
            if found is None:
                continue
            if found.is_directory:
                self.add_kustomization(found.path, owner)
            elif owner is None:
                self._add(found, reference.usage, reference.secret)
            else:
                self._add(found, Usage.PLUGIN)
                if (found.path, owner) not in self._done:
                    self._done.add((found.path, owner))
                    self._follow_all(found, references.of_plugins, owner, None)

    def _resolve(self, reference: Reference, file: Found, finder: Finder, directory: str, plugin: bool) -> Found | None:
        """Returns the file or directory to follow. A chart or a remote is noted for rewriting instead.

        `plugin` says that the reference leads to plugins' configurations.
        """
        if reference.chart is not None:
            chart = self._chart(reference.chart, directory)
            self._rewrite_of(file, finder, directory).charts[reference.chart] = chart
            return None
        found = self._locate(reference, directory)
        if found is None or isinstance(found, Found):
            return found
        # The paths in a remote configuration would start from a directory of another repository.
        if plugin or reference.in_plugin:
            raise BuildError("a plugin's configuration can neither be remote nor name a remote file")
        self._rewrite_of(file, finder, directory).remotes[reference] = found
        return None

    def _rewrite_of(self, file: Found, finder: Finder, directory: str) -> FileToRewrite:
        is_kustomization = finder is not references.of_plugins
        path = self.kustomizations[directory] if is_kustomization else file.path
        rewrite = self.rewrites.setdefault(path, FileToRewrite(file, directory, is_kustomization))
        if rewrite.directory != directory:
            raise BuildError("only one kustomization of a build may use this chart's configuration")
        return rewrite

    def _chart(self, chart: ChartName, directory: str) -> ChartScan | ChartRequest:
        """Returns the chart's files if it is in the repository, and otherwise the request to fetch it."""
        if not self._spec.kustomize.enable_helm:
            raise BuildError("a Helm chart needs kustomize.enableHelm in the App")
        path = join(directory, chart.path)
        found = self.tree.find(path)
        if found is not None and found.is_directory:
            local = ChartScan(self.tree)
            local.add_chart(found.path)
            return local
        if not chart.repo:
            raise BuildError(f"there is no chart at {shown(path)}, and no repo is given")
        try:
            if "?" in chart.repo or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", chart.name):
                raise ValueError("has a query, or the chart's name is not valid")
            return allowed_request(ChartRequest(chart.repo, chart.name, chart.version, chart.digest), self._spec)
        except ValueError as error:
            raise BuildError(f"{shown(displayed(chart.repo))} {error}") from None

    def _remote(self, reference: Reference) -> Remote:
        try:
            remote = parse_remote(reference.text, may_be_base=reference.usage in (Usage.RESOURCE, Usage.PLUGIN))
        except ValueError as error:
            raise BuildError(f"{shown(displayed(reference.text))} {error}") from None
        try:
            check_allowed(remote.url, self._spec.kustomize.allow_remote)
        except ValueError as error:
            raise BuildError(f"{shown(displayed(remote.url))} {error}") from None
        return remote

    def _locate(self, reference: Reference, directory: str) -> Found | Remote | None:
        """Returns what a reference points at, or None for inline YAML."""
        text = reference.text
        if reference.usage is Usage.REFUSED:
            raise BuildError(text)
        if reference.usage is Usage.INLINE:
            _check_inline(directory, text)
            return None
        if _URL.match(text):
            return self._remote(reference)
        found = self._find(join(directory, text))
        if (found is None or found.is_directory) and _GIT_SHORTHAND.match(text):
            return self._remote(reference)
        if found is None:
            raise BuildError(f"{shown(text)} does not exist")
        if found.is_directory and reference.usage not in (Usage.RESOURCE, Usage.PLUGIN):
            raise BuildError(f"{shown(text)} is a directory; it must be a file")
        if found.path in self._open:
            raise BuildError(f"{shown(text)} leads back to this kustomization, in a cycle")
        return found

    def _find(self, path: str) -> Found | None:
        found = self.tree.find(path)
        if found is not None and found.path != path:
            self.linked_paths.add(path)
        return found

    def _add(self, file: Found, usage: Usage, secret: bool = False) -> None:
        known = self.files.setdefault(file.path, ScannedFile(file))
        known.usages.add(usage)
        known.secret |= secret

    def _place(self, file: Found, reference: Reference) -> str:
        """Names the file for a message, with the first line that mentions the reference."""
        wanted = reference.field if reference.usage in (Usage.REFUSED, Usage.INLINE) else reference.text
        mention = re.compile(rf"(?<![\w./-]){re.escape(wanted)}(?![\w./-])")
        for number, line in enumerate(decode_text(self.tree.read(file)).split("\n"), 1):
            if wanted and not line.lstrip().startswith("#") and mention.search(line):
                return f"{shown(file.path)}:{number}"
        return shown(file.path)


def _check_inline(directory: str, text: str) -> None:
    """Refuses inline YAML that kustomize could also read as an outside path or an address."""
    try:
        join(directory, text)
    except OutsideError:
        # The text may hold a Secret's value, so it is not quoted.
        raise BuildError("an inline entry could be taken for a path outside the repository") from None
    if _URL.match(text) or _GIT_SHORTHAND.match(text):
        raise BuildError("an inline entry could be taken for a remote address")
