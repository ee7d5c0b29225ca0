"""Argo CD's repository and cluster Secrets. Of their values, only addresses and names are read."""

import base64
from contextlib import suppress
from urllib.parse import urlsplit

from gitopsd.core.objects.identity import Json, Key, dig
from gitopsd.core.syntax.git_url import without_credentials
from gitopsd.importers.argocd.subject import Subject
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.result import ImportResult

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
_DESCRIPTIVE = ("url", "name", "type", "project", "enableOCI")


class Credentials:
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
                data.skip(*_DESCRIPTIVE, *(key for key in data.raw if _value(secret, key) in ("", "false")))
                data.pass_over("shard", "depth", "forceHttpBasicAuth")

    def for_repository(self, url: str, subject: Subject, *, is_chart: bool = False) -> Json:
        """The `secretRef` for a Source or a chart, if Argo CD has a login for it."""
        if without_credentials(url) != url and "@" in url:
            subject.original.note("the login in its repoURL is left out; put it in a Secret, and add a secretRef")
        secret = self._matching(_normal(url), str(subject.spec.raw.get("project")))
        if secret is None:
            return {}
        subject.uses.append(secret)
        keys = [key for key in _OUR_KEYS if _value(secret, key)]
        moves = [key if key == _OUR_KEYS[key] else f"{key} as {_OUR_KEYS[key]}" for key in keys]
        moves += ["the server's known_hosts"] * ("sshPrivateKey" in keys)
        secret.note(f"create the Secret {self._result.state_namespace}/{secret.name} with {', '.join(moves)}")
        has_certificate, has_login = "tlsClientCertData" in keys, any(not key.startswith("tls") for key in keys)
        wanted = {"secretRef": has_login or not is_chart, "certSecretRef": is_chart and has_certificate}
        return {field: {"name": secret.name} for field, is_wanted in wanted.items() if is_wanted}

    def _matching(self, url: str, project: str) -> InputObject | None:
        """The repository's own, the project's before a common one; else the template with the longest prefix."""
        own = [one for one in self._by_type.get("repository", []) if _normal(_value(one, "url")) == url]
        own = [one for scope in (project, "") for one in own if _value(one, "project") == scope]
        templates = {_normal(_value(one, "url")): one for one in self._by_type.get("repo-creds", [])}
        prefixes = sorted((prefix for prefix in templates if prefix and url.startswith(prefix)), key=len, reverse=True)
        candidates = [*own, *(templates[prefix] for prefix in prefixes)]
        return next((one for one in candidates if any(_value(one, key) for key in _OUR_KEYS)), None)

    def cluster(self, server: str, name: str) -> tuple[str, str, InputObject | None]:
        """Its address and its name, as far as they are known, and its Secret."""
        for secret in self._by_type.get("cluster", []):
            known = _value(secret, "server").rstrip("/"), _value(secret, "name")
            if (known[0] == server.rstrip("/")) if server else (known[1] == name):
                return *known, secret
        return server.rstrip("/") or (_HOME if name == "in-cluster" else ""), name, None

    def kube_config(self, server: str, name: str, subject: Subject) -> Json | None:
        server, name, secret = self.cluster(server, name)
        if server.removesuffix(":443").removesuffix(".cluster.local") == _HOME:
            return None
        shown = name or without_credentials(server)
        with suppress(ValueError):
            name = name or urlsplit(server).hostname or ""
        wanted = Key(self._result.state_namespace, f"cluster-{name}")
        key = self._result.key_for("Secret", wanted, server or name)
        subject.uses += [secret] if secret else []
        subject.original.note(f"create the Secret {key}, with a kubeconfig for {shown} under the key `value`")
        if secret and any(word in _value(secret, "config") for word in ('"execProviderConfig"', '"awsAuthConfig"')):
            data = secret.fields.child("stringData" if dig(secret.body, "stringData", "config") else "data")
            data.lose("config", "a kubeconfig needs a token or a client certificate; no program is run for one")
        return {"secretRef": {"name": key.name}}


def _value(secret: InputObject, key: str) -> str:
    if (plain := dig(secret.body, "stringData", key)) is not None:
        return str(plain).strip()
    with suppress(ValueError, TypeError):
        return base64.b64decode(dig(secret.body, "data", key) or "").decode(errors="replace").strip()
    return ""


def _normal(url: str) -> str:
    bare = without_credentials(url).lower().rstrip("/").removesuffix(".git")
    return bare.removeprefix("oci://")
