"""Checks and decrypts a kustomization's inputs, and writes them where kustomize can read them."""

from collections.abc import Iterable
from pathlib import Path

from gitopsd.build.helm.variation import variation_of
from gitopsd.build.kustomize.charts import note_variation
from gitopsd.build.kustomize.origins import Origins
from gitopsd.build.kustomize.redaction import Redactor
from gitopsd.build.kustomize.references import Role
from gitopsd.build.kustomize.survey import Survey
from gitopsd.build.manifests import check_header, objects_in
from gitopsd.build.recipe import Rendering, duplicate_notes, parse, read_input, unreadable
from gitopsd.build.sops.decrypt import decrypted, decrypted_documents, refuse_ciphertext
from gitopsd.build.tree import shown
from gitopsd.core.errors import BuildError
from gitopsd.core.masking import is_commonplace
from gitopsd.core.objects.identity import dig
from gitopsd.core.syntax.yaml.json_stream import read_json_stream
from gitopsd.core.syntax.yaml.reader import Document, YamlError, decode_text
from gitopsd.core.syntax.yaml.tally import Tally
from gitopsd.core.syntax.yaml.writer import write_documents

_OBJECT_ROLES = {Role.RESOURCE, Role.PATCH, Role.PLUGIN}
# The survey has read these, and must have seen what kustomize will see.
_SURVEYED_ROLES = {Role.KUSTOMIZATION, Role.PLUGIN}


class Export:
    """Holds only what the survey found, so kustomize cannot depend on a file that the build's key leaves out."""

    def __init__(self, rendering: Rendering, origin: str) -> None:
        self._rendering = rendering
        self.origins = Origins(origin)
        self.redactor = Redactor()
        self.notes: list[str] = []
        self.secrets: set[str] = set()

    def write(self, survey: Survey, root: Path, label: str) -> None:
        """`label` goes before each path in the objects' origins."""
        root.mkdir(exist_ok=True)
        for path, item in survey.inputs.items():
            data = read_input(survey.tree, item.file, self._rendering.budget)
            content = self.checked(label + path, data, item.roles, secret=item.secret)
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
        _write_links(survey, root)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self.secrets.add(secret)
            self.redactor.add_file(secret.encode())

    def checked(self, path: str, data: bytes, roles: set[Role], *, secret: bool) -> bytes:
        """What kustomize gets of a file."""
        if roles & _SURVEYED_ROLES:
            self._inspect(path, roles, parse(path, data, self._rendering.budget))
        elif roles - {Role.DATA, Role.ENV}:
            data, documents, found = decrypted_documents(path, data, self._rendering)
            self.add_secrets(found)
            self._inspect(path, roles, documents)
        else:
            data, found = decrypted(path, data, self._rendering)
            # A Secret's data is masked whatever it holds.
            self.add_secrets(value for value in found if not (secret and is_commonplace(value)))
        if Role.DATA not in roles:
            data = _as_clean_text(path, data, holds_objects=roles <= _OBJECT_ROLES)
        elif len(roles) > 1 and b"\0" in data:
            raise BuildError(f"{shown(path)}: the file is used both as data and as text; save it as UTF-8")
        if Role.VALUES in roles:
            note_variation(self._rendering, variation_of([data]))
        if secret:
            self.redactor.add_file(data)
        return data

    def _inspect(self, path: str, roles: set[Role], documents: list[Document]) -> None:
        self.notes += duplicate_notes(path, documents)
        for document in documents:
            origin = f"{shown(path)}:{document.line}"
            refuse_ciphertext(origin, document.value)
            self.redactor.add_document(document.value)
            if Role.KUSTOMIZATION in roles:
                self.origins.add_kustomization(document.value, shown(path))
            elif Role.RESOURCE in roles and document.value != {}:
                for body, where in objects_in(document.value, origin):
                    # Such an object only feeds replacements, and is left out of the output.
                    if not dig(body, "metadata", "annotations", "config.kubernetes.io/local-config"):
                        check_header(body, where)
                    self.origins.add_object(body, origin)


def _write_links(survey: Survey, root: Path) -> None:
    """Last, so that nothing is written through one."""
    for route in survey.routes:
        for path, entry in survey.tree.steps_of(route).items():
            if entry is not None and entry.kind == "directory":
                (root / path).mkdir(exist_ok=True)
            elif entry is not None and entry.kind == "link" and not (root / path).is_symlink():
                (root / path).symlink_to(survey.tree.link_target(path))


def _as_clean_text(path: str, data: bytes, *, holds_objects: bool) -> bytes:
    """kustomize splits documents before it decodes them, so it would lose some of a UTF-16 file's."""
    try:
        text = decode_text(data)
        # It also reads JSON with a YAML parser, which refuses an escaped emoji or a second object.
        if holds_objects and (documents := read_json_stream(text, Tally())):
            text = write_documents(document.value for document in documents)
    except YamlError as error:
        raise unreadable(path, error) from None
    return (text if text.endswith("\n") else text + "\n").encode()
