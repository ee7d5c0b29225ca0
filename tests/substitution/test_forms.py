import fnmatch
import random
import subprocess

import pytest
import yaml

from gitopsd.build.substitution.expressions import SubstitutionError, Variable, expand, trim
from gitopsd.core.syntax.yaml.reader import read_documents
from tests.support import objects

VALUES = {"V": "ab.Cd.ab", "UP": "ABC", "PATH": "a/b/c", "EMPTY": "", "TWO": "2", "Q": '"'}
AS_IN_FLUX = {
    "${V}": "ab.Cd.ab",
    "<${V}${UP}>": "<ab.Cd.abABC>",
    "n${#V}": "n8",
    "${V^} ${V^^} ${UP,} ${UP,,}": "Ab.Cd.ab AB.CD.AB aBC abc",
    "${V:3} ${V:3:2}": "Cd.ab Cd",
    "${V:${TWO}:99}|${V:99}|": ".Cd.ab||",
    "${V#*.} ${V##*.} ${V%.*} ${V%%.*}": "Cd.ab ab ab.Cd ab",
    "${V#?} ${V#[a-c]} ${V#[^a]} ${V#x}": "b.Cd.ab b.Cd.ab ab.Cd.ab ab.Cd.ab",
    "${PATH##*/} ${PATH%/*}": "c a/b",
    "${V/ab/x} ${V//ab/x} ${V/#ab/x} ${V/%ab/x} ${V//./}": "x.Cd.ab x.Cd.x x.Cd.ab ab.Cd.x abCdab",
    "${V/*/x} ${V/Cd/${UP}}": "ab.Cd.ab ab.ABC.ab",
    r"${PATH//\//-}": "a-b-c",
    "${NO:=a} ${NO:-b} ${NO=c} ${UP:=d}": "a b c ABC",
    "${EMPTY:=a} ${EMPTY:-b} ${EMPTY=c}": "a b c",
    "<${NO:=}>": "<>",
    "${NO:=x-${NEITHER:=${UP}}-y}": "x-ABC-y",
    "${NO:=https://example.com:8/a#b}": "https://example.com:8/a#b",
    "$1 $V $(POD) $${KEEP} $$${UP} $$ a$": "$1 $V $(POD) ${KEEP} $ABC $ a$",
    '${NO:="007"}': "007",
    '${NO:=""}': "",
    'a ${NO:="b"}': 'a "b"',
    "${Q}${TWO}${Q}": "2",
}
AS_IN_A_SHELL = {
    "${NO-a}|${EMPTY-b}|": "a||",
    "${V: -2} ${V:1:-1}": "ab b.Cd.a",
    "${V//.} ${V/#ab/} ${V/#/x}": "abCdab .Cd.ab xab.Cd.ab",
    "${V%[a-c]} ${V#[!a]}": "ab.Cd.a ab.Cd.ab",
    "${UP:=${UNSET}}": "ABC",
}


def text_of(template, values=VALUES):
    return expand(template, {name: Variable(value.encode()) for name, value in values.items()}).text


@pytest.mark.parametrize(("template", "expected"), (AS_IN_FLUX | AS_IN_A_SHELL).items())
def test_each_form(template, expected):
    assert text_of(template) == expected


