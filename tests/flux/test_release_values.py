"""`helm.valuesMerging: flux`, beside the values that the real CLI prints for the same HelmRelease."""

import json
from types import SimpleNamespace

import pytest
import yaml

from gitopsd.build.helm.flux_values import FluxValues
from gitopsd.build.helm.values import Values
from gitopsd.build.recipe import Budget, Rendering
from tests.build.support import app

INLINE = {"top": "inline", "db": {"password": "inline"}, "servers": [{"host": "db"}], "text": "x", "nothing": None}
# Each reference is a map of values, or a path with its text.
CASES = [
    [("servers[0].password", "secret"), ("top", "set"), ("db.password", "set"), ("db.user", "set")],
    [{"db": {"port": 1}, "servers": ["a"]}, ("db.password", "set"), ("servers[2].host", "far"), {"later": {"a": 1}}],
    [("new.a", "set"), {"new": {"a": "later"}, "db": {"password": "later"}}, ("grid[1][1]", "x"), (r"a\.b", "1")],
    [
        (f"v{number}", text)
        for number, text in enumerate(
            [
                *("12", "012", "-7", "+7", "-012", "0", "1.5", "TRUE", "null", "", " 1", "9223372036854775808"),
                *("'12'", '"true"', "''a'\"'", "'", "'a", "{a,1,true}", "'{a,1}'", "{}", r"{a\,b,}", r"a\,b", r"a\b\\"),
                *("end\\", "a=b", "a,", "a,other.key=2", "two\nlines\n", "a{b}", "[a]"),
            ]
        )
    ],
    [("v", "a,b")],
    [("v", "'a,b'")],
    [("v", "{a")],
    [("v", '{"a": 1, "b": {"c": 2}}')],
    [("text.below", "1")],
    [("nothing.below", "1")],
    [("db[0]", "1")],
]


def ours(references):
    values = FluxValues(INLINE)
    try:
        for reference in references:
            if isinstance(reference, dict):
                values.add(reference)
            else:
                values.set(*reference, is_literal=False)
    except ValueError:
        return None
    return values.result()


def theirs(flux, references):
    texts = [yaml.safe_dump(one) if isinstance(one, dict) else one[1] for one in references]
    listed = [
        {"kind": "ConfigMap", "name": "values", "valuesKey": f"k{number}"}
        | ({} if isinstance(one, dict) else {"targetPath": one[0]})
        for number, one in enumerate(references)
    ]
    chart = {"kind": "OCIRepository", "name": "chart"}
    flux.apply(
        flux.config_map("values", **{f"k{number}": text for number, text in enumerate(texts)}),
        flux.resource("HelmRelease", "web", chartRef=chart, values=INLINE, valuesFrom=listed),
    )
    finished = flux.cli("debug", "helmrelease", "web", "--show-values", check=False)
    assert finished.returncode == 0 or "could not resolve" in finished.stderr, finished.stderr
    return None if finished.returncode else yaml.safe_load(finished.stdout)


def test_values_are_merged_set_and_refused_as_by_flux(flux):
    for references in CASES:
        assert ours(references) == theirs(flux, references), references
    assert ours(CASES[0])["servers"] == [{"host": "db", "password": "secret"}]


@pytest.mark.parametrize("text", ["12", "'quoted'", "a,b=c", "{a}", "back\\slash\\", '{"a": [1, 2]}\n', ""])
def test_a_literal_value_stays_as_it_is(text):
    values = FluxValues({})
    values.set("a.b", text, is_literal=True)
    assert values.result() == {"a": {"b": text}}


def test_a_refusal_quotes_nothing_of_the_value():
    with pytest.raises(ValueError, match="comma") as raised:
        FluxValues({}).set("password", "left,right", is_literal=False)
    assert "right" not in str(raised.value)


def test_indexes_cannot_make_lists_without_end():
    text = ",".join(["1", *(f"list{number}[9999]=1" for number in range(100))])
    with pytest.raises(ValueError, match="limit of 500,000 list items"):
        FluxValues({}).set("a", text, is_literal=False)


def test_a_secret_s_number_is_no_argument_of_helm_s_even_where_it_replaces_a_config_map_s():
    held = {"ConfigMap": {"id": b"11111111", "pin": b"22222222"}, "Secret": {"values.yaml": b"pin: 87654321"}}
    references = [{"kind": "ConfigMap", "name": "a", "valuesKey": key, "targetPath": key} for key in ("id", "pin")]
    built = app(helm={"valuesMerging": "flux", "valuesFrom": [*references, {"kind": "Secret", "name": "a"}]})
    inputs = SimpleNamespace(data=lambda kind, _: held[kind])
    values = Values(built.spec.helm, [], Rendering(built, inputs, Budget(60)), {})
    assert (values.flags, json.loads(values.json)["pin"]) == (["--set=id=11111111"], "87654321")
    assert "87654321" in values.secrets
