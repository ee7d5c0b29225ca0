import pytest

from gitopsd.core.fields.fieldset import MISSING, fields
from gitopsd.core.masking import MASK, Mask, StoredValue
from gitopsd.core.status import Change
from gitopsd.core.text import DETAIL_LIMIT
from tests.core.support import obj

SECRET = obj("Secret", type="Opaque", data={"password": "aHVudGVyMg=="})


@pytest.mark.parametrize(
    ("value", "quoted"),
    [
        ("hunter2", "hunter2"),
        ("hunter2", "aHVudGVyMg=="),
        ("hunter2\n", "hunter2"),
        ('pä"ss', 'pä\\"ss'),
        ('pä"ss', 'p\\u00e4\\"ss'),
        ("a<b&c>ü", "a\\u003cb\\u0026c\\u003eü"),
        ("first line\nsecond line", "second line"),
        ("42", "42"),
    ],
)
def test_a_quoted_value_is_masked_and_the_reason_stays(value, quoted):
    message = Mask(obj(), secrets=[value]).message(f'spec.a: Invalid value: "{quoted}": too long')
    assert message == f'spec.a: Invalid value: "{MASK}": too long'


@pytest.mark.parametrize("kind", [str, StoredValue])
@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("s3cr3t-Hunter", "S3CR3T-HUNTER"),
        ("s3cr3t-Hunter\n", "s3cr3t-hunter"),
        ("s3cr3t-Hunter", "S3cr3t-Hunter"),
        ("S3cr3t-Hunter", "s3cr3t-Hunter"),
        ("987654321", "9.87654321e+08"),
        ("-987000000", "9.87e+08"),
        ("1234567.50", "1.2345675e+06"),
        ("0.00001234", "1.234e-05"),
        ("12345678901234567890", "1.2345678901234567e+19"),
        ("12345678901234567890", "12345678901234567000"),
    ],
)
def test_a_value_is_masked_in_another_case_and_as_a_float(kind, value, printed):
    assert Mask(secrets=[kind(value)]).text(f"pin={printed};") == f"pin={MASK};"


def test_a_secret_knows_its_own_values():
    assert Mask(None, SECRET).text("hunter2 aHVudGVyMg== Opaque password") == f"{MASK} {MASK} Opaque password"


def test_short_and_empty_values_do_not_shred_the_text():
    assert Mask(obj(), secrets=["0", "a", ""]).text("ports[0].name 10") == "ports[0].name 10"


def test_a_long_message_is_masked_before_it_is_cut():
    message = Mask(obj(), secrets=["hunter2"]).message("spec.a: " + "hunter2 " * 5000 + "is too long")
    assert len(message) <= DETAIL_LIMIT
    assert message.startswith("spec.a: ") and message.endswith("is too long")
    assert "hu" not in message and "r2" not in message


def test_a_secret_shows_its_keys_and_type_only():
    assert Mask(SECRET).value((), SECRET) == SECRET | {"data": {"password": MASK}}
    path = fields("data", "other")
    assert Mask(SECRET).change(path, "b2xk", "bmV3") == Change(".data.other", "*** (before)", "*** (after)")
    assert Mask(SECRET).change(path, "b2xk", MISSING) == Change(".data.other", MASK, None)


@pytest.mark.parametrize("kind", ["Secret", "ConfigMap"])
@pytest.mark.parametrize("section", ["labels", "annotations"])
def test_a_substituted_value_is_masked_in_metadata(kind, section):
    shown = Mask(obj(kind), secrets=["hunter2"]).value(fields("metadata", section), {"a": "x-hunter2", "b": "plain"})
    assert shown == {"a": MASK, "b": "plain"}


def test_a_substituted_value_is_masked_in_keys_and_numbers():
    mask = Mask(obj(), secrets=["hunter2", "5432"])
    assert mask.path(("f:env", 'k:{"name":"hunter2"}')) == f".env[name={MASK}]"
    assert mask.value(fields("spec"), {"hunter2": [5432, 80]}) == {MASK: [MASK, 80]}


def test_a_copy_of_the_object_is_masked_whole():
    path = fields("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
    assert Mask(obj()).value(path, "{}") == MASK


def test_an_earlier_secret_is_hidden_though_no_longer_known():
    assert Mask(obj(), was_sensitive=True).change(fields("a"), "old", "plain") == Change(".a", MASK, "plain")
    assert Mask(obj()).change(fields("a"), "old", "plain") == Change(".a", "old", "plain")
