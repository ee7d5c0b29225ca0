"""Prints a finished ImportResult: as YAML under a header of comments with the report, or as JSON."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.config.explain import shown
from gitopsd.config.input_object import InputObject, field_name
from gitopsd.core.objects.identity import Json
from gitopsd.core.text import listed
from gitopsd.importers.image_markers import written_with
from gitopsd.importers.result import ImportResult
from gitopsd.report.logs import printable

_OUTCOMES = {"carried": "carried over", "partial": "in part", "listed": "not carried over", "needless": "not needed"}


def as_yaml(result: ImportResult) -> str:
    """Returns the report and the documents. Raises ConfigError rather than return text that does not load."""
    header = "".join(f"# {line}".rstrip() + "\n" for line in _header(result))
    text = header + "".join(written_with(document.image_markers, document.body()) for document in result.documents)
    read_configuration([ConfigText("the imported configuration", text.encode())], result.state_namespace)
    return text


def as_json(result: ImportResult) -> Json:
    as_yaml(result)  # It raises ConfigError if the documents do not load.
    return {
        "documents": [document.body() for document in result.documents],
        "trustedNamespaces": result.trusted_namespaces,
        "notes": result.notes,
        "unseen": result.unseen,
        "objects": [_account(obj) for obj in result.objects],
    }


def loss_lines(result: ImportResult) -> list[str]:
    return _by_cause(((one, str(loss)) for one in result.objects for loss in one.losses()), ", ".join)


def unseen_lines(result: ImportResult) -> list[str]:
    return result.unseen + _by_cause(((one, one.unseen) for one in result.objects if one.unseen), ", ".join)


def _outcome(obj: InputObject) -> str:
    if obj.became:
        return "partial" if obj.losses() or obj.unseen else "carried"
    return "listed" if obj.losses() else "needless"


def _account(obj: InputObject) -> Json:
    losses, outcome = obj.losses(), _outcome(obj)
    return {
        "kind": obj.kind,
        "namespace": obj.namespace,
        "name": obj.name,
        "outcome": outcome,
        "became": obj.became,
        "lost": [{"field": field_name(at), "reason": why} for at, why in losses],
        "unseen": obj.unseen,
        "imageMarkers": [{"field": field_name(at), "policy": policy} for at, policy in obj.image_markers.items()],
        "passedOver": obj.passed_over(),
        "notes": obj.notes + ([obj.needless] if outcome == "needless" else []),
    }


def _header(result: ImportResult) -> Iterator[str]:
    yield f"Imported from {result.tool}. With -o json, the report has every object by name."
    if result.trusted_namespaces:
        flags = " ".join(f"--trusted-namespaces {name}" for name in result.trusted_namespaces)
        yield f"As custom resources, these need: gitopsd run --crds {flags}"
    yield from _section("NOT CARRIED OVER", loss_lines(result))
    yield from _section("NOT SEEN", unseen_lines(result))
    notes = ((one, note) for one in result.objects if not one.refusal for note in one.notes)
    yield from _section("Before you switch", [*result.notes, *_by_cause(notes, listed)])
    passed = ((one, ", ".join(map(_without_indexes, names))) for one in result.objects if (names := one.passed_over()))
    yield from _section("Passed over, with no effect on what is deployed", _by_cause(passed, listed))
    outcomes: dict[str, Counter[str]] = {}
    for one in result.objects:
        outcomes.setdefault(one.kind, Counter())[_outcome(one)] += 1
    yield from _section("Objects", (_tally(kind, counts) for kind, counts in sorted(outcomes.items())))


def _tally(kind: str, counts: Counter[str]) -> str:
    parts = (f"{counts[outcome]} {words}" for outcome, words in _OUTCOMES.items() if counts[outcome])
    return f"{shown(kind)}: {', '.join(parts)}"


def _by_cause(findings: Iterable[tuple[InputObject, str]], join: Callable[[list[str]], str]) -> list[str]:
    """Returns one entry for each cause and kind, the commonest first. `join` lists the objects' names."""
    groups: dict[tuple[str, str], dict[InputObject, str]] = {}
    for one, cause in findings:
        group = groups.setdefault((one.kind, _without_indexes(cause)), {})
        # An object with the same cause in several items of a list is named once, with no index.
        group[one] = _without_indexes(cause) if one in group else cause
    entries = []
    for (kind, cause), group in sorted(groups.items(), key=lambda item: -len(item[1])):
        if len(group) == 1:
            entries += [f"{one.title}: {exact}" for one, exact in group.items()]
        else:
            names = [one.title.removeprefix(f"{shown(kind)} ") for one in group]
            entries.append(f"{shown(kind)} ({len(group)}): {cause}. In {join(names)}")
    return entries


def _without_indexes(text: str) -> str:
    return re.sub(r"\[[0-9]+\]", "[]", text)


def _section(title: str, entries: Iterable[str]) -> Iterator[str]:
    """Yields a titled list, or nothing if there are no entries."""
    for index, entry in enumerate(entries):
        if index == 0:
            yield from ("", f"{title}:")
        text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in printable(entry))
        yield from textwrap.wrap(
            text, 118, initial_indent="- ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
