"""Carries the live values of a build's random fields over into the new render."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gitopsd.core.inventory.inventory import Record
from gitopsd.core.masking import texts_in
from gitopsd.core.objects.digest import Digester
from gitopsd.core.objects.identity import CONFIG_MAP, JOB, SECRET, Json, ObjectId, dig, owner_of
from gitopsd.core.plan.live_object import digest_of_live
from gitopsd.core.random_values import moves
from gitopsd.core.random_values.derivations import looks_like_a_hash
from gitopsd.core.random_values.fields import RandomField, RandomText, at, counterpart, decoded
from gitopsd.core.random_values.renewals import renewals_of, rolling_with
from gitopsd.core.random_values.values import SHORTEST_RECOGNISED, Cause, Copy, Standing, Value, choose, values_of
from gitopsd.core.random_values.words import Word
from gitopsd.core.render.desired import Desired, DesiredSet, Renewal
from gitopsd.core.syntax.pointer import Location

_NO_RECORD = Record("")


class _Known(NamedTuple):
    """What an object's record says that bears on the choice of values."""

    uid: str
    generated: frozenset[str]
    rotate: bool
    is_asked: bool

    @classmethod
    def of(cls, record: Record) -> "_Known":
        return cls(record.uid, record.generated, record.rotate, _is_asked(record))


class _Basis(NamedTuple):
    """What a build knew of one object when it chose the values, and when that was."""

    known: _Known
    was_absent: bool
    live_digest: str
    """Empty for an object that was absent or lacked our labels, as no watch shows either."""
    time: float


def _is_asked(record: Record) -> bool:
    """Whether a rotation has yet to begin. Once it has, the values that it retired say what is left to do."""
    return record.rotate and not record.renewing


def is_outdated(
    desired: DesiredSet, records: Mapping[ObjectId, Record], watched: Callable[[Desired], str | None], since: float = 0
) -> bool:
    """Whether the random values of a cached build must be chosen again.

    `watched` gives an object's live digest, which is empty if it is absent and None if that is not known.
    New values that were chosen before `since` are not written, as someone may have put the old ones back meanwhile.
    """
    concerned = {found: records.get(found, _NO_RECORD) for found in desired.objects_with_random_values}
    is_under_way = any(record.renewing for record in concerned.values())
    for object_id, record in concerned.items():
        item, basis = desired.objects[object_id], desired.objects_with_random_values[object_id]
        assert isinstance(basis, _Basis)
        then, now, live_digest = basis.known, _Known.of(record), watched(item)
        is_absent = live_digest == ""
        if (now.is_asked and not then.is_asked) or now.generated not in (then.generated, item.generated):
            return True
        if item.renewal and not is_under_way and now != then:
            return True
        if record.manifest == item.digest:
            if item.generated and is_absent and not (basis.was_absent and now == then):
                return True
            continue
        # An object that we deleted to recreate it comes here too, and gets its values back from this build.
        if item.renews and ((basis.time < since and not is_under_way) or (basis.was_absent and not is_absent)):
            return True
        # While its new values wait, as for an approval, someone may delete or change the ones that they would replace.
        if item.renewal and item.generated and not record.renewing and live_digest not in (None, basis.live_digest):
            return True
    return False


def worth_reading(
    built: DesiredSet, fields: Sequence[RandomField], records: Mapping[ObjectId, Record]
) -> set[ObjectId]:
    """Returns the objects whose live versions the keeper needs. A hook that runs gets values of its own each time."""
    found = {item.object for item in fields}
    found = {one for one in found if one in built.objects or one.group_kind in (SECRET, CONFIG_MAP)}
    # A Secret that is just leaving the build, or has lost its last random field, may hand its values on.
    is_under_way = any(record.renewing for record in records.values())
    for object_id, record in records.items() if found else ():
        if object_id.group_kind == SECRET and record.generated and (is_under_way or not record.stale):
            found.add(object_id)
    return found


