"""What a document may ask for, given where it came from.

A tenant is whoever writes a custom resource outside the state namespace and the trusted ones.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from gitopsd.core.objects.identity import Key
from gitopsd.core.spec.app import App
from gitopsd.core.spec.app_set import AppSet
from gitopsd.core.spec.chart import ChartAccess
from gitopsd.core.spec.common import Document
from gitopsd.core.spec.source import Source
from gitopsd.core.syntax.git_url import is_local

_DEEPEST_COMPOSITION = 10


def is_tenant(namespace: str, state_namespace: str, trusted: Iterable[str]) -> bool:
    """Whether a custom resource in this namespace is a tenant's."""
    return namespace != state_namespace and not any(fnmatchcase(namespace, glob) for glob in trusted)


def confinement_of(document: Document) -> str:
    """Is empty for a document that may use the Git credentials, keys and caches of the user that we run as.

    Any other shares what it fetches only with documents that get the same answer, in its own namespace.
    """
    return "tenant" if document.provenance.is_tenant else "flux" if document.provenance.is_flux else ""


def problem_with(document: Document, sources: Mapping[Key, Source]) -> str | None:
    """Says why the document cannot be used, or returns None. A missing Source is such a problem too."""
    if document.provenance.is_tenant and any(one.provider != "generic" for one in _chart_repositories(document)):
        return "a chart's provider: a tenant needs a secretRef, since gitopsd's own identity is not for tenants"
    if isinstance(document, Source):
        url, is_resource = document.spec.url, document.provenance.uid or document.provenance.is_flux
        if is_resource and url and is_local(url):
            return "spec.url: a custom resource may not name a local path; give an https or ssh URL"
        # Git's `provider` always stands for our identity. A registry's or a bucket's gives way to a Secret.
        has_login = document.spec.secret_ref is not None and (document.spec.is_oci or document.spec.is_bucket)
        if document.provenance.is_tenant and document.spec.provider != "generic" and not has_login:
            return "spec.provider: a tenant needs a secretRef, since gitopsd's own identity is not for tenants"
        return None
    if isinstance(document, AppSet):
        problems = (source_problem(document, key, sources) for key in sorted(document.source_keys))
        return next((f"spec.generators: {problem}" for problem in problems if problem), None)
    if not isinstance(document, App):
        return None
    spec = document.spec
    if document.provenance.is_tenant:
        if spec.kustomize.allow_remote:
            return "spec.kustomize.allowRemote: a tenant may not set this"
        if spec.decryption is not None and spec.decryption.secret_ref is None:
            return "spec.decryption: a tenant needs a secretRef, since gitopsd's own keys are not for tenants"
    wanted = {
        "spec.sourceRef": document.source_key if spec.source_ref else None,
        "spec.helm.chart.sourceRef": document.chart_source_key,
    }
    for place, key in wanted.items():
        if key is not None and (problem := source_problem(document, key, sources)):
            return f"{place}: {problem}"
    return None


def _chart_repositories(document: Document) -> list[ChartAccess]:
    if isinstance(document, Source) and (chart := document.spec.chart):
        return [*filter(None, [chart.repository]), *chart.repositories]
    if isinstance(document, App) and (helm := document.spec.helm):
        return [*filter(None, [helm.chart]), *helm.repositories]
    return []


def source_problem(user: Document, key: Key, sources: Mapping[Key, Source]) -> str | None:
    """Says why `user` cannot use this Source, or returns None.

    A Source that does not admit a tenant reads as a missing one, so that its name is not given away.
    """
    if key in sources and user.provenance.is_flux and not sources[key].provenance.is_flux:
        return f"gitopsd's own Source '{key}' has the name of its source, and need not have the same files"
    if key in sources and sources[key].admits(user):
        return None
    is_other_namespace = user.provenance.is_tenant and key.namespace != user.metadata.namespace
    condition = f" whose allowNamespaces has '{user.metadata.namespace}'" if is_other_namespace else ""
    return f"there is no usable Source '{key.name}' in namespace '{key.namespace}'{condition}"


def inputs_problem(source: Source, sources: Mapping[Key, Source]) -> str | None:
    """Says why a Source cannot be composed: one of its inputs is not for it, or they lead in a circle or too deep."""
    field = "spec.chart.sourceRef" if source.spec.chart else "spec.compose.sources"
    for key in source.input_keys:
        if problem := source_problem(source, key, sources):
            return f"{field}: {problem}"
    # For each Source that is so many steps away, one way to get there.
    ways = {source.key: [source.key]}
    for _ in range(_DEEPEST_COMPOSITION + 1):
        usable = [(sources[key], way) for key, way in ways.items() if key in sources]
        ways = {
            key: [*way, key]
            for user, way in usable
            for key in user.input_keys
            if source_problem(user, key, sources) is None
        }
        if source.key in ways:
            return f"{field}: it would be made of itself: {' -> '.join(map(str, ways[source.key]))}"
    if ways:
        return f"{field}: they lead in a circle, or are over {_DEEPEST_COMPOSITION} levels deep"
    return None


def with_inputs(keys: Iterable[Key], sources: Mapping[Key, Source]) -> set[Key]:
    """Returns the keys, and those of all Sources that theirs are composed of."""
    found, ahead = set[Key](), list(keys)
    for key in ahead:
        if key not in found:
            found.add(key)
            ahead += sources[key].input_keys if key in sources else ()
    return found


def hears_of(notifier: Document, app: Key) -> bool:
    """Whether the Notifier may be told about this App. A tenant's hears only of its own namespace."""
    return not notifier.provenance.is_tenant or app.namespace == notifier.metadata.namespace
