"""A finished Result as YAML under a header of comments, or as JSON."""

import textwrap
from collections.abc import Iterable, Iterator

from gitopsd.config.documents import ConfigText, read_configuration
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.yaml.writer import write_documents
from gitopsd.importers.fields import field_name
from gitopsd.importers.input_object import InputObject
from gitopsd.importers.result import ImportResult
from gitopsd.report.logs import printable


def as_yaml(result: ImportResult) -> str:
    """Raises ConfigError rather than return text that does not load."""
    header = "".join(f"# {line}".rstrip() + "\n" for line in _header(result))
    text = header + write_documents(draft.document() for draft in result.drafts)
    read_configuration([ConfigText("the imported configuration", text.encode())], result.state_namespace)
    return text


def as_json(result: ImportResult) -> Json:
    as_yaml(result)
    return {
        "documents": [draft.document() for draft in result.drafts],
        "trustedNamespaces": result.trusted_namespaces,
        "notes": result.notes,
        "objects": [_account(original) for original in result.originals],
    }


def loss_lines(result: ImportResult) -> list[str]:
    return [f"{original.title}: {loss}" for original in result.originals for loss in original.losses()]


def _account(original: InputObject) -> Json:
    losses = original.losses()
    outcome = ("partial" if losses else "carried") if original.became else ("listed" if losses else "needless")
    return {
        "kind": original.kind,
        "namespace": original.namespace,
        "name": original.name,
        "outcome": outcome,
        "became": original.became,
        "lost": [{"field": field_name(at), "reason": why} for at, why in losses],
        "passedOver": original.passed_over(),
        "notes": original.notes + ([original.needless] if outcome == "needless" else []),
    }


def _header(result: ImportResult) -> Iterator[str]:
    yield f"Imported from {result.tool}."
    if result.trusted_namespaces:
        flags = " ".join(f"--trusted-namespaces {name}" for name in result.trusted_namespaces)
        yield f"As custom resources, these need: gitopsd run --crds {flags}"
    yield from _section("NOT CARRIED OVER", loss_lines(result))
    notes = (f"{one.title}: {note}" for one in result.originals if not one.refusal for note in one.notes)
    yield from _section("Before you switch", [*result.notes, *notes])
    passed = (f"{one.title}: {', '.join(names)}" for one in result.originals if (names := one.passed_over()))
    yield from _section("Passed over, with no effect on what is deployed", passed)
    yield from _section("Objects", (f"{one.title}: {_fate(one)}" for one in result.originals))


def _fate(original: InputObject) -> str:
    if original.became:
        return ("partly in " if original.losses() else "in ") + ", ".join(original.became)
    return "not carried over" if original.losses() else original.needless


def _section(title: str, entries: Iterable[str]) -> Iterator[str]:
    for index, entry in enumerate(entries):
        yield from () if index else ("", f"{title}:")
        shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in printable(entry))
        yield from textwrap.wrap(
            shown, 118, initial_indent="- ", subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
