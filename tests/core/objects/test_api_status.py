import pytest

from gitopsd.core.objects.api_status import ApiStatus, StatusCause

IMMUTABLE = 'Invalid value: {"a":"say \\"x"}: field is immutable'


@pytest.mark.parametrize(
    ("status", "message", "conclusions"),
    [
        (422, "is invalid", ["is_invalid"]),
        (500, "failed to create typed patch object: .spec.x: field not declared in schema", ["is_invalid"]),
        (500, "failed to prune fields: failed add back owned items", ["is_version_clash"]),
        (400, 'admission webhook "a" denied the request', []),
        (500, 'failed calling webhook "a"', ["is_transient"]),
        (0, "connection reset", ["is_transient"]),
        (403, "forbidden", []),
    ],
)
def test_a_refusal_leads_to_one_conclusion_at_most(status, message, conclusions):
    api_status = ApiStatus(status, message)
    assert [
        name for name in ("is_invalid", "is_version_clash", "is_transient") if getattr(api_status, name)
    ] == conclusions


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        ([IMMUTABLE], True),
        ([IMMUTABLE, "Required value"], False),
        (['Invalid value: "Immutable_Name": must be a lowercase label'], False),
        ([], False),
    ],
)
def test_only_immutable_needs_every_cause_to_say_so(reasons, expected):
    assert ApiStatus(422, "", tuple(StatusCause("spec.a", reason) for reason in reasons)).only_immutable is expected
