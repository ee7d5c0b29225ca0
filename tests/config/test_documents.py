import json
import re
from pathlib import Path

import pytest
import yaml

from gitopsd.config.files import ConfigFiles
from gitopsd.config.schema import json_schema
from gitopsd.core.errors import ConfigError
from gitopsd.core.objects.identity import Key

FLEET = """\
apiVersion: gitopsd.dev/v1
kind: Source
metadata: {name: fleet}
spec:
  url: https://git.example.com/fleet.git
---
apiVersion: gitopsd.dev/v1
kind: App
metadata: {name: web}
spec:
  sourceRef: {name: fleet}
"""
MANUAL = Path(__file__).parents[2] / "docs" / "configuration.md"


def with_source_field(line):
    return FLEET.replace("---\n", f"  {line}\n---\n")


def test_defaults(load):
    configuration = load(FLEET)
    app = configuration.apps[Key("ops", "web")]
    assert (app.spec.path, app.spec.interval, app.spec.prune) == (".", 600, True)
    assert configuration.sources[app.source_key].spec.interval == 60


def test_an_empty_value_means_the_default(load):
    text = with_source_field("ref:") + "  path:\n  interval:\n  pruneGuard:\n    protectedKinds:\n"
    assert load(text.replace("{name: web}", "{name: web, namespace: '', labels: ~}")) == load(FLEET)


def test_the_way_a_file_is_saved_does_not_matter(load):
    as_json = "\n".join(json.dumps(document, indent="\t") for document in yaml.safe_load_all(FLEET))
    for data in (FLEET.encode("utf-16"), FLEET.encode("utf-8-sig"), FLEET.replace("\n", "\r\n"), as_json):
        assert load(data) == load(f"---\n# fleet\n---\n{FLEET}---\n")


@pytest.mark.parametrize("path", ["./apps/web/", "/apps/web", "//apps//web", "apps/db/../web", "apps\\web"])
def test_a_path_is_normalised(load, path):
    assert load(f"{FLEET}  path: {path}\n").app_named("web").spec.path == "apps/web"


def test_a_quoted_number_is_a_number_but_a_boolean_is_not(load, errors):
    assert load(FLEET + "  pruneGuard: {maxPercent: '20'}").app_named("web").spec.prune_guard.max_percent == 20
    assert errors(FLEET + "  pruneGuard: {alwaysAllow: yes}")[0].endswith("must be a whole number, not a boolean")


def test_a_local_url_starts_at_its_file(load, tmp_path):
    source = load(FLEET.replace("https://git.example.com", "../repos")).source_named("fleet")
    assert source.spec.url == str(tmp_path.resolve().parent / "repos" / "fleet.git")


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("intervall: 1m", "spec.intervall: unknown field; did you mean 'interval'?"),
        ("self_heal:", "spec.self_heal: unknown field; did you mean 'selfHeal'?"),
        ("maxPercent: 1", "spec.maxPercent: unknown field here; 'maxPercent' belongs under spec.pruneGuard"),
        ("ignore: [{path: [/a]}]", "spec.ignore[0].path: unknown field; did you mean 'paths'?"),
        ("ignore: [{paths: [a]}]", "spec.ignore[0].paths[0]: 'a' is not a JSON pointer; write it like /spec/replicas"),
        ("ignore: [{paths: []}]", "spec.ignore[0].paths: cannot be empty"),
        ("onError: Stop", "spec.onError: must be 'stop' or 'continue', not 'Stop'; did you mean 'stop'?"),
        ("interval: 30", "spec.interval: a duration needs a unit, like 30s, 5m or 1h30m"),
        ("prune: perhaps", "spec.prune: must be true or false, not text"),
        ("path: 2024", "spec.path: must be text, not a number; put it in quotes"),
        ("path: /../etc", "spec.path: the path leaves the repository"),
        ("path: a/../..", "spec.path: the path leaves the repository"),
        ("fieldManagers: {allow: helm}", "spec.fieldManagers.allow: must be a list, not text"),
        ("pruneGuard: {maxPercent: 101}", "spec.pruneGuard.maxPercent: must be less than or equal to 100"),
        (
            "pruneGuard: {protectedKinds: [pvc]}",
            "spec.pruneGuard.protectedKinds[0]: write the kind as manifests do, like PersistentVolumeClaim",
        ),
        ("sourceRef: {name: fleet}", "the key 'sourceRef' is given twice; remove one, or add a missing '---'"),
    ],
)
def test_a_mistake_gets_one_line_with_its_place(errors, field, message):
    assert errors(f"{FLEET}  {field}\n") == [f"fleet.yaml:12: App web: {message}"]


