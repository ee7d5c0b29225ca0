"""What a chart depends on, and at which versions."""

from typing import Any, NamedTuple

from gitopsd.build.recipe import parse
from gitopsd.build.tree import shown
from gitopsd.core.errors import BuildError
from gitopsd.core.syntax.semver import newest


class Dependency(NamedTuple):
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


def metadata_in(path: str, data: bytes) -> dict[str, Any]:
    documents = parse(path, data)
    if documents and not isinstance(documents[0].value, dict):
        raise BuildError(f"{shown(path)}: expected a map")
    return documents[0].value if documents else {}


def dependencies_in(path: str, data: bytes) -> list[Dependency]:
    listed = metadata_in(path, data).get("dependencies") or []
    if not isinstance(listed, list) or not all(isinstance(item, dict) and item.get("name") for item in listed):
        raise BuildError(f"{shown(path)}: dependencies must be a list of maps, each with a name")
    return [
        Dependency(str(item["name"]), str(item.get("version") or ""), str(item.get("repository") or "").strip(), path)
        for item in listed
    ]


def locked(dependency: Dependency, lock: list[Dependency] | None) -> Dependency:
    if lock is None:
        return dependency
    for entry in lock:
        same = entry.name == dependency.name and entry.repository.rstrip("/") == dependency.repository.rstrip("/")
        if same and dependency.admits(entry.version):
            return dependency._replace(version=entry.version)
    raise dependency.error("the lock file has no version of it that fits; run `helm dependency update` and commit")
