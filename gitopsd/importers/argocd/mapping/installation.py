"""What the Applications of one Argo CD share: settings, repositories, clusters and projects."""

import base64
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from gitopsd.config.input_object import Fields, InputObject, UnmappableError
from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.syntax.git_url import is_full_hash, is_hash, without_credentials
from gitopsd.core.syntax.semver import check_range
from gitopsd.importers.argocd.mapping.application import GROUP, KINDS, Application
from gitopsd.importers.argocd.mapping.nesting import Nesting
from gitopsd.importers.argocd.mapping.policy import global_ignore_rules
from gitopsd.importers.result import ImportResult, OutputDocument

SETTINGS, FLAGS = "argocd-cm", "argocd-cmd-params-cm"
# These settings decide what is deployed. The others are about Argo CD's own page, users and load.
_DEPLOYING = ("resource.", "kustomize.", "helm.", "repositor", "configManagementPlugins", "globalProjects")
_HARMLESS = ("resource.customizations.ignoreResourceUpdates", "resource.ignoreResourceUpdates", "resource.links")
_BUILD_OPTIONS = {"--enable-helm", "--load-restrictor", "--load_restrictor", "LoadRestrictionsNone"}

_VERSION = re.compile(r"v?[0-9]+(\.[0-9]+){0,2}([-+][-+.0-9A-Za-z]+)?")
_SHORTEST_HASH = 7
_REVISION = "targetRevision"
SECRET_TYPE = "argocd.argoproj.io/secret-type"
_HOME = "https://kubernetes.default.svc"
_OUR_KEYS = {
    **{key: key for key in ("username", "password", "bearerToken", "githubAppID", "githubAppInstallationID")},
    "githubAppPrivateKey": "githubAppPrivateKey",
    "githubAppEnterpriseBaseUrl": "githubAppBaseURL",
    "sshPrivateKey": "identity",
    "tlsClientCertData": "tls.crt",
    "tlsClientCertKey": "tls.key",
}
"""For each key of Argo CD's repository Secrets, the key that our Secrets have for the same value."""
_EXEC_LOGINS = ('"execProviderConfig"', '"awsAuthConfig"')
_DESCRIPTIVE = ("url", "name", "type", "project", "enableOCI")
_USE_RBAC = "not enforced; limit what the Apps may deploy with serviceAccountName and RBAC"


class ArgoInstallation:
    """Indexes the objects that Applications refer to, and adds their documents to the result."""

    def __init__(self, result: ImportResult) -> None:
        self.result = result
        self.namespaces = {"argocd", *(one.namespace for one in result.objects if one.kind not in KINDS[:2])}
        """The namespaces that are taken to be Argo CD's own."""
        self.credentials = _Credentials(self.of_kind("Secret"), result)
        self.projects = {one.name: _Project(one) for one in self.of_kind("AppProject")}
        self.nesting = Nesting([one for one in result.objects if one.group == GROUP], self.namespaces)
        self.ignore: list[Json] = []
        """The ignore rules of argocd-cm, which every App gets."""
        self.enables_helm = self.has_new_globbing = False
        self._shared: list[InputObject] = []
        self._sources: dict[Key, OutputDocument] = {}
        for one in self.of_kind("ConfigMap"):
            one.needless = "none of it decides what is deployed"
            if one.name == SETTINGS:
                self._read_settings(one)
            elif dig(one.body, "data", "applicationsetcontroller.enable.new.git.file.globbing") == "true":
                self.has_new_globbing = True
                one.needless = "read for the meaning of file globs"

    def of_kind(self, kind: str) -> list[InputObject]:
        return [one for one in self.result.objects if one.kind == kind]

    def _read_settings(self, settings: InputObject) -> None:
        data = settings.fields.child("data")
        data.pass_over(*(key for key in data.raw if key.startswith(_HARMLESS) or not key.startswith(_DEPLOYING)))
        options = set(data.text("kustomize.buildOptions").replace("=", " ").split())
        self.enables_helm = "--enable-helm" in options
        if options - _BUILD_OPTIONS:
            data.lose("kustomize.buildOptions", "only --enable-helm and --load-restrictor have counterparts")
        self.ignore = global_ignore_rules(data)
        if self.enables_helm or self.ignore or settings.fields.losses():
            self._shared.append(settings)

    def add(self, kind: str, key: Key, spec: Json, application: Application) -> OutputDocument:
        """Adds a document to the result, with those of its Sources that are not there yet."""
        for source_key, source in application.sources.items():
            if source_key not in self._sources:
                self._sources[source_key] = self.result.add("Source", source_key, source, application.obj)
        return self.result.add(kind, key, spec, application.obj, *application.uses, *self._shared)

    def instance_name(self, namespace: str, name: str) -> str:
        """Returns the name by which Argo CD tracks an Application's objects."""
        return name if namespace in self.namespaces else f"{namespace}_{name}"


