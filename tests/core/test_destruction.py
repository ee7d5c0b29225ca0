import pytest

from gitopsd.core.destruction import Loss, destruction_of
from gitopsd.core.objects.identity import CRD, ObjectId
from gitopsd.core.status import Action, ChangeSetEntry, Impact

MAP, SECRET, CLAIM = (ObjectId("", kind, "shop", "a") for kind in ("ConfigMap", "Secret", "PersistentVolumeClaim"))
DEFINITION, CHILD = ObjectId(*CRD, "", "widgets.example.com"), ObjectId("gitopsd.dev", "App", "ops", "child")


def judged(object_id, action, **rest):
    return destruction_of(ChangeSetEntry(object_id, "v1", action, **rest))


@pytest.mark.parametrize(
    ("object_id", "action", "rest", "loss", "gravity"),
    [
        (MAP, Action.PRUNED, {"stale": True}, Loss.DELETION, 1),
        (MAP, Action.SKIPPED, {"stale": True, "impact": Impact()}, Loss.DELETION, 1),
        (CLAIM, Action.HELD, {"stale": True}, Loss.DELETION, 2),
        (MAP, Action.RECREATED, {}, Loss.RECREATION, 1),
        (SECRET, Action.CONFIGURED, {"impact": Impact((".data.password",))}, Loss.RENEWAL, 2),
        (DEFINITION, Action.HELD, {"impact": Impact((".spec.b",), (MAP,))}, Loss.NARROWING, 3),
        (DEFINITION, Action.HELD, {"stale": True, "impact": Impact(unknown="forbidden")}, Loss.DELETION, 3),
        (CHILD, Action.PRUNED, {"stale": True, "impact": Impact(objects=(MAP,))}, Loss.REMOVAL, 3),
    ],
)
def test_what_cannot_be_undone_is_ranked_by_what_it_loses(object_id, action, rest, loss, gravity):
    found = judged(object_id, action, **rest)
    assert (found.loss, found.gravity) == (loss, gravity)


def test_an_ordinary_write_and_an_object_that_stays_destroy_nothing():
    assert not any(judged(SECRET, action) for action in (Action.CREATED, Action.CONFIGURED, Action.FAILED))
    assert judged(CLAIM, Action.SKIPPED, stale=True) is None


def test_of_many_objects_those_with_data_are_named_first_and_all_are_counted():
    inside = (*(MAP._replace(name=str(number)) for number in range(40)), CLAIM)
    found = judged(ObjectId("", "Namespace", "", "shop"), Action.HELD, stale=True, impact=Impact(objects=inside))
    assert (found.takes[0], len(found.takes), found.count) == (CLAIM, 5, 41)
    assert found.message.startswith(f"takes along 41 objects: {CLAIM}")
