"""Finds and writes the comments by which Flux's image automation knows which values to update.

Parsers and kustomize drop comments. So a second copy of the input is read, in which each marked value is replaced by a
tag that spells its policy. The tags show where the values end up, through any patch or overlay.
"""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.pointer import Location
from gitopsd.core.syntax.yaml.writer import write_documents

Markers = Mapping[Location, str]
"""The policy of each marked field, such as `flux-system:web:tag`. It is "" where only a part of it is marked."""

_MARKED = re.compile(
    rb"""(?P<lead>[:-][ \t]+(?:&[\w-]+[ \t]+)?)(?:"[^"\n]*"|'[^'\n]*'|[^\s#"'&,\[\]{}|>]+(?<!:))"""
    rb"""[ \t]+#[ \t]*\{[ \t]*"\$imagepolicy"[ \t]*:[ \t]*"(?P<policy>[\w.:-]+)"[ \t]*\}"""
)
_TAG = re.compile(r"imagepolicy-((?:[0-9a-f]{2})+)-tag")


def tagged(data: bytes) -> bytes:
    """Returns a YAML file with a tag in place of each marked value."""
    if b"$imagepolicy" not in data:
        return data
    return _MARKED.sub(lambda match: b"%simagepolicy-%s-tag" % (match["lead"], match["policy"].hex().encode()), data)


def markers_in(plain: Json, with_tags: Json) -> dict[Location, str]:
    """Returns an object's marked fields, given the same object as it came from the tagged files."""
    return dict(_tags(plain, with_tags, ()))


def _tags(plain: Any, with_tags: Any, at: Location) -> Iterator[tuple[Location, str]]:
    if isinstance(plain, dict) and isinstance(with_tags, dict):
        for key, item in plain.items():
            yield from _tags(item, with_tags.get(key), (*at, key))
    elif isinstance(plain, list) and isinstance(with_tags, list):
        for index, pair in enumerate(zip(plain, with_tags, strict=False)):
            yield from _tags(*pair, (*at, index))
    # In a text of several lines, such as an inline patch, the comment was part of the text, and is still there.
    elif isinstance(with_tags, str) and with_tags != plain and "\n" not in with_tags and _TAG.search(with_tags):
        whole = _TAG.fullmatch(with_tags)
        yield at, bytes.fromhex(whole[1]).decode() if whole else ""


def value_at(value: Any, at: Location) -> Any:
    """Returns None if nothing is there."""
    try:
        for step in at:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def written_with(markers: Markers, document: Json) -> str:
    """Returns a document as YAML, with a marker after each of these fields."""
    document, lines = copy.deepcopy(document), dict[str, str]()
    for at, policy in markers.items():
        holder, stand_in = value_at(document, at[:-1]), f"imagepolicy-{len(lines)}-goes-here"
        written = write_documents([[holder[at[-1]]]]).removeprefix("---\n- ").rstrip("\n")
        holder[at[-1]], lines[stand_in] = stand_in, f'{written} # {{"$imagepolicy": "{policy}"}}'
    text = write_documents([document])
    for stand_in, line in lines.items():
        text = text.replace(f" {stand_in}\n", f" {line}\n")
    return text
