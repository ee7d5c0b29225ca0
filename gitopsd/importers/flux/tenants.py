"""Decides which namespaces of an import are tenants', and lets them use the Sources that they name.

Trusting a namespace gives its users gitopsd's rights, so only one that had Flux's rights is trusted.
"""

from gitopsd.config.flux.installation import BOOTSTRAP
from gitopsd.config.validation import validate
from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.common import Provenance
from gitopsd.core.spec.source import Source
from gitopsd.core.spec.trust import problem_with
from gitopsd.importers.result import ImportResult, OutputDocument


def admit(result: ImportResult) -> None:
    trusted = {BOOTSTRAP.namespace, result.state_namespace}
    trusted |= {document.key.namespace for document in result.documents if _needs_trust(document)}
    result.tenant_namespaces = {document.key.namespace for document in result.documents} - trusted
    users: dict[Key, set[str]] = {}
    for document in result.documents:
        if document.key.namespace in result.tenant_namespaces:
            for key in document.source_keys():
                users.setdefault(key, set()).add(document.key.namespace)
    for source in (document for document in result.documents if document.kind == "Source"):
        source.spec["allowNamespaces"] = sorted(users.get(source.key, set()) - {source.key.namespace})
    _list_what_tenants_may_not_have(result)


def _needs_trust(document: OutputDocument) -> bool:
    spec = document.spec
    if document.kind == "Notifier":
        return any(not glob.startswith(f"{document.key.namespace}/") for glob in spec["apps"])
    uses_our_keys = spec.get("decryption") and not spec["decryption"]["secretRef"]
    return document.kind == "App" and bool(not spec["serviceAccountName"] or uses_our_keys or spec.get("kustomize"))


def _list_what_tenants_may_not_have(result: ImportResult) -> None:
    if not result.tenant_namespaces:
        return
    loaded = [(document, validate(document.body(), result.state_namespace, ".")) for document in result.documents]
    sources = {found.key: found for _, found in loaded if isinstance(found, Source)}
    for document, found in loaded:
        if document.key.namespace not in result.tenant_namespaces or isinstance(found, list):
            continue
        if problem := problem_with(found.coming_from(Provenance("imported", 1, is_tenant=True)), sources):
            document.origins[0].fields.lose_unplaced(
                f"as a tenant's resource, its {document.kind} is refused: {problem}"
            )
