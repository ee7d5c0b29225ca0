"""The AppSet document. A Kubernetes schema cannot be recursive, so matrix and merge nest only two deep."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.common import Document, Model, Reference
from gitopsd.core.syntax.pointer import Location


def _pattern(text: str) -> str:
    if not text.strip("/") or ".." in text.split("/"):
        raise ValueError("write a path or a glob inside the repository, like apps/*")
    return text


class PathPattern(Model):
    path: Annotated[str, AfterValidator(_pattern)]
    """From the repository's root. `*` stays within one directory; `**` stands for any number of them."""
    exclude: bool = False
    """Leave out what matches. Wins over every other pattern."""


class GitGenerator(Model):
    source_ref: Reference
    directories: tuple[PathPattern, ...] = ()
    """One set of parameters for each matching directory."""
    files: tuple[PathPattern, ...] = ()
    """One set of parameters for each map in the matching YAML or JSON files."""
    path_param_prefix: str = ""
    """Puts `path` under this name, so that two git generators can be combined."""
    values: dict[str, str] = Field(default_factory=dict)
    """More parameters, under `values`. They may use the others."""

    @model_validator(mode="after")
    def _looks_for_one_thing(self) -> Self:
        if bool(self.directories) == bool(self.files):
            raise ValueError("give either directories or files")
        if all(pattern.exclude for pattern in (*self.directories, *self.files)):
            raise ValueError("every path is an exclusion, so nothing could match")
        return self


class ListGenerator(Model):
    elements: tuple[dict[str, Any], ...]
    """Each is one set of parameters."""


class PlainGenerator(Model):
    git: GitGenerator | None = None
    listed: ListGenerator | None = Field(None, alias="list")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        fields = type(self).model_fields
        if sum(getattr(self, name) is not None for name in fields) != 1:
            raise ValueError(f"give exactly one of {', '.join(str(field.alias) for field in fields.values())}")
        return self

    @property
    def chosen(self) -> tuple[str, Any]:
        """The name in YAML of the one field that is set, and its value."""
        fields = type(self).model_fields
        return next((str(fields[name].alias), value) for name, value in self if value is not None)


class InnerMatrix(Model):
    generators: tuple[PlainGenerator, ...] = Field(min_length=2, max_length=2)


class InnerMerge(Model):
    generators: tuple[PlainGenerator, ...] = Field(min_length=2)
    merge_keys: tuple[str, ...] = Field(min_length=1)


class InnerGenerator(PlainGenerator):
    matrix: InnerMatrix | None = None
    merge: InnerMerge | None = None


class Matrix(Model):
    generators: tuple[InnerGenerator, ...] = Field(min_length=2, max_length=2)
    """Every pair of their parameters. The second may use those of the first."""


class Merge(Model):
    generators: tuple[InnerGenerator, ...] = Field(min_length=2)
    """The first gives the sets of parameters. Later ones override those that agree in the merge keys."""
    merge_keys: tuple[str, ...] = Field(min_length=1)


class Generator(PlainGenerator):
    matrix: Matrix | None = None
    merge: Merge | None = None


class TemplateMetadata(Model):
    name: str
    namespace: str = ""
    """Defaults to the AppSet's."""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class Template(Model):
    metadata: TemplateMetadata
    spec: dict[str, Any]
    """An App's spec."""


class AppSetSpec(Model):
    generators: tuple[Generator, ...] = Field(min_length=1)
    """Each set of parameters that they give becomes an App."""
    template: Template
    """An App, in whose strings {{.path.basename}} and the like are replaced."""


class AppSet(Document):
    kind: Literal["AppSet"]
    spec: AppSetSpec

    @property
    def source_references(self) -> dict[Location, Key]:
        """The Sources that its generators read, by where each is named."""
        return {
            (*place, "sourceRef"): self.key_of(git.source_ref)
            for place, git in _git_generators(("spec",), self.spec.generators)
        }

    @property
    def source_keys(self) -> set[Key]:
        return set(self.source_references.values())


def _git_generators(at: Location, generators: tuple[PlainGenerator, ...]) -> Iterator[tuple[Location, GitGenerator]]:
    """Yields each git generator with its place, including those inside a matrix or a merge."""
    for index, generator in enumerate(generators):
        kind, spec = generator.chosen
        if isinstance(spec, GitGenerator):
            yield (*at, "generators", index, kind), spec
        yield from _git_generators((*at, "generators", index, kind), getattr(spec, "generators", ()))
