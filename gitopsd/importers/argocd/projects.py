"""An AppProject: its sync windows are carried over, and its restrictions are listed."""

from fnmatch import fnmatchcase

from gitopsd.core.objects.identity import Json
from gitopsd.importers.argocd.parameters import UnmappableError
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.fields import Fields
from gitopsd.importers.input_object import InputObject

_USE_RBAC = "not enforced; limit what the Apps may deploy with serviceAccountName and RBAC"


class Project:
    def __init__(self, original: InputObject) -> None:
        self.original = original
        original.needless = "no imported App belongs to it"
        spec = original.spec
        spec.pass_over("description", "sourceNamespaces")
        if spec.texts("sourceRepos") != ["*"]:
            spec.lose("sourceRepos", "not enforced; whoever may write a Source chooses its repository")
        for key in ("destinations", "clusterResourceWhitelist", "namespaceResourceWhitelist"):
            entries = [entry.raw for entry in spec.children(key)]
            is_open = any(set(map(str, entry.values())) == {"*"} for entry in entries) and "'!" not in str(entries)
            spec.skip(key)
            # No entry allows every namespaced kind, but no cluster-scoped one.
            if not is_open and (entries or key != "namespaceResourceWhitelist"):
                spec.lose(key, _USE_RBAC)
        advice = {
            "clusterResourceBlacklist": _USE_RBAC,
            "namespaceResourceBlacklist": _USE_RBAC,
            "destinationServiceAccounts": "set serviceAccountName, to an account in the App's own namespace",
            "signatureKeys": "signatures are not checked until each Source has `verify`, with the public keys",
            "roles": "gitopsd has no users; Kubernetes RBAC decides who may change an App",
        }
        for key, why in advice.items():
            if spec.take(key):
                spec.lose(key, why)
        if spec.flag("permitOnlyProjectScopedClusters"):
            spec.lose("permitOnlyProjectScopedClusters")
        self.windows = spec.children("syncWindows")
        for window in self.windows:
            window.skip("kind", "schedule", "duration", "timeZone", "andOperator")
            window.pass_over("description", "syncOverrun")
            window.skip("applications", "namespaces", "clusters")
            if window.flag("manualSync"):
                window.lose("manualSync", "a trigger does not override a window")
            original.note("a window holds only new revisions: drift is repaired, and a rollout that has begun goes on")

    def windows_for(self, subject: Subject, namespace: str, cluster: list[str]) -> list[Json]:
        names = {"applications": [subject.name], "namespaces": [namespace], "clusters": cluster}
        found = []
        for window in self.windows:
            matches = [_matches(window, key, names[key], subject) for key in names if window.texts(key)]
            if matches and (all if window.flag("andOperator") else any)(matches):
                found.append(window.pick("kind", "schedule", "duration", "timeZone"))
        return found


def _matches(window: Fields, key: str, names: list[str], subject: Subject) -> bool:
    globs = window.texts(key)
    if "*" in globs:
        return True
    if subject.parameters is None or not any(map(subject.is_templated, names)):
        return any(fnmatchcase(name, glob) for name in names for glob in globs)
    cases = subject.parameters.cases(names[0])
    answers = {any(fnmatchcase(case, glob) for glob in globs) for case in cases or ()}
    if len(answers) != 1:
        raise UnmappableError("spec.template.spec.project", "a sync window may cover only some of the Applications")
    return answers.pop()
