"""What helm rendered, as manifests."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gitopsd.build.manifests import manifests_in
from gitopsd.build.recipe import Budget, duplicate_notes
from gitopsd.build.sops.decrypt import refuse_ciphertext
from gitopsd.core.errors import BuildError
from gitopsd.core.limits import MAX_BUILD_BYTES
from gitopsd.core.objects.identity import Json, dig
from gitopsd.core.render.manifest import Build, Manifest
from gitopsd.core.syntax.yaml.reader import YamlError, read_documents

_SOURCE = re.compile(rb"^---\n# Source: [^/\n]*/((?:templates|crds|charts)/.*)\n", re.MULTILINE)
_IN_CRDS = re.compile(r"(?:charts/[^/]+/)*crds/")
_HOOK = "helm.sh/hook"
_ROLLOUT_EVENTS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}


class Rendered(NamedTuple):
    path: str
    """Of the template, below the chart's root."""
    text: bytes

    @property
    def is_in_crds(self) -> bool:
        return _IN_CRDS.match(self.path) is not None


def split(output: bytes) -> list[Rendered]:
    pieces = _SOURCE.split(output)
    found = (
        Rendered(path.decode(errors="replace"), text) for path, text in zip(pieces[1::2], pieces[2::2], strict=True)
    )
    return sorted(found, key=lambda rendered: rendered.path)


def build_of(pieces: Iterable[Rendered], label: str, budget: Budget, *, disable_hooks: bool) -> Build:
    manifests: list[Manifest] = []
    notes: list[str] = []
    for piece in pieces:
        origin = f"{label}/{piece.path}".removeprefix("./")
        budget.spend(origin, printed=len(piece.text))
        try:
            documents = read_documents(piece.text, max_bytes=MAX_BUILD_BYTES, tally=budget.values)
        except YamlError as error:
            raise BuildError(f"{origin}: line {error.line} of what it renders: {error.message}") from None
        notes += duplicate_notes(origin, documents)
        for document in documents:
            hook = dig(document.value, "metadata", "annotations", _HOOK)
            if hook is not None and piece.is_in_crds:
                del document.value["metadata"]["annotations"][_HOOK]  # It means nothing to helm there.
            elif hook is not None and (disable_hooks or not _runs_in_rollouts(str(hook))):
                continue
            if document.value != {}:
                refuse_ciphertext(origin, document.value)
                manifests += manifests_in(document.value, origin)
    return Build(tuple(manifests), tuple(notes))


def _runs_in_rollouts(events: str) -> bool:
    return bool(_ROLLOUT_EVENTS & {event.strip() for event in events.lower().split(",")})


def definitions_in(pieces: Iterable[Rendered]) -> Iterator[Json]:
    """The specs of the CRDs in crds/. Whatever is wrong with them is reported once they are manifests."""
    for piece in pieces:
        try:
            documents = read_documents(piece.text) if piece.is_in_crds else []
        except YamlError:
            continue
        for body in (document.value for document in documents):
            if dig(body, "kind") == "CustomResourceDefinition" and isinstance(spec := body.get("spec"), dict):
                yield spec
