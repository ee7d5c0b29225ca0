"""A Kustomization builds what `flux build kustomization --dry-run` builds. These tests need no cluster."""

import subprocess

import pytest
import yaml

from gitopsd.config.flux.in_place import InPlace
from gitopsd.config.flux.installation import Flags
from gitopsd.config.resources import Declared
from gitopsd.core.errors import BuildError
from gitopsd.core.objects.identity import Key
from gitopsd.core.syntax.yaml.reader import read_documents
from gitopsd.source.local import LocalArtifact
from tests.build.support import build, config_map
from tests.support import objects
from tests.support.repo import write_files

_USUAL = {"interval": "1m", "prune": True, "path": "./app", "sourceRef": {"kind": "GitRepository", "name": "fleet"}}


def controller(*arguments, version="v2.8.8", namespace="flux-system"):
    labels = {"app.kubernetes.io/part-of": "flux", "app.kubernetes.io/version": version}
    deployment = objects.deployment("kustomize-controller", replicas=0, namespace=namespace, labels=labels)
    deployment["spec"]["template"]["spec"]["containers"][0]["args"] = list(arguments)
    return deployment


def mapped(spec, *controllers):
    """The App that `--flux` makes of a Kustomization, or the text that says why there is none."""
    resources = {
        ("GitRepository", Key("shop", "fleet")): Declared("a", 1, "", {}, {}, {"url": "https://git.test/fleet"}),
        ("Kustomization", Key("shop", "web")): Declared("b", 1, "", {}, {}, _USUAL | spec),
    }
    return InPlace().listing(resources, Flags.of(controllers)).entries["App", Key("shop", "web")].document


class Both:
    def __init__(self, path):
        self.path = path

    def ours(self, spec, *controllers):
        built = build(mapped(spec, *controllers), LocalArtifact(self.path))
        return _by_name(manifest.body for manifest in built.manifests)

    def run_flux(self, spec, *options):
        body = objects.manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "web", spec=_USUAL | spec)
        body["metadata"]["namespace"] = "shop"
        command = ["flux", "build", "kustomization", "web", "-n", "shop", "--path=app", "--dry-run", *options]
        (self.path / "web.yaml").write_text(yaml.safe_dump(body))
        return subprocess.run([*command, "--kustomization-file=web.yaml"], cwd=self.path, capture_output=True)

    def agree(self, files, **spec):
        """Returns the objects by name."""
        write_files(self.path, files)
        theirs = self.run_flux(spec)
        assert theirs.returncode == 0, theirs.stderr
        ours = self.ours(spec)
        assert ours == _by_name(document.value for document in read_documents(theirs.stdout))
        return ours

    def refuse(self, files, **spec):
        """Returns our message."""
        write_files(self.path, files)
        assert self.run_flux(spec).returncode != 0
        with pytest.raises(BuildError) as caught:
            self.ours(spec)
        return caught.value.message


def _by_name(bodies):
    bodies = list(bodies)
    found = {body["metadata"]["name"]: body for body in bodies}
    assert len(found) == len(bodies)
    return found


@pytest.fixture
def both(tmp_path, tools):
    tools.need("flux", "kustomize")
    return Both(tmp_path)


def custom(name, spec, metadata=""):
    return f"apiVersion: example.com/v1\nkind: Thing\nmetadata: {{name: {name}, {metadata}}}\nspec: {spec}\n"


def test_a_plain_directory_takes_only_yaml_files_and_needs_no_kustomize(both, monkeypatch):
    files = {
        "app/a.yaml": config_map("a") + "---\n# nothing\n---\n" + custom("modes", "{a: 0644, b: 1.0, c: null, d: 1e3}"),
        "app/deep/er/b.yml": config_map("b"),
        "app/.hidden.yaml": config_map("hidden"),
        "app/list.yaml": {"apiVersion": "v1", "kind": "List", "items": [objects.config_map("listed", {"a": "b"})]},
        "app/empty.yaml": "# nothing\n",
        "app/json.json": objects.config_map("json"),
        "app/upper.YAML": config_map("upper"),
        "app/README.md": "words",
    }
    built = both.agree(files)
    assert built.keys() == {"a", "modes", "b", "hidden", "listed"}

    write_files(both.path, {"app/.sops.yaml": "creation_rules: []\n"})
    monkeypatch.setenv("PATH", "")
    assert both.ours({}) == built


