import pytest

from gitopsd.core.syntax.cel import evaluate

VARIABLES = {"req": {"tag": "Registry.example.com/team/shop:1.2", "none": [], "password": "hunter2"}}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("req.tag.split('/').last().value().split(':').first().value()", "shop"),
        ("req.tag.split('/', 2).join(' ')", "Registry.example.com team/shop:1.2"),
        ("'abc'.split('').join('-') + 'abc'.split('', 2).join('-')", "a-b-ca-bc"),
        ("('É' + req.tag.substring(0, 3)).lowerAscii() + ' é '.trim().upperAscii()", "Éregé"),
        ("req.tag.substring(req.tag.lastIndexOf(':') + 1).replace('.', '-')", "1-2"),
        ("req.none.first().orValue('empty')", "empty"),
        ("req.none.last().hasValue() || req.tag.indexOf('shop') < 0", False),
    ],
)
def test_strings_and_optional_values_have_their_usual_functions(expression, expected):
    found = evaluate(expression, VARIABLES, type(expected))
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("req.absent", "a field that is missing"),
        ("req.none.first().value()", "cannot be evaluated"),
        ("req.password.substring(99)", "cannot be evaluated"),
        ("req.password.size()", "does not give a string"),
    ],
)
def test_a_failure_is_named_and_quotes_no_value(expression, said):
    with pytest.raises(ValueError, match=said) as raised:
        evaluate(expression, VARIABLES, str)
    assert "hunter2" not in str(raised.value)
