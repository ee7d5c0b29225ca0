"""Shows one of Flux's sources as its Source would, where its files are all in a working copy."""

import json
from collections.abc import Mapping
from pathlib import Path

from gitopsd.config.explain import shown
from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.flux.working_copy import SourceName
from gitopsd.config.input_object import InputObject, UnmappableError
from gitopsd.config.schema import API_VERSION
from gitopsd.config.tidying import tidy
from gitopsd.config.validation import validate
from gitopsd.core.errors import SourceError
from gitopsd.core.objects.identity import Json, Key
from gitopsd.core.render.artifact import Artifact
from gitopsd.core.spec.source import Source
from gitopsd.importers.flux.sources import definer_of, spec_of
from gitopsd.source.composed.driver import ComposedArtifact
from gitopsd.source.local import working_copy
from gitopsd.source.packs import Packs

# The fields of a Source that decide which files it shows.
_SELECTING = ("ignore", "defaultIgnore", "sparseCheckout", "compose")
_OWN = Key("local", "own")


class LocalFiles:
    """It gives the same artifact again for the same files, so that their builds are reused."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self._root, self._packs = root, Packs(scratch, "extracted", "")
        self._artifacts: dict[tuple[object, ...], Artifact] = {}

    def of(
        self,
        name: SourceName,
        installation: FluxInstallation,
        directories: Mapping[SourceName, str],
        users: tuple[SourceName, ...] = (),
    ) -> Artifact:
        """Raises UnmappableError if the files are elsewhere. `users` are the sources that are composed of this one."""
        kind, key = name
        if kind != "ExternalArtifact" and name not in directories:
            flag = f"--local-source {shown(f'{kind}/{key}')}"
            raise UnmappableError(f"its source is not this working copy; if it is, give {flag}")
        if name in users:
            raise UnmappableError("its source is made of itself")
        inputs: dict[Key, Artifact] = {}

        def link(kind: str, key: Key, _: InputObject) -> Json:
            alias = _OWN._replace(name=f"input-{len(inputs)}")
            inputs[alias] = self.of((kind, key), installation, directories, (*users, name))
            return {"name": alias.name}

        # A copy, since only the conversion accounts for an object's fields.
        spec = spec_of(name, InputObject(definer_of(name, installation).body, "", key.namespace), installation, link)
        selecting = {field: spec.get(field) for field in _SELECTING}
        identity = (directories.get(name), json.dumps(selecting), *inputs.values())
        if identity not in self._artifacts:
            self._artifacts[identity] = self._shown(selecting, directories.get(name), inputs)
        return self._artifacts[identity]

    def _shown(self, selecting: Json, directory: str | None, inputs: dict[Key, Artifact]) -> Artifact:
        spec = selecting | {"url": None if directory is None else "/"}
        body = {"apiVersion": API_VERSION, "kind": "Source", "metadata": _OWN._asdict(), "spec": spec}
        if not isinstance(source := validate(tidy(body), _OWN.namespace, "/"), Source):
            raise UnmappableError("its source is invalid")
        try:
            own = {} if directory is None else {_OWN: working_copy(source, self._root / directory)}
            return ComposedArtifact(source, own | inputs, self._packs) if source.spec.compose else own[_OWN]
        except SourceError as error:
            raise UnmappableError(f"its source cannot be read: {error.message}") from None
