"""Another tool's object, with a record of which of its fields were carried over, passed over or lost."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gitopsd.config.explain import Problem, shown
from gitopsd.core.objects.identity import Json, Key, dig, group_of
from gitopsd.core.reason import Reason
from gitopsd.core.syntax.pointer import Location

_EXPECTED = {str: "text", bool: "true or false", int: "a whole number", list: "a list", dict: "a map"}
_NO_COUNTERPART = "gitopsd has no counterpart"

# Tools write these annotations, so they are nobody's setting and are not reported.
_BOOKKEEPING = (
    *("kubectl.kubernetes.io/last-applied-configuration", "meta.helm.sh/", "reconcile.fluxcd.io/"),
    *("argocd.argoproj.io/tracking-id", "notified.notifications.argoproj.io"),
)


def field_name(at: Location) -> str:
    """Spells a location as messages do, such as `spec.patches[0].target`."""
    return str(Problem(at, "")).removesuffix(": ")


@dataclass
class _Usage:
    """What became of each field of one object. All of the object's `Fields` share it."""

    taken: set[Location] = field(default_factory=set)
    """The fields that are accounted for, with everything below them."""
    entered: set[Location] = field(default_factory=set)
    """The maps and lists whose members are accounted for one by one."""
    lost: dict[Location, str] = field(default_factory=dict)
    passed_over: dict[Location, str] = field(default_factory=dict)