class RandomValueKeeper:
    """Puts live values in place of the random ones of one build. `result` does the work, and is called once."""

    def __init__(
        self,
        built: DesiredSet,
        fields: Sequence[RandomField],
        live: Mapping[ObjectId, Json | None],
        records: Mapping[ObjectId, Record],
        digest: Digester,
    ) -> None:
        """`live` has each object that is `worth_reading`, or None where it is absent."""
        self._built, self._fields, self._live, self._records, self._digest = built, fields, live, records, digest
        self._all = {**built.objects, **built.hooks}
        self._bodies = {item.object: self._all[item.object].body() for item in fields}
        self._retired = {value for record in records.values() for value in record.retired}
        self._is_blind = self._must_ignore_lookups()
        self._settled: dict[ObjectId, dict[str, str]] = {}
        self._texts = {item: text for item in fields if (text := self._taken_apart(item))}
        self._shapes = {found: self._shape_of(found) for found in self._bodies if found.group_kind == JOB}
        self._generated: dict[ObjectId, set[str]] = {found: set() for found in self._bodies}
        self._to_rotate = set(filter(self._awaits_rotation, self._bodies))
        self._notes: list[str] = []

    def result(self, now: float) -> DesiredSet:
        copies = {item: self._copies_in(item, text) for item, text in self._texts.items()}
        values = values_of([copy for found in copies.values() for copy in found], self._fixed_secrets())
        orphans = list(self._orphans(copies))
        moves.adopt(values, orphans)
        choose(values)
        self._put_values(copies, values)
        renewals = renewals_of(values, self._records, self._displacing(values, orphans), self._digest)
        self._note_unexplained_hashes(values, renewals)

        finished = dict(self._all)
        changing = {copy.field.object for value in values for copy in value.copies if copy.live != value.chosen}
        for object_id, item in self._all.items():
            renewal = renewals.get(object_id)
            if self._record(object_id).rotate:
                renewal = replace(renewal or Renewal(), is_asked=True)
            if renewal or object_id in self._bodies:
                renews = renewal is not None or object_id in changing
                finished[object_id] = replace(item, renewal=renewal, renews=renews, is_random=True)
        for field in self._fields:
            if field.is_checksum and field.object in self._built.objects:
                finished[field.object] = self._settle_checksum(field, finished)

        in_secrets = (value.chosen for value in values if any(copy.field.in_secret for copy in value.places()))
        secrets = {one for one in in_secrets if len(one) >= SHORTEST_RECOGNISED and "CERTIFICATE" not in one}
        for object_id in self._bodies:
            finished[object_id] = self._finished(finished[object_id], secrets)
        objects = {object_id: finished[object_id] for object_id in self._built.objects}
        return replace(
            self._built,
            objects=objects,
            hooks={object_id: finished[object_id] for object_id in self._built.hooks},
            objects_with_random_values={
                object_id: self._basis(object_id, now) for object_id, item in objects.items() if item.is_random
            },
            secrets=self._built.secrets | secrets,
            notes=(*self._built.notes, *dict.fromkeys(self._notes)),
        )

    def _record(self, object_id: ObjectId) -> Record:
        return self._records.get(object_id, _NO_RECORD)

    def _basis(self, object_id: ObjectId, now: float) -> _Basis:
        live = self._live.get(object_id)
        live_digest = digest_of_live(live, self._digest) if live and owner_of(live) else ""
        return _Basis(_Known.of(self._record(object_id)), object_id in self._live and live is None, live_digest, now)

    def _rendered(self, item: RandomField) -> Any:
        return at(self._bodies[item.object], item.location)

    def _live_value(self, item: RandomField) -> Any:
        return counterpart(self._bodies[item.object], self._live.get(item.object), item.location)

    def _put(self, item: RandomField, value: Any) -> None:
        at(self._bodies[item.object], item.location[:-1])[item.location[-1]] = value

    def _must_ignore_lookups(self) -> bool:
        """Whether new values may be needed where `lookup` would only bring the old ones back, or empty ones."""
        if any(record.rotate or (record.renewing and record.retired) for record in self._records.values()):
            return True
        return any(item.in_secret and self._rendered(item) == "" for item in self._fields)

    def _taken_apart(self, item: RandomField) -> RandomText | None:
        fresh, samples = self._rendered(item), item.samples or item.blind_samples
        if item.is_checksum or not isinstance(fresh, str):
            return None
        if self._is_blind and item.blind_samples:
            fresh, samples = item.blind, item.blind_samples
        assert samples is not None
        return RandomText.of(item, samples, fresh, self._live_value(item))

    def _offered(self, item: RandomField) -> Any:
        """Returns the version of the field whose values are to be kept: as a rule, the live one."""
        live, rendered = self._live_value(item), self._rendered(item)
        if item.samples is not None:
            return live
        # What `lookup` found counts where there is nothing live, and where it has changed since it was applied.
        if not self._is_blind and self._has_other_basis(item, self._digest(rendered)):
            return rendered
        return rendered if live in (None, "") else live

    def _has_other_basis(self, item: RandomField, basis: str) -> bool:
        """Notes a digest of what the field follows from, and returns whether the inventory has another on record."""
        name = self._digest(item.location)
        self._settled.setdefault(item.object, {})[name] = basis
        return self._record(item.object).settled.get(name, basis) != basis

    def _copies_in(self, item: RandomField, text: RandomText) -> list[Copy]:
        """Returns a copy for each hole of the field."""
        copies = []
        found = text.holes_in(self._live_value(item)), text.holes_in(self._offered(item))
        for fresh, other, word, live, usable in zip(text.fresh, text.other, text.words, *found, strict=True):
            is_retired = usable is not None and self._digest(usable) in self._retired
            usable = None if is_retired else usable
            standing, cause = self._standing(item, usable, fresh), self._cause(item, is_retired=is_retired)
            if usable and word and self._has_other_fixed_text(item, word, usable, fresh):
                usable = self._with_fixed_text(item, word, usable, fresh, standing)
            if word and word.is_time and cause is not Cause.ASKED:
                cause = None  # A new time is no renewal, and needs no approval.
            copies.append(
                Copy(item, fresh, other, live, usable, standing, cause, is_clock=bool(word and word.is_clock))
            )
        return copies

    def _word_key(self, location: Location, value: str, *, is_clock: bool) -> str:
        """The key in `settled` of the fixed text that a value was made with."""
        return self._digest([location, is_clock, value])

    def _has_other_fixed_text(self, item: RandomField, word: Word, value: str, fresh: str) -> bool:
        if item.samples is None or value == fresh:
            return False  # The chart itself keeps the value, by `lookup`.
        key = self._word_key(item.location, value, is_clock=word.is_clock)
        if (recorded := self._record(item.object).settled.get(key)) is not None:
            return self._digest(word.fixed) not in recorded.split()
        return not word.could_be(value, fresh)

    def _note_fixed_text(self, item: RandomField, word: Word | None, value: str) -> None:
        if word and word.fixed and item.samples is not None:
            settled = self._settled.setdefault(item.object, {})
            key = self._word_key(item.location, value, is_clock=word.is_clock)
            # Two holes can have one value, as the month and the day sometimes do.
            settled[key] = " ".join(sorted({*settled.get(key, "").split(), self._digest(word.fixed)}))

    def _is_outdated(self, item: RandomField, live: Any) -> bool:
        """Whether the fixed text has changed in a field that is not taken apart."""
        word = item.as_one_word
        return word is not None and self._has_other_fixed_text(item, word, str(live), str(self._rendered(item)))

    def _note_whole(self, item: RandomField) -> None:
        self._note_fixed_text(item, item.as_one_word, str(self._rendered(item)))

    def _with_fixed_text(self, item: RandomField, word: Word, old: str, fresh: str, standing: Standing) -> str | None:
        """Returns what to keep of a value whose fixed text has changed. With None, it is replaced."""
        if standing is not Standing.UNKNOWN and (kept := word.around_the_random_part_of(old, fresh)):
            return kept
        if not (item.in_secret and standing is Standing.IN_A_HOOK):
            return None
        # A hook's run cannot be held for approval.
        self._notes.append(
            f"{item.object} {item.path} keeps its live value, although the fixed text in the same word as its "
            "random part has changed; to apply that, delete the Secret before the hook next runs"
        )
        return old

    def _standing(self, item: RandomField, usable: str | None, fresh: str) -> Standing:
        if usable == fresh:
            return Standing.LOOKED_UP
        if item.object in self._built.hooks:
            return Standing.IN_A_HOOK
        generated = self._record(item.object).generated
        if usable is not None and self._digest(usable) in generated:
            return Standing.AS_APPLIED
        return Standing.LEFT_BEHIND if generated and item.object.group_kind == JOB else Standing.UNKNOWN

    def _cause(self, item: RandomField, *, is_retired: bool) -> Cause | None:
        record, live = self._record(item.object), self._live.get(item.object)
        if item.object in self._built.hooks or self._has_run(item.object):
            return None
        if item.object in self._to_rotate:
            return Cause.ASKED
        if value := self._live_value(item):
            return Cause.LOST if is_retired else Cause.UNPLACED
        if record.renewing or live is None:
            return Cause.LOST if record.renewing or record.uid else Cause.UNPLACED
        # The key is empty or absent. If it is new, the object still has every value that it was given.
        return Cause.LOST if value == "" or record.generated - self._generated_in(item.object) else Cause.UNPLACED

    def _awaits_rotation(self, object_id: ObjectId) -> bool:
        """A request from a restored backup has been carried out if the values that it was about are gone."""
        record = self._record(object_id)
        if not _is_asked(record):
            return False
        if self._live.get(object_id) is None:
            return True
        whole = (self._digest([item.path, self._live_value(item)]) for item in self._fields if item.object == object_id)
        return not record.generated.isdisjoint({*whole, *self._generated_in(object_id)})

    def _generated_in(self, object_id: ObjectId) -> set[str]:
        """Returns the digests of all that could be a generated value in the live object."""
        live = {
            **(self._live.get(object_id) or {}),
            "metadata": dig(self._live.get(object_id), "metadata", "annotations"),
        }
        texts = [one for text in texts_in(live) for one in (text, decoded(text)) if one]
        parts = {part for text in texts for part in moves.parts_of(text)}
        for item, text in self._texts.items():
            if item.object == object_id:
                parts.update(filter(None, text.holes_in(self._live_value(item))))
        return set(map(self._digest, parts))

    def _has_run(self, object_id: ObjectId) -> bool:
        """Whether it is a Job that has been created, and of which only random values have changed since.

        It keeps its own values, while its record gets the digests of those that the other objects have.
        """
        if object_id not in self._shapes or self._shapes[object_id] != self._record(object_id).shape:
            return False
        expires = dig(self._bodies[object_id], "spec", "ttlSecondsAfterFinished") is not None
        return expires or self._live.get(object_id) is not None

    def _shape_of(self, job: ObjectId) -> str:
        body = self._all[job].body()
        for item in self._fields:
            if item.object == job:
                word = item.as_one_word
                fixed = self._texts[item].fixed_text() if item in self._texts else (word and word.fixed) or None
                at(body, item.location[:-1])[item.location[-1]] = fixed
        return self._digest(body)

    def _fixed_secrets(self) -> list[str]:
        """Returns the values of the Secrets that are not random, those whose keys suggest a password first."""
        random = {(item.object, item.location[-1]) for item in self._fields}
        found = [
            ("pass" not in key.lower(), text)
            for item in self._all.values()
            if item.id.group_kind == SECRET
            for key, value in item.body().get("data", {}).items()
            if (item.id, key) not in random and (text := decoded(value))
        ]
        return [text for _, text in sorted(found)]

    def _orphans(self, copies: Mapping[RandomField, Sequence[Copy]]) -> Iterator[moves.Orphan]:
        """Yields the generated values in live keys that leave the build, or whose text has changed."""
        changed = {(item.object, item.location[-1]) for item, found in copies.items() if _has_gap(found)}
        placed = {(copy.field.object, copy.live) for found in copies.values() for copy in found}
        for object_id, live in self._live.items():
            generated = self._record(object_id).generated - self._retired
            if object_id.group_kind != SECRET or not (live and generated):
                continue
            staying = self._all[object_id].body().get("data", {}) if object_id in self._all else {}
            for key, value in (live.get("data") or {}).items():
                if key not in staying or (object_id, key) in changed:
                    for part in dict.fromkeys(moves.parts_of(decoded(value) or "")):
                        is_clock = self._word_key(("data", key), part, is_clock=True) in self._record(object_id).settled
                        if self._digest(part) in generated and (object_id, part) not in placed and not is_clock:
                            yield moves.Orphan(object_id, key, part)

    def _displacing(self, values: Sequence[Value], orphans: Sequence[moves.Orphan]) -> set[Copy]:
        """Returns the places that get a new value while their object may give up a generated one."""
        chosen = {value.chosen for value in values}
        giving_up, kept = {one.object for one in orphans if one.text not in chosen}, set(map(self._digest, chosen))
        found = set()
        for value in values:
            for copy in value.copies:
                if copy.live is not None or not copy.cause or not any(root.cause for root in value.roots()):
                    continue
                item, generated = copy.field, self._record(copy.field.object).generated
                if self._live_value(item) and not (generated and generated <= kept):
                    self._notes.append(
                        f"{item.object} {item.path} has a random part that is not found in the live value"
                    )
                    found.add(copy)
                elif item.object in giving_up:
                    found.add(copy)
        return found

    def _put_values(self, copies: Mapping[RandomField, Sequence[Copy]], values: Sequence[Value]) -> None:
        chosen = {copy: value.chosen for value in values for copy in value.copies}
        for item in self._fields:
            if (text := self._texts.get(item)) is not None:
                holes = [chosen[copy] for copy in copies[item]]
                self._generated[item.object].update(map(self._digest, holes))
                for word, hole in zip(text.words, holes, strict=True):
                    self._note_fixed_text(item, word, hole)
                self._put(item, text.filled(holes))
            elif not item.is_checksum:
                if item.object in self._to_rotate:
                    self._put(item, item.blind if item.blind_samples else self._rendered(item))
                elif type(offered := self._offered(item)) is type(self._rendered(item)):
                    self._put(item, self._rendered(item) if self._is_outdated(item, offered) else offered)
                self._note_whole(item)
                self._generated[item.object].add(self._digest([item.path, self._rendered(item)]))

    def _note_unexplained_hashes(self, values: Sequence[Value], renewals: Mapping[ObjectId, Renewal]) -> None:
        """A hash whose source is not recognised cannot be made to fit when only some of the values are renewed."""
        independent = [value for value in values if value.derivation is None]
        for value in independent if renewals else ():
            may_misfit = any((other.cause is None) != (value.cause is None) for other in independent)
            if may_misfit and looks_like_a_hash(value.fresh) and (item := value.copies[0].field).object in self._live:
                self._notes.append(
                    f"{item.object} {item.path} looks like a hash of something unknown; "
                    "if that is a generated value, the two may not match after this renewal"
                )

    def _configuration_of(self, workload: Desired, among: Mapping[ObjectId, Desired]) -> list[Desired]:
        """Returns the build's ConfigMaps and Secrets that a workload uses."""
        references = (reference.partition("/") for reference in sorted(workload.uses))
        ids = (ObjectId("", kind, workload.id.namespace, name) for kind, _, name in references)
        return [among[found] for found in ids if found in self._built.objects]

    def _settle_checksum(self, item: RandomField, objects: Mapping[ObjectId, Desired]) -> Desired:
        """Keeps a Pod template's annotation unless the data that the Pods read changes. Returns the workload."""
        workload, live = objects[item.object], self._live_value(item)
        configuration = self._configuration_of(workload, objects)
        bodies = [self._bodies.get(one.id) or one.body() for one in configuration]
        basis = self._digest([[body.get("data"), body.get("binaryData")] for body in bodies])
        # Without a record to compare with, a new value shows the change.
        is_unrecorded = self._digest(item.location) not in self._record(item.object).settled
        has_changed = self._has_other_basis(item, basis) or (is_unrecorded and any(one.renews for one in configuration))
        if live is not None and not has_changed and not self._is_outdated(item, live):
            self._put(item, live)
            self._note_whole(item)
            return workload
        if self._is_blind and item.blind_samples:
            self._put(item, item.blind)
        self._note_whole(item)
        return rolling_with(workload, configuration)

    def _finished(self, item: Desired, secrets: set[str]) -> Desired:
        record, has_run = self._record(item.id), self._has_run(item.id)
        for field in self._fields if has_run else ():
            if field.object == item.id and (live := self._live_value(field)) is not None:
                self._put(field, live)
        item = item.with_body(self._bodies[item.id], self._digest, self._settled.get(item.id))
        encoded = item.encoded
        sensitive = item.sensitive or any(secret.encode() in encoded for secret in secrets)
        generated, shape = frozenset(self._generated[item.id]), self._shapes.get(item.id, "")
        item = replace(item, sensitive=sensitive, generated=generated, shape=shape)
        if has_run and self._live.get(item.id) is None:
            # Its values went with it. The digest on record shows it to be the Job that ran.
            return replace(item, digest=record.manifest, generated=record.generated)
        return item


def _has_gap(copies: Sequence[Copy]) -> bool:
    return any(copy.live is None for copy in copies)
