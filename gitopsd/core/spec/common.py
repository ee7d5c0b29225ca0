"""Building blocks of every document."""

import re
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from gitopsd.core.objects.identity import Key
from gitopsd.core.syntax.duration import parse_duration


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _default_empty_values(cls, data: Any) -> Any:
        """`ref:` with nothing after it means the default. A misspelt key is an error, empty or not."""
        if not isinstance(data, dict) or None not in data.values():
            return data
        return {key: value for key, value in data.items() if value is not None or key not in _keys_of(cls)}


@cache
def _keys_of(model: type[Model]) -> frozenset[str]:
    return frozenset(field.alias or name for name, field in model.model_fields.items())


def _seconds(value: Any) -> float:
    if not isinstance(value, str):
        raise ValueError("a duration needs a unit, like 30s, 5m or 1h30m")
    if ":" in value:  # not quoted, since it may be a misplaced URL with a token in it
        raise ValueError("this is not a duration; write it like 30s, 5m or 1h30m")
    seconds = parse_duration(value)
    if seconds <= 0:
        raise ValueError("the duration must be longer than zero")
    return seconds


def _unquoted(value: Any) -> Any:
    return int(value) if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value) else value


# Strict, or `true` would count as 1.
Count = Annotated[int, Field(ge=0, strict=True), BeforeValidator(_unquoted)]
Percentage = Annotated[int, Field(ge=0, le=100, strict=True), BeforeValidator(_unquoted)]
Seconds = Annotated[
    float,
    BeforeValidator(_seconds),
    WithJsonSchema({"type": "string", "pattern": r"^([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+$"}),
]

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = rf"{_LABEL}(\.{_LABEL})*"
_LONGEST_NAME = 63  # names are also label values
NAME_RULE = "a name has at most 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end"
NAMESPACE_RULE = "a namespace has at most 63 lower-case letters, digits and '-', with a letter or digit at each end"


def _matching(pattern: str, rule: str) -> AfterValidator:
    compiled = re.compile(pattern)

    def check(text: str) -> str:
        if len(text) > _LONGEST_NAME or not compiled.fullmatch(text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


def _name_schema(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "maxLength": _LONGEST_NAME, "pattern": f"^{pattern}$"})


Name = Annotated[str, _matching(_NAME, NAME_RULE), _name_schema(_NAME)]
NamespaceName = Annotated[str, _matching(_LABEL, NAMESPACE_RULE), _name_schema(_LABEL)]
ObjectName = Annotated[str, Field(max_length=253, pattern=f"^{_NAME}$")]


def duration(default: str) -> Any:
    return Field(default=default, validate_default=True)


class Metadata(Model):
    name: Name
    namespace: NamespaceName = ""
    """Defaults to the state namespace."""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Reference(Model):
    name: Name
    namespace: NamespaceName | None = None
    """Defaults to the referring document's namespace."""


class SecretReference(Model):
    name: ObjectName
    """In the referring document's namespace."""


class Provenance(NamedTuple):
    """Where a document came from. The default is a file."""

    uid: str = ""
    """The UID of its custom resource."""
    generation: int = 0
    is_tenant: bool = False
    app_set: Key | None = None
    """The AppSet that generated it. The other fields are then about that AppSet."""
    group: str = ""
    kind: str = ""
    """With `group`, the type of the custom resource. It need not be the document's own kind."""
    name: str = ""
    """The name of the custom resource, if it is another tool's."""

    @property
    def is_flux(self) -> bool:
        return self.group.endswith(".fluxcd.io")


class Document(Model):
    api_version: Literal["gitopsd.dev/v1"]
    metadata: Metadata
    _provenance: Provenance = PrivateAttr(Provenance())

    @property
    def provenance(self) -> Provenance:
        return self._provenance

    def coming_from(self, provenance: Provenance) -> Self:
        copy = self.model_copy()
        copy._provenance = provenance
        return copy

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    def key_of(self, reference: Reference) -> Key:
        """Returns the key that a reference names. Its namespace defaults to this document's."""
        return Key(reference.namespace or self.metadata.namespace, reference.name)