def test_flux_builds_the_same_objects(checkout, tools):
    tools.need("flux")
    deployment = objects.deployment("web-${UP,,}", replicas="${TWO}", image="app:${V}", namespace="${NO:=shop}")
    deployment["spec"]["paused"] = "${NO:=true}"
    service = objects.service("web", port="${NO:=80}")
    service["spec"]["ports"][0]["targetPort"] = "${NO:=8080}"
    values = {"count": "${TWO}", "on": "${NO:=true}", "host": "${V}", "id": "${Q}${TWO}${Q}"}
    manifests = [
        objects.config_map("forms", {f"k{index}": template for index, template in enumerate(AS_IN_FLUX)}),
        objects.config_map("keys", {"${UP}.txt": "x"}),
        objects.config_map("kept", {"a": "${V}$$"}, labels={"kustomize.toolkit.fluxcd.io/substitute": "disabled"}),
        objects.manifest("example.com/v1", "Release", "web", spec={"values": values}),
        deployment,
        service,
    ]
    spec = {"interval": "1m", "prune": True, "sourceRef": {"kind": "GitRepository", "name": "fleet"}}
    spec["postBuild"] = {"substitute": VALUES}
    flux = objects.manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "web", namespace="default", spec=spec)
    checkout.write({"app/all.yaml": manifests, "app/kustomization.yaml": "resources: [all.yaml]", "flux.yaml": flux})
    ours = [manifest.body for manifest in checkout.build(postBuild=spec["postBuild"]).manifests]
    argv = ["flux", "build", "kustomization", "web", "-n", "default", "--path", "app", "--dry-run"]
    ran = subprocess.run([*argv, "--kustomization-file", "flux.yaml"], cwd=checkout.path, capture_output=True)
    assert ran.returncode == 0, ran.stderr
    theirs = [document.value for document in read_documents(ran.stdout)]
    for body in theirs:
        labels = body["metadata"]["labels"]
        del labels["kustomize.toolkit.fluxcd.io/name"], labels["kustomize.toolkit.fluxcd.io/namespace"]
        if not labels:
            del body["metadata"]["labels"]
    assert len(ours) == len(manifests)
    assert sorted(map(yaml.safe_dump, ours)) == sorted(map(yaml.safe_dump, theirs))


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("${NO}", "the variable NO is not set"),
        ("${NO^^}", "the variable NO is not set"),
        ("${1}", "write $${1} to keep it"),
        ("a\nbc ${V", "line 2, column 4 of the value is not closed"),
        ("${NO:=${V}", "is not closed"),
        ("${}", "not followed by a variable's name"),
        ("${a.b}", "no known form"),
        ("${V:?needed}", "the form :?, which is not supported"),
        ("${V:+x}", "the form :+, which is not supported"),
        ("${V:x}", "must be whole numbers"),
        pytest.param("${NO:=" * 10_000, "limit of 100", id="deep"),
        pytest.param("${V//a/" * 40 + "a" + "}" * 40, "limit of 16 MiB", id="doubling"),
    ],
)
def test_a_bad_expression_is_explained(template, complaint):
    with pytest.raises(SubstitutionError) as caught:
        text_of(template)
    assert complaint in str(caught.value)


def test_letters_count_not_bytes():
    assert text_of("${#V} ${V:1:2} ${V^^}", {"V": "éßé"}) == "3 ßé ÉßÉ"


def test_bytes_that_are_not_text_matter_only_when_used():
    variables = {"STORE": Variable(b"\xff"), "A": Variable(b"a")}
    assert expand("${A}", variables).text == "a"
    with pytest.raises(SubstitutionError, match="STORE is not UTF-8"):
        expand("${STORE}", variables)


def noise(chance, alphabet, longest):
    return "".join(chance.choices(alphabet, k=chance.randrange(longest + 1)))


PIECES = [*"${}:=-#%/\\^,*[]\"'\n é1V", "${", "${V", "${NO:=", "$$", "}"]


@pytest.mark.parametrize("seed", range(3))
def test_escaped_text_and_values_come_through_exactly(seed):
    chance = random.Random(seed)
    for _ in range(1000):
        before, value, after = (noise(chance, PIECES, 8) for _ in range(3))
        template = before.replace("$", "$$") + "${V}" + after.replace("$", "$$")
        assert text_of(template, {"V": value}) == before + value + after


@pytest.mark.parametrize("seed", range(3))
def test_any_text_expands_or_is_refused_without_quoting_a_value(seed):
    chance, outcomes = random.Random(seed), []
    for _ in range(3000):
        try:
            expanded = expand(noise(chance, PIECES, 10), {"V": Variable(b"hunter2", is_secret=True)})
        except SubstitutionError as error:
            outcomes.append(str(error))
        else:
            outcomes.append("expanded")
            assert "unter" not in expanded.text.lower() or any(part in expanded.text for part in expanded.secrets)
    assert 300 < outcomes.count("expanded") < 2700
    assert "hunter" not in "".join(outcomes)


@pytest.mark.parametrize("seed", range(3))
def test_trimming_agrees_with_trying_every_length(seed):
    chance = random.Random(seed)
    for _ in range(2000):
        text, pattern = noise(chance, "ab./\n", 8), noise(chance, [*"ab./**?", "[a-b]", "[!a]"], 4)
        from_end, longest = chance.random() < 0.5, chance.random() < 0.5
        cuts = [(text[-n:], text[:-n]) if from_end else (text[:n], text[n:]) for n in range(1, len(text) + 1)]
        rests = [rest for cut, rest in cuts if fnmatch.fnmatchcase(cut, pattern)] or [text]
        assert trim(text, pattern, from_end=from_end, longest=longest) == rests[-1 if longest else 0]


def test_a_pattern_of_many_stars_ends_on_a_long_value():
    assert trim("a" * 100_000, "*a" * 30 + "b", from_end=False, longest=True) == "a" * 100_000
