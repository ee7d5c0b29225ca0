"""Apps, Sources and Notifiers with a marker in every secret: first as they work, then as they change and fail."""

import base64
import json
from urllib.parse import quote

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tests.helm import charts
from tests.helm.servers import LOGIN
from tests.secrecy.search import Markers
from tests.support import objects
from tests.support.sops import ONLY_DATA

STATE, TARGET = "state", "target"
NOTIFIERS = ("webhook", "apprise", "alertmanager", "github", "gitlab")
IN_GIT = "in Git: "
"""Starts the name of a marker that was committed in the clear, and so is in the cached repository."""
PUBLIC = "public: "
"""Starts the name of a marker that is no secret, and shows that a search finds what is there."""
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_CHART = {
    "templates/main.yaml": charts.config_map(
        "from-chart", plain=".Values.plain", inline=".Values.inline", nested="toJson .Values.db"
    ),
    "templates/encoded.yaml": charts.config_map(
        "encoded",
        whole=".Values.encoded | b64enc",
        login='printf "user:%s" .Values.login | b64enc',
        link='printf "db://u:%s@db" (urlquery .Values.link)',
    ),
    "templates/random.yaml": "{{ $password := randAlphaNum 32 }}\n"
    "apiVersion: v1\nkind: Secret\nmetadata: {name: random}\ndata: {password: {{ b64enc $password }}}\n---\n"
    + charts.config_map("random", url='printf "db://u:%s@%s" $password .Values.host'),
}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def _pem(key):
    plain = serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain).decode()