@pytest.mark.parametrize(
    "text",
    [
        custom("words", "{a: yes, on: off, b: [N]}"),
        custom("dates", "{a: 2024-01-02}"),
        custom("merged", "{a: &a {x: 1}, b: {x: 2, <<: *a}}"),
        custom("annotated", "{}", "annotations: {a: true, b: 1}"),
        custom("local", "{}", "annotations: {config.kubernetes.io/local-config: 'true'}"),
    ],
    ids=["booleans", "dates", "merges", "annotations", "local-config"],
)
def test_a_plain_file_is_read_as_kustomize_reads_it(both, text):
    both.agree({"app/a.yaml": text, "app/b.yaml": config_map("b")})


def test_a_file_s_last_line_is_not_ended_for_it(both):
    unended = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  key: |\n    text"
    assert both.agree({"app/a.yaml": unended})["a"]["data"] == {"key": "text"}
    both.agree(
        {"app/kustomization.yaml": "resources: [a.yaml]\nconfigMapGenerator:\n- name: b\n  literals:\n  - |\n    a=b"}
    )


def test_a_generated_kustomization_joins_files_and_nested_kustomizations(both):
    deployment = objects.deployment("web")
    deployment["spec"]["template"]["spec"]["volumes"] = [{"name": "v", "configMap": {"name": "settings"}}]
    built = both.agree(
        {
            "app/web.yaml": deployment,
            "app/nested/kustomization.yml": {
                "resources": ["../../shared/outside.yaml"],
                "configMapGenerator": [{"name": "settings", "files": ["../../shared/file.txt"]}],
            },
            "app/nested/unlisted.yaml": config_map("unlisted"),
            "app/nested/Chart.yaml": "apiVersion: v2\nname: never-read\n",
            "shared/outside.yaml": config_map("outside"),
            "shared/file.txt": "text",
        }
    )
    assert built["web"]["spec"]["template"]["spec"]["volumes"][0]["configMap"]["name"] in built.keys() - {"settings"}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"app/values.yaml": "replicas: 2\n"}, "app/values.yaml:1"),
        ({"app/chart/Chart.yaml": "apiVersion: v2\nname: chart\nversion: 1.0.0\n"}, "app/chart/Chart.yaml:1"),
        ({"app/again.yaml": config_map("a") + "data: {}\n"}, "app"),
        ({"app/kustomization.yaml": "helmCharts: [{name: chart}]\n"}, "app/kustomization.yaml"),
    ],
    ids=["values", "chart", "duplicate-key", "helmCharts"],
)
def test_what_flux_cannot_build_fails(both, files, named):
    assert both.refuse({"app/b.yaml": config_map("b")} | files).startswith(named)


def label(value):
    return yaml.safe_dump([{"op": "add", "path": "/metadata/labels/last", "value": value}])


@pytest.mark.parametrize("has_kustomization", [True, False], ids=["own", "generated"])
def test_every_field_has_its_effect_in_flux_s_order(both, has_kustomization):
    own = {
        "namespace": "own",
        "namePrefix": "own-",
        "resources": ["all.yaml"],
        "images": [{"name": "app", "newName": "mirror/app", "newTag": "2"}, {"name": "side", "newTag": 1.5}],
        "patches": [{"patch": label("own"), "target": {"kind": "Deployment"}}],
        "commonAnnotations": {"version": 3},
        "unknownField": True,
    }
    component = {
        "apiVersion": "kustomize.config.k8s.io/v1alpha1",
        "kind": "Component",
        "resources": ["extra.yaml"],
        "patches": [{"patch": label("component"), "target": {"kind": "Deployment"}}],
    }
    files = {
        "app/all.yaml": [
            objects.deployment("web", labels={"tier": "web", "team": "own"}),
            objects.deployment("side", image="side:1", labels={"tier": "side"}),
            objects.config_map("doomed"),
            objects.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "reader"),
        ],
        "parts/extra/kustomization.yaml": component,
        "parts/extra/extra.yaml": config_map("extra", "${WHO}"),
    }
    built = both.agree(
        files | ({"app/kustomization.yaml": own} if has_kustomization else {}),
        targetNamespace="staging",
        namePrefix="a-",
        nameSuffix="-z",
        images=[{"name": "app", "newTag": "3"}, {"name": "unused", "digest": "sha256:" + "0" * 64}],
        patches=[
            {"patch": label("first"), "target": {"name": "w.*", "labelSelector": "tier in (web)"}},
            {"patch": label("${WHO}"), "target": {"group": "apps", "labelSelector": "last=first"}},
            {"patch": "$patch: delete\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: doomed}\n"},
        ],
        components=["../parts/extra", "../parts/missing"],
        ignoreMissingComponents=True,
        commonMetadata={"labels": {"team": "shop"}, "annotations": {"literal": "${WHO}"}},
        postBuild={"substitute": {"WHO": "second"}},
    )
    assert built.keys() == {"a-web-z", "a-side-z", "a-reader-z", "a-extra-z"}
    assert built["a-web-z"]["metadata"]["labels"]["last"] == "second"
    assert "does not exist" in both.refuse({}, components=["../parts/missing"])


