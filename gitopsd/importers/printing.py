"""Prints a finished ImportResult: as YAML under a header of comments with the report, or as JSON."""

import textwrap
from collections.abc import Iterable, Iterator

from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.config.input_object import InputObject, field_name
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.importers.result import ImportResult
from gitopsd.report.logs import printable


def as_yaml(result: ImportResult) -> str:
    """Returns the report and the documents. Raises ConfigError rather than return text that does not load."""
    header = "".join(f"# {line}".rstrip() + "\n" for line in _header(result))
    text = header + write_documents(document.body() for document in result.documents)
    read_configuration([ConfigText("the imported configuration", text.encode())], result.state_namespace)
    return text


def as_json(result: ImportResult) -> Json:
    as_yaml(result)  # It raises ConfigError if the documents do not load.
    return {
        "documents": [document.body() for document in result.documents],
        "trustedNamespaces": result.trusted_namespaces,
        "notes": result.notes,
        "objects": [_account(obj) for obj in result.objects],
    }


def loss_lines(result: ImportResult) -> list[str]:
    return [f"{obj.title}: {loss}" for obj in result.objects for loss in obj.losses()]


def _account(obj: InputObject) -> Json:
    losses = obj.losses()
    outcome = ("partial" if losses else "carried") if obj.became else ("listed" if losses else "needless")
    return {
        "kind": obj.kind,
        "namespace": obj.namespace,
        "name": obj.name,
        "outcome": outcome,
        "became": obj.became,
        "lost": [{"field": field_name(at), "reason": why} for at, why in losses],
        "passedOver": obj.passed_over(),
        "notes": obj.notes + ([obj.needless] if outcome == "needless" else []),
    }


def _header(result: ImportResult) -> Iterator[str]:
    yield f"Imported from {result.tool}."
    if result.trusted_namespaces:
        flags = " ".join(f"--trusted-namespaces {name}" for name in result.trusted_namespaces)
        yield f"As custom resources, these need: gitopsd run --crds {flags}"
    yield from _section("NOT CARRIED OVER", loss_lines(result))
    notes = (f"{one.title}: {note}" for one in result.objects if not one.refusal for note in one.notes)
    yield from _section("Before you switch", [*result.notes, *notes])
    passed = (f"{one.title}: {', '.join(names)}" for one in result.objects if (names := one.passed_over()))
    yield from _section("Passed over, with no effect on what is deployed", passed)
    yield from _section("Objects", (f"{one.title}: {_outcome_in_words(one)}" for one in result.objects))


def _outcome_in_words(obj: InputObject) -> str:
    if obj.became:
        return ("partly in " if obj.losses() else "in ") + ", ".join(obj.became)
    return "not carried over" if obj.losses() else obj.needless


def _section(title: str, entries: Iterable[str]) -> Iterator[str]:
    """Yields a titled list, or nothing if there are no entries."""
    for index, entry in enumerate(entries):
        if index == 0:
            yield from ("", f"{title}:")
        shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in printable(entry))
        yield from textwrap.wrap(
            shown, 118, initial_indent="- ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
