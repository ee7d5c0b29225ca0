import pytest

from gitopsd.core.plan.conflict_backoff import after_repair

PATHS = frozenset({".spec.a"})


def rounds(count):
    fight = None
    for _ in range(count):
        fight = after_repair(fight, "manifest", PATHS, 1, fight.resumes_at + 1 if fight else 0)
        yield fight


def test_a_few_repairs_are_free_and_then_the_pause_grows_to_a_ceiling():
    assert [fight.pause for fight in rounds(11)] == [0, 0, 0, 0, 0, 4, 12, 36, 108, 300, 300]


@pytest.mark.parametrize(
    ("manifest", "paths", "wait", "pause"),
    [
        ("manifest", PATHS | {".b"}, 60, 36),
        ("manifest", PATHS, 61, 0),
        ("new", PATHS, 0, 0),
        ("manifest", {".b"}, 0, 0),
    ],
)
def test_quiet_a_new_manifest_or_another_field_ends_a_fight(manifest, paths, wait, pause):
    *_, fight = rounds(7)
    assert after_repair(fight, manifest, frozenset(paths), 1, fight.resumes_at + wait).pause == pause