def test_a_path_with_nothing_builds_nothing_and_a_kustomization_without_resources_notes_origins(both):
    assert both.agree({"app/README.md": "words"}) == {}
    assert both.agree({}, targetNamespace="shop") == {}
    assert both.agree({"app/kustomization.yaml": "# soon\n"}) == {}
    [made] = both.agree({"app/kustomization.yaml": "configMapGenerator: [{name: a, literals: [a=b]}]"}).values()
    assert "config.kubernetes.io/origin" in made["metadata"]["annotations"]


def test_build_metadata_is_what_a_kustomization_s_own_gives(both):
    """The CLI that the tests use is older than this field."""
    options = ["originAnnotations", "transformerAnnotations"]
    write_files(both.path, {"app/deep/a.yaml": config_map("a")})
    ours = both.ours({"buildMetadata": options, "namePrefix": "p-"})
    own = {"resources": ["./deep/a.yaml"], "buildMetadata": options}
    assert ours == both.agree({"app/kustomization.yaml": own}, namePrefix="p-")
    assert ours["p-a"]["metadata"]["annotations"]["config.kubernetes.io/origin"] == "path: deep/a.yaml\n"


VARIABLES = {
    "V": "ab.Cd.ab",
    "UP": "ABC",
    "DIR": "a/b/c",
    "EMPTY": "",
    "TWO": "2",
    "Q": '"',
    "WIDE": "äöü",
    "LINES": "one\ntwo\n",
    "YES": "yes",
    "OCTAL": "0644",
    "VERSION": "1.10",
    "LIST": "[a, 2]",
    "MAP": "{a: {b: c}}",
    "QUOTED": "'007'",
    "COMMENTED": "a #b",
    "ESCAPED": r"a\tb",
    "NESTED": "${V}",
}
FORMS = [
    *(f"${{{name}}}" for name in VARIABLES if name != "Q"),
    *("${NO}", "a${NO}b", "${NO^^}", "${#NO}", "${1}", "${Q}${TWO}${Q}", "$1 $V $(POD) $${KEEP} $$${UP} $$ a$"),
    *("${#V}", "${#WIDE}", "${V^} ${V^^} ${UP,} ${UP,,} ${WIDE^}"),
    *("${V:3} ${V:3:2} ${V:${TWO}:99}|${V:99}|", "${WIDE:2:2}", "${V:x} ${V: -2} ${V:1:x}"),
    *("${V#*.} ${V##*.} ${V%.*} ${V%%.*}", "${V#?} ${V#[a-c]} ${V#[^a]} ${V%[a-c]}", "${DIR##*/} ${DIR%/*}"),
    *("${V/ab/x} ${V//ab/x} ${V/#ab/x} ${V/%ab/x} ${V//./}", "${V/#ab/} ${V/%ab/}", "${V/Cd//x}", r"${DIR//\//-}"),
    *("${NO:=a} ${NO:-b} ${NO=c} ${UP:=d}", "${EMPTY:=a} ${NO:?b} ${NO:+c} ${UP:+d}", "${NO:=x-${NEITHER:=${UP}}-y}"),
    *("${NO:=}", '${NO:="007"}', "${NO:=true}", "${NO:=3}", "${NO:=[]}", "${NO:=null}", "${NO:=https://a.test:8/a#b}"),
    # How the text is quoted and folded decides what becomes of a value.
    *("key: ${QUOTED:1:3}", "- ${COMMENTED}", "tab\t${ESCAPED}", "\U0001f680 ${ESCAPED}", "ä ${ESCAPED}", " ${TWO}"),
    *("#!/bin/sh\necho ${COMMENTED} $${HOME}\n", "space \n${ESCAPED}", "${TWO}\n\n", "word ${EMPTY} " * 30 + "end"),
    "\ufeffWrite-Host ${env:HOME} $$",
]