@pytest.mark.parametrize(
    ("old", "new", "line", "ending"),
    [
        ("kind: App", "kind: Ap", 8, "did you mean 'App'?"),
        ("kind: App", "Kind: App", 8, "did you mean 'kind'?"),
        ("kind: App", "kind: Kustomization", 8, "did you mean 'App'?"),
        ("kind: App", "kind: [App]", 8, "not a list"),
        ("v1\nkind: App", "v2\nkind: App", 7, "must be 'gitopsd.dev/v1', not 'gitopsd.dev/v2'"),
        ("kind: Source", "kind: Sorce", 2, "did you mean 'Source'?"),
        ("metadata: {name: fleet}", "metadata: {name: Fleet}", 3, "with a letter or digit at each end"),
        ("metadata: {name: fleet}", "metadata: {name: }", 3, "metadata.name: is required"),
        ("  url:", "\turl:", 5, "indent with spaces, not tabs"),
        ("kind: App", "kind:\xa0App", 9, "replace the non-breaking space with a plain one"),
        ("  url:", "  uri:", 5, "did you mean 'url'?"),
        ("Ref: {name: fleet}", "Ref: {name: flet}", 11, "did you mean 'fleet'?"),
        ("Ref: {name: fleet}", "Ref: {name: fleet, namespace: b}", 11, "did you mean 'fleet' in namespace 'ops'?"),
        ("{name: web}", "{name: Web}", 9, "with a letter or digit at each end"),
        ("{name: web}", f"{{name: {'a' * 64}}}", 9, "with a letter or digit at each end"),
    ],
)
def test_a_slip_gets_one_line_that_says_how_to_mend_it(errors, old, new, line, ending):
    [error] = errors(FLEET.replace(old, new))
    assert error.startswith(f"fleet.yaml:{line}: ") and error.endswith(ending)


def test_every_error_of_every_file_is_reported_at_once(errors, tmp_path):
    (tmp_path / "a.yaml").write_text("a: [\n")
    (tmp_path / "b.json").write_text('{\n\t"kind": "Sorce"\n}')
    (tmp_path / "c.yaml").write_text("- 1\n")
    found = errors(with_source_field("interval: soon") + '  "a\\nb": 1\n  mode: fast\n')
    places = [error.partition(": ")[0] for error in found]
    assert places == ["a.yaml:1", "b.json:2", "c.yaml:1", "fleet.yaml:6", "fleet.yaml:13", "fleet.yaml:14"]


def test_a_duplicate_names_both_places(errors, tmp_path):
    (tmp_path / "a.yaml").write_text(FLEET.partition("---\n")[2])
    assert errors(FLEET) == ["fleet.yaml:7: App web: already defined at a.yaml:1"]


@pytest.mark.parametrize(
    "url", ["https://me:hunter2@h.example/r", "https://hunter2@h.example/r?t=hunter2", "me:hunter2@h.example/r"]
)
def test_a_misplaced_url_never_shows_its_credentials(errors, url):
    fields = ["interval: 'URL'", "'URL': 1", "ref: 'URL'", "ref: {branch: 'URL'}", "suspend: 'URL'"]
    texts = [with_source_field(field) for field in fields]
    texts += [FLEET.replace("kind: App", "kind: 'URL'"), FLEET.replace("{name: fleet}", "{name: 'URL'}", 1)]
    texts += [FLEET.replace("Ref: {name: fleet}", "Ref: {name: 'URL'}"), f"{FLEET}  mode: 'URL'\n", "'URL'"]
    for text in texts:
        for secret in ("hunter2", "hunter2" * 30):
            assert "hunter2" not in "".join(errors(text.replace("URL", url.replace("hunter2", secret))))