class Scene:
    def __init__(self, cluster, repo, servers, keys):
        self.cluster, self.repo, self.servers, (self.key, self.wrong_key) = cluster, repo, servers, keys
        self.markers, self.documents, self._files = Markers(), {}, {}
        self.text, self.word = self.markers.text, self.markers.word
        self.chart_app = self.word(PUBLIC + "name")
        self.failures = {}
        """What each App's error must say now, lest it fail before it gets to the secret."""

    def secret(self, name, data, namespace=STATE):
        self.cluster.apply(objects.secret(name, data, namespace=namespace))
        return {"name": name}

    def declare(self, kind, name, **spec):
        self.documents[kind, name] = objects.manifest("gitopsd.dev/v1", kind, name, namespace=STATE, spec=spec)

    def app(self, name, files, fails_with=None, **spec):
        self._files |= {f"{name}/{path}": content for path, content in files.items()}
        self.declare("App", name, **{"sourceRef": {"name": "fleet"}, "path": name, "defaultNamespace": TARGET} | spec)
        if fails_with:
            self.failures[name] = fails_with

    def publish(self):
        self.repo.commit(self._files)
        self._files = {}
        for document in self.documents.values():
            self.cluster.apply(document)

    def kubeconfig(self, server, **user):
        document = json.loads(self.cluster.kubeconfig.read_text())
        document["clusters"][0]["cluster"]["server"], document["users"][0]["user"] = server, user
        return json.dumps(document)

    def begin(self):
        git, echo = self.servers.git, self.servers.echo
        self.markers.given("our token", self.cluster.token)
        self.secret("age", {"age.agekey": self.markers.given("age key", self.key.private)})
        git.login = ("git", self.text("Git password"))
        login = self.secret("git", dict(zip(("username", "password"), git.login, strict=True)))
        self.declare("Source", "fleet", url=git.url, interval="1h", secretRef=login)
        self._files["README.md"] = self.word(PUBLIC + "file")
        self.servers.charts.private = True
        self.servers.charts.publish("1.0.0", files=_CHART | {"README.md": self.word(PUBLIC + "archive")})
        self.markers.given("chart login", f"reader:{LOGIN['password'].decode()}"[-16:])
        for kind in NOTIFIERS:
            part = self.word(f"{kind} address")
            login = f"json://user:{part}@{echo.host}" if kind == "apprise" else echo.url
            data = {"address": f"{login}/{kind}/{part}", "token": self.word(f"{kind} token")}
            self.declare("Notifier", kind, type=kind, secretRef=self.secret(kind, data))
        adopted = objects.secret("adopted", {"a": self.text("adopted Secret")}, namespace=TARGET)
        adopted["metadata"]["annotations"] = {_LAST_APPLIED: json.dumps(adopted)}
        self.cluster.create(adopted, manager="kubectl-client-side-apply")
        self._working_apps("first")
        self.publish()

    def edit_by_hand(self, when):
        for name in ("data",) if when == "first" else ("data", "gate-check", "gate-write", "gate-warn"):
            data = {key: encoded(self.text(f"{when} hand edit of {name}.{key}")) for key in ("a", "added")}
            copy = json.dumps({"stringData": {"gone": self.text(f"{when} last-applied of {name}")}})
            patch = {"data": data, "metadata": {"annotations": {_LAST_APPLIED: copy}}}
            self.cluster.patch("Secret", name, TARGET, patch, manager="kubectl-edit")
        pasted = self.text(f"{IN_GIT}first stringData")  # The second time, the Secret is about to give it up.
        patch = {"data": {"added": self.word(PUBLIC + "strip"), "pasted": f"db://u:{pasted}@db"}}
        self.cluster.patch("ConfigMap", "open", TARGET, patch, manager="kubectl-edit")

    def remove_secrets(self):
        """Now, since nothing is pruned while other Apps cannot be built."""
        self.servers.gate.is_closed = True
        self.repo.commit({"plain/pruned.yaml": None, "gate-delete/gated.yaml": None})
        self.failures = {"gate-delete": "the gate saw delete"}

    def go_on(self):
        """Every value is replaced or leaves the build, so no mask knows the old ones any more."""
        self.markers.given(
            "chart-made password",
            base64.b64decode(self.cluster.get("Secret", "random", TARGET)["data"]["password"]).decode(),
        )
        self.servers.gate.is_closed = False
        self.edit_by_hand("second")
        self.servers.gate.is_closed, self.failures = True, {}
        self._working_apps("second")
        self._bad_manifests()
        self._bad_builds()
        self._bad_remotes()
        self._bad_clusters()
        self.publish()

    def _variables(self, name, **values):
        return {"substituteFrom": [{"kind": "Secret", **self.secret(name, values)}]}

    def _encrypted(self, *manifests):
        return self.key.encrypt("secret.yaml", yaml.safe_dump_all(manifests), *ONLY_DATA)

    def _working_apps(self, when):
        is_first = when == "first"

        def text(name):
            return self.text(f"{when} {name}")

        def in_git(name, **rest):
            return objects.secret(name, {"a": self.text(f"{IN_GIT}{when} {name}")}, **rest)

        string_data = {"a": self.text(f"{IN_GIT}{when} stringData")}
        plain = [in_git("data"), in_git("adopted"), objects.manifest("v1", "Secret", "text", stringData=string_data)]
        pruned = {"pruned.yaml": in_git("pruned")} if is_first else {}
        self.app("plain", {"all.yaml": [*plain, objects.config_map("open")], **pruned})

        hidden = [objects.secret("decrypted", {"a": text("decrypted Secret")})]
        hidden += [objects.config_map("decrypted", {"a": text("decrypted ConfigMap")})] if is_first else []
        files = {"secret.yaml": self._encrypted(*hidden), "kustomization.yaml": "resources: [secret.yaml, open.yaml]"}
        files["open.yaml"] = [objects.config_map(name) for name in ("undecrypted", *["decrypted"] * (not is_first))]
        self.app("sops", files, decryption={"provider": "sops", "secretRef": {"name": "age"}})

        workload = objects.deployment("substituted", image="app:${TAG}")
        workload["spec"]["template"]["spec"]["containers"][0] |= {
            "args": ["--password=${VALUE}"],
            "env": [{"name": "A", "value": "${VALUE}"}, *[{"name": "N_${TAG}", "value": "${GONE}"}] * is_first],
        }
        settings = objects.config_map("substituted", {"a": "x ${VALUE} y", "b": "${VALUE^^}"})
        variables = {"VALUE": text("variable"), "GONE": text("unused variable"), "TAG": self.word(f"{when} tag")}
        self.app("variables", {"all.yaml": [workload, settings]}, postBuild=self._variables("variables", **variables))

        values = {key: text(f"{key} value") for key in ("encoded", "login", "link")} | {"db": [text("nested value")]}
        holder = {"kind": "Secret", **self.secret("values", {"values.yaml": json.dumps(values), "one": text("value")})}
        chart = {"repo": self.servers.charts.url, "name": "shop", "secretRef": self.secret("charts", LOGIN)}
        helm = {
            "chart": chart | {"version": "1.0.0"},
            "values": {"inline": self.word(PUBLIC + "spec"), "host": when},
            "valuesFrom": [holder, holder | {"valuesKey": "one", "targetPath": "plain"}],
        }
        self.declare("App", self.chart_app, helm=helm, defaultNamespace=TARGET)

        for mode in ("check", "write", "delete", "warn"):
            name, labels = f"gate-{mode}", {"gate": mode}
            gated = [in_git(name, labels=labels), objects.config_map(name, {"a": "${VALUE}"}, labels=labels)]
            files = {"gated.yaml": gated, "open.yaml": objects.config_map(f"beside-{name}")}
            fails_with = None if is_first or mode in ("warn", "delete") else f"the gate saw {mode}"
            variables = self._variables(name, VALUE=text(f"variable at {name}"))
            self.app(name, files, fails_with, postBuild=variables)

        elsewhere = self.secret("elsewhere", {"value": self.cluster.kubeconfig.read_text()})
        self.app("elsewhere", {"all.yaml": in_git("elsewhere")}, kubeConfig={"secretRef": elsewhere})

    def _bad_manifests(self):
        def in_git(name):
            return self.text(IN_GIT + name)

        public = objects.config_map("a-public-label", labels={"a": self.word(PUBLIC + "error") + "!"})
        self.app("public", {"all.yaml": public}, "Invalid value")
        invalid = [
            objects.manifest("v1", "Secret", "not-base64", data={"a": in_git("bad base64")}),
            objects.manifest("v1", "Secret", "not-text", stringData={"a": [in_git("list for text")]}),
            objects.manifest("v1", "Secret", "not-a-map", stringData=in_git("text for map")),
            objects.manifest("v1", "Secret", "misspelt", stringdata={"a": in_git("unknown field")}),
            objects.secret(
                "not-json", {".dockerconfigjson": in_git("bad JSON")}, type="kubernetes.io/dockerconfigjson"
            ),
            objects.config_map("bad-label", labels={"a": "${VALUE}"}),
            objects.config_map("bad-marker", annotations={"gitopsd.dev/prune": "${SPACED}"}),
            objects.config_map("bad-wave", annotations={"gitopsd.dev/wave": "${VALUE}"}),
            objects.config_map("bad-hook", annotations={"gitopsd.dev/hook": "${VALUE}"}),
            objects.manifest("v1", "Service", "bad-type", spec={"type": "${SPACED}", "ports": [{"port": 80}]}),
        ]
        spaced = self.text("variable with spaces").replace("&", "  ")
        variables = self._variables("invalid", VALUE=self.text("invalid variable"), SPACED=spaced)
        self.app("invalid", {"all.yaml": invalid}, "Invalid value", postBuild=variables, onError="continue")
        self.app("in-name", {"all.yaml": objects.config_map("${VALUE}")}, "cannot go here", postBuild=variables)
        number = objects.deployment("number", replicas="${VALUE}")
        self.app("in-number", {"all.yaml": number}, "replicas", postBuild=variables)
        broken = "apiVersion: v1\nkind: Secret\nmetadata: {{name: broken}}\nstringData:\n  a: {}\n"
        self.app("syntax", {"all.yaml": broken.format(f"{in_git('bad YAML')}: [")}, "all.yaml:5")
        self.app("alias", {"all.yaml": broken.format(f"*{self.word(IN_GIT + 'like an alias')}")}, "all.yaml:5")
        self.app("tag", {"all.yaml": broken.format(f"!!int {self.word(IN_GIT + 'after a tag')}")}, "all.yaml:5")

    def _bad_builds(self):
        ours = {"provider": "sops", "secretRef": {"name": "age"}}
        sealed = self._encrypted(objects.secret("sealed", {"a": self.text("never decrypted")}))
        keys = {"wrong": self.markers.given("wrong age key", self.wrong_key.private)}
        keys["malformed"] = "AGE-SECRET-KEY-1" + self.word("malformed age key").upper()
        for name, key in keys.items():
            theirs = ours | {"secretRef": self.secret(name, {"age.agekey": key})}
            self.app(f"{name}-key", {"secret.yaml": sealed}, "cannot be decrypted", decryption=theirs)
        self.app("edited", {"secret.yaml": sealed.replace("name: sealed", "name: other")}, "checksum", decryption=ours)
        patch = {"target": {"kind": "Secret"}, "patch": '[{"op": "test", "path": "/data/a", "value": "x"}]'}
        patched = {"secret.yaml": sealed, "kustomization.yaml": {"resources": ["secret.yaml"], "patches": [patch]}}
        self.app("patched", patched, "kustomize", decryption=ours)
        generator = {"name": "generated", "literals": [self.word(IN_GIT + "bad literal")]}
        self.app("generated", {"kustomization.yaml": {"secretGenerator": [generator]}}, "literal")

        values = self.secret("refused", {"values.yaml": json.dumps({"a": self.text("refused value")})})
        templates = {
            "helm-fail": ('{{ fail (printf "no %s %q %s" .Values.a .Values.a (urlquery .Values.a)) }}', "helm failed"),
            "helm-output": ("kind: Secret\nmetadata: {{ .Values.a }}\n", "helm failed"),
        }
        for name, (template, said) in templates.items():
            chart = charts.chart(".", files={"templates/main.yaml": template})
            self.app(name, chart, said, helm={"valuesFrom": [{"kind": "Secret", **values}]})
        broken = self.secret("broken", {"values.yaml": f"a: {self.text('value in bad YAML')}: ["})
        self.app("helm-values", charts.chart("."), "valuesFrom", helm={"valuesFrom": [{"kind": "Secret", **broken}]})

    def _bad_remotes(self):
        echo, url = self.servers.echo, f"{self.servers.echo.url}/fleet.git"
        app_key = self.markers.given("GitHub App key", _pem(rsa.generate_private_key(65537, 1024)))
        github = {"githubAppID": "1", "githubAppPrivateKey": app_key, "githubAppBaseURL": echo.url}
        echo.replies["/2/access_tokens"] = {"token": self.word("GitHub token"), "expires_at": "2999-01-01T00:00:00Z"}
        ssh = {
            "identity": self.markers.given("SSH key", _pem(ed25519.Ed25519PrivateKey.generate())),
            "known_hosts": "#",
        }
        ssh_url = f"ssh://git@{echo.host}/fleet.git"
        locked = ssh | {"identity": self.text("bad SSH key"), "password": self.text("SSH passphrase")}
        sources = {
            "password": (url, {"username": "git", "password": self.text("refused password")}, "refused Basic"),
            "bearer": (url, {"bearerToken": self.text("bearer token")}, "refused Bearer"),
            "url": (url.replace("://", f"://git:{quote(self.text('URL password'), safe='')}@"), None, "refused Basic"),
            "url-token": (url.replace("://", f"://{self.word('URL token')}@"), None, "refused Basic"),
            "app-key": (url, github | {"githubAppInstallationID": "1"}, "refused Bearer"),
            "app-token": (url, github | {"githubAppInstallationID": "2"}, "refused Basic"),
            "ssh": (ssh_url, ssh, "Could not read from remote"),
            "passphrase": (ssh_url, locked, "passphrase"),
        }
        for name, (address, data, said) in sources.items():
            login = {"secretRef": self.secret(f"git-{name}", data)} if data else {}
            self.declare("Source", name, url=address, interval="1h", **login)
            self.app(f"git-{name}", {}, said, sourceRef={"name": name})

        secure, authority = self.servers.secure_echo, self.cluster.ca_file.read_text()
        docker = {"auths": {secure.host: {"auth": encoded(f"user:{self.text('registry password')}")}}}
        repositories = {
            "index": (echo.url, {"username": "user", "password": self.text("chart password")}, "400"),
            "registry": (
                f"oci://{secure.host}/c",
                {".dockerconfigjson": json.dumps(docker), "ca.crt": authority},
                "400",
            ),
            "docker": (f"oci://{secure.host}/c", {".dockerconfigjson": self.text("bad login")}, "cannot be read"),
        }
        for name, (repo, data, said) in repositories.items():
            chart = {"repo": repo, "name": "shop", "version": "1.0.0", "secretRef": self.secret(name, data)}
            self.declare("App", name, helm={"chart": chart})
            self.failures[name] = said

    def _bad_clusters(self):
        sandbox, echo = self.cluster.sandbox, self.servers.secure_echo.url
        key = self.markers.given("client key", sandbox.key_file.read_text())
        pair = {"client-certificate-data": sandbox.certificate_file.read_text(), "client-key-data": key}
        kubeconfigs = {
            "echoed": (self.kubeconfig(echo, token=self.word("echoed token")), "refused Bearer"),
            "rejected": (self.kubeconfig(self.cluster.url, token=self.word("rejected token")), "rejected"),
            "certified": (self.kubeconfig(echo, **{name: encoded(pem) for name, pem in pair.items()}), "refused"),
            "unreadable": (f"users: [{{token: {self.text('token in bad YAML')}", "not a kubeconfig"),
        }
        for name, (kubeconfig, said) in kubeconfigs.items():
            self.app(
                name, {}, said, path="elsewhere", kubeConfig={"secretRef": self.secret(name, {"value": kubeconfig})}
            )