def test_each_form_of_substitution_gives_what_flux_gives(both):
    disabled = {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    definition = objects.crd("Thing", "example.com", schema={"type": "object", "description": "${V}"})
    manifests = [
        objects.manifest("example.com/v1", "Thing", "web-${UP,,}", spec={"forms": FORMS, "${UP}.txt": "key"}),
        objects.config_map("labelled", {"a": "${V}$$"}, labels=disabled),
        objects.config_map("annotated", {"a": "${a.b}"}, annotations=disabled),
        objects.deployment("typed", replicas="${TWO}", image="app:${V}", namespace="${NO:=shop}"),
        definition,
    ]
    built = both.agree({"app/all.yaml": manifests}, postBuild={"substitute": VARIABLES})
    results = dict(zip(FORMS, built["web-abc"]["spec"]["forms"], strict=True))
    assert [results[form] for form in ("${LIST}", "${YES}", "${LINES}", "${NO}")] == [["a", 2], True, "onetwo", None]


def test_an_empty_value_keeps_its_key_in_a_map_and_a_label_that_is_no_text_takes_the_others_along(both):
    """This is what kustomize-controller leaves in the cluster. The CLI prints the nulls, and keeps the labels."""
    claim = objects.persistent_volume_claim("a", annotations={"a": "${NO}"})
    claim["spec"] |= {"storageClassName": "${NO}", "resources": {"limits": {"storage": "${NO}"}}}
    labelled = objects.config_map("b", {"key": "${NO}"}, labels={"a": "${TWO}", "b": "c"})
    write_files(both.path, {"app/all.yaml": [claim, labelled]})
    built = both.ours({"postBuild": {"substitute": VARIABLES}})
    assert built["b"]["metadata"]["labels"].keys().isdisjoint({"a", "b"})
    assert (built["a"]["metadata"]["annotations"], built["b"]["data"]) == ({"a": ""}, {"key": ""})
    assert built["a"]["spec"]["storageClassName"] is None
    assert built["a"]["spec"]["resources"] == {"limits": {"storage": "0"}}


@pytest.mark.parametrize(
    ("form", "complaint"),
    [("${NO-a}", "not supported"), ("${a.b}", "no known form"), ("${PAIR}", "not valid YAML")],
)
def test_a_substitution_that_flux_refuses_names_its_field(both, form, complaint):
    message = both.refuse({"app/a.yaml": config_map("a", form)}, postBuild={"substitute": {"PAIR": "a: b"}})
    assert message.startswith("app/a.yaml:1: ConfigMap/a: .data.key: ") and complaint in message


def test_without_variables_only_the_strategy_always_substitutes(both):
    built = both.agree({"app/a.yaml": config_map("a", "${NO:=x}$$")}, postBuild={})
    assert built["a"]["data"] == {"key": "${NO:=x}$$"}
    assert both.ours({"postBuild": {"substituteStrategy": "Always"}})["a"]["data"] == {"key": "x$"}


def test_the_controller_s_gate_and_version_decide_on_strictness_and_on_merging_images(both):
    own = {"resources": ["a.yaml"], "images": [{"name": "app", "newTag": "2"}]}
    write_files(both.path, {"app/a.yaml": objects.deployment("a${NO}"), "app/kustomization.yaml": own})
    spec = {"postBuild": {"substitute": {"A": "b"}}, "images": [{"name": "app", "newName": "mirror"}]}
    gate = "--feature-gates=StrictPostBuildSubstitutions"

    def image(*controllers):
        return both.ours(spec, *controllers)["a"]["spec"]["template"]["spec"]["containers"][0]["image"]

    assert both.run_flux(spec, "--strict-substitute").returncode != 0
    for strict in (controller(f"{gate}=true"), controller(version="v2.9.0")):
        with pytest.raises(BuildError, match="the variable NO is not set"):
            image(strict)
    assert image() == image(controller()) == "mirror:1"
    assert image(controller(f"{gate}=false", version="v2.9.0")) == "mirror:2"


def test_the_values_that_variables_bring_count_towards_the_build_s_limit(both):
    lists = (
        f"{name}: &{name} [{', '.join([item] * 20)}]"
        for name, item in zip("abcd", ("1", "*a", "*b", "*c"), strict=True)
    )
    write_files(both.path, {f"app/{number}.yaml": custom(f"a{number}", "${MANY}") for number in range(20)})
    with pytest.raises(BuildError, match=r"app/.*yaml:1: after substitution, .* 3,000,000 keys and values"):
        both.ours({"postBuild": {"substitute": {"MANY": f"{{{', '.join(lists)}}}"}}})