SOURCE_FIELDS = [
    "ref: {semver: 1.x}",
    "ref: {name: refs/heads/next}",
    "secretRef: {name: login}",
    "verify: {mode: HEAD, secretRef: {name: keys}}",
    "ignore: '*.md'",
    "recurseSubmodules: true",
    "allowNamespaces: [shop-*]",
]
APP_FIELDS = [
    "targetNamespace: shop",
    "namePrefix: blue-",
    "nameSuffix: -blue",
    "commonMetadata: {labels: {team: shop}}",
    "patches: [{patch: '[{op: remove, path: /spec/replicas}]', target: {kind: Deployment}}]",
    "images: [{name: shop, newTag: v2}]",
    "components: [../tls]",
    "postBuild: {substitute: {ZONE: a}, substituteFrom: [{kind: Secret, name: vars, optional: true}]}",
    "decryption: {provider: sops, secretRef: {name: age}}",
    "kustomize: {enableHelm: true, allowRemote: ['https://bases.example/*']}",
    "helm: {releaseName: shop, valuesFiles: [eu.yaml], values: {a: 1}, skipCrds: true}",
    "helm: {valuesFrom: [{kind: Secret, name: shop, valuesKey: v.yaml}]}",
    "helm: {chart: {repo: 'https://charts.example', name: shop, version: 2.x}}",
    "helm: {repositories: [{url: 'https://charts.example', secretRef: {name: login}}]}",
    "restartOnConfigChange: true",
    "dependsOn: [{name: web, namespace: other}]",
    "wait: true",
    "healthChecks: [{apiVersion: apps/v1, kind: Deployment, name: shop, namespace: shop}]",
    "healthCheckExprs: [{apiVersion: a.example/v1, kind: Db, current: status.up}]",
    "autoRollback: true",
    "windows: [{kind: allow, schedule: '0 9 * * 1', duration: 8h, timeZone: UTC}]",
    "serviceAccountName: shop",
    "kubeConfig: {secretRef: {name: edge}}",
]
WITH_A_FIELD = {
    **{field: with_source_field(field) for field in SOURCE_FIELDS},
    **{field: f"{FLEET}  {field}\n" for field in APP_FIELDS},
    "shard": FLEET.replace("{name: web}", "{name: web, labels: {gitopsd.dev/shard: a}}"),
}


@pytest.mark.parametrize("name", WITH_A_FIELD)
def test_every_field_takes_effect(load, name):
    assert load(WITH_A_FIELD[name]) != load(FLEET)


def test_a_valid_fleet_is_parsed_only_once(load, monkeypatch):
    monkeypatch.setattr("gitopsd.config.lines.Lines.find", lambda *_: pytest.fail("looked a line up"))
    app = FLEET.partition("---\n")[2]
    assert len(load(FLEET + "".join(f"---\n{app.replace('web', f'app-{n}')}" for n in range(999))).apps) == 1000


def test_a_bad_state_namespace_is_blamed_once():
    with pytest.raises(ConfigError, match=r"^--state-namespace: a namespace has"):
        ConfigFiles([], "Ops").load()


def test_the_schema_is_closed_and_complete():
    schema = json_schema()
    assert set(re.findall(r'"#/\$defs/(\w+)"', json.dumps(schema))) == set(schema["$defs"])
    assert all(definition["additionalProperties"] is False for definition in schema["$defs"].values())
    interval = schema["$defs"]["AppSpec"]["properties"]["retryInterval"]
    assert re.search(interval["pattern"], interval["default"]) and not re.search(interval["pattern"], "60")


def test_the_manual_has_every_field():
    fields = {name for definition in json_schema()["$defs"].values() for name in definition["properties"]}
    assert fields - set(re.findall(r"(\w+):\s", MANUAL.read_text())) == set()


def test_the_manuals_examples_load(load):
    examples = re.findall(r"```yaml\n(apiVersion.*?)```", MANUAL.read_text(), re.DOTALL)
    assert load("---\n".join(examples)).apps
