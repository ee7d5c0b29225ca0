"""An App's variables, gathered in Flux's order."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gitopsd.core.errors import BuildError
from gitopsd.core.render.inputs import BuildInputs
from gitopsd.core.spec.variables import PostBuild


@dataclass(frozen=True, slots=True)
class Variable:
    content: bytes = field(repr=False)
    """Decoded only when it is used: a Secret may hold a key store beside its variables."""
    is_secret: bool = False


Variables = Mapping[str, Variable]


class _EmptyIfUnset(dict[str, Variable]):
    """`get` still tells an unset variable from an empty one, as ${V-default} needs."""

    def __missing__(self, name: str) -> Variable:
        return Variable(b"")


def gather(post_build: PostBuild, inputs: BuildInputs, namespace: str) -> Variables:
    """A later reference wins over an earlier one, and `substitute` over all of them."""
    variables: dict[str, Variable] = {}
    for reference in post_build.substitute_from:
        data = inputs.data(reference.kind, reference.name)
        if data is None and not reference.optional:
            holder = f"{reference.kind} {namespace}/{reference.name}"
            raise BuildError(f"postBuild.substituteFrom: the {holder} does not exist; create it, or set optional: true")
        variables |= {name: Variable(content, reference.kind == "Secret") for name, content in (data or {}).items()}
    variables |= {name: Variable(text.encode()) for name, text in post_build.substitute.items()}
    return _EmptyIfUnset(variables) if post_build.unset == "empty" else variables