class Fields:
    """Reads one map of an object, and records what was read.

    A missing key reads as the default, and a value of the wrong type is listed as lost.
    """

    def __init__(self, value: Json, at: Location = (), usage: _Usage | None = None) -> None:
        self.raw = value
        """The map itself. Reading it directly records nothing."""
        self._at = at
        self._usage = usage or _Usage()
        self._usage.entered.add(at)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __contains__(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def take(self, key: str) -> Any:
        """Returns the whole value, whatever it holds."""
        self.skip(key)
        return self.raw.get(key)

    def skip(self, *keys: str) -> None:
        """Accounts for fields whose meaning is kept although they are not read here. The report omits them."""
        self._usage.taken.update((*self._at, key) for key in keys)

    def skip_if_off(self, *keys: str) -> None:
        """Accounts for switches that we lack, if they are off. One that is on stays unread, and so is a loss."""
        self.skip(*(key for key in keys if not self.raw.get(key)))

    def pass_over(self, *keys: str, part: str = "") -> None:
        """Accounts for fields that do not affect what is deployed. The report names them, or that `part` of one."""
        self.skip(*keys)
        self._usage.passed_over.update({(*self._at, key): part for key in keys if key in self})

    def unread_keys(self) -> list[str]:
        return [key for key in self.raw if (*self._at, key) not in self._usage.taken]

    def lose(self, key: str, why: str = _NO_COUNTERPART) -> None:
        """Lists the field as lost. `why` must not quote a value that may be secret."""
        self.skip(key)
        self._usage.lost[(*self._at, key)] = why

    def lose_unplaced(self, why: str) -> None:
        """Lists a loss that belongs to no one field of this map."""
        earlier = self._usage.lost.get(self._at)
        self._usage.lost[self._at] = f"{earlier}; {why}" if earlier else why

    def text(self, key: str, default: str = "") -> str:
        return str(self._typed(key, str) or default)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._typed(key, bool)
        return default if value is None else bool(value)

    def number(self, key: str) -> int:
        return int(self._typed(key, int) or 0)

    def mapping(self, key: str) -> Json:
        """Returns a map whose keys are the user's own, such as labels or Helm values."""
        return dict(self._typed(key, dict) or {})

    def texts(self, key: str) -> list[str]:
        items = self._typed(key, list) or []
        if not all(isinstance(item, str) for item in items):
            self.lose(key, "expected a list of texts")
        return [item for item in items if isinstance(item, str)]

    def pick(self, *keys: str) -> Json:
        """Returns those of the keys that are set, for fields that mean the same to us."""
        return {key: value for key in keys if (value := self.take(key)) not in (None, "")}

    def child(self, key: str) -> "Fields":
        """Returns a nested map, each of whose keys has to be read in turn. It is false if missing or empty."""
        return Fields(self._typed(key, dict, whole=False) or {}, (*self._at, key), self._usage)

    def children(self, key: str) -> list["Fields"]:
        """Returns the maps in a list, each as `child` would."""
        items, at = self._typed(key, list, whole=False) or [], (*self._at, key)
        self._usage.entered.add(at)
        return [Fields(item, (*at, index), self._usage) for index, item in enumerate(items) if isinstance(item, dict)]

    def losses(self) -> list[Problem]:
        """Returns the fields that were listed as lost or never read. Call it on the outermost map."""
        listed = [Problem(at, why) for at, why in self._usage.lost.items()]
        return listed + [Problem(at, _NO_COUNTERPART) for at in self._unread(self.raw, self._at)]

    def passed_over(self) -> list[str]:
        """Returns the names of the fields that were passed over. Call it on the outermost map."""
        passed = [(at, part) for at, part in self._usage.passed_over.items() if part or at not in self._usage.lost]
        return sorted(field_name(at) + (f" ({part})" if part else "") for at, part in passed)

    def _unread(self, value: Any, at: Location) -> Iterator[Location]:
        if at in self._usage.taken or value is None:
            return
        if at not in self._usage.entered:
            yield at
            return
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from self._unread(item, (*at, step))

    def _typed(self, key: str, expected: type, *, whole: bool = True) -> Any:
        value = self.raw.get(key)
        if whole:
            self.skip(key)
        if value is None or (isinstance(value, expected) and (expected is bool or not isinstance(value, bool))):
            return value
        self.lose(key, f"expected {_EXPECTED[expected]}")
        return None


class UnmappableError(Exception):
    """No document of ours would deploy the same as this object. The parts name the field, if any, and the cause."""

    def __init__(self, *parts: str, reason: Reason = Reason.UNSUPPORTED) -> None:
        super().__init__(": ".join(parts))
        self.reason = reason

    def below(self, parent: str) -> "UnmappableError":
        """Returns the same error, with its field's path starting at `parent`."""
        return UnmappableError(f"{parent}.{self}")


def pass_over_annotations(metadata: Fields) -> None:
    """Passes over the annotations that no mapping has read."""
    if isinstance(metadata.raw.get("annotations"), dict):
        annotations = metadata.child("annotations")
        annotations.pass_over(*(key for key in annotations.unread_keys() if not str(key).startswith(_BOOKKEEPING)))
        metadata.skip("annotations")


class InputObject:
    """One object of the input, and what became of it."""

    def __init__(self, body: Json, where: str = "", default_namespace: str = "") -> None:
        self.body = body
        self.where = where
        """Its file and line, or "" if it came from the cluster."""
        self.kind = str(body.get("kind"))
        self.group = group_of(str(body.get("apiVersion")))
        self.name = str(dig(body, "metadata", "name") or "")
        self.namespace = str(dig(body, "metadata", "namespace") or default_namespace)
        self.fields = Fields(body)
        self.fields.skip("apiVersion", "kind", "metadata", "status")
        self.spec = self.fields.child("spec")
        self.became: list[str] = []
        """The titles of the documents that carry it."""
        self.notes: list[str] = []
        self.refusal = ""
        """Why none of it is carried over, if that is so."""
        self.needless = ""
        """Why it needs no counterpart, if that is so. This is no loss."""
        self.unseen = ""
        """What the import could not look into, where it may lead to more objects."""
        self.image_markers: dict[Location, str] = {}
        """The policy of each field that a comment marks for image automation."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def title(self) -> str:
        return f"{shown(self.kind)} {shown(str(self.key) if self.namespace else self.name)}"

    def metadata(self, name: str) -> dict[str, str]:
        """Returns its `labels` or its `annotations`."""
        found = dig(self.body, "metadata", name)
        return {key: value for key, value in found.items() if isinstance(value, str)} if isinstance(found, dict) else {}

    def note(self, text: str) -> None:
        """Tells the user something to know or to do, although nothing is lost."""
        if text not in self.notes:
            self.notes.append(text)

    def refuse(self, why: str) -> None:
        """Marks the whole object as not carried over. The first cause that is given stays."""
        self.refusal = self.refusal or why

    def passed_over(self) -> list[str]:
        """Returns the fields that no document carries, and that are no loss."""
        if self.refusal or not self.became:
            return []
        pass_over_annotations(self.fields.child("metadata"))
        return self.fields.passed_over()

    def losses(self) -> list[Problem]:
        if self.refusal:
            return [Problem((), self.refusal)]
        if self.became:
            return self.fields.losses()
        return [] if self.needless else [Problem((), "gitopsd has no counterpart of this kind")]