def source_reference(holder: Fields, application: Application, argo: ArgoInstallation, field: str = _REVISION) -> Json:
    """Maps a `repoURL` and a revision to a Source, and returns a reference to it. All who name the same share it."""
    given = application.constant(holder.text("repoURL"), "repoURL").strip()
    revision = application.constant(holder.text(field), field).strip()
    if not given:
        raise UnmappableError("repoURL", "it is missing")
    if given.startswith("oci://"):
        raise UnmappableError("repoURL", "an OCI artifact can be a chart, but not a Source")
    if holder.text("tagPrefix"):
        raise UnmappableError("tagPrefix", "a Source's range covers only tags that are plain versions")
    if field in holder and not isinstance(holder.raw[field], str):
        raise UnmappableError(field, "expected text; put it in quotes")
    url, ref = without_credentials(given), _ref(revision, field, application)
    login = argo.credentials.for_repository(given, application)
    bare = url.rstrip("/").removesuffix(".git")
    ref_name = re.sub(r"[^a-z0-9]+", "-", "".join(ref.values()).lower())[:20].strip("-")
    wanted = Key(argo.result.state_namespace, "-".join(filter(None, (re.split("[/:]", bare)[-1], ref_name))))
    key = argo.result.key_for("Source", wanted, (bare, repr(ref), repr(login)))
    application.sources[key] = {"url": url, "ref": ref, **login}
    return {"name": key.name}


def _ref(revision: str, field: str, application: Application) -> dict[str, str]:
    """Maps a revision to a Source's `ref`. A short hash is completed from the Application's status."""
    if revision in ("", "HEAD"):
        return {}
    if is_full_hash(revision):
        return {"commit": revision}
    if revision.startswith("refs/"):
        return {"name": revision}
    if is_hash(revision) and len(revision) >= _SHORTEST_HASH and not revision.isdigit():
        sync = dig(application.obj.body, "status", "sync")
        for commit in [dig(sync, "revision"), *(dig(sync, "revisions") or [])]:
            if isinstance(commit, str) and commit.startswith(revision.lower()):
                return {"commit": commit}
        raise UnmappableError(field, f"write the full hash of {revision}, or refs/heads/{revision} if it is a branch")
    is_version = _VERSION.fullmatch(revision) is not None
    if not is_version and _is_range(revision):
        return {"semver": revision}
    # Argo CD takes a branch or a tag of that name. A wrong guess fails the fetch, and so deploys nothing.
    guess, other = ("tag", "branch") if is_version else ("branch", "tag")
    if revision not in ("main", "master"):
        application.obj.note(f"{field} {revision} is taken for a {guess}; if it is a {other}, mend the Source's ref")
    return {guess: revision}


def _is_range(text: str) -> bool:
    try:
        check_range(text)
    except ValueError:
        return False
    return True


