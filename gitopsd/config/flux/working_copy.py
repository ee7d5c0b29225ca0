"""Decides which of Flux's sources a working copy stands for, so that their files can be read with no network."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gitopsd.config.flux.installation import BOOTSTRAP, FluxInstallation
from gitopsd.config.input_object import InputObject
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.syntax.git_url import repository_identity, without_credentials

SourceName = tuple[str, Key]
"""The kind and key of one of Flux's sources."""

_GIT = "GitRepository"
_KINDS = (_GIT, "OCIRepository", "Bucket")
_NAME = re.compile(rf"({'|'.join(_KINDS)})/(?:([a-z0-9-]+)/)?([a-z0-9.-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class LocalSource:
    """One value of `--local-source`: a source, by URL or by name, and the directory that has its files."""

    url: str = ""
    name: SourceName | None = None
    directory: str = ""
    """Relative to the working copy's root, which is ""."""

    @classmethod
    def parse(cls, text: str) -> "LocalSource":
        """Reads `URL[=DIR]` or `KIND/[NAMESPACE/]NAME[=DIR]`. Raises ValueError."""
        source, _, directory = text.strip().partition("=")
        directory = posixpath.normpath(directory)
        if directory.partition("/")[0] in ("", ".."):
            raise ValueError("DIR must be inside the working copy, and relative to its root")
        directory = "" if directory == "." else directory
        if match := _NAME.fullmatch(source):
            kind = next(kind for kind in _KINDS if kind.lower() == match[1].lower())
            return cls(name=(kind, Key(match[2] or BOOTSTRAP.namespace, match[3])), directory=directory)
        if ":" not in source and not source.startswith("/"):
            raise ValueError(f"give a URL, or KIND/NAMESPACE/NAME where KIND is one of {', '.join(_KINDS)}")
        return cls(url=without_credentials(source), directory=directory)

    def __str__(self) -> str:
        return f"{self.name[0]}/{self.name[1]}" if self.name else self.url


@dataclass(frozen=True)
class WorkingCopy:
    """What is known of where a working copy comes from."""

    remotes: tuple[str, ...] = ()
    """The URLs of its Git remotes."""
    given: tuple[LocalSource, ...] = ()
    has_cluster_directory: bool = False
    """Whether Flux's objects were read from it, and not from a cluster. It is then what Flux was bootstrapped from."""

    def directories(self, installation: FluxInstallation) -> dict[SourceName, str]:
        """Returns the sources that it stands for, each with the directory that has its files.

        They include those that are only referred to; see `stand_ins`.
        """
        found: dict[SourceName, str] = {}
        for source in (*self._evident(installation), *self.given):
            found |= dict.fromkeys(_selected(source, installation), source.directory)
        known = _known(installation)
        return {name: directory for name, directory in found.items() if name in known}

    def unmatched(self, installation: FluxInstallation) -> list[LocalSource]:
        """Returns the values of the flag that select nothing that the installation has or refers to."""
        known = _known(installation)
        return [source for source in self.given if known.isdisjoint(_selected(source, installation))]

    def stand_ins(self, installation: FluxInstallation) -> list[Json]:
        """Makes up those of its sources that are referred to but missing, such as the one that the Flux Operator makes.

        Their addresses are placeholders, under a domain that never resolves.
        """
        return [_stand_in(*name) for name in sorted(self.directories(installation)) if installation.find(*name) is None]

    def _evident(self, installation: FluxInstallation) -> Iterator[LocalSource]:
        """Yields what needs no flag."""
        yield from (LocalSource(url=url) for url in self.remotes)
        if self.has_cluster_directory:
            yield LocalSource(name=(_GIT, BOOTSTRAP))
            repositories = installation.of_kind(_GIT)
            uses_bootstrap = (_GIT, BOOTSTRAP) in _references(installation)
            if len(repositories) == 1 and not (self.remotes or self.given or uses_bootstrap):
                yield LocalSource(name=(_GIT, repositories[0].key))


def _selected(source: LocalSource, installation: FluxInstallation) -> list[SourceName]:
    """Returns the sources that show the same files as this one: those with its URL and its ref."""
    if source.name:
        model = installation.find(*source.name)
        if model is None or not _identity(model):
            return [source.name]
        identity = _identity(model)
    else:
        model, identity = None, _url_identity(source.url)
    same_url = [one for one in installation.objects if one.kind in _KINDS and _identity(one) == identity]
    model = model or _main_one(same_url)
    return [(one.kind, one.key) for one in same_url if model and _ref(one) == _ref(model)]


def _main_one(sources: list[InputObject]) -> InputObject | None:
    """Of several sources with one URL, picks the one whose ref is checked out. None means that it is unclear."""
    bootstrap = [one for one in sources if one.key == BOOTSTRAP]
    on_branches = [one for one in sources if _ref(one).keys() == {"branch"}]
    candidates = bootstrap or on_branches or sources
    return candidates[0] if candidates and all(_ref(one) == _ref(candidates[0]) for one in candidates) else None


def _ref(source: InputObject) -> Json:
    """Returns the `ref`, with a branch always spelled as `branch`."""
    ref = source.spec.raw.get("ref")
    if not (ref and isinstance(ref, dict)):
        return {"branch": "master"} if source.kind == _GIT else {}
    if ref.keys() == {"name"} and str(ref["name"]).startswith("refs/heads/"):
        return {"branch": ref["name"].removeprefix("refs/heads/")}
    return ref


def _identity(source: InputObject) -> str:
    url = source.spec.raw.get("url")
    return _url_identity(url) if url and isinstance(url, str) else ""


def _url_identity(url: str) -> str:
    url = url.strip()
    return url.rstrip("/") if url.startswith("oci://") else repository_identity(url)


def _known(installation: FluxInstallation) -> set[SourceName]:
    return {(one.kind, one.key) for one in installation.objects} | set(_references(installation))


def _references(installation: FluxInstallation) -> Iterator[SourceName]:
    """Yields the sources that the installation's objects name. It records no field as read."""
    for one in installation.objects:
        spec = one.spec.raw
        listed = spec.get("sources") if isinstance(spec.get("sources"), list) else ()
        for reference in (spec.get("sourceRef"), dig(spec, "chart", "spec", "sourceRef"), *(listed or ())):
            if isinstance(reference, dict):
                namespace = reference.get("namespace") or one.namespace
                yield str(reference.get("kind")), Key(str(namespace), str(reference.get("name")))


def _stand_in(kind: str, key: Key) -> Json:
    specs: dict[str, Json] = {
        _GIT: {"url": f"https://unknown.invalid/{key}", "ref": {"branch": "main"}},
        "OCIRepository": {"url": f"oci://unknown.invalid/{key}"},
        "Bucket": {"endpoint": "unknown.invalid", "bucketName": key.name},
    }
    return {"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": kind, "metadata": key._asdict(), "spec": specs[kind]}
