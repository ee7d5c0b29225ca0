"""A Source's `compose`: files that are copied from other Sources. The fields are those of Flux's ArtifactGenerator."""

import posixpath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gitopsd.core.spec.common import Model, Reference
from gitopsd.core.syntax import globs

MAX_INPUTS = 50
"""A composed revision's id lists the revision of each, and every App's history holds such ids."""
_ALIAS = "[a-z0-9]([a-z0-9_-]*[a-z0-9])?"


def inner_path(path: str) -> str:
    """Returns the path as an artifact spells it, where the root is "". Raises ValueError if it leads out."""
    normal = posixpath.normpath(path.lstrip("/"))
    if normal.partition("/")[0] == ".." or "\0" in normal:
        raise ValueError("the path leads out of the Source's files")
    return "" if normal == "." else normal


class Input(Reference):
    alias: str = Field(pattern=f"^{_ALIAS}$", max_length=63)
    """The name by which the copies refer to this Source."""


class Copy(Model):
    from_: str = Field(alias="from", pattern=f"^@{_ALIAS}/.*$", max_length=1024)
    """`@ALIAS/` and then a file, a directory or a glob."""
    to: str = Field(pattern="^@artifact/.*$", max_length=1024)
    """`@artifact/` and then a path. With a slash at its end, it is a directory."""
    exclude: tuple[Annotated[str, Field(max_length=1024), AfterValidator(globs.check)], ...] = Field((), max_length=100)
    """Globs for what is not copied."""
    strategy: Literal["Overwrite", "Merge", "Extract", "Mount"] = "Overwrite"
    """`Merge` merges YAML into a file that is there, and `Extract` unpacks archives. `Mount` makes `from` into `to`."""

    @property
    def alias(self) -> str:
        return self.from_[1:].partition("/")[0]

    @property
    def origin(self) -> str:
        return inner_path(self.from_.partition("/")[2])

    @property
    def destination(self) -> str:
        return inner_path(self.to.partition("/")[2])

    @property
    def is_glob(self) -> bool:
        return self.strategy != "Mount" and globs.is_glob(self.origin)

    @model_validator(mode="after")
    def _has_valid_paths(self) -> Self:
        origin, _ = self.origin, self.destination
        if self.is_glob:
            globs.check(origin)
        return self


class Composition(Model):
    sources: tuple[Input, ...] = Field(min_length=1, max_length=MAX_INPUTS)
    """The Sources to copy from. They may be composed too."""
    copies: tuple[Copy, ...] = Field(alias="copy", min_length=1, max_length=1000)
    """Done in this order, so that a later file replaces an earlier one."""
    revision: str | None = Field(None, pattern=f"^@{_ALIAS}$")
    """`@ALIAS` of the Source whose revision names ours. Defaults to `originRevision`, and then to the first."""
    origin_revision: str | None = Field(None, pattern=f"^@{_ALIAS}$")
    """`@ALIAS` of the Source whose commit the files are said to come from."""

    @model_validator(mode="after")
    def _knows_its_aliases(self) -> Self:
        aliases = {source.alias for source in self.sources}
        if len(aliases) < len(self.sources):
            raise ValueError("two sources have the same alias")
        named = [name[1:] for name in (self.revision, self.origin_revision) if name]
        for alias in (*named, *(copy.alias for copy in self.copies)):
            if alias not in aliases:
                raise ValueError(f"no source has the alias {alias!r}")
        return self