class _Credentials:
    """Argo CD's repository and cluster Secrets. No secret value of theirs goes into a document or a note."""

    def __init__(self, secrets: list[InputObject], result: ImportResult) -> None:
        self._result = result
        self._by_type: dict[str, list[InputObject]] = {}
        for secret in secrets:
            secret.needless = "no imported App uses it"
            secret.fields.skip("type", "immutable")
            kind = secret.metadata("labels").get(SECRET_TYPE, "")
            self._by_type.setdefault(kind, []).append(secret)
            for data in (secret.fields.child("data"), secret.fields.child("stringData")):
                data.skip(*(("name", "server", "config", "project") if kind == "cluster" else _OUR_KEYS))
                data.skip(*_DESCRIPTIVE, *(key for key in data.raw if _secret_value(secret, key) in ("", "false")))
                data.pass_over("shard", "depth", "forceHttpBasicAuth")

    def for_repository(self, url: str, application: Application, *, is_chart: bool = False) -> Json:
        """Returns the `secretRef` for a Source or a chart, if Argo CD has a login for it."""
        if without_credentials(url) != url and "@" in url:
            application.obj.note("the login in its repoURL is left out; put it in a Secret, and add a secretRef")
        secret = self._matching(_normalized_url(url), str(application.spec.raw.get("project")))
        if secret is None:
            return {}
        application.uses.append(secret)
        keys = [key for key in _OUR_KEYS if _secret_value(secret, key)]
        moves = [key if key == _OUR_KEYS[key] else f"{key} as {_OUR_KEYS[key]}" for key in keys]
        if "sshPrivateKey" in keys:
            moves.append("the server's known_hosts")
        secret.note(f"create the Secret {self._result.state_namespace}/{secret.name} with {', '.join(moves)}")
        has_certificate, has_login = "tlsClientCertData" in keys, any(not key.startswith("tls") for key in keys)
        wanted = {"secretRef": has_login or not is_chart, "certSecretRef": is_chart and has_certificate}
        return {field: {"name": secret.name} for field, is_wanted in wanted.items() if is_wanted}

    def _matching(self, url: str, project: str) -> InputObject | None:
        """Finds the repository's own Secret, the project's first, or else the template with the longest prefix."""
        own = [one for one in self._by_type.get("repository", []) if _normalized_url(_secret_value(one, "url")) == url]
        own = [one for scope in (project, "") for one in own if _secret_value(one, "project") == scope]
        templates = {_normalized_url(_secret_value(one, "url")): one for one in self._by_type.get("repo-creds", [])}
        prefixes = sorted((prefix for prefix in templates if prefix and url.startswith(prefix)), key=len, reverse=True)
        candidates = [*own, *(templates[prefix] for prefix in prefixes)]
        return next((one for one in candidates if any(_secret_value(one, key) for key in _OUR_KEYS)), None)

    def _cluster(self, server: str, name: str) -> tuple[str, str, InputObject | None]:
        """Returns a cluster's address and name, as far as they are known, and its Secret."""
        for secret in self._by_type.get("cluster", []):
            known = _secret_value(secret, "server").rstrip("/"), _secret_value(secret, "name")
            if (known[0] == server.rstrip("/")) if server else (known[1] == name):
                return *known, secret
        return server.rstrip("/") or (_HOME if name == "in-cluster" else ""), name, None

    def kube_config(self, server: str, name: str, application: Application) -> Json | None:
        """Returns an App's `kubeConfig` for a destination, or None for the cluster that Argo CD runs in."""
        server, name, secret = self._cluster(server, name)
        if server.removesuffix(":443").removesuffix(".cluster.local") == _HOME:
            return None
        shown = name or without_credentials(server)
        with suppress(ValueError):
            name = name or urlsplit(server).hostname or ""
        wanted = Key(self._result.state_namespace, f"cluster-{name}")
        key = self._result.key_for("Secret", wanted, server or name)
        application.obj.note(f"create the Secret {key}, with a kubeconfig for {shown} under the key `value`")
        if secret is not None:
            application.uses.append(secret)
        if secret and any(word in _secret_value(secret, "config") for word in _EXEC_LOGINS):
            data = secret.fields.child("stringData" if dig(secret.body, "stringData", "config") else "data")
            data.lose("config", "a kubeconfig needs a token or a client certificate; no program is run for one")
        return {"secretRef": {"name": key.name}}


def _secret_value(secret: InputObject, key: str) -> str:
    if (plain := dig(secret.body, "stringData", key)) is not None:
        return str(plain).strip()
    with suppress(ValueError, TypeError):
        return base64.b64decode(dig(secret.body, "data", key) or "").decode(errors="replace").strip()
    return ""


def _normalized_url(url: str) -> str:
    bare = without_credentials(url).lower().rstrip("/").removesuffix(".git")
    return bare.removeprefix("oci://")


class _Project:
    """An AppProject. Its sync windows are carried over, and its restrictions are listed as lost."""

    def __init__(self, obj: InputObject) -> None:
        self.obj = obj
        obj.needless = "no imported App belongs to it"
        spec = obj.spec
        spec.pass_over("description", "sourceNamespaces")
        if spec.texts("sourceRepos") != ["*"]:
            spec.lose("sourceRepos", "not enforced; whoever may write a Source chooses its repository")
        for key in ("destinations", "clusterResourceWhitelist", "namespaceResourceWhitelist"):
            entries = [entry.raw for entry in spec.children(key)]
            is_open = any(set(map(str, entry.values())) == {"*"} for entry in entries) and "'!" not in str(entries)
            spec.skip(key)
            # An empty list allows every namespaced kind, but no cluster-scoped one.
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
            obj.note("a window holds only new revisions: drift is repaired, and a rollout that has begun goes on")

    def windows_for(self, application: Application, namespace: str, cluster: list[str]) -> list[Json]:
        """Returns the sync windows that cover an Application."""
        names = {"applications": [application.name], "namespaces": [namespace], "clusters": cluster}
        found = []
        for window in self.windows:
            matches = [_window_covers(window, key, names[key], application) for key in names if window.texts(key)]
            if matches and (all if window.flag("andOperator") else any)(matches):
                found.append(window.pick("kind", "schedule", "duration", "timeZone"))
        return found


def _window_covers(window: Fields, key: str, names: list[str], application: Application) -> bool:
    globs = window.texts(key)
    if "*" in globs:
        return True
    if application.parameters is None or not any(map(application.is_templated, names)):
        return any(fnmatchcase(name, glob) for name in names for glob in globs)
    cases = application.parameters.possible_values(names[0])
    answers = {any(fnmatchcase(case, glob) for glob in globs) for case in cases or ()}
    if len(answers) != 1:
        raise UnmappableError("spec.template.spec.project", "a sync window may cover only some of the Applications")
    return answers.pop()
