"""Fixed episodes that every run starts with. Chance alone would take minutes to reach each of these situations."""

from tests.model.releases import BROKEN_IMAGE, FAILING_HOOK, GADGET_FIELDS
from tests.model.steps import step

TOUR = [
    # A Job expires, a field that nobody uses goes, and so do a claim and the whole fleet.
    [
        step("expire_jobs"),
        step("delete_from_the_chart", name="Secret/db"),
        step("write_a_gadget", name="first-gadget", fields=["a"]),
        step("release_the_operator", schema=("a",)),
        step("remove_object", pick=5),
        step("remove_the_fleet"),
    ],
    # The claim and one of the removed Apps are approved, and a value is renewed in each of the two ways.
    [
        step("approve", pick=0, bound=True),
        step("approve_a_removal", name="member-0"),
        step("rotate", name="db"),
        step("delete_from_the_chart", name="Secret/api"),
        step("release_the_operator", schema=GADGET_FIELDS),
    ],
    # One App is rolled back by hand, past a field that is in use, and the other automatically.
    [
        step("write_a_gadget", name="first-gadget", fields=["a", "b"]),
        step("roll_back", app="operator", pick=1, bound=True),
        step("release_a_failure", which=("shop", BROKEN_IMAGE)),
        step("add_the_fleet"),
    ],
    # Neither comes back, whatever is lost.
    [
        step("back_up"),
        step("add_an_unused_variable"),
        step("lose_a_stored_object", which="app-shop"),
        step("lose_a_stored_object", which="app-operator"),
        step("lose_a_stored_object", which="installation"),
        step("delete_from_the_chart", name="ConfigMap/stamp"),
        step("release_the_operator", schema=("a",)),
        step("move_between_shards", pick=0),
    ],
    [step("restore_the_backup", without=None)],
    # The narrowing is held.
    [step("resume", app="operator", bound=True)],
    # Neither approval covers a resource that has come since. A token that a commit would replace is held too.
    [
        step("look_at_a_plan", pick=0),
        step("write_a_gadget", name="second-gadget", fields=["b"]),
        step("approve", pick=0, bound=False),
        step("approve", pick=0, bound=True),
        step("release_the_chart", label="key"),
    ],
    # Both are approved, and a claim is added.
    [
        step("approve", pick=0, bound=True),
        step("approve", pick=1, bound=True),
        step("add_objects", pick=0, app="strict", fields={}),
    ],
    [
        step("release_the_operator", schema=None),
        step("remove_all_but_the_anchor", app="strict"),
        step("release_a_failure", which=("shop", FAILING_HOOK)),
    ],
    # The deletions are declined, and the evidence of the failed hook expires.
    [
        step("decline", pick=1, by_name=True),
        step("decline", pick=0, by_name=False),
        step("suspend", app="operator"),
        step("expire_jobs"),
    ],
    [
        step("release_the_operator", schema=GADGET_FIELDS),
        step("release_the_chart", label="key"),
        step("remove_a_member", name="member-1"),
    ],
    # A token's replacement is held again, and then there is no token left to replace.
    [step("resume", app="operator", bound=False), step("release_the_chart", label="token")],
    [step("delete_from_the_chart", name="Secret/api")],
]
