"""Rules for the plain manifests: commits, and what people and controllers do to the live objects."""

from dataclasses import replace

from tests.model.catalogue import APP_LABEL, BYSTANDERS, GIT_KEYS, NAMES, kind_of, merged, uid_of
from tests.model.oracle.manifests import ALLOWED_MANAGER
from tests.model.steps import list_of, map_of, one_of, picked, picks, rule
from tests.model.tree import APPS, TROUBLES, Entry

slots = one_of(0, 1)
places = one_of(*((slot, key) for slot in (0, 1) for key in GIT_KEYS))
values = one_of("one", "two", "three")
values_or_none = one_of("one", "two", "three", None, None)
apps = one_of(*APPS)


class ManifestRules:
    def _in_git(self, pick):
        return picked([name for name in NAMES if name in self.world.head.entries], pick)

    def _commit(self, changes):
        self.world.commit(self.world.head.with_entries(changes))
        return f"{changes} in {self.world.revision[:7]}"

    @rule(2, pick=picks, app=apps, fields=map_of(places, values, 0, 3))
    def add_objects(self, pick, app, fields):
        absent = [name for name in NAMES if name not in self.world.head.entries]
        added = {picked(absent, pick + step): Entry(app, fields) for step in range(3)}
        return self._commit(added) if absent else None

    @rule(3, pick=picks)
    def remove_object(self, pick):
        return (name := self._in_git(pick)) and self._commit({name: None})

    @rule(app=apps)
    def remove_all_but_the_anchor(self, app):
        names = [name for name, entry in self.world.head.entries.items() if entry.app == app and name in NAMES]
        return self._commit(dict.fromkeys(names)) if names else None

    @rule(3, pick=picks, changes=map_of(places, values_or_none, 1, 4))
    def change_fields(self, pick, changes):
        if (name := self._in_git(pick)) is None:
            return None
        app, fields = self.world.head.entries[name]
        return self._commit({name: Entry(app, {place: value for place, value in (fields | changes).items() if value})})

    @rule(2, chosen=list_of(picks, 1, 3))
    def move_between_apps(self, chosen):
        entries = {name: self.world.head.entries[name] for name in map(self._in_git, chosen) if name}
        moved = {name: Entry(APPS[1 - APPS.index(app)], fields) for name, (app, fields) in entries.items()}
        return self._commit(moved) if moved else None

    @rule(app=apps, trouble=one_of(*TROUBLES))
    def break_a_build(self, app, trouble):
        self.world.commit(replace(self.world.head, troubles=self.world.head.troubles | {app: trouble}))
        return f"{app}, {trouble}, in {self.world.revision[:7]}"

    @rule()
    def revert(self):
        if len(self.world.branch) < 2:
            return None
        self.world.commit(self.world.branch[-2])
        return self.world.revision[:7]

    @rule(commits=one_of(1, 2, 5))
    def force_push(self, commits):
        if not (commits := min(commits, len(self.world.branch) - 1)):
            return None
        self.world.rewind(commits)
        return f"{commits} back, to {self.world.revision[:7]}"

    def _to_meddle_with(self, pick):
        """A live object's name and UID."""
        for name in NAMES[pick:] + NAMES[:pick]:
            if (obj := self.world.send("GET", name)) and self.world.may_meddle_with(name):
                return name, uid_of(obj)
        return None, None

    def _update(self, name, uid, place, value, manager):
        slot = kind_of(name).slots[place[0]]
        body = slot.removal(place[1]) if value is None else slot.setting(place[1], value)
        content_type = {"merge": "merge-patch+json", "strategic": "strategic-merge-patch+json"}[slot.patch_type]
        return self.world.send("PATCH", name, merged(body, {"metadata": {"uid": uid}}), manager, content_type)

    def _apply(self, name, uid, fields, manager):
        body = merged(kind_of(name).fragment(name, fields), {"metadata": {"uid": uid}})
        return self.world.send("PATCH", name, body, manager, "apply-patch+yaml")

    @rule(
        3,
        pick=picks,
        place=places,
        value=values_or_none,
        manager=one_of("kubectl-edit", "kubectl-patch", "kubectl-client-side-apply", "k9s"),
    )
    def edit_by_hand(self, pick, place, value, manager):
        name, uid = self._to_meddle_with(pick)
        return name and self._update(name, uid, place, value, manager) and f"{name} {place}={value} as {manager}"

    @rule(2, pick=picks, fields=map_of(places, values, 1, 3))
    def apply_by_hand(self, pick, fields):
        name, uid = self._to_meddle_with(pick)
        return name and self._apply(name, uid, fields, "kubectl") and f"{name} {fields}"

    @rule(pick=picks)
    def unlabel_by_hand(self, pick):
        name, uid = self._to_meddle_with(pick)
        self.oracle.manifests.unlabelled.add(uid)
        body = {"metadata": {"uid": uid, "labels": {APP_LABEL: None}}}
        return name and self.world.send("PATCH", name, body, "kubectl-label", "merge-patch+json") and name

    @rule(2, pick=picks)
    def delete_by_hand(self, pick):
        name, uid = self._to_meddle_with(pick)
        self.oracle.manifests.deleted_by_hand.add(uid)
        return name and self.world.send("DELETE", name, {"preconditions": {"uid": uid}}) and name

    @rule(3, pick=picks, slot=slots, value=values, manager=one_of("operator", ALLOWED_MANAGER, "script"))
    def write_as_a_controller(self, pick, slot, value, manager):
        """`operator` applies server-side. Of the other two, only `script` is stripped, and only under an allowlist."""
        name, uid = self._to_meddle_with(pick)
        if name is None:
            return None
        fields = self.oracle.manifests.tolerated.get(uid, {}) | {(slot, manager): value}
        if manager == "operator":
            reply = self._apply(name, uid, {place: fields[place] for place in fields if place[1] == manager}, manager)
        else:
            reply = self._update(name, uid, (slot, manager), value, manager)
        if reply:
            self.oracle.manifests.tolerated[uid] = fields
        return reply and f"{name} {(slot, manager)}={value}"

    @rule(name=one_of(*BYSTANDERS), copied_from=one_of(*APPS, None, None))
    def make_a_bystander(self, name, copied_from):
        self.world.send("DELETE", name)
        labels = self.world.send("GET", f"map-{copied_from}")["metadata"]["labels"] if copied_from else {}
        body = merged(kind_of(name).manifest(name, {(0, "red"): "one"}), {"metadata": {"labels": labels}})
        self.oracle.manifests.bystanders[name] = self.world.send("PATCH", name, body, "kubectl", "apply-patch+yaml")
        return f"{name} with the labels of {copied_from}"
